"""Starting the workers. Everything that can be refused is refused before the first one starts."""

import ipaddress
import os
import shutil
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from granian import Granian
from granian.constants import Interfaces
from granian.log import LogLevels

from planogram.errors import InputError
from planogram.serving.app import create_app
from planogram.serving.decider import STATE_FOLDER, open_store
from planogram.serving.exploration import Explorer
from planogram.serving.metrics import FOLDER_VARIABLE
from planogram.serving.releases import Plan, Release, Releases
from planogram.serving.store import Limits
from planogram.serving.worker import Settings
from planogram.threads import usable_cores

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
MAX_WORKERS = 256
_MOST_DEFAULT_WORKERS = 8  # each holds its own copy of the models
_SHORTEST_TOKEN = 16
_TO_STANDARD_ERROR = {"class": "logging.StreamHandler", "stream": "ext://sys.stderr"}


def serve(
    plan: Plan,
    *,
    host: str,
    port: int,
    workers: int | None,
    log_dir: Path,
    store: str | None,
    limits: Limits,
    explore: float,
    token: str | None,
    announce: Callable[[str, Release], None],
) -> None:
    """Serve until a signal stops it. `announce` is called once a worker is listening."""
    address = check_address(host, token)
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"Cannot start {workers} workers. Give 1 to {MAX_WORKERS}.")
    Explorer(explore)
    lineup = plan.load()
    port = _free_port(address, port)
    # Several machines may write to one folder, so each server has a corner of its own.
    home = log_dir.absolute() / f".server-{socket.gethostname()}-{address.packed.hex()}-{port}"
    shutil.rmtree(home, ignore_errors=True)
    try:
        (home / "metrics").mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write in {log_dir}: {error.strerror}. Choose another.") from error
    try:
        open_store(store or log_dir / STATE_FOLDER, limits)
        releases = Releases(home / "releases")
        releases.publish(plan, lineup)
        del lineup  # this process only watches the workers
        os.environ[FOLDER_VARIABLE] = str(home / "metrics")
        settings = Settings(
            releases=home / "releases",
            log_dir=log_dir,
            store=store,
            limits=limits,
            explore=explore,
            token=token,
        )
        server = Granian(
            "planogram",
            address=str(address),
            port=port,
            interface=Interfaces.ASGI,
            workers=workers or min(usable_cores(), _MOST_DEFAULT_WORKERS),
            websockets=False,
            respawn_failed_workers=True,
            workers_kill_timeout=10,
            log_level=LogLevels.warning,
            log_dictconfig={"handlers": dict.fromkeys(("console", "access"), _TO_STANDARD_ERROR)},
        )
        shown = f"[{address}]" if address.version == 6 else address
        ready = partial(announce, f"http://{shown}:{port}", releases.describe(releases.live))
        threading.Thread(target=_once_listening, args=(address, port, ready), daemon=True).start()
        # Each worker is one core's worth, so the numerical libraries start no threads of their own.
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        server.serve(target_loader=partial(create_app, settings), wrap_loader=False)
    finally:
        shutil.rmtree(home, ignore_errors=True)


def check_address(host: str, token: str | None) -> Address:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError as error:
        raise InputError(f"Cannot listen on {host!r}. Give an IP address.") from error
    if token is None and not address.is_loopback:
        raise InputError(
            f"Other machines can reach {host}, so the server needs a token. Set PLANOGRAM_TOKEN "
            "to a long secret, and have callers send it as `Authorization: Bearer TOKEN`."
        )
    if token is not None and len(token.strip()) < _SHORTEST_TOKEN:
        raise InputError(f"The token is too easy to guess. Use {_SHORTEST_TOKEN} or more letters.")
    return address


def _free_port(address: Address, port: int) -> int:
    """Granian would share a port that another server has, and each would get half the requests."""
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        with socket.create_server((str(address), port), family=family) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another.") from error


def _once_listening(address: Address, port: int, then: Callable[[], None]) -> None:
    while True:
        try:
            socket.create_connection((str(address), port)).close()
        except OSError:
            time.sleep(0.05)
        else:
            return then()
