"""The per-request estimators beside Open Bandit Pipeline's: their values, and their speed.

python -m benchmarks.layout_estimators
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.markdown import print_table
from planogram.evaluation.layout import estimators

OPEN_BANDIT = Path(__file__).parents[2] / "shared/data/open-bandit"
RESAMPLES = 100  # the default of obp's `OffPolicyEvaluation.estimate_intervals`


def open_bandit_arrays(path):
    """The policy shows the most clicked item of each slot; the model is each item's click rate."""
    log = pd.read_csv(path)
    best = log.groupby(["position", "item_id"])["click"].sum().groupby("position").idxmax().str[1]
    rates = log.groupby("item_id")["click"].mean().to_numpy()
    return {
        "reward": log["click"].to_numpy(),
        "action": log["item_id"].to_numpy(),
        "propensity": log["propensity_score"].to_numpy(),
        "choice": log["position"].map(best).to_numpy(),
        "q": np.tile(rates, (len(log), 1)),
    }


def ours(reward, action, propensity, choice, q):
    rows, matched = np.arange(len(reward)), action == choice
    weight, v = matched / propensity, q[rows, choice]
    return {
        "replay": estimators.replay(reward, matched),
        "ips": estimators.ips(reward, weight),
        "snips": estimators.snips(reward, weight),
        "dm": estimators.direct(v),
        "dr": estimators.doubly_robust(reward, weight, q[rows, action], v),
    }


def theirs(arrays):
    python = peers.environment(
        "obp",
        ["--no-deps", "--ignore-requires-python", "obp==0.5.7"],
        ["scikit-learn", "pandas", "seaborn", "tqdm", "pyyaml", "mypy-extensions", "torch==2.13.0"],
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "arrays.npz"), **arrays)
        script = Path(__file__).with_name("layout_obp.py")
        return peers.run(python, script, Path(folder, "arrays.npz"), RESAMPLES)


def main():
    rows = []
    for path in sorted(OPEN_BANDIT.glob("*/*/*.csv.gz")):
        arrays = open_bandit_arrays(path)
        found, wanted = ours(**arrays), theirs(arrays)["values"]
        gap = max(abs(found[name].estimate / value - 1) for name, value in wanted.items())
        rows.append(
            ("/".join(path.parts[-3:-1]), *(f"{x:.6f}" for x in wanted.values()), f"{gap:.0e}")
        )
    if rows:
        print_table(["Log", *found, "Largest relative gap"], rows)
    else:
        print(f"Skipped the agreement: {OPEN_BANDIT} is absent.\n")

    rng, count = np.random.default_rng(0), 1_000_000
    action, choice = rng.integers(6, size=(2, count))
    arrays = {"action": action, "choice": choice, "propensity": np.full(count, 1 / 6)}
    arrays |= {"reward": rng.exponential(size=count), "q": rng.random((count, 6))}
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        ours(**arrays)
        seconds.append(time.perf_counter() - began)
    own, peer = np.median(seconds), theirs(arrays)["seconds"]
    row = (
        "Five estimators with intervals, 1M rows",
        f"{own:.3f}",
        f"{peer:.2f}",
        f"{peer / own:.0f}",
    )
    print_table(["Seconds", "planogram", "obp", "Ratio"], [row])


if __name__ == "__main__":
    main()
