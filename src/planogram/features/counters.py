"""Everyone's recent response to each item: counts by tick, and their decayed running sums.

The signals are the times shown, the exposure (the sum of 1 / slot) and each outcome's amount.
They know nothing of any model, and add up: a page sees the training log's plus the live ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from planogram.arrays import Array, changes
from planogram.features.cells import MISSING
from planogram.features.pages import Pages
from planogram.scratch import Scratch

TICK_SECONDS = 60
SETTLE_SECONDS = 5  # a tick is seen this long after it closes, when every worker has written it
HALF_LIVES = {"ever": np.inf, "2d": 2880.0, "3h": 180.0, "20min": 20.0}  # in ticks
SHOWN, EXPOSURE, FIRST_OUTCOME = 0, 1, 2
LAST_TICK = (1 << 32) - 1
_DECAY_RATES = -np.log(2) / np.array(list(HALF_LIVES.values()))
_CELLS_AT_ONCE = 1_000_000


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
        distinct, item_index = np.unique(items, return_inverse=True)
        keys, cell = np.unique(item_index << 32 | ticks, return_inverse=True)
        sums = np.stack([np.bincount(cell, column, len(keys)) for column in amounts.T], axis=1)
        return cls(distinct[keys >> 32], keys & LAST_TICK, sums.astype("f8", copy=False))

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
        is_item, time = rows["item"] != MISSING, pages.pages["time"][page]
        slot, hidden_at, first = rows["slot"], rows["hidden_at"], rows["first"]
        showing = np.stack([np.ones(len(rows)), (slot > 0) / slot.clip(1)], axis=1)

        # An item counts as shown until we learn otherwise, and is then taken back.
        was_served = is_item & (hidden_at > -np.inf)
        served = np.flatnonzero(was_served)
        withdrawn = np.flatnonzero(was_served & (hidden_at < np.inf))
        answered, outcome = np.nonzero((first != 0) & is_item[:, None])
        row = np.concatenate([served, withdrawn, answered])
        when = np.concatenate(
            [time[served], hidden_at[withdrawn], rows["arrival"][answered, outcome]]
        )

        amounts = np.zeros((len(row), FIRST_OUTCOME + first.shape[1]), order="F")
        showings = len(served) + len(withdrawn)
        amounts[:showings, :FIRST_OUTCOME] = np.concatenate([showing[served], -showing[withdrawn]])
        amounts[np.arange(showings, len(row)), FIRST_OUTCOME + outcome] = first[answered, outcome]
        ticks = (
            tick_of(np.maximum(when, time[row])) if page_ticks is None else page_ticks[page[row]]
        )
        return cls.summed(rows["item"][row], ticks, amounts)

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
    def build(cls, parts: Sequence[Counts], scratch: Scratch) -> "Counters":
        """From the counts of every shard, one range of item hashes at a time."""
        bound = sum(len(part.items) for part in parts)
        keys = scratch.empty((bound,), "i8")
        sums = scratch.empty((bound, len(HALF_LIVES), parts[0].amounts.shape[1]), "f8")
        items, since, n_cells, n_items = [], [], 0, 0
        n_ranges = bound // _CELLS_AT_ONCE + 1
        for low, high in pairwise((index << 64) // n_ranges for index in range(n_ranges + 1)):
            counts = Counts.merged([part.of_items(low, high - 1) for part in parts])
            begins = changes(counts.items)
            span = slice(n_cells, n_cells + len(begins))
            keys[span] = (n_items + begins.cumsum() - 1) << 32 | counts.ticks
            sums[span] = counts.amounts[:, None]
            _accumulate(sums[span], counts.ticks, begins)
            items.append(counts.items[begins])
            since.append(counts.ticks[begins])
            n_cells, n_items = span.stop, n_items + len(items[-1])
        return cls(np.concatenate(items), np.concatenate(since), keys[:n_cells], sums[:n_cells])

    def at(self, items: Array, horizons: Array) -> Reading:
        """What is known of each item from the ticks before its horizon, decayed until then."""
        if not len(self.items):
            shape = (len(items), *self.sums.shape[1:])
            return Reading(np.zeros(shape), np.full(len(items), LAST_TICK))
        index = np.minimum(_find(self.items, items), len(self.items) - 1)
        cell = _find(self.keys, index << 32 | horizons) - 1
        key = self.keys[cell]
        known = (self.items[index] == items) & (key >> 32 == index) & (cell >= 0)
        decay = _decay((horizons - (key & LAST_TICK)) * known) * known[:, None, None]
        since = np.where(known, self.since[index], LAST_TICK)
        return Reading(self.sums.take(cell, axis=0) * decay, since)

    def advanced(self, counts: Counts) -> "Counters":
        """These counters with `counts` added."""
        new = counts.amounts[:, None].repeat(len(HALF_LIVES), axis=1)
        old_ticks, old_item = self.keys & LAST_TICK, self.keys >> 32
        gaps = np.diff(old_ticks, prepend=0).clip(0)
        # Running sums go back to what each cell added, so that old and new can interleave.
        added = self.sums.astype("f8")
        follows = np.flatnonzero(~changes(old_item))
        added[follows] -= self.sums[follows - 1] * _decay(gaps[follows])
        amounts = np.concatenate([added, new])
        cells = Counts.summed(
            np.concatenate([self.items[old_item], counts.items]),
            np.concatenate([old_ticks, counts.ticks]),
            amounts.reshape(len(amounts), new.shape[1] * new.shape[2]),
        )
        begins, sums = changes(cells.items), cells.amounts.reshape(-1, *new.shape[1:])
        _accumulate(sums, cells.ticks, begins)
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


def _find(table: Array, wanted: Array) -> Array:
    """`searchsorted`, which is several times faster on many values if they come in order."""
    if len(wanted) < 500:
        return table.searchsorted(wanted)
    order = wanted.argsort()
    found = np.empty_like(order)
    found[order] = table.searchsorted(wanted[order])
    return found


def _decay(ticks: Array) -> Array:
    """What is left after each number of ticks, as [row, half-life, 1]."""
    left: Array = np.exp(np.maximum(ticks[:, None] * _DECAY_RATES, -50.0))[:, :, None]
    return left


def _accumulate(sums: Array, ticks: Array, begins: Array) -> None:
    """Turn each item's cells into decayed running sums, in place, all items in step."""
    starts = np.flatnonzero(begins)
    sizes = np.diff(starts, append=len(ticks))
    by_size = np.argsort(-sizes)
    starts, sizes = starts[by_size], sizes[by_size]
    decay = _decay(np.diff(ticks, prepend=0).clip(0))
    running = sums[starts]
    still_going = (-sizes).searchsorted(-np.arange(1, sizes.max(initial=1)))
    for depth, count in enumerate(still_going.tolist(), start=1):
        cell = starts[:count] + depth
        running = running[:count] * decay.take(cell, axis=0) + sums.take(cell, axis=0)
        sums[cell] = running
