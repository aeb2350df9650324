"""`ranking_metrics` beside pytrec_eval, from a pandas frame, conversion included.

python -m benchmarks.ranking_metrics [--pages 200000]
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import pandas as pd
import pytrec_eval

from benchmarks.markdown import print_table
from planogram import ranking_metrics

ITEMS = 12
CUTOFFS = (3, 5, 12)


def make_frame(pages):
    rng = np.random.default_rng(0)
    click = rng.random(pages * ITEMS) < 0.15
    return pd.DataFrame(
        {
            "page_id": pd.Series([f"p{page}" for page in range(pages)]).repeat(ITEMS).array,
            "item_id": [f"i{item}" for item in range(ITEMS)] * pages,
            "predicted_score": click + rng.normal(size=len(click)),
            "click": click.astype(int),
        }
    )


def trec_eval(frame):
    judged, run = defaultdict(dict), defaultdict(dict)
    for page, item, score, click in zip(*(frame[name].tolist() for name in frame), strict=True):
        run[page][item] = score
        if click:
            judged[page][item] = click
    cutoffs = ",".join(map(str, CUTOFFS))
    evaluator = pytrec_eval.RelevanceEvaluator(
        judged, {f"ndcg_cut.{cutoffs}", f"map_cut.{cutoffs}"}
    )
    pages = list(evaluator.evaluate(run).values())
    return {name.replace("_cut_", "@"): np.mean([p[name] for p in pages]) for name in pages[0]}


def best_time(compute, frame, runs=2):
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        metrics = compute(frame)
        seconds.append(time.perf_counter() - start)
    return min(seconds), metrics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=200_000)
    grouped = make_frame(parser.parse_args().pages)
    rows = []
    for name, frame in {
        "by page": grouped,
        "shuffled": grouped.sample(frac=1, random_state=0),
    }.items():
        peer, expected = best_time(trec_eval, frame)
        ours, found = best_time(lambda frame: ranking_metrics(frame, k=CUTOFFS), frame)
        gap = max(abs(found[metric] - value) for metric, value in expected.items())
        rows.append([name, f"{ours:.2f} s", f"{peer:.2f} s", f"{peer / ours:.1f}x", f"{gap:.0e}"])
    print_table(["Rows", "planogram", "pytrec_eval", "Speed-up", "Largest difference"], rows)


if __name__ == "__main__":
    main()
