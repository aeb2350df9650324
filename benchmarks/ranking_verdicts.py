"""Do rankings' intervals hold the truth, and are their verdicts safe?

    python -m benchmarks.ranking_verdicts [--sessions 4000] [--shops 3] [--seed 1000]

The rankers are the simulator's truth under more or less noise, so each one's lift is known exactly.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

import planogram
from benchmarks.markdown import print_table
from planogram.simulation.shop import Shop

FAMILIES = {
    "default": ("default", {}),
    "blind upstream": ("blind_upstream", {"curve": "exponential"}),
    "informed upstream": ("informed_upstream", {}),
    "strong upstream, 25 slots": ("strong_upstream", {}),
    "a fold, short pages": ("default", {"curve": "fold", "short_pages": 0.4}),
    "repeated lists": ("repeated_lists", {}),
    "returning users": ("returning_users", {}),
    "unshown candidates": ("default", {"unshown": 4}),
    "readers stop after a click": ("default", {"satisfied": 0.3}),
    "revenue as the reward": ("default", {}),
}
TARGET_LIFTS = (0.1, 0.03, -0.01, -0.1)
JUDGED_COLUMNS = {
    *("session_id", "page_id", "user_id", "item_id", "position", "initial_position"),
    *("randomized", "shown", "click", "revenue"),
}


def noisy_truth(sample, reward, lift, rng):
    """The true scores under the noise that leaves them this lift; None if none does."""
    truth = np.log(sample.true_scores(reward))
    noise = rng.normal(size=len(truth))
    low, high = 0.0, 1.0
    for _ in range(9):
        share = (low + high) / 2
        scores = (1 - share) * truth + share * noise
        found = sample.lift(scores, reward)
        low, high = (share, high) if found > lift else (low, share)
    return scores if abs(found - lift) < 0.005 else None


def judge_one_log(family, randomized, sessions, seed):
    rng = np.random.default_rng(seed)
    preset, settings = FAMILIES[family]
    settings = {**settings, "randomized": randomized, "position_bias": rng.uniform(0.4, 1.1)}
    sample = Shop(preset, seed=seed, settings=settings).play(sessions, seed=seed)
    reward = "revenue" if "revenue" in family else "click"
    log = planogram.read_log(sample.log.select(sorted(JUDGED_COLUMNS & {*sample.log.column_names})))
    for target in TARGET_LIFTS:
        if (scores := noisy_truth(sample, reward, target, rng)) is None:
            continue
        table = sample.log.select(["page_id", "item_id"])
        result = planogram.evaluate(
            table.append_column("predicted_score", pa.array(scores)), log, reward=reward
        )
        truth, lift = sample.lift(scores, reward), result.lift
        yield {
            "family": family,
            "randomized": randomized,
            "target": target,
            "held": lift.low <= truth <= lift.high,
            "error": lift.estimate - truth,
            "width": lift.high - lift.low,
            "verdict": result.verdict,
        }


def summarise(pairs):
    def called(verdict, chosen):
        return f"{(pairs.verdict[chosen] == verdict).sum()} of {chosen.sum()}"

    return [
        f"{pairs.held.sum()} of {len(pairs)}",
        called("better", pairs.target < 0),
        called("worse", pairs.target > 0),
        called("better", pairs.target == 0.1),
        f"{pairs.error.mean():+.1%}",
        f"{pairs.width.median():.1%}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=4_000)
    parser.add_argument("--shops", type=int, default=3, help="of each family")
    parser.add_argument("--seed", type=int, default=1_000)
    parser.add_argument("--randomized", type=float, nargs="+", default=[0.05, 0.0])
    given = parser.parse_args()
    logs = product(range(given.shops), FAMILIES, given.randomized)
    pairs = pd.DataFrame(
        pair
        for seed, (_, family, randomized) in enumerate(logs, given.seed)
        for pair in judge_one_log(family, randomized, given.sessions, seed)
    )
    header = ["Interval holds the truth", "Loss called better", "Gain called worse"]
    header += ["10% gain called better", "Mean error", "Median width"]
    for randomized, chosen in pairs.groupby("randomized", sort=False):
        groups = [*chosen.groupby("family", sort=False), ("**All**", chosen)]
        rows = [[family, *summarise(group)] for family, group in groups]
        print_table([f"Shops with {randomized:.0%} of pages randomized", *header], rows)


if __name__ == "__main__":
    main()
