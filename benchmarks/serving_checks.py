"""The server's promises at full size: agreement with `predict`, kills, memory and odd requests.

Needs redis-server and Schemathesis. All load goes to servers that this script starts on loopback.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

import numpy as np
import redis

import planogram
from benchmarks.markdown import print_table
from benchmarks.serving_harness import (
    Client,
    disagreement,
    play,
    redis_server,
    server,
    shop_of,
    wait_for,
)
from planogram.simulation.shop import Shop

SHOP = Shop(settings={"layouts": True, "visits": 3, "max_pages": 5})


def agreement(models, folder, stores):
    rows = []
    for name, store in stores.items():
        with server(folder / name, *models, "--explore", 0, "--store", store, workers=2) as served:
            client, start = Client(served.port, connections=17), time.monotonic()
            answers = play(client, SHOP.visits(1000, seed=7), at_once=200)
            minutes, feedback = (
                (time.monotonic() - start) / 60,
                client.metric("planogram_feedback_total"),
            )
        gap, layouts = disagreement(answers, folder / name, *map(planogram.load, models))
        rows.append(
            [name, f"{len(answers):,}", f"{feedback:,.0f}", f"{minutes:.1f}", f"{gap:.1g}", layouts]
        )
    print_table(
        ["Store", "Pages", "Feedback", "Minutes", "Largest score gap", "Other layouts"], rows
    )


def kills(models, folder, stores):
    """Kill a worker, then the whole server, at random moments, again and again on one log."""
    request, rows = SHOP.visits(1, seed=7)[0].request(), []
    item = request["items"][0]["item_id"]

    def wait_for_more(decided):
        enough = len(decided) + random.randrange(100, 300)
        wait_for(lambda: len(decided) > enough, 120)

    def load(port, name, decided, clicked):
        client = Client(port)
        for number in range(5000):
            try:
                ids = {"session_id": f"{name} {number // 5}", "page_id": str(number)}
                client.decide({**request, **ids, "user_id": None})
                decided.add(tuple(ids.values()))
                client.feedback({**ids, "item_id": item, "outcomes": {"click": 1}})
                clicked.add(tuple(ids.values()))
            except ConnectionRefusedError:
                return
            except (OSError, HTTPException):  # its worker was killed
                client = Client(port)

    for name, store in stores.items():
        decided, clicked, rounds = set(), set(), 3
        for turn in range(rounds):
            started = server(folder / name, *models, "--store", store, workers=2)
            with ThreadPoolExecutor(8) as pool, started as served:
                loads = [
                    pool.submit(load, served.port, (turn, n), decided, clicked) for n in range(8)
                ]
                wait_for_more(decided)
                os.kill(served.workers()[0], signal.SIGKILL)
                wait_for_more(decided)
            for finished in loads:
                finished.result()
        log = planogram.read_log(folder / name).to_arrow().to_pylist()
        clicks = {(r["session_id"], r["page_id"]): r["click"] for r in log if r["item_id"] == item}
        lost = len(decided - clicks.keys()) + sum(clicks.get(page) != 1 for page in clicked)
        rows.append([name, 2 * rounds, f"{len(decided):,}", f"{len(clicked):,}", lost])
    print_table(["Store", "Kills", "Decisions acknowledged", "Feedback acknowledged", "Lost"], rows)


def memory(models, folder, stores):
    """New users keep coming, with pages of many sizes, to a store of 16 MB."""
    request, rng, rows = shop_of(50).visits(1, seed=7)[0].request(), np.random.default_rng(0), []
    for name, store in stores.items():
        with server(folder / name, *models, "--store", store, "--state-limit", 16) as served:
            client, workers, stores_mb = Client(served.port), [], []
            for number in range(1, 10_001):
                items = request["items"][: rng.integers(5, 51)]
                client.decide({**request, "session_id": number, "user_id": number, "items": items})
                if number % 2000 == 0:
                    status = Path(f"/proc/{served.workers()[0]}/status").read_text()
                    workers.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 2**10)
                    stores_mb.append(_store_bytes(store) / 2**20)
        rows.append([f"Worker ({name})", *(f"{size:.1f}" for size in workers)])
        rows.append([f"Store ({name})", *(f"{size:.1f}" for size in stores_mb)])
    print_table(
        ["MB after this many sessions", *(f"{n:,}" for n in range(2000, 10_001, 2000))], rows
    )


def _store_bytes(store):
    if isinstance(store, Path):
        return (store / "data.mdb").stat().st_size
    return redis.from_url(store).info("memory")["used_memory"]


def fuzzing(models, folder, _):
    with server(folder / "log", *models) as served:
        command = [Path(sys.executable).with_name("schemathesis"), "run", "--no-color"]
        command += [f"http://127.0.0.1:{served.port}/openapi.json", "--max-examples", "300"]
        checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
        subprocess.run([*command, "--checks", checks, "--seed", "1"], cwd=folder, check=True)
    log = planogram.read_log(folder / "log")
    for model in models:
        print(f"The log still reads: {len(planogram.load(model).predict(log)):,} rows predicted.")


CHECKS = {check.__name__: check for check in (agreement, kills, memory, fuzzing)}


def main(only=tuple(CHECKS), stores=("embedded", "Redis"), models=None):
    with tempfile.TemporaryDirectory() as scratch:
        trainers = {"reranker": planogram.train_reranker, "policy": planogram.train_layout}
        paths = [Path(models or scratch, name) for name in trainers]
        for path, train in zip(paths, trainers.values(), strict=True):
            if not path.exists():
                train(SHOP.play(2000, seed=1).log).save(path)
        for chosen in only:
            (folder := Path(scratch, chosen)).mkdir()
            with redis_server() as process:
                places = {"embedded": folder / "state", "Redis": process.url}
                CHECKS[chosen](paths, folder, {name: places[name] for name in stores})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=CHECKS)
    parser.add_argument("--stores", nargs="+", choices=["embedded", "Redis"])
    parser.add_argument("--models", help="a folder that keeps them between runs")
    main(**vars(parser.parse_args()))
