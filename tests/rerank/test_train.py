import numpy as np
import pandas as pd
import pytest

import planogram
from planogram.rerank.dataset import build_dataset
from planogram.simulation.shop import Shop


def toy_log(pages, chance, seed=0, size=6):
    """Pages of one session each, with items of three kinds in random order."""
    rng, rows = np.random.default_rng(seed), np.arange(pages * size)
    frame = pd.DataFrame(
        {
            "page_id": [f"{seed}-{row // size}" for row in rows],
            "item_id": [f"{seed}-{row}" for row in rows],
            "position": rows % size + 1,
            "kind": rng.choice(list("abc"), len(rows)),
        }
    )
    return frame.assign(click=(rng.random(len(rows)) < chance(frame)).astype(int))


def mean_scores(model, frame, by):
    return model.predict(frame).to_pandas().groupby(by)["predicted_score"].mean()


def test_auto_wins_true_clicks_from_300_sessions():
    shop = Shop("blind_upstream", seed=3)
    model, later = planogram.train_reranker(shop.play(300).log), shop.play(300, seed=1)
    assert later.lift(model.predict(later.log)) > 0.02


@pytest.mark.parametrize("method", ["auto", "pisdr"])
def test_scores_are_expected_rewards(method):
    def log(seed):
        frame = toy_log(1_500, lambda f: f["kind"].map({"a": 0.5, "b": 0.2, "c": 0.1}), seed)
        buys = np.random.default_rng(seed + 9).random(len(frame)) < 0.5
        return frame.assign(
            revenue=frame["click"] * buys * frame["kind"].map({"a": 20, "b": 400, "c": 0})
        )

    model = planogram.train_reranker(
        log(0), method=method, reward="revenue", settings={"critic_weight": 0}
    )
    scores = mean_scores(model, log(1), "kind")
    assert scores["b"] == pytest.approx(40, rel=0.25)
    assert scores["a"] == pytest.approx(5, abs=2.5)
    assert scores["c"] < 2.5


def test_randomized_pages_take_position_out_of_the_scores():
    def log(seed):
        frame = toy_log(2_000, lambda f: 0.6 / f["position"], seed)
        shuffled = frame.index // 6 % 2 == 0
        initial = frame["position"].where(
            ~shuffled, (frame["position"] + frame.index // 12) % 6 + 1
        )
        return frame.assign(randomized=shuffled, initial_position=initial)

    model = planogram.train_reranker(log(0))
    np.testing.assert_allclose(model.details.position_curve, 1 / np.arange(1, 7), rtol=0.2)
    np.testing.assert_allclose(mean_scores(model, log(1), "initial_position"), 0.6, atol=0.08)


def test_without_randomized_pages_the_upstream_order_is_kept():
    model = planogram.train_reranker(
        toy_log(1_000, lambda f: 0.6 / f["position"]), method="lambdamart"
    )
    assert model.details.position_curve == []
    assert mean_scores(model, toy_log(50, lambda _: 0.1, seed=1), "position").idxmax() == 1


def test_an_items_rate_never_holds_the_rows_own_click():
    frame = toy_log(200, lambda _: 0.3)  # every item is shown once, so its rate can only leak
    encoded = build_dataset(planogram.read_log(frame), {"click": 1.0}).shards[0].encoded
    rates = encoded.signals[:, encoded.names["signals"].index("item click rate (ever)")]
    np.testing.assert_array_equal(rates, 1)


def test_catching_up_equals_being_given_the_pages():
    frame = planogram.simulate(150, settings={"visits": 3, "items": 50}).to_pandas()
    start = frame.groupby("session_id")["timestamp"].transform("min")
    early, late = start < start.quantile(0.5), start > start.quantile(0.8)
    model = planogram.train_reranker(frame[early], method="lambdamart")
    given = model.predict(frame[~early])["predicted_score"].to_numpy()[late[~early]]
    caught_up = model.caught_up(frame[~early & ~late]).predict(frame[late])["predicted_score"]
    np.testing.assert_allclose(caught_up, given, atol=1e-5)
    assert not np.allclose(model.predict(frame[late])["predicted_score"], given)


def test_a_warm_start_begins_where_the_earlier_model_ended():
    def chance(frame):
        return frame["kind"].map({"a": 0.6, "b": 0.2, "c": 0.05})

    earlier = planogram.train_reranker(toy_log(600, chance), method="pisdr")
    today = toy_log(100, chance, seed=1).replace({"kind": {"b": "new"}})  # moves the codes
    one_step = {"epochs": 0.01}
    warm = planogram.train_reranker(today, method="pisdr", settings=one_step, warm_start=earlier)
    check = toy_log(50, chance, seed=2)
    before, after = (mean_scores(model, check, "kind")[["a", "c"]] for model in (earlier, warm))
    assert before["a"] > 3 * before["c"]
    np.testing.assert_allclose(after, before, atol=0.05)


def test_a_warm_start_that_learns_nothing_scores_list_columns_as_before():
    frame = toy_log(300, lambda frame: frame["kind"].map({"a": 0.6, "b": 0.2, "c": 0.05}))
    frame["tags"] = [[kind, "new", "sale"] for kind in frame["kind"]]
    settings = {"epochs": 3, "critic_weight": 0}
    earlier = planogram.train_reranker(frame, method="pisdr", settings=settings)
    frozen = settings | {"learning_rate": 1e-12}
    warm = planogram.train_reranker(frame, method="pisdr", settings=frozen, warm_start=earlier)
    before, after = (model.predict(frame)["predicted_score"] for model in (earlier, warm))
    np.testing.assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize("method", ["auto", "lambdamart"])
def test_one_page_is_enough_to_train(method):
    page = pd.DataFrame({"page_id": "p", "item_id": list("abc"), "click": [0, 1, 0]})
    model = planogram.train_reranker(page, method=method)
    assert sorted(model.predict(page)["predicted_position"].to_pylist()) == [1, 2, 3]
