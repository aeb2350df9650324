"""Everyone's recent response to each item: counts by tick, and their decayed running sums.

The signals are the times shown, the exposure (the sum of 1 / slot) and each outcome's amount.
They know nothing of any model, and add up: a page sees the training log's plus the live ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dtbtrs

from planogram.arrays import Array, changes, count_below, stable_order
from planogram.codes import factorized, mapped
from planogram.features.cells import MISSING
from planogram.features.pages import Pages
from planogram.scratch import Scratch
from planogram.threads import in_parallel

TICK_SECONDS = 60
SETTLE_SECONDS = 5  # a tick is seen this long after it closes, when every worker has written it
HALF_LIVES = {"ever": np.inf, "2d": 2880.0, "3h": 180.0, "20min": 20.0}  # in ticks
SHOWN, EXPOSURE, FIRST_OUTCOME = 0, 1, 2
LAST_TICK = (1 << 32) - 1
_DECAY_RATES = -np.log(2) / np.array(list(HALF_LIVES.values()))
_CELLS_AT_ONCE = 50_000
_CELLS_A_PART = 2_000  # in a range, to repay the cost of cutting it out


def tick_of(time: Array | float) -> Array:
    """The tick in which something that happens at `time` is counted."""
    ticks = np.fmax(np.divide(time, TICK_SECONDS), 0)  # NaN, for no time, becomes 0
    return np.asarray(np.minimum(ticks, LAST_TICK - 1), np.int64)


def horizon_of(time: Array | float) -> Array:
    """A page shown at `time` sees the ticks before this one."""
    return tick_of(np.subtract(time, SETTLE_SECONDS))


@dataclass(frozen=True)
class Counts:
    """What happened to an item in a tick. Cells are distinct, and sorted by item and tick."""

    items: Array  # [cell]
    ticks: Array  # [cell]
    amounts: Array  # [cell, signal]

    @classmethod
    def summed(cls, items: Array, ticks: Array, amounts: Array) -> "Counts":
        """From events in any order."""
        distinct, item_index = factorized(items)
        by_hash = distinct.argsort()
        rank = np.empty_like(by_hash)
        rank[by_hash] = np.arange(len(rank))
        keys = rank.take(item_index) << 32 | ticks
        order = stable_order(keys)
        keys = keys.take(order)
        begins, cell = changes(keys), np.empty_like(order)
        cell[order] = begins.cumsum() - 1
        keys = keys[begins]
        sums = np.empty((len(keys), amounts.shape[1]))
        for signal, column in enumerate(amounts.T):
            sums[:, signal] = np.bincount(cell, column, len(keys))
        return cls(distinct[by_hash].take(keys >> 32), keys & LAST_TICK, sums)

    @classmethod
    def merged(cls, parts: Sequence["Counts"]) -> "Counts":
        if len(parts) == 1:
            return parts[0]
        fields = zip(*((part.items, part.ticks, part.amounts) for part in parts), strict=True)
        return cls.summed(*map(np.concatenate, fields))

    @classmethod
    def of_pages(cls, pages: Pages, page_ticks: Array | None = None) -> "Counts":
        """Each event in the tick when it became known, or in its page's given tick."""
        rows, page = pages.rows, pages.page_of_row
        items, hidden_at, first = rows["item"].copy(), rows["hidden_at"].copy(), rows["first"].T
        is_item, time = items != MISSING, pages.pages["time"]

        # An item counts as shown until we learn otherwise, and is then taken back.
        was_served = is_item & (hidden_at > -np.inf)
        served = np.flatnonzero(was_served)
        withdrawn = np.flatnonzero(was_served & (hidden_at < np.inf))
        outcome, answered = np.nonzero(np.not_equal(first, 0, order="C") & is_item)
        row = np.concatenate([served, withdrawn, answered])
        showings, page = len(served) + len(withdrawn), page.take(row)

        amounts = np.zeros((FIRST_OUTCOME + len(first), len(row)))
        slot = rows["slot"][row[:showings]]
        amounts[SHOWN, :showings], amounts[EXPOSURE, :showings] = 1, (slot > 0) / slot.clip(1)
        amounts[:FIRST_OUTCOME, len(served) : showings] *= -1
        amounts[FIRST_OUTCOME + outcome, np.arange(showings, len(row))] = first[outcome, answered]
        ticks = (tick_of(time) if page_ticks is None else page_ticks).take(page)
        if page_ticks is None:
            later = np.concatenate([hidden_at[withdrawn], rows["arrival"][answered, outcome]])
            ticks[len(served) :] = tick_of(np.maximum(later, time[page[len(served) :]]))
        return cls.summed(items.take(row), ticks, amounts.T)

    def kept_in(self, scratch: Scratch) -> "Counts":
        return Counts(*map(scratch.keep, (self.items, self.ticks, self.amounts)))

    def of_items(self, low: int, high: int) -> "Counts":
        """The cells whose item hash is from `low` to `high`, inclusive."""
        start = self.items.searchsorted(np.uint64(low))
        span = slice(start, self.items.searchsorted(np.uint64(high), "right"))
        return Counts(self.items[span], self.ticks[span], self.amounts[span])


@dataclass(frozen=True)
class Reading:
    """Counters as some rows see them."""

    sums: Array  # [row, half-life, signal]
    since: Array  # [row] the item's first tick; LAST_TICK if it has none

    def __add__(self, other: "Reading") -> "Reading":
        return Reading(self.sums + other.sums, np.minimum(self.since, other.since))


@dataclass(frozen=True)
class Counters:
    """Each item's running sums after each tick in which something happened to it."""

    items: Array  # [item] sorted hashes
    since: Array  # [item] first tick
    keys: Array  # [cell] sorted: item index << 32 | tick
    sums: Array  # [cell, half-life, signal]

    @classmethod
    def empty(cls, outcomes: int) -> "Counters":
        sums = np.zeros((0, len(HALF_LIVES), FIRST_OUTCOME + outcomes))
        return cls(np.zeros(0, "u8"), np.zeros(0, "i8"), np.zeros(0, "i8"), sums)

    @classmethod
    def build(cls, parts: Sequence[Counts], scratch: Scratch, dtype: str = "f8") -> "Counters":
        """From the counts of every shard, one range of item hashes at a time."""

        def accumulated(hashes: tuple[int, int]) -> tuple[Counts, Array, Array]:
            counts = Counts.merged([part.of_items(hashes[0], hashes[1] - 1) for part in parts])
            begins = changes(counts.items)
            return counts, begins, _running(counts.amounts[:, None], counts.ticks, begins, dtype)

        bound = sum(len(part.items) for part in parts)
        keys = scratch.empty((bound,), "i8")
        sums = scratch.empty((bound, len(HALF_LIVES), parts[0].amounts.shape[1]), dtype)
        items, since, n_cells, n_items = [], [], 0, 0
        n_ranges = bound // max(_CELLS_AT_ONCE, _CELLS_A_PART * len(parts)) + 1
        edges = pairwise((index << 64) // n_ranges for index in range(n_ranges + 1))
        for counts, begins, running in in_parallel(accumulated, edges, most=4):
            span = slice(n_cells, n_cells + len(begins))
            keys[span], sums[span] = (n_items + begins.cumsum() - 1) << 32 | counts.ticks, running
            items.append(counts.items[begins])
            since.append(counts.ticks[begins])
            n_cells, n_items = span.stop, n_items + len(items[-1])
        return cls(np.concatenate(items), np.concatenate(since), keys[:n_cells], sums[:n_cells])

    def at(self, items: Array, horizons: Array) -> Reading:
        """What is known of each item from the ticks before its horizon, decayed until then."""
        if not len(self.items):
            shape = (len(items), *self.sums.shape[1:])
            return Reading(np.zeros(shape), np.full(len(items), LAST_TICK))
        index = np.minimum(mapped(self.items.searchsorted, items), len(self.items) - 1)
        cell = count_below(self.keys, index << 32 | horizons) - 1
        key = self.keys.take(cell)
        known = (self.items.take(index) == items) & (key >> 32 == index) & (cell >= 0)
        decay = _decay((horizons - (key & LAST_TICK)) * known) * known
        sums = np.multiply(self.sums.take(cell, axis=0).T, decay, order="C")
        return Reading(sums.T, np.where(known, self.since.take(index), LAST_TICK))

    def advanced(self, counts: Counts) -> "Counters":
        """These counters with `counts` added."""
        new = counts.amounts[:, None].repeat(len(HALF_LIVES), axis=1)
        old_ticks, old_item = self.keys & LAST_TICK, self.keys >> 32
        gaps = np.diff(old_ticks, prepend=0).clip(0)
        # Running sums go back to what each cell added, so that old and new can interleave.
        added = self.sums.astype("f8")
        follows = np.flatnonzero(~changes(old_item))
        added[follows] -= self.sums[follows - 1] * _decay(gaps[follows]).T[:, :, None]
        amounts = np.concatenate([added, new])
        cells = Counts.summed(
            np.concatenate([self.items[old_item], counts.items]),
            np.concatenate([old_ticks, counts.ticks]),
            amounts.reshape(len(amounts), new.shape[1] * new.shape[2]),
        )
        begins = changes(cells.items)
        sums = _running(cells.amounts.reshape(-1, *new.shape[1:]), cells.ticks, begins, "f8")
        items, since = cells.items[begins], cells.ticks[begins]
        np.minimum.at(since, items.searchsorted(self.items), self.since)
        return Counters(items, since, (begins.cumsum() - 1) << 32 | cells.ticks, sums)

    def latest(self, max_items: int) -> "Counters":
        """Only what later pages need: the last cell of the `max_items` most active items."""
        last = self.keys.searchsorted(np.arange(1, len(self.items) + 1) << 32) - 1
        ticks = self.keys[last] & LAST_TICK
        activity = np.log(self.sums[last, 1, SHOWN].clip(1e-9)) - _DECAY_RATES[1] * ticks
        kept = np.sort(np.argsort(-activity, kind="stable")[:max_items])
        keys = np.arange(len(kept)) << 32 | ticks[kept]
        return Counters(self.items[kept], self.since[kept], keys, self.sums[last[kept]])

    def thinned(self, max_cells: int, max_items: int) -> "Counters":
        """These counters with the past at coarser ticks. Later pages see no difference."""
        if len(self.items) >= max_cells:
            return self.latest(max_items)
        keys, cells = self.keys, None
        for shift in range(1, 33):
            if len(keys) <= max_cells:
                break
            ends = np.concatenate([*_last_in_group(keys, shift)])
            keys, cells = keys[ends], ends if cells is None else cells[ends]
        return Counters(
            self.items, self.since, keys, self.sums if cells is None else self.sums[cells]
        )


def _last_in_group(keys: Array, shift: int) -> list[Array]:
    ends = [
        start + np.flatnonzero(np.diff(keys[start : start + _CELLS_AT_ONCE + 1] >> shift))
        for start in range(0, len(keys), _CELLS_AT_ONCE)
    ]
    return [*ends, np.array([len(keys) - 1])]


def _decay(ticks: Array) -> Array:
    """What is left after each number of ticks, as [half-life, row]."""
    left: Array = np.exp(np.maximum(_DECAY_RATES[:, None] * ticks, -50.0))
    return left


def _running(amounts: Array, ticks: Array, begins: Array, dtype: str) -> Array:
    """Each item's decayed running sums of [cell, half-life or 1, signal] amounts.

    sum[i] - decay[i] * sum[i - 1] = amount[i] is a bidiagonal system, which LAPACK solves.
    """
    sums = np.empty((len(HALF_LIVES), amounts.shape[2], len(ticks)))
    sums[...] = amounts.transpose(1, 2, 0)
    decays = _decay(np.diff(ticks).clip(0)) * ~begins[1:]
    bands = np.zeros((2, len(ticks)), order="F")
    for of_life, decay in zip(sums, decays, strict=True) if len(ticks) else ():
        bands[1, :-1] = -decay
        of_life[...] = dtbtrs(bands, of_life.T, uplo="L", diag="U", overwrite_b=True)[0].T
    return sums.transpose(2, 0, 1).astype(dtype, order="C")
