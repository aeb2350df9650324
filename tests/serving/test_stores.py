import os
import signal
import subprocess
import sys
import time

import pytest

from benchmarks.serving_harness import redis_server, wait_for
from planogram.serving import store_redis
from planogram.serving.decider import open_store
from planogram.serving.store import Limits, StoreError, Tally


def test_a_commit_is_all_or_nothing(store):
    one, other = open_store(store, Limits()), open_store(store, Limits())
    assert one.commit({b"a": b""}, {b"a": b"1", b"b": b"\0\xff"}, None)
    assert not other.commit({b"a": b""}, {b"a": b"2", b"c": b"2"}, Tally(1, b"lost"))
    assert other.get([b"a", b"b", b"c"]) == [b"1", b"\0\xff", b""]
    assert other.commit({b"a": b"1"}, {b"a": b""}, None)
    assert one.get([b"a"]) == [b""]
    assert list(one.tallies(0, 9)) == []


def test_tallies_come_back_by_tick(store):
    opened = open_store(store, Limits())
    for tick, chunk in [(300, b"c"), (7, b"a"), (301, b"x"), (7, b"b"), (6, b"x")]:
        opened.commit({}, {b"key": chunk}, Tally(tick, chunk))
    parts = list(opened.tallies(7, 301))
    assert b"".join(part.chunk for part in parts) == b"abc"
    assert (parts[0].tick, parts[-1].tick) == (7, 300)


def test_past_the_limit_what_was_written_longest_ago_goes(store):
    opened = open_store(store, Limits(megabytes=1))
    opened.keep(b"mark", b"kept")
    for index in range(600):
        changes = {b"k%d" % index: bytes(7000), b"busy": b"%d" % index}
        opened.commit({}, changes, Tally(index, bytes(800)))
    assert 2**19 < opened.tidy() <= 2**20
    assert opened.get([b"k0", b"k599", b"busy", b"mark"]) == [b"", bytes(7000), b"599", b"kept"]
    assert next(opened.tallies(0, 600)).tick > 400


def test_values_expire_but_marks_stay(store):
    opened = open_store(store, Limits(days=0.3 / 86_400))
    opened.keep(b"mark", b"kept")
    opened.commit({}, {b"a": bytes(100_000)}, Tally(1, b"x"))
    time.sleep(0.35)
    assert opened.get([b"a", b"mark"]) == [b"", b"kept"]
    assert opened.tidy() == 0
    assert list(opened.tallies(0, 9)) == []


def test_a_writer_killed_in_a_transaction_holds_nobody_up(tmp_path):
    opened = open_store(tmp_path, Limits())
    script = """import lmdb, os, sys
transaction = lmdb.open(sys.argv[1], max_dbs=3).begin(write=True)
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert opened.commit({}, {b"a": b"1"}, None)


def test_a_redis_that_hangs_is_left_alone_and_then_tried_again(redis, monkeypatch):
    monkeypatch.setattr(store_redis, "REST_SECONDS", 0.3)
    opened = open_store(redis.url, Limits())
    assert opened.commit({}, {b"a": b"1"}, None)
    os.kill(redis.pid, signal.SIGSTOP)
    with pytest.raises(StoreError, match="Timeout"):
        opened.get([b"a"])
    with pytest.raises(StoreError, match="a moment ago"):
        opened.get([b"a"])
    redis.kill()
    redis.wait()
    with redis_server(redis.port):
        time.sleep(0.3)
        assert wait_for(lambda: opened.commit({b"a": b""}, {b"a": b"2"}, None))
