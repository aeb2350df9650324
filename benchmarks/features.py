"""From a Parquet file to training arrays, beside the same features from pandas group-bys.

python -m benchmarks.features [ROWS ...]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

import planogram
from benchmarks import pandas_features
from benchmarks.markdown import print_table
from planogram.rerank.dataset import build_dataset

ROWS_PER_SESSION = 49
ROUNDS = 3


def one_round(path):
    began = time.perf_counter()
    log = planogram.read_log(path)
    data = build_dataset(log, {"click": 1.0})
    middle = time.perf_counter()
    theirs = pandas_features.build(pd.read_parquet(path), data.schema)
    ended = time.perf_counter()
    return middle - began, ended - middle, pandas_features.largest_gap(theirs, log, data)


def compare(rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.parquet")
        pq.write_table(planogram.simulate(rows // ROWS_PER_SESSION, seed=91, shop_seed=91), path)
        ours, theirs, gap = map(
            statistics.median, zip(*(one_round(path) for _ in range(ROUNDS)), strict=True)
        )
        rows = pq.read_metadata(path).num_rows
    return f"{rows:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}x", f"{gap:.0e}"


if __name__ == "__main__":
    sizes = map(int, sys.argv[1:] or (100_000, 1_000_000, 5_000_000))
    header = ["Rows", "planogram, seconds", "pandas, seconds", "Ratio", "Largest difference"]
    print_table(header, map(compare, sizes))
