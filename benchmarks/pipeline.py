"""Each stage of re-ranking at one size and at ten times that size, beside LightGBM.

python -m benchmarks.pipeline [ROWS]
"""

import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import pandas as pd
import pyarrow.parquet as pq

import planogram
from benchmarks import handmade
from benchmarks.markdown import print_table
from benchmarks.processes import measure
from planogram.rerank.auto import AutoSettings
from planogram.rerank.dataset import build_dataset
from planogram.rerank.train import fit_reranker
from planogram.threads import usable_cores
from planogram.training.run import Run

ROWS_PER_SESSION = 47


def lambdamart(frame, features):
    order = frame["page"].argsort(kind="stable")
    rows = lightgbm.Dataset(
        features.iloc[order], frame["click"].iloc[order], group=frame.groupby("page").size()
    )
    return lightgbm.train({**handmade.PARAMETERS, "num_threads": usable_cores()}, rows, 200)


def stages(folder: Path, rows: int) -> dict[str, float]:
    path, seconds = folder / "log.parquet", {}
    pq.write_table(planogram.simulate(rows // ROWS_PER_SESSION, seed=77, shop_seed=77), path)

    def timed(name, work, *arguments):
        began = time.perf_counter()
        result = work(*arguments)
        seconds[name] = time.perf_counter() - began
        return result

    log = timed("Read and check", planogram.read_log, path)
    data = timed("Features", build_dataset, log, {"click": 1.0})
    model = timed("Train `auto`", fit_reranker, log, data, "auto", AutoSettings(), Run())
    timed("Predict, Python", model.predict, path)
    model.save(folder / "model")
    predict = measure("predict", folder / "model", path, "-o", folder / "out.parquet")
    seconds["Predict, command line"] = predict.seconds
    frame = pd.read_parquet(path)
    timed("Peer: 200 LambdaMART trees", lambdamart, frame, handmade.build_features(frame))
    return seconds


def main() -> None:
    small = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as folder:
        runs = [stages(Path(folder), rows) for rows in (small, 10 * small)]
    rows = [(name, *(f"{run[name]:.2f}" for run in runs)) for name in runs[0]]
    ours = ["Read and check", "Features", "Train `auto`"]
    ratios = (sum(map(run.get, ours)) / run["Peer: 200 LambdaMART trees"] for run in runs)
    rows.append(("**File to `auto` model, over 200 trees**", *(f"{r:.1f}x" for r in ratios)))
    print_table(["Seconds", f"{small:,} rows", f"{10 * small:,} rows"], rows)


if __name__ == "__main__":
    main()
