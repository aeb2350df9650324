"""Real servers on loopback and shoppers to play against them, for tests and benchmarks alike."""

import http.client
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import planogram
from planogram.simulation.shop import Shop

START_SECONDS = 120


def shop_of(page_size):
    return Shop(settings={"layouts": True, "page_size": page_size})


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {condition}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


@contextmanager
def running(command, **options):
    """A process whose children end with it."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def redis_server(port=None):
    port = port or free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running(command, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: listens(port))
        process.url, process.port = f"redis://127.0.0.1:{port}", port
        yield process


class Client:
    """Takes turns among several connections, which the kernel deals to different workers."""

    def __init__(self, port, connections=1, headers=None):
        opened = [http.client.HTTPConnection("127.0.0.1", port, 60) for _ in range(connections)]
        self._connections = itertools.cycle(opened)
        self._headers = {"Content-Type": "application/json", **(headers or {})}

    def call(self, method, path, body=None):
        """The status and the answer. Bytes are sent as they are."""
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
        connection = next(self._connections)
        connection.request(method, path, body, self._headers)
        response = connection.getresponse()
        content = response.read()
        is_json = "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(content) if is_json else content.decode()

    def ok(self, method, path, body=None):
        status, answer = self.call(method, path, body)
        assert status == 200, (status, answer)
        return answer

    def decide(self, body):
        return self.ok("POST", "/v1/decide", body)

    def feedback(self, body):
        return self.ok("POST", "/v1/feedback", body)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ok("GET", "/metrics"))
        samples = (sample for family in families for sample in family.samples)
        wanted = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return sum(sample.value for sample in wanted)


@contextmanager
def server(log_dir, *arguments, workers=1, port=0):
    """`planogram serve`, once every worker answers. The process gains `port` and `workers()`."""
    command = [sys.executable, "-m", "planogram", "serve", *arguments, "--json"]
    command += ["--port", port, "--workers", workers, "--log-dir", log_dir]
    with running(command, stdout=subprocess.PIPE) as process:
        announcement = process.stdout.readline()
        assert announcement, "the server did not start; its standard error says why"
        process.port = int(json.loads(announcement)["url"].rpartition(":")[2])
        process.workers = lambda: _workers(process.pid)
        wait_for(lambda: _listeners(process.port) >= workers, START_SECONDS)
        yield process


def _listeners(port):
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return sum(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def _workers(parent):
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    return [
        int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


def play(client, visits, *, at_once=50, untidy=True, seed=0):
    """Play sessions in turns, and return each answer by its session and page.

    Untidy feedback comes late, twice, with no item, and as reports of what was shown.
    """
    rng = random.Random(seed)
    waiting, active, delayed, answers = list(reversed(visits)), [], [], {}
    while waiting or active:
        while waiting and len(active) < at_once:
            active.append(waiting.pop())
        visit = rng.choice(active)
        request = visit.request()
        page = {name: request[name] for name in ("session_id", "page_id")}
        answer = answers[tuple(page.values())] = client.decide(request)
        order = [item["item_id"] for item in answer["items"]]
        events = visit.respond(order, answer.get("layout"))
        if untidy and rng.random() < 0.2:
            events += [{**page, "shown": order[:3]}, {**page, "shown": order[3:5]}]
        if untidy and rng.random() < 0.1:
            events.append({**page, "outcomes": {"click": 1}})
        for event in events:
            luck = rng.random() if untidy else 1
            if luck > 0.2:
                client.feedback(event)
            if luck < 0.3:
                delayed.append(event)
        while len(delayed) > at_once // 2:
            client.feedback(delayed.pop(rng.randrange(len(delayed))))
        if visit.over:
            active.remove(visit)
    for event in delayed:
        client.feedback(event)
    return answers


def disagreement(answers, log_dir, reranker, policy=None):
    """The largest gap between served and predicted scores, and the pages whose layouts differ."""
    log = planogram.read_log(log_dir)
    served = {
        (*page, item["item_id"]): item["score"]
        for page, answer in answers.items()
        for item in answer.get("items", ())
    }
    rows = reranker.predict(log).select(["session_id", "page_id", "item_id", "predicted_score"])
    predicted = {row[:3]: row[3] for row in zip(*rows.to_pydict().values(), strict=True)}
    gap = np.abs([score - predicted[key] for key, score in served.items()]).max()
    if policy is None:
        return gap, 0
    rows = policy.predict(log).select(["session_id", "page_id", "predicted_layout"])
    layouts = {row[:2]: row[2] for row in zip(*rows.to_pydict().values(), strict=True)}
    return gap, sum(answer["layout"] != layouts[page] for page, answer in answers.items())
