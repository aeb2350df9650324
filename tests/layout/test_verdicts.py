from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import planogram
from planogram.errors import InputError
from planogram.evaluation.layout import steps
from planogram.simulation.layout_rules import LAYOUTS

HILLSTROM = Path(__file__).parents[3] / "shared/data/hillstrom/hillstrom.csv.gz"


def suited(log):
    return log.assign(predicted_layout=np.where(log["device"] == "phone", "a", "b"))


def holds(interval, truth):
    return interval.low <= truth <= interval.high


def test_a_two_step_problem_gets_the_value_worked_out_on_paper(two_steps):
    log = two_steps()
    table = log.assign(predicted_layout=np.where(log["page_id"] == 1, "wait", "grab"))
    result = planogram.evaluate(table, log)
    for name in ("fqe", "sequential_dr", "weighted_pdis"):
        assert result.estimators[name].estimate == approx(4, abs=0.05)
    assert result.verdict == "better"
    assert holds(result.lift, 4 / 2.375 - 1)
    assert [part.value for part in result.by_page] == ["1", "2"]
    assert result.choices[1].chosen == {"wait": 1}


def test_a_policy_that_earns_more_on_a_page_and_less_in_a_session_is_worse(rng):
    rows = []
    for session in range(1500):
        for page in range(6):
            pushy = rng.random() < 0.5
            rows.append((session, page, "pushy" if pushy else "calm", 0.5, 1.5 if pushy else 1))
            if rng.random() < (0.7 if pushy else 0.1):
                break
    log = pd.DataFrame(rows, columns=["session_id", "page_id", "layout", "propensity", "reward"])
    result = planogram.evaluate(log.assign(predicted_layout="pushy"), log)
    assert result.estimators["replay"].low > result.estimators["logged_per_request"].high
    assert result.verdict == "worse"
    assert holds(result.lift, 1.5 * (1 - 0.3**6) / 0.7 / (1.25 * (1 - 0.6**6) / 0.4) - 1)


@pytest.mark.parametrize(("logger", "layout"), [("uniform", "grid"), ("blr", "list")])
def test_the_interval_holds_a_shops_true_lift(shop, logger, layout):
    log = shop.log(6000, logger).to_pandas()
    result = planogram.evaluate(log.assign(predicted_layout=layout), log)
    value = shop.value(lambda visits: np.tile(np.array(LAYOUTS) == layout, (len(visits), 1)))
    assert holds(result.lift, value / shop.value(logger) - 1)
    assert result.lift.high - result.lift.low < 0.4


@pytest.mark.parametrize("has_propensity", [True, False])
def test_one_page_sessions_by_segment(bandit, has_propensity):
    log = bandit(6000, (0.6, 0.3, 0.1)).drop(columns=[] if has_propensity else "propensity")
    result = planogram.evaluate(suited(log), log, by="device")
    assert result.verdict == "better"
    assert holds(result.lift, 0.5 / 0.335 - 1)
    desk, phone = result.segments
    assert holds(desk.lift, 0.5 / 0.29 - 1) and holds(phone.lift, 0.5 / 0.38 - 1)
    assert any("estimated" in caveat for caveat in result.caveats) != has_propensity


@pytest.mark.parametrize("has_propensity", [True, False])
def test_a_deterministic_logger_supports_no_verdict(bandit, has_propensity):
    log = bandit().assign(propensity=1.0).drop(columns=[] if has_propensity else "propensity")
    log["layout"] = np.where(log["device"] == "phone", "a", "c")
    result = planogram.evaluate(suited(log), log)
    assert (result.verdict, result.lift) == ("unclear", None)
    assert "at random" in result.reason
    assert result.support.unsupported_share == approx(0.5, abs=0.06)


def test_other_reasons_to_withhold_a_verdict(bandit):
    log = bandit()
    for table, judged, reason in (
        (log.assign(predicted_layout="never shown"), log, "never tried"),
        (log.assign(predicted_layout=log["layout"]), log, "same choice"),
        (suited(log), log.head(200), "Log more sessions"),
        (suited(log), log.head(15), "have a reward"),
        (suited(log), log.assign(propensity=0.1), "too low"),
    ):
        result = planogram.evaluate(table, judged)
        assert result.verdict == "unclear"
        assert reason in result.reason


def test_missing_the_few_clicks_by_chance_is_not_worse(rng):
    log = pd.DataFrame({"layout": rng.integers(20, size=20_000), "propensity": 0.05})
    log["click"] = (rng.random(len(log)) < 0.001) & (log["layout"] != 0)
    assert planogram.evaluate(log.assign(predicted_layout=0), log).verdict == "unclear"


def test_a_reward_that_averages_zero_gets_a_verdict_but_no_ratio(bandit):
    log = (
        bandit().assign(reward=lambda log: log["click"] - log["click"].mean()).drop(columns="click")
    )
    result = planogram.evaluate(suited(log), log)
    assert (result.verdict, result.lift) == ("better", None)


def test_sessions_that_the_model_trained_on_are_left_out(bandit):
    whole = planogram.read_log(bandit())
    train, test = whole.split(0.4)
    policy = planogram.train_layout(train, method="blr")
    assert "trained on" in planogram.evaluate(policy, train).reason
    held_out, mixed = planogram.evaluate(policy, test), planogram.evaluate(policy, whole)
    assert held_out.verdict == mixed.verdict == "better"
    assert held_out.pages == mixed.pages == test.n_pages


def test_logs_with_no_ids_are_not_taken_for_each_other(bandit):
    train, test = (bandit(pages).drop(columns="page_id") for pages in (3000, 1000))
    result = planogram.evaluate(planogram.train_layout(train, method="blr"), test)
    assert (result.verdict, result.pages) == ("better", 1000)


@pytest.mark.parametrize("ids", [["page_id"], []])
def test_predictions_are_matched_by_content_and_not_by_row(bandit, ids):
    log = bandit()[[*ids, "device", "layout", "propensity", "click"]]
    wanted = planogram.evaluate(suited(log), log).lift
    shuffled = suited(log).sample(frac=1, random_state=0)[
        [*(ids or ["device"]), "predicted_layout"]
    ]
    assert planogram.evaluate(shuffled, log).lift == wanted
    with pytest.raises(InputError, match="does not give one predicted_layout"):
        planogram.evaluate(suited(log)[log["device"] == "desk"], log)


def test_a_large_log_is_sampled_and_says_so(bandit, monkeypatch):
    monkeypatch.setattr(steps, "MAX_PAGES", 1500)
    log = bandit()
    result = planogram.evaluate(suited(log), log)
    assert (result.verdict, result.pages) == ("better", 1500)
    assert "1,500 of 3,000 pages" in result.caveats[-1]


def test_cut_off_sessions_do_not_lower_the_logged_reward(rng):
    """Every session has three pages of reward 1, ten minutes apart, until the log ends."""
    start = rng.integers(8 * 3600, size=1500)
    log = pd.DataFrame({"session_id": np.arange(1500).repeat(3), "reward": 1.0, "propensity": 0.5})
    log["timestamp"] = 10**9 + (start[:, None] + [0, 600, 1200]).ravel()
    log["layout"] = rng.choice(["a", "b"], len(log))
    log = log[log["timestamp"] < 10**9 + 8 * 3600]
    result = planogram.evaluate(log.assign(predicted_layout="a"), log)
    assert result.estimators["logged_per_session"].estimate == approx(3)
    assert result.verdict == "unclear"
    assert any("cut off" in caveat for caveat in result.caveats)


def test_compare_ranks_methods(two_steps):
    result = planogram.compare_layouts(two_steps(3000), methods="random,auto,blr", seeds=2)
    assert [row.method for row in result.results] == ["auto", "blr", "random"]
    assert holds(result.results[1].lift, 3 / 2.375 - 1)
    with pytest.raises(InputError, match="None of these methods"):
        planogram.compare_layouts(two_steps(30), methods="blr", settings={"rounds": 1})


@pytest.mark.skipif(not HILLSTROM.exists(), reason="../shared/data/hillstrom is absent")
@pytest.mark.parametrize("reward", ["visit", "spend"])
def test_hillstrom(reward):
    log = planogram.read_log(HILLSTROM, columns={"layout": "segment"}, outcomes=[reward])
    train, test = log.split(0.2)
    policy = planogram.train_layout(train, reward=reward)
    assert not {"visit", "conversion", "spend"} & set(policy.columns.kinds)
    assert planogram.evaluate(policy, test).verdict == "better"
