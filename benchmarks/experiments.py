"""False winners and power of `abtest` under daily looks, beside a z-test that is peeked at.

Click rates and real gains are drawn from the Upworthy Research Archive.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.stats import norm

import planogram
from benchmarks.markdown import print_table
from planogram.evaluation.experiment import ALPHA
from planogram.evaluation.experiment_statistics import Ratio

UPWORTHY = Path(__file__).parents[2] / "shared" / "data" / "upworthy"
FAULTY_RANDOMIZATION = np.array(["2013-06-25", "2014-01-11"], "datetime64[s]").astype(int)
DAYS = 14
CLICKED = np.array([[1, 0], [0, 0], [0, 1], [0, 0]])  # four kinds of user, as [kind, arm]
PRESENT = np.eye(2).repeat(2, axis=0)
Z = norm.ppf(1 - ALPHA / 2)


def upworthy():
    """The impressions and click rates of each test's first two headlines."""
    shown, clicks = (
        np.loadtxt(UPWORTHY / f"{name}_matrix.csv", str, delimiter=",", skiprows=1) for name in "ny"
    )
    started = np.array([int(name[:8], 16) for name in shown[:, 0]])
    shown, clicks = shown[:, 1:3].astype(float), clicks[:, 1:3].astype(float)
    sound = (FAULTY_RANDOMIZATION.searchsorted(started) != 1) & (clicks > 0).all(axis=1)
    return shown[sound], clicks[sound] / shown[sound]


def daily_looks(rng, rates, users):
    """The verdicts that two weeks give, from our intervals and from a z-test."""
    ratio, ours, naive = Ratio(2), set(), set()
    for arrived in np.diff(np.linspace(0, 1, DAYS + 1)[:, None] * users // 1, axis=0).astype(int):
        clicks = rng.binomial(arrived, rates)
        ratio.add(CLICKED, PRESENT, np.stack([clicks, arrived - clicks], axis=1).ravel())
        if lift := ratio.lift(1, 0, ALPHA):
            ours.add(lift.verdict())
        seen = ratio.sums[:2] / ratio.users
        if abs(seen[1] - seen[0]) > Z * np.sqrt((seen * (1 - seen) / ratio.users).sum()):
            naive.add("different")
    return ours - {"unclear"}, naive


def false_winners(rng, runs):
    shown, rates = upworthy()
    rows = []
    for name, scale in {
        "As run": [1, 1],
        "100 times the users": [100, 100],
        "95 to 5": [19, 1],
    }.items():
        tests = rng.integers(len(rates), size=runs)
        found = [daily_looks(rng, rates[t].mean(), shown[t] * scale) for t in tests]
        rows.append(
            [
                name,
                *(f"{np.mean(list(map(bool, column))):.1%}" for column in zip(*found, strict=True)),
            ]
        )
    print_table(["A/A split", "abtest", "z-test, looked at daily"], rows)


def power(rng, runs):
    rates = np.sort(upworthy()[1], axis=1)
    lifts, rows = rates[:, 1] / rates[:, 0] - 1, []
    for low, high in [
        (0.01, 0.02),
        (0.02, 0.05),
        (0.05, 0.1),
        (0.1, 0.25),
        (0.25, 0.5),
        (0.5, 1),
        (1, 3),
    ]:
        pairs = rng.choice(rates[(low <= lifts) & (lifts < high)], runs)
        fixed = ((Z + norm.ppf(0.8)) / np.diff(pairs)[:, 0]) ** 2 * (pairs * (1 - pairs)).sum(
            axis=1
        )
        rows.append([f"{low:.0%} to {high:.0%}"])
        for multiple in (2, 2.5):
            found = [
                "better" in daily_looks(rng, pair, np.full(2, multiple * users))[0]
                for pair, users in zip(pairs, fixed, strict=True)
            ]
            rows[-1].append(f"{np.mean(found):.0%}")
    print_table(["True lift", "Found with 2 times the users", "With 2.5 times"], rows)


def heavy_tails(rng, runs):
    """A/A splits on revenue, where a few orders carry the mean."""
    rows = []
    for users in ([500, 500], [900, 100], [9000, 1000]):
        winners = 0
        for _ in range(runs):
            ratio, verdicts = Ratio(2), set()
            for buyers in rng.binomial(users, 0.02, (DAYS, 2)):
                arms = np.eye(2).repeat(buyers, axis=0)
                ratio.add(arms * rng.lognormal(3, 1.5, (len(arms), 1)), arms)
                ratio.add(np.zeros((2, 2)), np.eye(2), users - buyers)
                verdicts.add((lift := ratio.lift(1, 0, ALPHA)) and lift.verdict())
            winners += bool(verdicts & {"better", "worse"})
        rows.append([f"{users[0]:,} and {users[1]:,}", f"{winners / runs:.1%}"])
    print_table(["Users a day", "A/A winners on revenue"], rows)


def returning_users(rng, rate, users=3000):
    """Two weeks of an A/A test, whose users differ widely in visits, pages and clicks."""
    joined, keenness = rng.integers(DAYS, size=users), rng.beta(0.7, 2.5, users)
    since = np.arange(DAYS) - joined[:, None]
    user, day = np.nonzero(
        (since == 0) | (since > 0) & (rng.random(since.shape) < keenness[:, None])
    )
    visit = np.arange(len(user)).repeat(rng.geometric(0.5, len(user)))
    chance = (10 * rate * rng.gamma(0.7, 1 / 0.7, users)).clip(max=1)  # ten headlines to a page
    seconds = day * 86_400 + rng.integers(86_400, size=len(day))
    columns = {
        "user_id": user[visit],
        "session_id": visit,
        "timestamp": np.datetime64("2025-01-06", "s") + seconds[visit],
        "variant": rng.choice(["control", "new"], users)[user[visit]],
        "click": rng.random(len(visit)) < chance[user[visit]],
    }
    return pa.table(columns), day[visit]


def whole_logs(rng, runs):
    rates, found = upworthy()[1].mean(axis=1), []
    for _ in range(runs):
        log, day = returning_users(rng, rng.choice(rates))
        first = day[log["click"].to_numpy()].min()
        looks = [planogram.abtest(log.filter(day <= today)) for today in range(first, DAYS)]
        verdicts = {row.verdict for look in looks for row in look.results}
        winner, skewed = any(x.winner for x in looks), any(x.split.skewed for x in looks)
        found.append([winner, verdicts != {"unclear"}, skewed])
    header = ["A/A logs", "A winner", "A verdict on any metric", "A skewed split"]
    print_table(header, [[runs, *np.sum(found, axis=0)]])


def main(runs=1000, logs=60):
    if not UPWORTHY.exists():
        print(f"Skipped: the Upworthy counts are not in {UPWORTHY}.")
        return
    false_winners(np.random.default_rng(11), runs)
    power(np.random.default_rng(12), runs)
    heavy_tails(np.random.default_rng(14), runs)
    whole_logs(np.random.default_rng(13), logs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--runs", type=int, help="simulated experiments for each figure")
    parser.add_argument("--logs", type=int, help="whole logs, each read by `abtest` daily")
    main(**vars(parser.parse_args()))
