"""What a model remembers of its training log: item counters, and each user's last pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planogram.arrays import Array, changes, ranges
from planogram.features.counters import LAST_TICK, Counters, Reading, horizon_of
from planogram.features.pages import KEPT_PAGES, Pages, opaque, take_records

MAX_CELLS = 400_000  # beyond this, the counters' past is kept at coarser ticks
MAX_ITEMS = 2_000_000
MAX_PAGE_BYTES = 192 << 20  # beyond this, the users seen longest ago are forgotten


@dataclass(frozen=True)
class Memory:
    counters: Counters
    pages: Pages  # by owner's hash, then time

    def read(self, pages: Pages, live: Counters, spans_time: bool) -> Reading:
        """The counters that each row of `pages` sees: these, and the `live` ones since."""
        items, time = pages.rows["item"], pages.pages["time"]
        # A page with no timestamp comes right after the training log.
        horizons = np.where(np.isnan(time), self._end, horizon_of(time))
        horizons = horizons[pages.page_of_row]
        known = horizons if spans_time else np.full(len(items), LAST_TICK)
        reading = self.counters.at(items, known)
        return reading + live.at(items, horizons) if len(live.items) else reading

    def recall(self, pages: Pages) -> tuple[Pages, Array]:
        """`pages` merged with their owners' remembered pages, and where they lie in the result."""
        new_owner = changes(pages.pages["owner"])
        owners = pages.pages["owner"][new_owner]
        starts = self._owners.searchsorted(owners)
        counts = self._owners.searchsorted(owners, "right") - starts
        if not counts.any():
            return pages, np.arange(len(pages))
        past = self.pages.take(ranges(starts, counts))
        past_prints, prints = past.fingerprints(), pages.fingerprints()
        by_print = past_prints.argsort()
        twin = by_print[past_prints.searchsorted(prints, sorter=by_print).clip(max=len(past) - 1)]
        has_twin = past_prints[twin] == prints

        # Where time cannot tell, a page takes its remembered twin's place, or else comes last.
        both = Pages.concat([past, pages])
        owner = np.append(np.arange(len(owners)).repeat(counts), new_owner.cumsum() - 1)
        time = both.pages["time"]
        time = np.zeros(len(time)) if np.isnan(time).any() else time
        moment = (new_owner | changes(time[len(past) :])).cumsum() * (len(past) + 1)
        place = np.maximum.accumulate(moment + np.where(has_twin, twin, len(past))) - moment
        order = np.lexsort((np.append(np.arange(len(past)), place), time, owner))
        order = order[~np.isin(order, twin[has_twin])]
        return both.take(order), np.flatnonzero(order >= len(past))

    @cached_property
    def _owners(self) -> Array:
        return np.ascontiguousarray(self.pages.pages["owner"])

    @cached_property
    def _end(self) -> int:
        return int((self.counters.keys & LAST_TICK).max(initial=0)) + 1


def last_pages(shards: Sequence[Pages], since: float | None) -> Pages:
    """The last pages of each owner who was seen at `since` or later. No owner is in two shards."""
    late, times, sizes = zip(*(_late_pages(shard, since) for shard in shards), strict=True)
    by_recency = np.argsort(-np.concatenate(times), kind="stable")
    fits = np.zeros(len(by_recency), bool)
    fits[by_recency] = np.concatenate(sizes)[by_recency].cumsum() <= MAX_PAGE_BYTES
    kept, of_shards = [], np.split(fits, np.cumsum(list(map(len, times))))
    for shard, index, owner_fits in zip(shards, late, of_shards, strict=False):
        kept.append(index[owner_fits[changes(shard.pages["owner"][index]).cumsum() - 1]])

    # Rows go straight to their places, since they are most of the bytes.
    heads = Pages.concat(
        [Pages(take_records(s.pages, at), s.rows[:0]) for s, at in zip(shards, kept, strict=True)]
    ).pages
    order = heads["owner"].argsort(kind="stable")
    result = Pages(take_records(heads, order), np.empty(heads["size"].sum(), shards[0].rows.dtype))
    places = np.split(result.offsets[order.argsort()], np.cumsum(list(map(len, kept))))
    for shard, index, starts in zip(shards, kept, places, strict=False):
        part = shard.take(index)
        opaque(result.rows)[ranges(starts, part.pages["size"])] = opaque(part.rows)
    return result


def _late_pages(shard: Pages, since: float | None) -> tuple[Array, Array, Array]:
    """The pages worth keeping, then each of their owners' last time and bytes."""
    begins = changes(shard.pages["owner"])
    owner, ends = begins.cumsum() - 1, np.flatnonzero(np.roll(begins, -1))
    times = np.nan_to_num(shard.pages["time"][ends])
    is_recent = times >= (since or -np.inf)
    index = np.flatnonzero((ends[owner] - np.arange(len(shard)) < KEPT_PAGES) & is_recent[owner])
    sizes = shard.pages["size"][index] * float(shard.rows.itemsize) + shard.pages.itemsize
    return index, times[is_recent], np.bincount(owner[index], sizes, len(ends))[is_recent]
