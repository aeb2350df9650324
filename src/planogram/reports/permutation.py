"""Which features any re-ranker leans on: shuffle each, and see how far the items move.

Movement needs no outcomes, so a few hundred pages measure it well.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from planogram.arrays import Array, ranges
from planogram.bundle.reranker import Reranker, score_pages
from planogram.features.columns import Columns
from planogram.features.counters import Counters
from planogram.features.encoding import Encoded, encode, rank_in_page
from planogram.features.pages import Pages
from planogram.logs.reading import LogSource

_MOST_ROWS = 2_000
_ROWS_TIMES_COLUMNS = 40_000  # wide logs get fewer rows, so that the time stays the same


def permutation_importances(model: Reranker, log: LogSource) -> dict[str, float]:
    """Each feature's share of all the movement, largest first. Top slots count for more."""
    n_rows = min(_MOST_ROWS, _ROWS_TIMES_COLUMNS // len(model.columns.kinds))
    shard = next(model.read(log).sample(n_rows).shards())
    pages, own = model.memory.recall(Pages.from_shard(shard, model.columns).candidates())
    own = own[: pages.pages["size"][own].cumsum().searchsorted(n_rows) + 1]  # one owner may be long
    if not len(own):
        return {}
    live, schema = Counters.empty(len(model.columns.outcomes)), model.schema
    counters = partial(model.memory.read, live=live, spans_time=schema.facts.spans_time)
    encoded = encode(pages.between(0, own[-1] + 1), schema, counters)
    scorer = model.details.recipe.open(model.files, schema)
    rows = ranges(encoded.offsets[own], encoded.sizes[own])

    def exposure(version: Encoded) -> Array:
        place = rank_in_page(score_pages(scorer, version, own)[rows], encoded.sizes[own])
        return np.asarray(1 / np.log2(2 + place))

    usual, moved = exposure(encoded), Counter[str]()
    for name, version in _shuffled(encoded, model.columns):
        moved.update({name: np.square(exposure(version) - usual).sum()})
    return {name: float(far / moved.total()) for name, far in moved.most_common() if far}


def _shuffled(encoded: Encoded, columns: Columns) -> Iterator[tuple[str, Encoded]]:
    """`encoded` with each feature in turn dealt at random among its rows or pages."""
    rng = np.random.default_rng(0)
    places: list[tuple[str, str, int | slice]] = [
        (name, array, at) for array, names in encoded.names.items() for at, name in enumerate(names)
    ]
    for array, block in (("codes", columns.item), ("context_codes", columns.context)):
        places += [(column.name, array, span) for column, span in block.spans["tokens"]]
    for name, array, at in places:
        values = getattr(encoded, array).copy()
        values[:, at] = rng.permutation(values[:, at])
        if (array, at) == ("signals", 0):  # the initial position is also the order of the list
            yield name, encoded.with_initial_order(rng.random(len(values)))
        else:
            yield name, replace(encoded, **{array: values})
