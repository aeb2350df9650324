"""The in-process API. Its clock is the test's, so that counters tick and days pass."""

import itertools
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pytest
from scipy.stats import chisquare

import planogram
from benchmarks.serving_harness import disagreement, play
from planogram import Decider, InputError
from planogram.features.pages import KEPT_PAGES
from planogram.results import Result
from planogram.serving import live_counters, metrics
from planogram.serving.decider import open_store
from planogram.serving.exploration import Explorer, assign, pinned
from planogram.serving.lineup import Lineup
from planogram.serving.store import Limits

AFTER_TRAINING = 1_742_300_000  # the shop's log ends a day before
NETWORK = {"method": "pisdr", "settings": {"epochs": 1}}


def ticking(step=2.0):
    return itertools.count(AFTER_TRAINING, step).__next__


class Workers:
    """Deciders that take turns, answering as over HTTP."""

    def __init__(self, *deciders):
        self._next = itertools.cycle(deciders).__next__

    def decide(self, body):
        return Result.to_dict(self._next().decide(body))

    def feedback(self, body):
        return self._next().feedback(body)


def scores(decision):
    return {item.item_id: item.score for item in decision.items}


def events(folder):
    lines = (line for file in folder.glob("*.jsonl") for line in file.read_text().splitlines())
    return sorted(map(json.loads, lines), key=lambda event: event["time"])


@pytest.fixture
def page(shop):
    """A request from a new user, with no page id."""
    return {**shop.visits(1, seed=9)[0].request(), "page_id": None}


def test_two_workers_agree_with_predict_as_counters_tick(shop, reranker, policy, store, tmp_path):
    options = {"store": store, "log_dir": tmp_path / "log", "explore": 0, "clock": ticking()}
    workers = Workers(*(Decider(reranker, policy, **options) for _ in range(2)))
    answers = play(workers, shop.visits(80, seed=2), at_once=20)
    gap, other_layouts = disagreement(answers, tmp_path / "log", reranker, policy)
    assert gap < 1e-5
    assert other_layouts == 0
    assert len({answer["layout"] for answer in answers.values()}) > 1


def test_a_known_user_agrees_with_predict_past_the_pages_kept(shop_log, reranker, page, tmp_path):
    known_user = shop_log["user_id"][-1].as_py()
    workers, answers = Workers(Decider(reranker, log_dir=tmp_path, explore=0, clock=ticking(9))), {}
    for number in range(KEPT_PAGES + 8):
        ids = {"session_id": f"s{number // 20}", "page_id": str(number)}
        items = page["items"][: number % 9]  # some pages have none, or one
        body = {**page, **ids, "user_id": known_user, "items": items}
        answers[tuple(ids.values())] = workers.decide(body)
        for item in items[number % 5 :][:1]:
            workers.feedback({**ids, "item_id": item["item_id"], "outcomes": {"click": 1}})
    assert disagreement(answers, tmp_path, reranker)[0] < 1e-5


def test_threads_racing_on_one_user_agree_with_predict(reranker, page, store, tmp_path):
    workers = Workers(Decider(reranker, store=store, log_dir=tmp_path / "log", explore=0))

    def visit(number):
        ids = {"session_id": f"s{number % 3}", "page_id": str(number)}
        answer = workers.decide({**page, **ids})
        clicked = answer["items"][number % 8]["item_id"]
        workers.feedback({**ids, "item_id": clicked, "outcomes": {"click": 1}})
        return tuple(ids.values()), answer

    with ThreadPoolExecutor(2) as pool:
        answers = dict(pool.map(visit, range(40)))
    assert disagreement(answers, tmp_path / "log", reranker)[0] < 1e-5


def test_history_survives_a_change_to_a_model_trained_on_the_servers_log(shop, reranker, tmp_path):
    decider, visits = (
        Decider(reranker, log_dir=tmp_path, explore=0, clock=ticking()),
        shop.visits(120, seed=3),
    )
    play(Workers(decider), visits[::2])
    retrained = planogram.train_reranker(planogram.read_log(tmp_path, ignore="price"), **NETWORK)
    play(Workers(decider), visits[1::4])
    decider.go_live(retrained)
    assert disagreement(play(Workers(decider), visits[3::4]), tmp_path, retrained)[0] < 1e-5


def test_a_new_worker_goes_on_from_counts_that_the_store_has_dropped(
    shop, reranker, page, tmp_path, monkeypatch
):
    monkeypatch.setattr(live_counters, "_SNAPSHOT_TICKS", 1)
    options = {"log_dir": tmp_path, "explore": 0, "clock": ticking(), "limits": Limits(megabytes=1)}
    play(Workers(Decider(reranker, **options)), shop.visits(160, seed=4), at_once=2)
    answer = Workers(Decider(reranker, **options)).decide({**page, "page_id": "last"})
    assert (
        next(open_store(tmp_path / ".state", Limits()).tallies(0, 2**32)).tick
        > AFTER_TRAINING / 60 + 1
    )
    assert disagreement({(page["session_id"], "last"): answer}, tmp_path, reranker)[0] < 1e-5


def test_item_ids_are_enough_when_the_model_has_the_tables(shop_log, page, tmp_path):
    of_item = [name for name in page["items"][0] if name not in ("item_id", "initial_score")]
    items = shop_log.group_by("item_id", use_threads=False).aggregate(
        [(n, "first") for n in of_item if n != "tags"]
    )
    items = items.rename_columns([name.removesuffix("_first") for name in items.column_names])
    users = (
        shop_log.group_by("user_id")
        .aggregate([("click", "mean")])
        .rename_columns(["user_id", "keen"])
    )
    log = planogram.read_log(shop_log.drop_columns(of_item), items=items, users=users)
    model = planogram.train_reranker(log, **NETWORK)
    ids = [{"item_id": item["item_id"]} for item in page["items"]]
    workers = Workers(Decider(model, log_dir=tmp_path, explore=0))
    bodies = [
        {"items": [*ids, {"item_id": "not in the table"}], "user_id": users["user_id"][0].as_py()},
        {"items": ids},
        {"items": [{**ids[0], "price": 900}, {**ids[1], "price": None}, *ids[2:]]},
        {"items": ids, "context": {"price": 1}},
    ]
    answers = {
        (str(at), str(at)): workers.decide({"session_id": at, "page_id": at, **body})
        for at, body in enumerate(bodies)
    }
    assert disagreement(answers, tmp_path, model)[0] < 1e-5
    assert answers["1", "1"]["items"] != answers["3", "3"]["items"]


def test_odd_but_readable_values_agree_with_predict(reranker, policy, page, tmp_path):
    workers, answers = Workers(Decider(reranker, policy, log_dir=tmp_path, explore=0)), {}
    kinds = {name: kind for name, kind in reranker.columns.kinds.items() if name != "item_id"}
    odd = {
        "number": [
            None,
            float("nan"),
            float("inf"),
            "12.5",
            "",
            True,
            10**30,
            1e300,
            np.float32(2),
        ],
        "category": [None, "", 7, 7.0, "7.0", True, "null", " x ", "never seen"],
        "list": [None, [], "a|b", '["a"]', [1, 2.5, None], "", 7, ["x"] * 40, [""]],
    }
    for at in range(9):
        values = {name: odd[kind][at] for name, kind in kinds.items() if kind in odd}
        own = {name: values[name] for name in values.keys() & page["items"][0].keys()}
        context = {name.upper(): values[name] for name in values.keys() & page["context"].keys()}
        items = [{**page["items"][0], **own, "new": {"a": [at]}}, *page["items"][1:]]
        body = {**page, "page_id": at, "context": context, "items": items}
        answers[page["session_id"], str(at)] = workers.decide(body)
    assert disagreement(answers, tmp_path, reranker, policy) == (pytest.approx(0, abs=1e-5), 0)


def test_a_deleted_user_is_a_stranger_to_the_store_and_to_the_model(
    shop_log, reranker, page, store
):
    decider = Decider(reranker, store=store, explore=0, clock=lambda: AFTER_TRAINING)
    keenest = Counter(shop_log.filter(pc.field("click") > 0)["user_id"].to_pylist()).most_common(1)[
        0
    ][0]
    stranger = scores(decider.decide(page))
    known = {**page, "user_id": keenest, "session_id": "before"}
    assert scores(first := decider.decide(known)) != stranger
    for _ in range(KEPT_PAGES + 2):
        decider.decide({**known, "items": []})
    decider.forget(keenest)
    assert scores(decider.decide({**known, "session_id": "after"})) == stranger
    assert not decider.feedback({"session_id": "before", "page_id": first.page_id}).matched


def test_a_retry_gets_the_same_answer_and_is_one_page(reranker, policy, page, tmp_path):
    decider, body = Decider(reranker, policy, log_dir=tmp_path, explore=1), {**page, "page_id": "p"}
    assert decider.decide(body) == decider.decide(body)
    assert planogram.read_log(tmp_path).n_rows == len(page["items"])


def test_when_models_fail_the_page_keeps_the_callers_choices(
    reranker, policy, page, tmp_path, monkeypatch
):
    decider = Decider(reranker, policy, log_dir=tmp_path)
    monkeypatch.setattr(reranker, "score_last", lambda *_, **__: np.full(8, np.nan))
    monkeypatch.setattr(policy, "choose_last", lambda *_: 1 / 0)
    failures = metrics.DEGRADED.labels("rerank_model")._value.get()
    decision = decider.decide({**page, "layout": page["allowed_layouts"][1]})
    assert list(scores(decision)) == [item["item_id"] for item in page["items"]]
    assert (decision.layout, decision.propensity) == (page["allowed_layouts"][1], 1)
    assert decision.degraded == events(tmp_path)[0]["degraded"] == ["layout_model", "rerank_model"]
    assert metrics.DEGRADED.labels("rerank_model")._value.get() == failures + 1


def test_a_model_that_cannot_run_is_refused_and_the_old_one_stays(
    reranker, policy, page, monkeypatch
):
    decider = Decider(policy)
    monkeypatch.setattr(reranker, "score_last", lambda *_: np.full(2, np.nan))
    with pytest.raises(InputError, match="cannot decide a page"):
        decider.go_live(reranker)
    assert decider.decide(page).layout


def test_pins_hold_even_while_exploring(reranker, page):
    first, last = page["items"][0]["item_id"], page["items"][-1]["item_id"]
    decision = Decider(reranker, explore=1).decide({**page, "pins": {first: 8, last: 2}})
    order = list(scores(decision))
    assert (order[1], order[7]) == (last, first)
    rest = [item.score for item in decision.items if item.item_id not in (first, last)]
    assert rest == sorted(rest, reverse=True)
    assert pinned([3, 2, 1, 0], {0: 2, 1: 1}) == [1, 0, 3, 2]


@pytest.mark.parametrize("rate", [0.02, 0.5, 1])
def test_propensities_sum_to_one_and_match_what_is_served(rate):
    explorer = Explorer(rate, seed=0)
    served = Counter(explorer.layout("b", "abc") for _ in range(30_000))
    chances = [chance for _, chance in served]
    assert len(served) == 3
    assert sum(chances) == pytest.approx(1)
    assert chisquare(list(served.values()), np.multiply(chances, 30_000)).pvalue > 0.01


def test_shuffles_are_uniform_and_come_at_the_rate():
    explorer = Explorer(0.3, seed=0)
    orders = Counter(tuple(explorer.shuffle(3) or ()) for _ in range(20_000))
    counts = [orders[order] for order in [(), *itertools.permutations(range(3))]]
    assert chisquare(counts, [14_000, *[1000] * 6]).pvalue > 0.01


def test_users_follow_the_shares_and_only_join_a_variant_that_grows():
    users = [f"u:{number}" for number in range(10_000)]
    before = np.array([assign(user, "", {"a": 0.9, "b": 0.1}) for user in users])
    after = np.array([assign(user, "", {"a": 0.5, "b": 0.5}) for user in users])
    renamed = np.array([assign(user, "next", {"a": 0.5, "b": 0.5}) for user in users])
    assert (before == "b").mean() == pytest.approx(0.1, abs=0.01)
    assert (after[before == "b"] == "b").all()
    assert (renamed == after).mean() == pytest.approx(0.5, abs=0.02)


def test_an_experiment_is_sticky_and_its_control_changes_nothing(reranker, policy, page, tmp_path):
    lineup = Lineup([reranker, policy], {"control": [], "layouts": [policy]}, {"control": 0.5})
    decider, upstream = (
        Decider(lineup, log_dir=tmp_path, explore=1),
        [i["item_id"] for i in page["items"]],
    )
    own = page["allowed_layouts"][-1]
    for user in range(40):
        body = {**page, "user_id": user, "session_id": user, "layout": own}
        first = decider.decide(body)
        decider.feedback({"session_id": user, "page_id": first.page_id, "outcomes": {"click": 1}})
        assert decider.decide({**body, "session_id": f"again {user}"}).variant == first.variant
        assert decider.decide({**body, "user_id": None}).variant == first.variant
        if first.variant == "control":
            assert (list(scores(first)), first.layout, first.propensity) == (upstream, own, 1)
    split = planogram.abtest(tmp_path).split
    assert split.planned == {"main": 0.25, "control": 0.5, "layouts": 0.25}
    assert sum(split.users.values()) == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda model: ([model, model],), "Two layout policies"),
        (lambda model: ([],), "Give a model"),
        (lambda model: ([model], {"control": []}, {"control": 1}), "leave some users"),
        (lambda model: ([model], {"control": []}, {"contrl": 0.5}), "Unknown variant 'contrl'"),
        (lambda model: ([model], {"control": []}, {"control": 50}), "such as 0.1"),
    ],
)
def test_lineups_that_make_no_sense_are_refused(policy, arguments, message):
    with pytest.raises(InputError, match=message):
        Lineup(*arguments(policy))
