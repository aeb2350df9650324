"""Time per row and peak memory of the commands, as a log outgrows memory.

    python -m benchmarks.scale [--rows 500000 5000000 50000000] [--steps pisdr predict ...]

50 million rows need about 45 GB free in TMPDIR.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.markdown import print_table
from benchmarks.processes import measure

ROWS_PER_SESSION = 38  # in the shop that has layouts too
LONG_SESSION = 1_000  # pages


def commands(log: Path, folder: Path) -> dict[str, list]:
    model, one_epoch = folder / "pisdr", ["--set", "epochs=1"]
    return {
        "pisdr": ["train", "rerank", log, "-o", model, "--method", "pisdr", *one_epoch],
        "predict": ["predict", model, log, "-o", folder / "predicted.parquet"],
        "evaluate": ["evaluate", model, log],
        "auto": ["train", "rerank", log, "-o", folder / "auto"],
        "layout": ["train", "layout", log, "-o", folder / "layout"],
    }


def join_pages(log: Path, count: int) -> None:
    """Make the log's first pages one user's session."""
    frame = pd.read_parquet(log)
    frame.loc[frame.page_id.factorize()[0] < count, ["session_id", "user_id"]] = "long"
    frame.to_parquet(log)


def costs(label: str, log: Path, rows: int, steps: list[str]):
    for step in steps:
        cost = measure(*commands(log, log.parent)[step])
        figures = (cost.seconds, cost.seconds / rows * 1e6, cost.cpu_seconds / rows * 1e6)
        yield label, step, *(f"{x:.1f}" for x in figures), f"{cost.anonymous_gib:.2f}"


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
                yield from costs(f"{rows:,}", log, rows, given.steps)
                if wanted == min(given.rows):
                    join_pages(log, LONG_SESSION)
                    yield from costs(f"{rows:,}, one long session", log, rows, given.steps)

    header = ["Rows", "Step", "Seconds", "µs a row", "CPU µs a row", "Anonymous GiB"]
    print_table(header, results())


if __name__ == "__main__":
    main()
