"""Pages as the arrays that re-rankers read: one pure function, for a shard or for one request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from planogram.arrays import Array, group_of, offsets_of
from planogram.features import cells
from planogram.features.columns import Block
from planogram.features.counters import Reading
from planogram.features.history import History
from planogram.features.pages import HISTORY_PAGES, Pages
from planogram.features.schema import Schema
from planogram.features.signals import page_signals, row_signals
from planogram.scratch import Scratch
from planogram.threads import in_parallel

ReadCounters = Callable[[Pages], Reading]
_ROW_ARRAYS = ("numbers", "codes", "exposure")
_TARGET_ARRAYS = ("signals", "place")
_PAGE_ARRAYS = ("sizes", "depth", "context", "context_codes", "arrived", "clicked", "ago", "is_new")
_VALUES_AT_ONCE = 400_000  # tokens and numbers in a piece, so that its work stays in cache


@dataclass(frozen=True)
class Encoded:
    """Pages before `first` are only history, and have no `signals` or `place`."""

    first: int
    names: dict[str, list[str]]  # of the features in `numbers`, `signals` and `context`
    numbers: Array  # [row, feature] the item's own columns
    codes: Array  # [row, place] its categories, list entries and words
    exposure: Array  # [row] 1 / log2(1 + slot), for later pages to read
    signals: Array  # [target row, feature] made from the page, the counters and history
    place: Array  # [target row] in the initial list, from 0
    sizes: Array  # [page] rows
    depth: Array  # [page] earlier pages in the session
    context: Array  # [page, feature]
    context_codes: Array  # [page, place]
    arrived: Array  # [page, 2] the clicks and the reward that came in since the previous page
    clicked: Array  # [page, click] rows back from the page's first; 0 pads
    ago: Array  # [page, click] pages back
    is_new: Array  # [page, click] came in since the previous page

    @cached_property
    def offsets(self) -> Array:
        return offsets_of(self.sizes)

    def with_initial_order(self, scores: Array) -> "Encoded":
        """The same pages as if an initial ranker had given their rows these scores."""
        place = rank_in_page(scores, self.sizes[self.first :])
        signals = self.signals.copy()
        signals[:, 0] = place + 1
        return replace(self, place=place, signals=signals)


def encode(pages: Pages, schema: Schema, counters: ReadCounters, first: int = 0) -> Encoded:
    """Encode `pages`, which hold candidates only. Those from `first` on are to be scored."""
    columns, heads, rows = schema.columns, pages.pages, pages.rows
    history, targets = History(pages, schema), pages.between(first, len(pages))
    blocks = list(row_signals(history, schema, first, counters(targets)))
    time = heads["time"] if schema.facts.spans_time else None
    row_time = None if time is None else time[pages.page_of_row]
    number_names, numbers = _own_numbers(rows, columns.item, schema.item_projection, row_time)
    context_names, context = _own_numbers(heads, columns.context, schema.context_projection, time)
    history_names, page_history = page_signals(history, schema)
    clicked, ago, is_new = history.latest_clicks()
    arrived = [history.per_page(history.is_new), history.per_page(history.new_rewards)]
    return Encoded(
        first=first,
        names={
            "numbers": number_names,
            "signals": [name for names, _ in blocks for name in names],
            "context": context_names + history_names,
        },
        numbers=numbers,
        codes=schema.item_vocabulary.encode(rows["tokens"], columns.item.token_columns),
        exposure=history.shown_by_next_page().astype("f4"),
        signals=np.concatenate([values for _, values in blocks], dtype="f4").T,
        place=(np.arange(len(targets.rows)) - targets.offsets[targets.page_of_row]).astype("i2"),
        sizes=heads["size"].astype("i8"),
        depth=history.depth,
        context=np.concatenate([context, page_history.T], axis=1, dtype="f4"),
        context_codes=schema.context_vocabulary.encode(
            heads["tokens"], columns.context.token_columns
        ),
        arrived=np.arcsinh(arrived).T.astype("f4"),
        clicked=clicked,
        ago=ago,
        is_new=is_new,
    )


def encode_shard(pages: Pages, schema: Schema, counters: ReadCounters, scratch: Scratch) -> Encoded:
    """`encode`, in pieces that fit the cache, on every core."""
    piece_rows = _VALUES_AT_ONCE // (pages.rows.itemsize // 4)
    cuts = pages.offsets.searchsorted(np.arange(piece_rows, len(pages.rows), piece_rows))
    bounds = np.unique([0, *cuts, len(pages)]).tolist()
    like = encode(pages.between(0, 1), schema, counters)
    lengths = dict.fromkeys(_ROW_ARRAYS + _TARGET_ARRAYS, len(pages.rows))
    lengths |= dict.fromkeys(_PAGE_ARRAYS, len(pages))
    arrays = {
        name: scratch.empty((length, *getattr(like, name).shape[1:]), getattr(like, name).dtype)
        for name, length in lengths.items()
    }

    def fill(start: int, stop: int) -> None:
        lead, tail = min(start, HISTORY_PAGES), int(stop < len(pages))
        # A row's exposure is as the next page knew it, so the piece runs one page on.
        piece = encode(pages.between(start - lead, stop + tail), schema, counters, first=lead)
        rows = slice(*pages.offsets[[start, stop]])
        for name, array in arrays.items():
            into = array[start:stop] if name in _PAGE_ARRAYS else array[rows]
            skip = lead if name in _PAGE_ARRAYS else piece.offsets[lead] * (name in _ROW_ARRAYS)
            into[...] = getattr(piece, name)[skip : skip + len(into)]

    list(in_parallel(lambda span: fill(*span), pairwise(bounds)))
    return Encoded(first=0, names=like.names, **arrays)


def rank_in_page(scores: Array, sizes: Array) -> Array:
    """Each row's place in its page, from 0, best first. Ties keep their order."""
    page = group_of(sizes)
    rank = np.empty(len(scores), np.int64)
    rank[np.lexsort((-scores, page))] = np.arange(len(scores)) - offsets_of(sizes)[page]
    return rank


def _own_numbers(
    records: Array, block: Block, projection: Array, time: Array | None
) -> tuple[list[str], Array]:
    """A block's numbers, with dates as ages where time passes, and its vectors made short."""
    names, numbers = block.names("numbers"), records["numbers"].copy()
    for column, span in block.spans["numbers"] if time is not None else ():
        if column.kind == "date":
            numbers[:, span.start] = cells.days(time) - numbers[:, span.start]
    if not projection.size:
        return names, numbers
    owner = abs(projection).argmax(axis=0)
    names += [
        c.name for c, span in block.spans["vectors"] for at in owner if span.start <= at < span.stop
    ]
    projected = np.nan_to_num(records["vectors"]).astype("f8") @ projection
    return names, np.concatenate([numbers, projected], axis=1, dtype="f4")
