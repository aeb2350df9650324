"""Requests to one real server, as callers get them right and wrong."""

import itertools
import json
from pathlib import Path

import pytest

import planogram
from benchmarks.serving_harness import Client, server
from planogram.serving.messages import MAX_BODY_BYTES, MAX_ITEMS

_sessions = itertools.count()


@pytest.fixture(scope="module")
def served(tmp_path_factory, model_paths):
    log_dir = tmp_path_factory.mktemp("log")
    with server(log_dir, *model_paths, "--explore", 0) as process:
        process.log_dir = log_dir
        yield process


@pytest.fixture
def client(served):
    return Client(served.port)


@pytest.fixture
def page(shop):
    """Makes the first request of a new session."""
    request = shop.visits(1, seed=9)[0].request()
    return lambda **changes: {**request, "user_id": None, "session_id": next(_sessions), **changes}


def test_items_come_back_best_first_with_a_layout(client, page):
    answer = client.decide(request := page(page_id=None))
    scores = [item["score"] for item in answer["items"]]
    assert scores == sorted(scores, reverse=True)
    assert {item["item_id"] for item in answer["items"]} == {i["item_id"] for i in request["items"]}
    assert set(answer) == {"page_id", "layout", "propensity", "items"}
    assert answer["propensity"] == 1


def test_a_feature_that_is_absent_null_or_nan_is_missing(client, page):
    items = page()["items"]
    missing = client.metric("planogram_feature_missing_total", feature="price")
    absent = [{name: item[name] for name in item if name != "price"} for item in items]
    variants = [absent, *([{**item, "price": v} for item in items] for v in (None, float("nan")))]
    answers = [client.decide(page(items=sent))["items"] for sent in variants]
    assert answers[0] == answers[1] == answers[2] != client.decide(page())["items"]
    assert client.metric("planogram_feature_missing_total", feature="price") == missing + 3 * 8


def test_the_order_of_keys_does_not_matter(client, page):
    def backwards(pairs):
        return dict(reversed(pairs))

    turned = json.loads(json.dumps(page()), object_pairs_hook=backwards)
    assert client.decide(turned) == client.decide(page())


def test_what_training_never_saw_is_scored_and_counted(client, page, policy):
    unseen = client.metric("planogram_feature_unseen_total", feature="category")
    items = [{**item, "item_id": at, "category": "new"} for at, item in enumerate(page()["items"])]
    answer = client.decide(
        page(user_id="new", items=items, allowed_layouts=["new", policy.layouts[1]])
    )
    assert len({item["score"] for item in answer["items"]}) > 1
    assert answer["layout"] == policy.layouts[1]
    assert client.decide(page(allowed_layouts=["new"]))["layout"] == "new"
    assert client.metric("planogram_feature_unseen_total", feature="category") == unseen + 8


def test_the_best_layout_is_never_chosen_where_it_is_not_allowed(client, page, policy):
    others = sorted(set(policy.layouts) - {client.decide(page())["layout"]})
    assert client.decide(page(allowed_layouts=others))["layout"] in others


@pytest.mark.parametrize("size", [0, 1, MAX_ITEMS])
def test_pages_of_any_size_up_to_the_limit(client, page, size):
    assert len(client.decide(page(items=[{"item_id": n} for n in range(size)]))["items"]) == size


def test_a_page_may_ask_for_the_layout_alone(client):
    assert set(client.decide({"session_id": "bare"})) == {"page_id", "layout", "propensity"}


def test_ids_are_text(client, page):
    answer = client.decide(page(items=[{"item_id": "007"}, {"item_id": 7}, {"item_id": "a'\"\n"}]))
    assert {item["item_id"] for item in answer["items"]} == {"007", "7", "a'\"\n"}


def test_one_page_id_on_every_page_is_refused(client, page):
    client.decide(request := page())
    status, answer = client.call("POST", "/v1/decide", {**request, "items": request["items"][:2]})
    assert status == 409
    assert request["page_id"] in answer["detail"]
    assert "constant" in answer["detail"]


def test_a_click_on_a_page_never_served_is_counted_and_the_log_reads(client, served, page, capsys):
    client.decide(page())
    unmatched = client.metric("planogram_feedback_total", matched="false")
    body = {"session_id": "s", "page_id": "never", "item_id": "a", "outcomes": {"click": 1}}
    assert client.feedback(body) == {"matched": False}
    assert client.metric("planogram_feedback_total", matched="false") == unmatched + 1
    assert planogram.read_log(served.log_dir).n_pages == client.metric("planogram_decisions_total")
    assert "Left out 1 feedback" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("route", "changes", "named"),
    [
        ("decide", {"session_id": None}, "session_id"),
        ("decide", {"session_id": ""}, "session_id"),
        ("decide", {"item": []}, "`item`"),
        ("decide", {"items": [{"price": 1}]}, "items[0].item_id"),
        ("decide", {"items": [{"item_id": 7}, {"item_id": "7"}]}, "items[1].item_id"),
        ("decide", {"items": [{"item_id": 1}, {"item_id": 2, "price": "a lot"}]}, "items[1].price"),
        ("decide", {"items": [{"item_id": 1, "click": 1}]}, "items[].click"),
        ("decide", {"items": [{"item_id": n} for n in range(MAX_ITEMS + 1)]}, "items"),
        ("decide", {"context": {"Propensity": 0.5}}, "context.Propensity"),
        ("decide", {"context": {"device": {"a": 1}}}, "context.device"),
        ("decide", {"context": dict.fromkeys(map(str, range(501)))}, "context"),
        ("decide", {"allowed_layouts": []}, "allowed_layouts"),
        ("decide", {"allowed_layouts": ["a"], "layout": "b"}, "layout"),
        ("decide", {"items": [{"item_id": "a"}], "pins": {"a": 2}}, "pins"),
        ("decide", {"pins": {"a": 1}}, "pins"),
        ("feedback", {"page_id": None}, "page_id"),
        ("feedback", {"outcomes": {"click": "yes"}}, "outcomes"),
        ("feedback", {"outcomes": {"revenue": 1e300}}, "outcomes"),
        ("feedback", {"outcomes": {"position": 1}}, "outcomes.position"),
        ("feedback", {"outcomes": {"price": 1}}, "outcomes.price"),
    ],
)
def test_a_wrong_field_is_named(client, route, changes, named):
    status, answer = client.call(
        "POST", f"/v1/{route}", {"session_id": "s", "page_id": "p", **changes}
    )
    assert status == 422
    assert named in answer["detail"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe\xfd", b'{"session_id": "\\ud800"}', b"[" * 100_000, b"null"],
    ids=len,
)
def test_what_is_not_a_json_object_is_refused(client, body):
    assert client.call("POST", "/v1/decide", body)[0] in (400, 422)


def test_a_body_past_the_limit_is_refused_unread(served):
    client = Client(served.port, headers={"Content-Length": str(MAX_BODY_BYTES + 1)})
    assert client.call("POST", "/v1/decide")[0] == 413


def test_a_web_page_cannot_call_a_server_that_has_no_token(served):
    browser = Client(served.port, headers={"Origin": "null"})
    assert browser.call("POST", "/v1/release/rollback")[0] == 403


def test_a_user_can_be_deleted_whatever_their_id(client, page):
    stranger = client.decide(request := page(user_id="a/b c"))
    clicked = {name: request[name] for name in ("session_id", "page_id")}
    client.feedback(
        {**clicked, "item_id": request["items"][0]["item_id"], "outcomes": {"click": 1}}
    )
    assert client.decide(page(user_id="a/b c")) != stranger
    assert client.ok("DELETE", "/v1/users?user_id=a%2Fb%20c") == {"user_id": "a/b c"}
    assert client.decide(page(user_id="a/b c")) == stranger


def test_health_and_the_api_description(client):
    assert client.ok("GET", "/healthz")["status"] == "ok"
    assert {"/v1/decide", "/v1/feedback"} <= set(client.ok("GET", "/openapi.json")["paths"])


def test_no_process_of_the_server_loads_torch(served):
    for pid in (served.pid, *served.workers()):
        libraries = Path(f"/proc/{pid}/maps").read_text()
        assert "onnxruntime" in libraries
        assert "libtorch" not in libraries
