import numpy as np
import pandas as pd
import pytest
from pytest import approx

import planogram
from planogram.errors import InputError
from planogram.simulation.layout_shop import played_by

PLANNERS = ["auto", "dqn", "cql", "bcq", "fqi"]


def choices(policy, log):
    return policy.predict(log)["predicted_layout"].to_numpy()


@pytest.mark.parametrize("method", PLANNERS)
def test_a_planner_gives_up_reward_now_for_more_later(two_steps, method):
    log = two_steps()
    chosen = choices(planogram.train_layout(log, method=method), log)
    assert (chosen == np.where(log["page_id"] == 1, "wait", "grab")).all()


@pytest.mark.parametrize("method", ["auto", "dqn", "fqi"])
def test_a_layout_that_is_not_allowed_next_is_not_counted_on(rng, method):
    """The jackpot pays 20, but is never allowed after waiting, which earns 1. Grabbing earns 3."""
    rows = []
    for session in range(900):
        first = rng.choice(["grab", "wait"])
        if session % 3 == 0:
            shown = rng.choice(["jackpot", "wait"])
            rows.append((session, "grab", 3.0, ["grab"]))
            rows.append((session, shown, 20.0 if shown == "jackpot" else 1.0, ["jackpot", "wait"]))
        else:
            rows.append((session, first, 3.0 * (first == "grab"), ["grab", "wait"]))
            rows += [(session, "wait", 1.0, ["wait"])] * int(first == "wait")
    log = pd.DataFrame(rows, columns=["session_id", "layout", "reward", "allowed_layouts"])
    chosen = choices(planogram.train_layout(log, method=method), log)
    assert set(chosen[log["allowed_layouts"].str.join(" ") == "grab wait"]) == {"grab"}


@pytest.mark.parametrize("method", ["auto", "dqn", "fqi"])
def test_sessions_open_at_the_end_of_the_log_are_not_taken_for_leavers(rng, method):
    """The new layout keeps more shoppers, but most of its sessions begin as the log ends."""
    rows, end = [], 10**9
    for session in range(2400):
        is_late = session >= 900
        layout = "new" if is_late else rng.choice(["new", "old"])
        time = end - rng.integers(60) if is_late else end - rng.integers(10**4, 10**5)
        rows.append((session, time, layout, 1.0))
        if not is_late and rng.random() < {"new": 0.8, "old": 0.5}[layout]:
            rows.append((session, time + 100, rng.choice(["new", "old"]), 1.0))
    log = pd.DataFrame(rows, columns=["session_id", "timestamp", "layout", "reward"])
    firsts = log.drop_duplicates("session_id").head(900)
    assert np.mean(choices(planogram.train_layout(log, method=method), firsts) == "new") > 0.95


@pytest.mark.parametrize("method", ["auto", "dqn"])
def test_rare_large_rewards_carry_the_mean(rng, method):
    layout = rng.choice(["steady", "rare"], 4000)
    reward = np.where(layout == "steady", 1.0, np.where(rng.random(4000) < 0.03, 100.0, 0.2))
    log = pd.DataFrame({"layout": layout, "revenue": reward})
    assert set(choices(planogram.train_layout(log, method=method), log)) == {"rare"}


@pytest.mark.parametrize("method", ["auto", "blr", "dqn"])
def test_one_page_sessions_are_a_contextual_bandit(bandit, method):
    log = bandit()
    chosen = choices(planogram.train_layout(log, method=method), log)
    assert (chosen == np.where(log["device"] == "phone", "a", "b")).all()


def test_rewards_are_a_weighted_sum_and_may_be_negative(bandit):
    log = bandit().assign(returned=lambda log: (log["layout"] == "a") * log["click"])
    policy = planogram.train_layout(log, reward={"click": 1, "returned": -2})
    assert "a" not in set(choices(policy, log))


def test_auto_finds_an_effect_that_no_column_shows_alone(rng):
    log = pd.DataFrame(rng.normal(size=(5000, 12))).add_prefix("x")
    best = np.where(log["x3"] * log["x7"] > 0, "a", "b")
    log["layout"] = rng.choice(["a", "b"], len(log))
    log["reward"] = (log["layout"] == best) + rng.normal(size=len(log))
    policy = planogram.train_layout(log)
    assert np.mean(choices(policy, log) == best) > 0.9
    assert set(list(policy.details.importances)[:2]) == {"x3", "x7"}


def test_auto_stays_with_the_logger_where_layouts_make_no_difference(bandit):
    log = bandit(chances=(0.7, 0.2, 0.1)).assign(session_id=lambda log: log["page_id"])
    log["click"] = log.groupby(["device", "layout"]).cumcount() % 3 == 0
    shares = pd.Series(choices(planogram.train_layout(log), log)).value_counts(normalize=True)
    assert shares[["a", "b", "c"]].tolist() == approx([0.7, 0.2, 0.1], abs=0.06)


def test_auto_does_not_choose_what_the_logger_never_tried_there(rng):
    device = rng.choice(["phone", "desk"], 4000)
    layout = np.where(device == "phone", rng.choice(["a", "b"], 4000), rng.choice([*"abc"], 4000))
    click = rng.random(4000) < pd.Series(layout).map({"a": 0.1, "b": 0.3, "c": 0.6})
    log = pd.DataFrame({"device": device, "layout": layout, "click": click})
    assert (
        choices(planogram.train_layout(log), log) == np.where(device == "phone", "b", "c")
    ).all()


def test_auto_comes_near_the_optimum_of_a_shop(shop):
    policy = planogram.train_layout(shop.log(8000))
    assert shop.regret(played_by(policy), "uniform", 300) < 0.45


def test_random_picks_evenly(bandit):
    log = bandit(chances=(0.8, 0.1, 0.1)).assign(session_id=lambda log: log["page_id"])
    chosen = choices(planogram.train_layout(log, method="random"), log)
    assert np.unique(chosen, return_counts=True)[1] / len(log) == approx([1 / 3] * 3, abs=0.03)


def test_a_log_with_items_trains_on_each_page_total(bandit):
    pages = bandit()
    log = pd.concat([pages.assign(item_id="x"), pages.assign(item_id="y", click=0)]).sample(
        frac=1, random_state=0
    )
    chosen = choices(planogram.train_layout(log), log)
    assert (chosen == np.where(log["device"] == "phone", "a", "b")).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: log.assign(layout="a"), {}, "Every page has the layout 'a'"),
        (lambda log: log.drop(columns=["layout", "propensity"]), {}, "--column layout=NAME"),
        (lambda log: log.assign(propensity=1.5), {}, "above 0 and at most 1"),
        (lambda log: log.assign(allowed_layouts='["a"]'), {}, "not in"),
        (lambda log: log, {"method": "ppo"}, "Choose from: auto, dqn"),
        (lambda log: log, {"method": "dqn", "settings": {"discount": 2}}, "discount"),
    ],
)
def test_bad_input_is_refused(bandit, change, options, message):
    with pytest.raises(InputError, match=message):
        planogram.train_layout(change(bandit(60)), **options)


def test_auto_sees_through_a_logger_that_knew_more_than_the_log_shows(rng):
    """Keen shoppers mostly got "a", so it looks better. "b" is better for everyone."""
    keen = rng.random(6000) < 0.5
    is_a = rng.random(6000) < np.where(keen, 0.85, 0.15)
    log = pd.DataFrame({"layout": np.where(is_a, "a", "b")})
    log["propensity"] = np.where(is_a == keen, 0.85, 0.15)
    log["click"] = rng.random(6000) < 0.1 + 0.4 * keen + 0.1 * ~is_a
    assert set(choices(planogram.train_layout(log), log)) == {"b"}
