"""Inputs that have broken similar tools. The serving tests try those that apply over HTTP."""

import json
import subprocess
import sys
from collections import Counter
from importlib.metadata import requires, version

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

import planogram
from planogram import InputError

EARNS = {"0": 0.1, "2": 0.3, "3": 0.8}


def layout_log(sessions, seed, pages=1):
    """A uniform logger. Layout 3 is best, and half of the pages do not allow it."""
    random, count = np.random.default_rng(seed), sessions * pages
    allowed = [["0", "2", "3"][:size] for size in random.integers(2, 4, count)]
    layout = [
        names[int(draw * len(names))]
        for names, draw in zip(allowed, random.random(count), strict=True)
    ]
    return pd.DataFrame(
        {
            "session_id": [f"{seed}-{row // pages}" for row in range(count)],
            "page_id": np.arange(count),
            "platform": random.choice(["ios", "web"], count),
            "basket": random.random(count),
            "layout": list(map(int, layout)),
            "allowed_layouts": allowed,
            "propensity": [1 / len(names) for names in allowed],
            "reward": (random.random(count) < [EARNS[name] for name in layout]).astype(int),
        }
    )


def item_log(pages, seed):
    """Cheap items are clicked."""
    random, count = np.random.default_rng(seed), pages * 5
    item = np.concatenate([random.choice(30, 5, replace=False) for _ in range(pages)])
    price = random.random(count)
    return pd.DataFrame(
        {
            "user_id": [f"{seed}-{row // 10}" for row in range(count)],
            "page_id": [f"{seed}-{row // 5}" for row in range(count)],
            "item_id": item,
            "position": np.arange(count) % 5,
            "price": price,
            "brand": np.array(["a", "b", "c"])[item % 3],
            "click": (random.random(count) < 0.7 * (1 - price) ** 3).astype(int),
        }
    )


@pytest.fixture(scope="module")
def policy():
    return planogram.train_layout(layout_log(2000, seed=0), method="fqi")


@pytest.fixture(scope="module")
def reranker():
    return planogram.train_reranker(item_log(600, seed=0), method="lambdamart")


def command(*arguments):
    words = [sys.executable, "-m", "planogram", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


def predicted(model, log):
    return model.predict(log).to_pandas().filter(like="predicted_")


def test_one_page_sessions_are_a_one_step_problem(policy):
    result = planogram.evaluate(policy, layout_log(3000, seed=1))
    best, logged = (0.3 + 0.8) / 2, (0.2 + 0.4) / 2
    assert result.verdict == "better"
    assert result.lift.low < best / logged - 1 < result.lift.high


def test_a_session_still_open_at_the_end_is_not_one_that_left():
    """Every visit has two pages and earns 2, but a third of them are cut off after the first."""
    random, count = np.random.default_rng(0), 1500
    start = np.where(np.arange(count) < 1000, random.uniform(0, 80_000, count), 86_400)
    pages = pd.DataFrame({"session_id": np.arange(count), "timestamp": 1.7e9 + start})
    log = pd.concat([pages, pages[:1000].assign(timestamp=pages.timestamp + 60)], ignore_index=True)
    log = log.assign(layout=random.choice(["a", "b"], len(log)), propensity=0.5, reward=1.0)
    result = planogram.evaluate(log.assign(predicted_layout="a"), log)
    assert result.estimators["fqe"].estimate == pytest.approx(2, abs=0.1)


def test_layouts_named_by_numbers_are_names(policy):
    log = layout_log(200, seed=2).drop(columns="allowed_layouts")
    assert tuple(policy.layouts) == ("0", "2", "3")
    assert set(predicted(policy, log).predicted_layout) == {"3"}


def test_a_layout_that_is_not_allowed_is_never_chosen(policy):
    log = layout_log(200, seed=2)
    assert list(predicted(policy, log).predicted_layout) == [
        names[-1] for names in log.allowed_layouts
    ]


def test_a_layout_that_is_not_allowed_is_in_no_training_target():
    """After "a" the jackpot is barred. A target that used it anyway would rate "a" above "b"."""
    random, rows = np.random.default_rng(0), []
    for session in range(1500):
        first = random.choice(["a", "b"])
        allowed = ["a", "b"] if first == "a" else ["a", "b", "jackpot"]
        second = random.choice(allowed)
        rows.append((session, "home", first, ["a", "b"], 2.0 * (first == "a")))
        rows.append((session, f"after {first}", second, allowed, 5.0 * (second == "jackpot")))
    log = pd.DataFrame(rows, columns=["session_id", "place", "layout", "allowed_layouts", "reward"])
    chosen = predicted(planogram.train_layout(log, method="fqi"), log).predicted_layout
    assert set(chosen[log.place == "home"]) == {"b"}


@pytest.mark.parametrize(("name", "make"), [("policy", layout_log), ("reranker", item_log)])
def test_a_model_loaded_in_a_new_process_predicts_the_same(name, make, request, tmp_path):
    model, log = request.getfixturevalue(name), make(50, seed=3)
    model.save(tmp_path / "model")
    log.to_parquet(tmp_path / "log.parquet")
    done = command(
        "predict",
        tmp_path / "model",
        tmp_path / "log.parquet",
        "-o",
        tmp_path / "out.parquet",
        "--json",
    )
    assert json.loads(done.stdout)["rows"] == len(log)
    written = pd.read_parquet(tmp_path / "out.parquet").filter(like="predicted_")
    pd.testing.assert_frame_equal(written, predicted(model, log), check_exact=True)


def test_fqe_gives_the_value_of_a_two_step_problem():
    """ "a" earns 1 on the first page and "b" earns 2 on the second, so a-then-b is worth 3."""
    step = np.arange(4000) % 2
    layout = np.random.default_rng(0).choice(["a", "b"], len(step))
    best = np.array(["a", "b"])[step]
    log = pd.DataFrame({"session_id": np.arange(4000) // 2, "layout": layout, "propensity": 0.5})
    log["reward"] = (layout == best) * (1.0 + step)
    result = planogram.evaluate(log.assign(predicted_layout=best), log)
    assert result.estimators["fqe"].estimate == pytest.approx(3, abs=0.05)


def test_nothing_is_paired_by_row_number(policy):
    test = layout_log(777, seed=4)
    shuffled = policy.predict(test).to_pandas().sample(frac=1, random_state=0)
    lift = planogram.evaluate(policy, test).lift
    assert planogram.evaluate(shuffled, test).lift.estimate == pytest.approx(lift.estimate)


def test_without_propensities_they_are_estimated_and_the_result_says_so():
    train, test = planogram.read_log(layout_log(3000, seed=5).drop(columns="propensity")).split(0.4)
    result = planogram.evaluate(planogram.train_layout(train, method="blr"), test)
    assert result.verdict == "better"
    assert any("Propensities were estimated" in caveat for caveat in result.caveats)


@pytest.mark.parametrize("propensity", [0, 1.2, None])
def test_a_bad_propensity_is_refused_with_its_rows(propensity):
    log = layout_log(50, seed=0)
    log.loc[[6, 40], "propensity"] = propensity
    with pytest.raises(InputError, match=r"'propensity' is empty or outside .* rows 7, 41\."):
        planogram.train_layout(log)


def test_exploration_reports_how_often_it_serves_each_layout(policy):
    with planogram.Decider(policy, explore=0.3, seed=0) as decider:
        answers = [decider.decide({"session_id": str(n)}) for n in range(1500)]
    served = Counter((answer.layout, answer.propensity) for answer in answers)
    assert len(served) == 3
    assert sum(chance for _, chance in served) == pytest.approx(1)
    for (_, chance), count in served.items():
        assert count / len(answers) == pytest.approx(chance, abs=0.035)


def test_a_feature_that_is_absent_null_or_nan_is_missing(reranker):
    log = item_log(20, seed=6)
    absent = predicted(reranker, log.drop(columns="price"))
    assert np.isfinite(absent.predicted_score).all()
    assert not absent.equals(predicted(reranker, log))
    for empty in (None, np.nan):
        pd.testing.assert_frame_equal(predicted(reranker, log.assign(price=empty)), absent)


def test_the_order_of_columns_changes_no_score(reranker):
    log = item_log(20, seed=6)
    assert predicted(reranker, log[log.columns[::-1]]).equals(predicted(reranker, log))


def test_what_training_never_saw_is_scored_sensibly(reranker, policy):
    log = item_log(100, seed=7)
    new = log.assign(item_id=log.item_id + 1000, brand="new")
    assert predicted(reranker, new).predicted_score.corr(log.price) < -0.7
    strange = layout_log(20, seed=7).drop(columns=["layout", "propensity"])
    strange = strange.assign(platform="tv", allowed_layouts=[["new", "3"]] * 20)
    assert set(predicted(policy, strange).predicted_layout) == {"3"}


def test_a_click_on_a_page_that_was_never_logged_is_counted(capsys):
    log = item_log(50, seed=8)
    clicks = log.loc[log.click == 1, ["page_id", "item_id"]]
    events = pd.concat([clicks, clicks[:3].assign(page_id="lost")])
    read = planogram.read_log(log.drop(columns="click"), events=events)
    assert read.to_arrow()["click"].to_numpy().sum() == len(clicks)
    assert f"3 of the {len(events)} events" in capsys.readouterr().err


def test_pages_with_no_items_or_one(reranker):
    odd = pd.DataFrame(
        {"user_id": "x", "page_id": ["none", "one"], "item_id": [None, 4], "click": [0, 1]}
    )
    log = pd.concat([item_log(200, seed=9), odd], ignore_index=True)
    positions = predicted(reranker, log).predicted_position
    assert (positions.isna()[1000], positions[1001]) == (True, 1)
    assert planogram.evaluate(reranker, log).metrics["auc"] > 0.7


def test_one_page_id_on_every_row_is_refused_and_nothing_is_written(tmp_path):
    item_log(50, seed=0).assign(page_id="home").to_csv(tmp_path / "log.csv", index=False)
    done = command("train", "rerank", tmp_path / "log.csv", "-o", tmp_path / "model")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "'home'" in done.stderr
    assert "--column page_id=" in done.stderr
    assert not (tmp_path / "model").exists()


def test_equal_scores_give_metrics_that_ignore_row_order():
    log = item_log(100, seed=10).assign(predicted_score=1.0)
    best_first, worst_first = (
        planogram.ranking_metrics(log.sort_values("click", ascending=up)) for up in (False, True)
    )
    assert best_first == pytest.approx(worst_first)
    assert best_first["auc"] == 0.5


def test_pages_with_no_click_are_left_out_and_counted():
    log = pd.DataFrame(
        {"page_id": [1, 1, 2, 2], "predicted_score": [2, 1, 2, 1], "click": [0, 1, 0, 0]}
    )
    metrics = planogram.ranking_metrics(log, k=(3,))
    assert (metrics["map@3"], metrics["ndcg@3"]) == pytest.approx((1 / 2, 1 / np.log2(3)))
    assert metrics["pages_without_click"] == 1


def test_no_requirement_could_downgrade_anything():
    needs = [Requirement(line) for line in requires("planogram")]
    for need in (need for need in needs if not need.marker):
        assert {rule.operator for rule in need.specifier} <= {">="}, need
        assert version(need.name) in need.specifier
