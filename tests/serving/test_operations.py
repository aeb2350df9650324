"""Real servers: several workers, rollouts, outages, kills, and the whole loop."""

import itertools
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import numpy as np
import pyarrow.compute as pc
import pytest

import planogram
from benchmarks.serving_harness import (
    Client,
    disagreement,
    listens,
    play,
    redis_server,
    server,
    wait_for,
)
from planogram import InputError
from planogram.serving.server import _free_port, check_address
from planogram.simulation.shop import Shop

ITEMS = [{"item_id": "a", "price": 5}, {"item_id": "b", "price": 50}]


def test_sessions_on_two_workers_get_what_predict_gives(
    shop, model_paths, reranker, policy, store, tmp_path
):
    log_dir = tmp_path / "log"
    with server(log_dir, *model_paths, "--explore", 0, "--store", store, workers=2) as served:
        answers = play(Client(served.port, connections=17), shop.visits(80, seed=5), at_once=20)
        assert Client(served.port).metric("planogram_decisions_total") == len(answers)
    assert all(file.stat().st_size for file in log_dir.glob("*.jsonl"))  # both workers took part
    assert disagreement(answers, log_dir, reranker, policy) == (pytest.approx(0, abs=1e-5), 0)


def test_models_change_under_load_and_a_kill_loses_nothing_acknowledged(model_paths, tmp_path):
    reranker, policy = model_paths
    first, broken = (shutil.copytree(reranker, tmp_path / name) for name in ("first", "broken"))
    (broken / "manifest.json").write_text("{")
    answered, clicked, killed = [], [], threading.Event()

    def load(name):
        client = Client(served.port, connections=9)
        for number in range(20_000):
            ids = {"session_id": f"{name}{number // 5}", "page_id": str(number)}
            try:
                answered.append((tuple(ids.values()), client.decide({**ids, "items": ITEMS})))
                client.feedback({**ids, "item_id": "a", "outcomes": {"click": 1}})
                clicked.append(tuple(ids.values()))
            except (OSError, HTTPException):
                assert killed.is_set()
                return

    def layouts_are_served(expected):
        start = len(answered)
        wait_for(lambda: [("layout" in a) for _, a in answered[start:][-40:]] == [expected] * 40)

    with ThreadPoolExecutor(2) as pool, server(tmp_path / "log", first, workers=2) as served:
        loads, operator = [pool.submit(load, name) for name in "xy"], Client(served.port)
        shutil.rmtree(first)  # going back must not need it
        assert operator.call("POST", "/v1/release/rollback")[0] == 409
        operator.ok("PUT", "/v1/release", {"models": [str(reranker), str(policy)]})
        layouts_are_served(True)
        status, refusal = operator.call("PUT", "/v1/release", {"models": [str(broken)]})
        assert (status, "damaged" in refusal["detail"]) == (422, True)
        layouts_are_served(True)
        assert operator.ok("POST", "/v1/release/rollback")["plan"]["models"] == [str(first)]
        layouts_are_served(False)
        killed.set()
        os.killpg(served.pid, signal.SIGKILL)
    for finished in loads:
        finished.result()

    log = planogram.read_log(tmp_path / "log").to_arrow().to_pylist()
    clicks = {
        (row["session_id"], row["page_id"]): row["click"] for row in log if row["item_id"] == "a"
    }
    assert {page for page, _ in answered} <= clicks.keys()
    assert {clicks[page] for page in clicked} == {1}
    assert not any("degraded" in answer for _, answer in answered)
    (session_id, page_id), _ = answered[-1]
    with planogram.Decider(reranker, log_dir=tmp_path / "log") as restarted:
        assert restarted.feedback({"session_id": session_id, "page_id": page_id}).matched


def test_a_server_with_a_token_outlives_its_store_but_not_its_parent(model_paths, redis, tmp_path):
    token, page = "a token long enough", {"session_id": "s", "items": ITEMS}
    with server(tmp_path, *model_paths, "--store", redis.url, "--token", token) as served:
        client = Client(served.port, headers={"Authorization": f"Bearer {token}"})
        for headers in ({}, {"Authorization": "Bearer é"}):
            assert Client(served.port, headers=headers).call("POST", "/v1/decide", page)[0] == 401
        with pytest.raises(InputError, match="Cannot listen"):
            _free_port(check_address("localhost", None), served.port)

        redis.kill()
        redis.wait()
        answer = client.decide(page)
        assert (answer["degraded"], len(answer["items"])) == (["store"], 2)
        click = {"session_id": "s", "page_id": answer["page_id"], "outcomes": {"click": 1}}
        assert client.feedback(click)["degraded"] == ["store"]
        assert client.call("DELETE", "/v1/users?user_id=u")[0] == 503
        assert client.metric("planogram_degraded_total", part="store") == 2
        wait_for(lambda: Client(served.port).ok("GET", "/healthz")["status"] == "degraded")
        with redis_server(redis.port):
            wait_for(lambda: "degraded" not in client.decide(page))

        served.kill()
        wait_for(lambda: not listens(served.port))
    assert '"degraded":["store"]' in next(tmp_path.glob("*.jsonl")).read_text()
    assert 1 in planogram.read_log(tmp_path).to_arrow()["click"].to_pylist()


@pytest.mark.parametrize(
    ("host", "token", "message"),
    [("0.0.0.0", None, "needs a token"), ("::", None, "needs a token"), ("::1", "", "too easy")],
)
def test_only_loopback_goes_without_a_token(host, token, message):
    with pytest.raises(InputError, match=message):
        check_address(host, token)  # it only reads the text, and opens no socket


def run_shop(client, shop, sessions, seed):
    """Let the server order every page. All shoppers move in step, which the simulator does fast."""
    reported = set()

    def report(log):
        clicks = log.filter(pc.field("click") > 0).select(["session_id", "page_id", "item_id"])
        for click in clicks.to_pylist():
            if (key := tuple(click.values())) not in reported:
                reported.add(key)
                client.feedback({**click, "outcomes": {"click": 1}})

    def rank(log):
        waiting, slots = log, []
        if "click" in log.column_names:
            report(log)
            waiting = log.filter(log["click"].is_null())
        for _, rows in itertools.groupby(waiting.to_pylist(), lambda row: row["page_id"]):
            rows = sorted(listed := list(rows), key=lambda row: row["initial_position"])
            request = {name: rows[0][name] for name in ("session_id", "page_id", "user_id")}
            items = [{n: row[n] for n in ("item_id", "category", "price")} for row in rows]
            order = [
                item["item_id"] for item in client.decide({**request, "items": items})["items"]
            ]
            slots += [order.index(row["item_id"]) for row in listed]
        return -np.pad(slots, (len(log) - len(slots), 0)).astype(float)

    report(shop.play(sessions, rank, seed=seed).log)


def test_the_experiment_finds_the_gain_that_evaluate_predicted(tmp_path):
    """Serve, log, retrain, evaluate, serve the new model beside the old, and read the test."""
    pages = {"page_size": 10, "max_pages": 2, "items": 60, "position_bias": 1.5, "interest": -1.8}
    shop = Shop("blind_upstream", settings={**pages, "hidden_quality": 2})
    stale = Shop("blind_upstream", seed=1, settings={**pages, "hidden_quality": 0, "intent": 0})
    old_log = stale.play(200, seed=1).log
    planogram.train_reranker(old_log, method="lambdamart").save(old := tmp_path / "old")

    with server(log := tmp_path / "log", old, "--explore", explored := 0.15) as served:
        run_shop(client := Client(served.port), shop, 1300, seed=2)
        train, test = planogram.read_log(log).split(test=0.5)
        model = planogram.train_reranker(train, method="lambdamart")
        predicted = planogram.evaluate(model, test, curve_log=train)
        model.save(new := tmp_path / "new")
        client.ok("PUT", "/v1/release", {"variants": {"control": [str(old)], "new": [str(new)]}})
        run_shop(client, shop, 1400, seed=3)

    result = planogram.abtest(log)
    found = next(row.lift for row in result.results if row.metric == "click_rate")
    print(f"Predicted {predicted.lift.as_percent()}; found {found.as_percent()}")
    assert (predicted.verdict, result.winner) == ("better", "new")
    # Both arms go on shuffling some pages, where the new order gains nothing.
    assert found.low < predicted.lift.high * (1 - explored)
    assert predicted.lift.low * (1 - explored) < found.high
