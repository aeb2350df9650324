"""Time `import` and `inspect` at one size and at ten times that size, beside pandas."""

import argparse
import gzip
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from benchmarks.logs_samples import FILES, sample
from benchmarks.markdown import print_table
from planogram.logs.importers import IMPORTERS, import_log
from planogram.logs.inspection import inspect

RANKLENS = Path(__file__).parents[2] / "shared/data/ranklens"


def ours(format, folder, output):
    """Do the job, and return how many records it read."""
    return (
        import_log(format, folder, output).records if format in IMPORTERS else inspect(folder).rows
    )


def metarank_with_pandas(_, folder, output):
    """The same table by hand, with no checks and the catalogue's last state."""
    catalogue, rows, clicks, events = {}, [], set(), 0
    for file in folder.iterdir():
        with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as lines:
            for event in map(json.loads, lines):
                events += 1
                fields = {field["name"]: field["value"] for field in event.get("fields", ())}
                if event["event"] == "item":
                    catalogue[event["item"]] = fields
                elif event["event"] == "interaction":
                    clicks.add((event["ranking"], event["item"]))
                else:
                    page = {key: event[key] for key in ("id", "session", "user", "timestamp")}
                    listed = enumerate(event["items"])
                    rows += [page | fields | {"item": x["id"], "position": at} for at, x in listed]
    frame = pd.DataFrame(rows).join(pd.DataFrame.from_dict(catalogue, orient="index"), on="item")
    frame["click"] = [(row["id"], row["item"]) in clicks for row in rows]
    frame.to_parquet(output)
    return events


def inspect_with_pandas(format, folder, _):
    """Only the counts, rates and duplicates."""
    file = next(folder.iterdir())
    frame = (
        pd.read_parquet(file)
        if format == "parquet"
        else pd.read_csv(file, parse_dates=["timestamp"])
    )
    frame[["session_id", "page_id", "user_id", "item_id"]].nunique()
    frame.isna().mean()
    frame.groupby("position").click.mean()
    frame.groupby("session_id").page_id.nunique()
    frame.duplicated(["page_id", "item_id"]).sum()
    frame.duplicated(["page_id", "position"]).sum()
    return len(frame)


PEERS = {
    "metarank": metarank_with_pandas,
    "parquet": inspect_with_pandas,
    "csv": inspect_with_pandas,
}


def _measure(job, format, folder, repeats):
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(repeats):
            start = time.perf_counter()
            records = job(format, folder, Path(scratch, "log.parquet"))
            seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return sorted(seconds)[repeats // 2], records, peak


def measure(job, format, folder, repeats=1):
    """Median seconds, records and peak GiB, in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, job, format, folder, repeats).result()


def growth(format, folders):
    (small, _, _), (large, records, peak) = (measure(ours, format, folder) for folder in folders)
    peer = f"{measure(PEERS[format], format, folders[0])[0]:.1f} s" if format in PEERS else "-"
    job = f"`import {format}`" if format in IMPORTERS else f"`inspect`, {format}"
    times = f"{small:.1f} s", peer, f"{large:.1f} s", f"{large / small / 10:.2f}"
    return job, *times, f"{records / large:,.0f}", f"{peak:.1f} GiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=[*FILES, "ranklens"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="the smaller size")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the samples")
    arguments = parser.parse_args()
    sizes = arguments.rows, 10 * arguments.rows
    with tempfile.TemporaryDirectory() as scratch:
        home = arguments.keep or Path(scratch)
        header = ["Job", f"{sizes[0]:,} rows", "pandas", f"{sizes[1]:,} rows", "Growth per row"]
        print_table(
            [*header, "Records a second", "Peak memory"],
            [
                growth(format, [sample(format, size, home) for size in sizes])
                for format in arguments.formats
                if format in FILES
            ],
        )
    if "ranklens" in arguments.formats and not RANKLENS.exists():
        print("RankLens is skipped: its events are not beside the project.")
    elif "ranklens" in arguments.formats:
        jobs = {"`import metarank`": ours, "pandas": metarank_with_pandas}
        results = {
            name: measure(job, "metarank", RANKLENS, repeats=3) for name, job in jobs.items()
        }
        rows = [
            (name, f"{s:.2f} s", f"{events / s:,.0f}") for name, (s, events, _) in results.items()
        ]
        print_table(["RankLens", "Time", "Events a second"], rows)


if __name__ == "__main__":
    main()
