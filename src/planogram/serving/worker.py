"""One worker process: its Decider, and the thread that keeps it current."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from pathlib import Path

import msgspec

from planogram.errors import InputError
from planogram.progress import note
from planogram.serving import metrics
from planogram.serving.decider import Decider
from planogram.serving.releases import Plan, Release, Releases
from planogram.serving.store import Limits

_POLL_SECONDS = 0.1
_CHORE_SECONDS = 1.0


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    releases: Path
    log_dir: Path
    store: str | None
    limits: Limits
    explore: float
    token: str | None


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._releases = Releases(settings.releases)
        self._followed = self._releases.live
        self.decider = Decider(
            self._releases.load(self._followed),
            log_dir=settings.log_dir,
            store=settings.store,
            limits=settings.limits,
            explore=settings.explore,
        )
        self.store_is_up = self.decider.maintain()
        self._changing = threading.Lock()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_current, daemon=True)

    def start(self) -> None:
        gc.freeze()  # or each full collection would stop a request to walk every imported module
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.decider.close()

    def release(self) -> Release:
        return self._releases.describe(self._releases.live)

    def roll_out(self, plan: Plan) -> Release:
        try:
            lineup = plan.load()
        except (InputError, OSError) as error:
            metrics.RELEASES.labels("refused").inc()
            raise InputError(f"The live models stay. {error}") from error
        with self._changing:
            self._releases.publish(plan, lineup)
            self.decider.go_live(lineup)
            self._followed = str(lineup.release)
        metrics.RELEASES.labels("live").inc()
        return self.release()

    def roll_back(self) -> Release:
        self._releases.withdraw()
        self._follow()
        metrics.RELEASES.labels("rolled_back").inc()
        return self.release()

    def _follow(self) -> None:
        with self._changing:
            if (live := self._releases.live) != self._followed:
                self._followed = live  # first, so that one that will not load is tried once
                self.decider.go_live(self._releases.load(live))

    def _keep_current(self) -> None:
        parent, next_chores = multiprocessing.parent_process(), 0.0
        while not self._stopping.wait(_POLL_SECONDS):
            if parent and not parent.is_alive():
                # Otherwise it would go on sharing the port with the server's next start.
                os.kill(os.getpid(), signal.SIGKILL)
            try:
                self._follow()
                if time.monotonic() > next_chores:
                    next_chores = time.monotonic() + _CHORE_SECONDS
                    self.store_is_up = self.decider.maintain()
            except Exception as error:
                note(
                    f"A worker's upkeep failed, and it goes on with the models that it has: {error}"
                )
