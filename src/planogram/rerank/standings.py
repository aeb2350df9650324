"""Ranking metrics of several methods on the same pages, with paired intervals."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from planogram.arrays import Array, offsets_of
from planogram.evaluation.intervals import around, ratio_error
from planogram.evaluation.ranking_pages import LoggedPages
from planogram.evaluation.ranking_scores import CUTOFFS, Convention, page_metrics
from planogram.evaluation.result import Interval

METRICS = (*(f"{name}@{k}" for name in ("map", "ndcg") for k in CUTOFFS), "auc")
HEADLINE = "ndcg@5"
LOGGED = "logged order"


class Standing(msgspec.Struct, frozen=True):
    """One method's row. Each figure is a mean over its seeds."""

    method: str
    metrics: dict[str, Interval]
    against_best: dict[str, Interval]  # paired differences from the first row
    against_logged: dict[str, Interval]
    by_seed: list[float]  # NDCG@5
    lift: Interval | None  # in reward per page, as `evaluate` estimates it
    seconds: float | None  # to train once, the features being ready


class Marks(NamedTuple):
    """For each [owner, metric]: its sum over the pages that count for it, and how many do."""

    totals: Array
    pages: Array

    @classmethod
    def of(
        cls,
        pages: LoggedPages,
        scores: Array,
        convention: Convention,
        left_out: Array | bool = False,
    ) -> "Marks":
        """`scores` are by item, and `left_out` by page."""
        is_judged = np.broadcast_to(np.logical_not(left_out), pages.sizes.shape)
        rows = np.flatnonzero(is_judged[pages.page] & ~np.isnan(pages.reward))
        judged, sizes = np.unique(pages.page[rows], return_counts=True)
        labels = pages.reward[rows]
        if convention == "librerank":  # its gain of 2 ** label is meant for clicks, not for money
            labels = (labels > 0).astype("f8")
        by_name = page_metrics(scores[rows], labels, offsets_of(sizes), convention=convention)
        values = np.full((len(pages.sizes), len(METRICS)), np.nan)
        values[judged] = np.transpose([by_name[name] for name in METRICS])
        starts = np.flatnonzero(pages.owner_starts())
        parts = np.nan_to_num(values), 1.0 - np.isnan(values)
        return cls(*(np.add.reduceat(part, starts).astype("f4") for part in parts))

    @classmethod
    def joined(cls, shards: Iterable["Marks"]) -> "Marks":
        return cls(*map(np.concatenate, zip(*shards, strict=True)))


@dataclass
class Entry:
    """What one method did, seed by seed."""

    marks: list[Marks] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    lifts: list[Interval | None] = field(default_factory=list)


def tabulate(entries: Mapping[str, Entry]) -> list[Standing]:
    """A row for each entry, best first by NDCG@5. One of them must be `LOGGED`."""
    pages, headline = entries[LOGGED].marks[0].pages.astype("f8"), METRICS.index(HEADLINE)

    def totals(name: str) -> Array:
        return np.array([marks.totals for marks in entries[name].marks], "f8")

    names = sorted(entries, key=lambda name: -totals(name).mean(0)[:, headline].sum())
    best, logged = totals(names[0]), totals(LOGGED)
    return [
        Standing(
            method=name,
            metrics=_intervals(pages, own := totals(name)),
            against_best={} if name == names[0] else _intervals(pages, own, best),
            against_logged={} if name == LOGGED else _intervals(pages, own, logged),
            by_seed=(own[..., headline].sum(1) / pages[:, headline].sum()).tolist(),
            lift=_mean_lift(entries[name].lifts),
            seconds=float(np.mean(entries[name].seconds)) if entries[name].seconds else None,
        )
        for name in names
    ]


def _intervals(pages: Array, own: Array, other: Array | None = None) -> dict[str, Interval]:
    """Means of [seed, owner, metric] totals, or their paired differences from `other`'s.

    The error has two parts: which owners were tested, and which seeds were drawn.
    """
    sides = [own] if other is None else [own, -other]
    intervals = {}
    for at, name in enumerate(METRICS):
        counted = pages[:, at] > 0
        if not counted.any():
            continue
        counts, runs = pages[counted, at], [side[:, counted, at] for side in sides]
        totals = np.sum([run.mean(0) for run in runs], axis=0)
        means = (run.sum(1) / counts.sum() for run in runs if len(run) > 1)
        variance = ratio_error(totals, counts) ** 2 + sum(m.var(ddof=1) / len(m) for m in means)
        intervals[name] = around(totals.sum() / counts.sum(), np.sqrt(variance), len(counts))
    return intervals


def _mean_lift(lifts: Sequence[Interval | None]) -> Interval | None:
    known = [msgspec.structs.astuple(lift) for lift in lifts if lift]
    return Interval(*np.mean(known, axis=0).tolist()) if known else None
