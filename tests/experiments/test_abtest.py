import json
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats
from typer.testing import CliRunner

from planogram import InputError, abtest
from planogram.cli import app
from planogram.evaluation.experiment_statistics import MIXTURE, Ratio, mixture_reach, split_p_value

START = datetime(2025, 1, 6)


def clicks_log(rates, users=4000, pages=1, seed=0, shares=None):
    """Each user has one session, and clicks on all of its pages or on none."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(len(rates), users, p=shares)
    clicked = rng.random(users) < np.array(list(rates.values()))[arm]
    user = np.arange(users).repeat(pages)
    variant = np.array(list(rates))[arm][user]
    return pa.table(
        {"user_id": user, "session_id": user, "variant": variant, "click": clicked[user]}
    )


def by_metric(result, variant="new"):
    return {row.metric: row for row in result.results if row.variant == variant}


def test_every_metric_on_a_log_worked_by_hand():
    visits = [  # user, session, hours after the start, clicks on the page's two items
        ("ann", "1", 23.9, [1, 0]),
        ("ann", "1", 24.1, [1, 1]),  # the same visit, past midnight
        ("ann", "2", 50, [0, 0]),
        ("bob", "3", 30, [0, 1]),
        ("bob", "4", 49, [0, 0]),
        ("cat", "5", 80, [0, 0]),  # too late to have returned
    ]
    rows = [
        {
            "variant": variant,
            "user_id": variant + user,
            "session_id": variant + session,
            "page_id": str(hours),
            "timestamp": START + timedelta(hours=hours),
            "item_id": item,
            "click": click,
            "shown": (user, item) != ("cat", "b"),
        }
        for variant in ("control", "new")
        for user, session, hours, clicks in visits
        for item, click in zip("ab", clicks, strict=True)
    ]
    result = abtest(pa.Table.from_pylist(rows))
    assert {metric: row.value for metric, row in by_metric(result).items()} == pytest.approx(
        {
            "reward_per_session": 4 / 5,
            "click_rate": 4 / 11,
            "items_per_user": 11 / 3,
            "return_rate_day_1": 1 / 2,
            "return_rate_day_2": 1 / 1,
        }
    )
    assert {row.verdict for row in result.results} == {"unclear"}


def test_return_rates_cover_seven_days_and_find_a_gain_on_one():
    rng = np.random.default_rng(0)
    chance = np.full((6000, 9), 0.2)
    chance[:, 0], chance[::2, 3] = 1, 0.35
    user, day = np.nonzero(rng.random(chance.shape) < chance)
    seconds = day * 86_400 + rng.integers(80_000, size=len(day))
    log = {
        "user_id": user,
        "timestamp": np.datetime64(START, "s") + seconds,
        "variant": np.where(user % 2, "control", "new"),
        "click": rng.random(len(user)) < 0.3,
    }
    found = by_metric(abtest(pa.table(log)))
    verdicts = [found[f"return_rate_day_{day}"].verdict for day in range(1, 8)]
    assert verdicts == ["unclear"] * 2 + ["better"] + ["unclear"] * 4


def test_a_gain_and_a_loss_are_found():
    result = abtest(clicks_log({"control": 0.3, "new": 0.4, "bad": 0.2}))
    lift = by_metric(result)["click_rate"].lift
    assert lift.low < 1 / 3 < lift.high
    assert result.winner == "new"
    assert by_metric(result, "bad")["reward_per_session"].verdict == "worse"


def test_repeating_a_users_pages_adds_no_evidence():
    rates = {"control": 0.3, "new": 0.33}
    once, often = (by_metric(abtest(clicks_log(rates, 500, n)))["click_rate"] for n in (1, 20))
    assert often.lift.low == pytest.approx(once.lift.low)


def test_a_skewed_split_withholds_verdicts_unless_it_was_planned():
    log = clicks_log({"control": 0.3, "new": 0.45}, shares=[0.56, 0.44])
    result = abtest(log)
    assert result.split.skewed
    assert result.winner is None
    assert {row.verdict for row in result.results} == {"unclear"}
    assert abtest(log, shares={"control": 56, "new": 44}).winner == "new"


@pytest.mark.parametrize("error", [0.002, 0.04, 0.5])
def test_the_reach_is_where_the_mixture_meets_its_bound(error):
    reach, density = mixture_reach(error**2, 0.05), stats.norm.pdf
    mixed = sum(weight * density(reach, 0, np.hypot(error, scale)) for weight, scale in MIXTURE)
    assert mixed / density(reach, 0, error) == pytest.approx(1 / 0.05)


def test_the_split_test_is_the_beta_binomial_likelihood_ratio():
    expected = stats.binom.pmf(580, 1000, 0.5) / stats.betabinom.pmf(580, 1000, 100, 100)
    assert split_p_value(np.array([580, 420]), np.array([0.5, 0.5])) == pytest.approx(expected)


def daily_verdicts(rng, rates, users_a_day):
    ratio = Ratio(2)
    top, bottom = np.array([[1, 0], [0, 0], [0, 1], [0, 0]]), np.eye(2).repeat(2, axis=0)
    for clicks in rng.binomial(users_a_day, rates, (14, 2)):
        ratio.add(top, bottom, np.stack([clicks, users_a_day - clicks], axis=1).ravel())
        yield (lift := ratio.lift(1, 0, 0.05)) and lift.verdict()


@pytest.mark.parametrize("users_a_day", [[3000, 3000], [4000, 200]])
def test_daily_looks_at_equal_arms_rarely_find_a_difference(users_a_day):
    rng = np.random.default_rng(1)
    runs = (set(daily_verdicts(rng, [0.015] * 2, np.array(users_a_day))) for _ in range(400))
    assert np.mean([bool(seen & {"better", "worse"}) for seen in runs]) <= 0.05


def test_a_real_gain_needs_at_most_two_and_a_half_times_a_fixed_tests_users():
    rng, rates = np.random.default_rng(2), np.array([0.015, 0.018])
    fixed = (stats.norm.ppf([0.975, 0.8]).sum() / 0.003) ** 2 * (rates * (1 - rates)).sum()
    runs = (daily_verdicts(rng, rates, int(2.5 * fixed / 14)) for _ in range(400))
    assert np.mean(["better" in seen for seen in runs]) >= 0.8


def test_an_arm_with_no_clicks_at_all_is_worse():
    assert (
        by_metric(abtest(clicks_log({"control": 0.3, "new": 0})))["click_rate"].verdict == "worse"
    )


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (pa.table({"click": [0, 1]}), {}, "no `variant` column"),
        (clicks_log({"only": 0.3}, 50), {}, "needs 2 to"),
        (clicks_log({"x": 0.3, "y": 0.3}, 50), {}, "Pass --control with: x, y"),
        (clicks_log({"x": 0.3, "y": 0.3}, 50), {"control": "z"}, "Unknown control 'z'"),
        (clicks_log({"a": 0.3, "b": 0.3}, 50), {"shares": {"a": 0, "b": 1}}, "above 0"),
        (clicks_log(dict.fromkeys("abc", 0.3), 50), {"shares": {"a": 1, "b": 1}}, "'c' has none"),
    ],
)
def test_what_is_no_experiment_is_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        abtest(log, **options)


def test_the_command_reads_other_column_names(tmp_path):
    log = clicks_log({"old": 0.3, "[new]": 0.4}).rename_columns({"variant": "bucket"})
    pq.write_table(log, tmp_path / "log.parquet")
    command = ["abtest", str(tmp_path / "log.parquet"), "--column", "variant=bucket"]
    command += ["--control", "old"]
    first = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)["results"][0]
    assert (first["variant"], first["verdict"]) == ("[new]", "better")
    assert set(first["lift"]) == {"estimate", "low", "high"}
    assert "[new] beats old" in CliRunner().invoke(app, command).stdout
