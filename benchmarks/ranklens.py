"""Every re-ranker on RankLens, beside LightGBM on the plain columns and on handmade counters.

    python -m benchmarks.ranklens                   train what is not cached, and print the tables
    python -m benchmarks.ranklens prm "pisdr -GPSD" train only these; print all that is cached

Test sessions are those with crc32(session) % 5 == 0. With --tuning they are never read, and another
fifth stands in. The cache knows a run's settings but not the code: use --fresh after a change.
"""

import argparse
import sys
import time
import zlib
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import planogram
from benchmarks import handmade
from benchmarks.markdown import print_table
from planogram.cli.options import parse_pairs
from planogram.evaluation.ranking_pages import LoggedPages
from planogram.rerank.compare import contenders
from planogram.rerank.dataset import build_dataset
from planogram.rerank.standings import HEADLINE, LOGGED, METRICS, Entry, Marks, tabulate
from planogram.rerank.train import fit_reranker
from planogram.training.run import Run

EVENTS = Path(__file__).parents[2] / "shared/data/ranklens/events.jsonl.gz"
CACHE = Path(__file__).parent / ".cache" / "ranklens"
REWARD = {"click": 1.0}


def plain_features(log):
    names = [name for name in log if name not in handmade.NOT_FEATURES]
    log["page"] = log.groupby(["timestamp", "session_id", "page_id"]).ngroup()
    return pd.DataFrame(handmade.plain_columns(log, names))


def tailored_features(log, training_rows):
    """Counters made for this log, whose sessions all overlap in time and whose films have lists."""
    features = plain_features(log).select_dtypes("number")
    is_training = log.index < training_rows
    counted = pd.DataFrame({"views": 1.0, "click": log.click}).mul(is_training, axis=0)
    fold = np.where(is_training, log.groupby("session_id").ngroup() % 10, -1)
    others = counted.groupby(log.item_id).transform("sum")
    others -= counted.groupby([log.item_id, fold]).transform("sum")
    features["item_rate"] = (others.click + 10 * log.click[is_training].mean()) / (
        others.views + 10
    )
    log["views"] = 1.0
    total = handmade.earlier(log, ["session_id"], log[["views", "click"]])
    features[["session_views", "session_clicks"]] = total
    for name in ("item_id", "director", "genres", "tags", "actors"):
        members = (
            log[["session_id", "page", "views", "click", name]].explode(name).dropna().reset_index()
        )
        alike = handmade.earlier(members, ["session_id", name], members[["views", "click"]])
        alike = alike.groupby(members["index"]).mean().reindex(log.index)
        features[f"{name}_share"] = alike.click / total.click
        features[f"{name}_rate"] = (alike.click + 0.2) / (alike.views + 1)
    return features


class Study:
    def __init__(self, tuning: bool, settings: dict[str, str]) -> None:
        imported = CACHE / "log.parquet"
        if not imported.exists():
            planogram.import_log("metarank", EVENTS, imported)
        table = pq.read_table(imported)
        fifth = np.array(
            [zlib.crc32(name.encode()) % 5 for name in table["session_id"].to_pylist()]
        )
        self.fifth, self.contenders = int(tuning), contenders(None, settings, ablations=True)
        self.train, self.test = table.filter(fifth > self.fifth), table.filter(fifth == self.fifth)
        self.peers = {
            "LightGBM, plain columns": plain_features,
            "LightGBM, live counters": handmade.build_features,
            "LightGBM, out-of-fold counters": lambda log: tailored_features(log, len(self.train)),
        }
        self.test_log = planogram.read_log(self.test)
        self.test_pages = LoggedPages(next(self.test_log.shards()), REWARD)

    @cached_property
    def prepared(self):
        log = planogram.read_log(self.train)
        return log, build_dataset(log, REWARD)

    def path(self, name: str, seed: int) -> Path:
        job = zlib.crc32(msgspec.json.encode([self.fifth, self.contenders.get(name)]))
        return CACHE / f"{name}, seed {seed}, {job:08x}.npz"

    def run(self, name: str, seed: int) -> None:
        """Cache the test scores, and the CPU time of training."""
        if name in self.peers:
            tables = (table.drop_columns("click_at") for table in (self.train, self.test))
            began = time.process_time()
            scores = handmade.train_and_score(*tables, seed, build=self.peers[name])
            seconds = time.process_time() - began
        else:
            prepared, began = self.prepared, time.process_time()
            model = fit_reranker(*prepared, *self.contenders[name], Run(seed))
            seconds = time.process_time() - began
            scores = model.predict(self.test_log)["predicted_score"].to_numpy()
        np.savez(self.path(name, seed), scores=scores, seconds=seconds)

    def entry(self, runs) -> Entry:
        rows = self.test_pages.column("_row")
        marks = [Marks.of(self.test_pages, run["scores"][rows], "trec") for run in runs]
        return Entry(marks, [run["seconds"] for run in runs if "seconds" in run])


def print_tables(standings) -> None:
    def interval(value, sign=""):
        return f"{value.estimate:{sign}.4f} ({value.low:{sign}.4f} to {value.high:{sign}.4f})"

    against = f"Against {standings[0].method}"
    print_table(
        ["Method", "NDCG@5 (95% interval)", against, "NDCG@5 by seed", "CPU seconds"],
        [
            (
                row.method,
                interval(row.metrics[HEADLINE]),
                interval(row.against_best[HEADLINE], "+") if row.against_best else "",
                ", ".join(f"{value:.4f}" for value in row.by_seed) if row.seconds else "",
                f"{row.seconds:.0f}" if row.seconds else "",
            )
            for row in standings
        ],
    )
    print_table(
        ["Method", *map(str.upper, METRICS)],
        [(row.method, *(f"{row.metrics[m].estimate:.4f}" for m in METRICS)) for row in standings],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("methods", nargs="*", help="rows to train; all by default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--fresh", action="store_true", help="train these rows again")
    parser.add_argument("--cached", action="store_true", help="train nothing")
    asked = parser.parse_args()
    if not EVENTS.exists():
        return print(f"Skipped: RankLens is not at {EVENTS}.")
    study = Study(asked.tuning, parse_pairs("--set", asked.set))
    names = [*study.contenders, *study.peers]
    if unknown := set(asked.methods) - set(names):
        parser.error(f"unknown {unknown}; choose from {names}")
    for name in [] if asked.cached else asked.methods or names:
        for seed in range(asked.seeds):
            if asked.fresh or not study.path(name, seed).exists():
                print(f"Training {name}, seed {seed}", file=sys.stderr)
                study.run(name, seed)

    entries = {LOGGED: study.entry([{"scores": -study.test["position"].to_numpy()}])}
    for name in names:
        paths = [study.path(name, seed) for seed in range(asked.seeds)]
        if runs := [np.load(path) for path in paths if path.exists()]:
            entries[name] = study.entry(runs)
    return print_tables(tabulate(entries))


if __name__ == "__main__":
    main()
