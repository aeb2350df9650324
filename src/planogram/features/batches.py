"""Encoded pages as the padded batches that networks read."""

from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from planogram.arrays import Array, changes, offsets_of, ranges, run_starts
from planogram.features.encoding import Encoded

T = TypeVar("T")
STRETCH_PAGES = 32  # a longer session is cut into stretches, each led in by the pages before it
_HUGE_WIDTH = 320  # a wider page stands alone, or its whole stretch would be padded to it
_ATTENTION_WIDTH = 64  # beyond this many items, a page's cost grows with the square of its size


class Batch(NamedTuple, Generic[T]):
    """Pages lie end to end in time order. Targets are those to score; the rest lead up to them."""

    numbers: T  # [item, feature] every row that the batch refers to, once
    codes: T  # [item, place]
    context: T  # [page, feature]
    context_codes: T  # [page, place]
    depth: T  # [page] earlier pages in the session
    arrived: T  # [page, 2] clicks and reward since the previous page
    items: T  # [page, slot] into `item`, in initial order
    present: T  # [page, slot] 1 for a candidate, 0 for padding
    exposure: T  # [page, slot] of the slot shown; for later pages only
    clicked: T  # [page, click] into `item`: the user's last clicks, newest first
    ago: T  # [page, click] pages since; 0 for padding
    is_new: T  # [page, click] 1 if it came in since the previous page
    targets: T  # [target] into `page`
    signals: T  # [target, slot, feature]
    rank: T  # [target, slot] initial position from 1; 0 if unknown


def make_batch(
    encoded: Encoded, targets: Array, reach: int, with_clicks: bool = True
) -> tuple[Batch[Array], Array]:
    """The batch for `targets`, each with up to `reach` earlier pages of its session.

    Also returns [target, slot] rows of `encoded`, with -1 for padding.
    """
    lead = np.minimum(encoded.depth[targets], reach)
    pages = np.sort(ranges(targets - lead, lead + 1))
    pages = pages[changes(pages)]
    target_at, sizes, starts = (
        pages.searchsorted(targets),
        encoded.sizes[pages],
        encoded.offsets[pages],
    )
    slots = np.arange(max(sizes.max(), 1))
    present = slots < sizes[:, None]
    rows = np.where(present, starts[:, None] + slots, -1)

    first_row = encoded.offsets[encoded.first]
    own = ranges(starts[target_at], sizes[target_at])
    rows[target_at.repeat(sizes[target_at]), encoded.place[own - first_row]] = own
    target_rows = rows[target_at]

    # The table has the pages' own rows, then the clicked rows that are not among them.
    listed = ranges(starts, sizes)
    items = (rows + (offsets_of(sizes)[:-1] - starts)[:, None]) * present
    ago = encoded.ago.take(pages, axis=0) * with_clicks
    ago = ago[:, : max(np.count_nonzero(ago.any(axis=0)), 1)]
    page, click = ago.nonzero()
    wanted = starts[page] - encoded.clicked[pages[page], click]
    found = listed.searchsorted(wanted)
    is_outside = listed.take(found, mode="clip") != wanted
    outside = np.unique(wanted[is_outside])
    found[is_outside] = len(listed) + outside.searchsorted(wanted[is_outside])
    table, clicked = np.concatenate([listed, outside]), np.zeros(ago.shape, "i8")
    clicked[page, click] = found
    signals = encoded.signals.take(np.maximum(target_rows - first_row, 0), axis=0)
    batch = Batch(
        numbers=encoded.numbers.take(table, axis=0),
        codes=encoded.codes.take(table, axis=0),
        context=encoded.context[pages],
        context_codes=encoded.context_codes[pages],
        depth=encoded.depth[pages],
        arrived=encoded.arrived[pages],
        items=items,
        present=present.astype("f4"),
        exposure=encoded.exposure.take(rows) * present,
        clicked=clicked,
        ago=ago.astype("i8"),
        is_new=(encoded.is_new[pages, : ago.shape[1]] & (ago > 0)).astype("f4"),
        targets=target_at,
        signals=signals,
        rank=np.fmax(signals[:, :, 0], 0).astype("i8"),
    )
    return batch, target_rows


def plan_batches(
    encoded: Encoded,
    pages: Array,
    batch_rows: int,
    reach: int,
    rng: np.random.Generator | None = None,
) -> list[Array]:
    """Deal sorted `pages` into batches of about `batch_rows` slots. `rng` shuffles them.

    Pages of like width share a batch, so that little of it is padding. Sessions stay together for
    a network with any `reach` into earlier pages.
    """
    pages = pages[encoded.sizes[pages] > 0]
    if not len(pages):
        return []
    starts, widths = _stretches(encoded, pages, reach)
    lengths = np.diff(starts, append=len(pages))
    band = np.ceil(np.log(widths) / np.log(1.3))
    order = np.lexsort((rng.permutation(len(starts)) if rng else starts, band))
    dealt = pages[ranges(starts[order], lengths[order])]
    costs = (lengths * _cost(widths))[order]
    batch_of = np.cumsum(costs) // batch_rows
    # A band far wider than the one before it would swamp that one's last batch with padding.
    is_cut = (np.diff(batch_of) > 0) | (np.diff(band[order] // 3) > 0)
    cuts = offsets_of(lengths[order])[[0, *(np.flatnonzero(is_cut) + 1), len(order)]]
    batches = [np.sort(dealt[start:stop]) for start, stop in pairwise(cuts)]
    return [batches[index] for index in rng.permutation(len(batches))] if rng else batches


def _stretches(encoded: Encoded, pages: Array, reach: int) -> tuple[Array, Array]:
    """Where in `pages` each run that must share a batch starts, and how wide it is."""
    depth, widths = encoded.depth[pages], encoded.sizes[pages]
    if not reach:
        return np.arange(len(pages)), widths
    for ago in range(1, reach + 1):  # a page is padded to the widest that leads up to it
        widths = np.maximum(widths, encoded.sizes[pages - np.minimum(ago, depth)])
    is_huge = widths > _HUGE_WIDTH
    begins = (depth == 0) | (np.diff(pages, prepend=-2) != 1) | is_huge | np.roll(is_huge, 1)
    starts = np.flatnonzero((np.arange(len(pages)) - run_starts(begins)) % STRETCH_PAGES == 0)
    return starts, np.maximum.reduceat(widths, starts)


def _cost(widths: Array) -> Array:
    cost: Array = widths * np.maximum(widths / _ATTENTION_WIDTH, 1)
    return cost
