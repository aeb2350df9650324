"""A page's context columns as numbers that a linear model, a tree or a network can read."""

from functools import cached_property
from itertools import pairwise

import msgspec
import numpy as np

from planogram.arrays import Array
from planogram.features import cells
from planogram.features.columns import Block

MAX_WIDTH = 400  # beyond it, categories keep fewer values and numbers fewer ramps
_LEVELS = (160, 64, 24, 8, 3)
_GROUP_WIDTH = 40  # wider columns are split, so that a model can take their commonest values alone
_MIN_COUNT, _MIN_SHARE = 3, 1e-3
_RAMPS = 8
_FEW_VALUES = 25  # a number with no more than these gets a ramp to each, as it may be a code
_CLIP = 4.0  # standard deviations
_CLOCK = ("date", "time of day", "day of the week")


class Context(msgspec.Struct, frozen=True, dict=True):
    """Numbers come standardized, as ramps between quantiles, and flagged where missing.

    Categories, lists and words come as indicators of their commonest values.
    """

    block: Block
    clock: bool  # whether the timestamp is read too
    centers: list[float]
    scales: list[float]
    ramps: list[tuple[int, float, float]]  # the number, where its ramp starts, where it ends
    gappy: list[int]  # numbers that were sometimes missing
    values: list[list[int]]  # for each token column, the hashes that have an indicator

    @classmethod
    def fit(cls, block: Block, pages: Array, clock: bool) -> "Context":
        numbers = _numbers(pages, clock)
        known = [row[~np.isnan(row)] for row in numbers]
        scalars = known[: len(known) - pages["vectors"].shape[1]]
        common = [_commonest(pages["tokens"][:, span]) for _, span in block.spans["tokens"]]
        for levels in _LEVELS:
            ramps = [
                (index, *ends) for index, row in enumerate(scalars) for ends in _ramps(row, levels)
            ]
            values = [hashes[:levels] for hashes in common]
            if len(numbers) + len(ramps) + sum(map(len, values)) <= MAX_WIDTH:
                break
        return cls(
            block,
            clock,
            centers=[float(row.mean()) if len(row) else 0.0 for row in known],
            scales=[float(row.std() or 1) if len(row) else 1.0 for row in known],
            ramps=ramps,
            gappy=[index for index, row in enumerate(scalars) if len(row) < len(pages)],
            values=values,
        )

    def encode(self, pages: Array) -> Array:
        """[column, page], in the order of `groups`."""
        numbers = _numbers(pages, self.clock)
        centers, scales, ramped, starts, lengths, places, hashes = self._tables
        missing = np.isnan(numbers)
        numbers = np.where(missing, centers, numbers)
        parts = [
            ((numbers - centers) / scales).clip(-_CLIP, _CLIP),
            missing[self.gappy],
            (pages["tokens"].T[places] == hashes).any(0),
            ((numbers[ramped] - starts) / lengths).clip(0, 1),
        ]
        return np.concatenate(parts, dtype=np.float32)

    @cached_property
    def groups(self) -> list[tuple[str, int]]:
        """Runs of encoded columns that belong together: the log's name for each, and its width."""
        names = self.block.names("numbers") + list(_CLOCK if self.clock else ())
        ramped = np.bincount([index for index, _, _ in self.ramps], minlength=len(names)).tolist()
        runs = [
            *((name, 1) for name in names),
            *((column.name, column.width) for column, _ in self.block.spans["vectors"]),
            *((names[index], 1) for index in self.gappy),
            *zip(self.block.names("tokens"), map(len, self.values), strict=True),
            *zip(names, ramped, strict=True),
        ]
        return [
            (name, min(width - start, _GROUP_WIDTH))
            for name, width in runs
            for start in range(0, width, _GROUP_WIDTH)
        ]

    @property
    def width(self) -> int:
        return sum(width for _, width in self.groups)

    @property
    def plain_width(self) -> int:
        """How many columns come before the ramps."""
        return self.width - len(self.ramps)

    @cached_property
    def _tables(self) -> tuple[Array, ...]:
        ramped, starts, ends = np.array(self.ramps).reshape(-1, 3).T
        spans = [span for _, span in self.block.spans["tokens"]]
        counts = np.array([len(hashes) for hashes in self.values], int)
        firsts = np.array([span.start for span in spans], int).repeat(counts)
        widths = np.array([span.stop - span.start for span in spans], int).repeat(counts)
        return (
            np.array(self.centers)[:, None],
            np.array(self.scales)[:, None],
            ramped.astype(int),
            starts[:, None],
            (ends - starts)[:, None],
            firsts + np.arange(widths.max(initial=1))[:, None] % widths,  # [place, indicator]
            np.array([value for hashes in self.values for value in hashes], "u4")[:, None],
        )


def _numbers(pages: Array, clock: bool) -> Array:
    """[number, page]: the log's own, the clock's, then the entries of vectors."""
    parts = [pages["numbers"].T, pages["vectors"].T]
    if clock:
        day = cells.days(pages["time"])
        parts.insert(1, np.array([day, day % 1, day // 1 % 7]))
    return np.concatenate(parts, dtype=np.float64)


def _ramps(values: Array, levels: int) -> list[tuple[float, float]]:
    knots = np.unique(values)
    if len(knots) > min(_FEW_VALUES, levels + 1):
        knots = np.unique(np.quantile(values, np.linspace(0.005, 0.995, min(_RAMPS, levels) + 1)))
    return list(pairwise(knots.tolist())) if len(knots) > 2 and levels > _LEVELS[-1] else []


def _commonest(tokens: Array) -> list[int]:
    hashes, counts = np.unique(tokens[tokens != cells.MISSING], return_counts=True)
    order, least = np.argsort(-counts, kind="stable"), max(_MIN_COUNT, _MIN_SHARE * len(tokens))
    commonest: list[int] = hashes[order[counts[order] >= least]][: _LEVELS[0]].tolist()
    return commonest
