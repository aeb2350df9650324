"""Requests a second and latency of `planogram serve`, beside FastAPI, pandas and eager PyTorch.

Needs wrk and redis-server. All load goes to servers that this script starts on loopback.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.markdown import print_table
from benchmarks.serving_harness import (
    Client,
    free_port,
    listens,
    redis_server,
    running,
    server,
    shop_of,
    wait_for,
)

PAGES = 11  # in a session, so that a request has five pages of history on average
WRK_SCRIPT = """
local bodies, sent = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do table.insert(bodies, line:sub(2)) end
  run, pages = arguments[2], tonumber(arguments[3])
end
function request()  -- `pages` sessions take turns, each at a different depth
  local lane = sent % pages
  local step = math.floor(sent / pages) + lane
  local ids = string.format(
    '{"session_id":"%s-%d-%d","page_id":"%d",', run, lane, math.floor(step / pages), step)
  sent = sent + 1
  local headers = {["Content-Type"] = "application/json"}
  return wrk.format("POST", "/v1/decide", headers, ids .. bodies[sent % #bodies + 1])
end
"""


def bodies_of(items):
    requests = (visit.request() for visit in shop_of(items).visits(41, seed=2))
    return [{name: r[name] for name in ("context", "items", "allowed_layouts")} for r in requests]


def session(client, bodies, name, offset=0):
    """Play one session with a click on each page, and yield each answer with its time."""
    for number in range(PAGES):
        ids, body = (
            {"session_id": name, "page_id": str(number)},
            bodies[(offset + number) % len(bodies)],
        )
        encoded = json.dumps({**ids, **body}).encode()
        start = time.perf_counter()
        answer = client.decide(encoded)
        yield answer, time.perf_counter() - start
        client.feedback({**ids, "item_id": body["items"][0]["item_id"], "outcomes": {"click": 1}})


def latency(port, bodies, seconds):
    """Milliseconds at the median and p99, as one caller sees them."""
    client, times, end = Client(port), [], time.monotonic() + seconds
    while time.monotonic() < end:
        times += [took for _, took in session(client, bodies, f"timed {time.time()}", len(times))]
    return np.percentile(times, [50, 99]) * 1000


def throughput(port, bodies, seconds, folder):
    (folder / "wrk.lua").write_text(WRK_SCRIPT)
    (folder / "bodies").write_text("\n".join(map(json.dumps, bodies)))
    command = ["wrk", "-t1", "-c8", f"-d{seconds}", "-s", folder / "wrk.lua"]
    command += [f"http://127.0.0.1:{port}", "--", folder / "bodies", str(time.time()), str(PAGES)]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


def score_gap(ports, bodies):
    """The largest difference between two servers' scores over one session."""
    # A cautious policy's draw depends on the time, and the re-ranker reads the layout.
    bodies = [{**body, "allowed_layouts": body["allowed_layouts"][:1]} for body in bodies]
    scores = [
        [
            item["score"]
            for answer, _ in session(Client(port), bodies, "compared")
            for item in sorted(answer["items"], key=lambda item: item["item_id"])
        ]
        for port in ports
    ]
    return np.abs(np.diff(scores, axis=0)).max()


def measure(folder, stack, sessions, seconds_each, sizes):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.serving_peer", folder, port, sessions]
    peer = stack.enter_context(running(command))
    wait_for(lambda: listens(port) or peer.poll() is not None, 1200)
    models, redis = (folder / "reranker", folder / "policy"), stack.enter_context(redis_server())
    ports = {"FastAPI, pandas, PyTorch": port}
    for name, workers, arguments in [
        ("planogram", 1, ["--explore", 0]),
        ("planogram, Redis", 1, ["--explore", 0, "--store", redis.url]),
        ("planogram, 2 workers", 2, ["--explore", 0]),
    ]:
        started = server(folder / name, *models, *arguments, workers=workers)
        ports[name] = stack.enter_context(started).port
    gap = score_gap([port, ports["planogram"]], bodies_of(50))
    print(f"Largest gap between their scores: {gap:.1g}\n")

    rows = []
    for items in sizes:
        bodies, rates = bodies_of(items), []
        seconds = seconds_each * (2 if items == 50 else 1)
        for name, port in ports.items():
            median, tail = latency(port, bodies, seconds)
            rates.append(throughput(port, bodies, seconds, folder))
            figures = (
                f"{rates[-1]:,.0f}",
                f"{rates[-1] / rates[0]:.1f}",
                f"{median:.1f}",
                f"{tail:.1f}",
            )
            rows.append([items, name, *figures])
    print_table(
        ["Items", "Server", "Requests a second", "Times the peer", "Median ms", "p99 ms"], rows
    )


def main(sessions=1000, seconds=2, items=(10, 50, 300)):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        measure(Path(scratch), stack, sessions, seconds, items)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--sessions", type=int, help="in the training log")
    parser.add_argument("--seconds", type=int, help="for each figure; twice as long at 50 items")
    parser.add_argument("--items", type=int, nargs="+")
    main(**vars(parser.parse_args()))
