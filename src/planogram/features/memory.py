"""What a model remembers of its training log: item counters, and each user's last pages."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planogram.arrays import Array, changes, ranges
from planogram.features.counters import LAST_TICK, Counters, Reading, horizon_of
from planogram.features.pages import KEPT_PAGES, Pages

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


def last_pages(shards: Iterable[Pages], since: float | None) -> Pages:
    """The last pages of each owner who was seen at `since` or later. No owner is in two shards."""
    kept: list[Pages] = []
    for shard in shards:
        owner, ends = _owner_ends(shard)
        is_late = ends[owner] - np.arange(len(shard)) < KEPT_PAGES
        is_recent = (np.nan_to_num(shard.pages["time"][ends]) >= (since or -np.inf))[owner]
        kept.append(shard.take(np.flatnonzero(is_late & is_recent)))
        if sum(part.rows.nbytes for part in kept) > 1.5 * MAX_PAGE_BYTES:
            kept = [_most_recent(Pages.concat(kept))]
    pages = _most_recent(Pages.concat(kept))
    return pages.take(pages.pages["owner"].argsort(kind="stable"))


def _most_recent(pages: Pages) -> Pages:
    if pages.rows.nbytes + pages.pages.nbytes <= MAX_PAGE_BYTES:
        return pages
    owner, ends = _owner_ends(pages)
    sizes = np.bincount(
        owner, pages.pages["size"] * float(pages.rows.itemsize) + pages.pages.itemsize
    )
    by_recency = np.argsort(-np.nan_to_num(pages.pages["time"][ends]), kind="stable")
    fits = np.zeros(len(ends), bool)
    fits[by_recency] = sizes[by_recency].cumsum() <= MAX_PAGE_BYTES
    return pages.take(np.flatnonzero(fits[owner]))


def _owner_ends(pages: Pages) -> tuple[Array, Array]:
    """Each page's owner, counted from 0, and each owner's last page."""
    begins = changes(pages.pages["owner"])
    return begins.cumsum() - 1, np.flatnonzero(np.roll(begins, -1))
