"""Time per row and peak memory of the commands, as a log outgrows memory.

    python -m benchmarks.scale [--rows 500000 5000000 50000000] [--steps pisdr predict ...]

50 million rows need about 45 GB free in TMPDIR.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.markdown import print_table
from benchmarks.processes import measure

ROWS_PER_SESSION = 38  # in the shop that has layouts too


def commands(log: Path, folder: Path) -> dict[str, list]:
    model, one_epoch = folder / "pisdr", ["--set", "epochs=1"]
    return {
        "pisdr": ["train", "rerank", log, "-o", model, "--method", "pisdr", *one_epoch],
        "predict": ["predict", model, log, "-o", folder / "predicted.parquet"],
        "evaluate": ["evaluate", model, log],
        "auto": ["train", "rerank", log, "-o", folder / "auto"],
        "layout": ["train", "layout", log, "-o", folder / "layout"],
    }


def main() -> None:
    steps = list(commands(Path(), Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000, 50_000_000])
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    given = parser.parse_args()

    def results():
        for wanted in given.rows:
            with tempfile.TemporaryDirectory() as name:
                log = Path(name, "log.parquet")
                sessions = wanted // ROWS_PER_SESSION
                rows = measure("simulate", "-o", log, "--sessions", sessions).printed["rows"]
                for step in given.steps:
                    cost = measure(*commands(log, Path(name))[step])
                    per_row = cost.cpu_seconds / rows * 1e6
                    figures = (cost.seconds, cost.cpu_seconds, per_row)
                    yield (
                        f"{rows:,}",
                        step,
                        *(f"{x:.1f}" for x in figures),
                        f"{cost.anonymous_gib:.2f}",
                    )

    header = ["Rows", "Step", "Seconds", "CPU seconds", "CPU µs a row", "Anonymous GiB"]
    print_table(header, results())


if __name__ == "__main__":
    main()
