"""The numbers made for each candidate, from its page, its counters and the shopper's past."""

from collections.abc import Iterator

import numpy as np

from planogram.arrays import Array, offsets_of
from planogram.features.affinity import affinities
from planogram.features.counters import (
    FIRST_OUTCOME,
    HALF_LIVES,
    LAST_TICK,
    Reading,
    horizon_of,
)
from planogram.features.history import History
from planogram.features.matching import cosine, token_overlap
from planogram.features.schema import Schema

Named = tuple[list[str], Array]  # names, and values as [feature, row]
_PRIOR_OUTCOMES = 2.0  # an item's rate starts as if it had had this many, at the base rate


def row_signals(history: History, schema: Schema, first: int, counted: Reading) -> Iterator[Named]:
    """Features for the rows of pages from `first` on. The initial position comes first."""
    pages = history.pages
    targets = pages.between(first, len(pages))
    page, initial = targets.page_of_row, targets.rows["initial"]
    yield ["initial position"], np.where(initial > 0, initial, np.nan)[None]

    names, rates = _item_rates(counted, schema)
    yield names, rates
    yield _item_age(counted, schema, targets.pages["time"][page])

    number_names = schema.columns.item.names("numbers")
    compared = [number_names[index] for index in schema.facts.compared]
    numbers = pages.rows["numbers"].T[schema.facts.compared].astype("f8")
    own = numbers[:, pages.offsets[first] :]
    lives = len(HALF_LIVES) if schema.facts.spans_time else 1
    relative = [*names[: 2 * lives], *compared]
    values, sizes = np.concatenate([rates[: 2 * lives], own]), targets.pages["size"]
    values -= _means(values, targets.offsets).repeat(sizes, axis=1)
    values /= (np.sqrt(_means(values * values, targets.offsets)) + 1e-6).repeat(sizes, axis=1)
    yield [f"{name}: against the page" for name in relative], values

    clicks = history.clicks.where(history.clicks.page >= first)
    click_offsets = offsets_of(history.clicks_in_window[first:])
    liked = _means(numbers.take(clicks.row, axis=1), click_offsets)
    yield [f"{name}: against clicked items" for name in compared], own - liked.take(page, axis=1)
    yield affinities(history, schema, first)

    context, item = schema.columns.context.spans, schema.columns.item.spans
    for asked, offered in schema.facts.matches:
        (query, query_span), (title, title_span) = context["tokens"][asked], item["tokens"][offered]
        query_tokens = targets.pages["tokens"][page, query_span]
        overlap = token_overlap(query_tokens, targets.rows["tokens"][:, title_span])
        yield [f"{title.name}: match with {query.name}"], overlap[None]
    for column, span in item["vectors"]:
        vectors = targets.rows["vectors"][:, span]
        clicked = pages.rows["vectors"][clicks.row, span].T
        taste = _means(clicked.astype("f8"), click_offsets).T[page]
        yield [f"{column.name}: likeness to clicked items"], cosine(vectors, taste)[None]
        for query, query_span in context["vectors"]:
            if query.width == column.width:
                likeness = cosine(vectors, targets.pages["vectors"][page, query_span])
                yield [f"{column.name}: likeness to {query.name}"], likeness[None]


def page_signals(history: History, schema: Schema) -> Named:
    """Features that hold for a whole page, for every page."""
    time, index = history.time, np.arange(len(history.pages))
    earlier_pages, session_clicks = (
        index - history.window_start,
        history.per_page(history.in_session),
    )
    features = {
        "page number": history.depth + 1,
        "items on the page": history.pages.pages["size"],
        "user's earlier pages": earlier_pages,
        "clicks since the last page": history.per_page(history.is_new),
        "clicks in session": session_clicks,
        "session's click rate": session_clicks / (history.shown_since(history.session_start) + 5),
        "user's click rate": history.clicks_in_window
        / (history.shown_since(history.window_start) + 5),
    }
    if schema.facts.spans_time:
        away = np.where(
            earlier_pages > history.depth, time - time[history.session_start - 1], np.nan
        )
        features["hours since the last visit"] = away / 3600
        features["hour of day"] = time // 3600 % 24
    return list(features), np.array(list(features.values()))


def _item_rates(counted: Reading, schema: Schema) -> Named:
    """How often the item was shown, and its outcomes over what its slots usually earn."""
    facts, outcomes = schema.facts, schema.columns.outcomes
    lives = list(HALF_LIVES) if facts.spans_time else ["ever"]
    sums = counted.sums[:, : len(lives)].T  # [signal, half-life, row]
    # Rounding leaves a showing that was taken back at zero, in whatever order it was summed.
    shown, exposure = np.maximum(sums[:FIRST_OUTCOME].round(6), 0)
    features = {f"item shown ({life})": n for life, n in zip(lives, np.log1p(shown), strict=True)}
    for index, (name, (flat, sloped)) in enumerate(zip(outcomes, facts.base_rates, strict=True)):
        prior, span = _PRIOR_OUTCOMES * facts.units[index], slice(None if index == 0 else 1)
        expected = flat * shown[span] + sloped * exposure[span]
        rates = (sums[FIRST_OUTCOME + index, span] + prior) / (expected + prior)
        features |= {f"item {name} rate ({lives[at]})": rate for at, rate in enumerate(rates)}
    features["item's usual exposure"] = exposure[0] / np.where(shown[0] > 0, shown[0], np.nan)
    return list(features), np.array(list(features.values()))


def _item_age(counted: Reading, schema: Schema, time: Array) -> Named:
    if not schema.facts.spans_time:
        return [], np.zeros((0, len(time)))
    ticks = horizon_of(time) - counted.since
    age = np.where(counted.since == LAST_TICK, 0, ticks)
    return ["minutes since the item was first shown"], np.where(np.isnan(time), np.nan, age)[None]


def _means(values: Array, offsets: Array) -> Array:
    """[feature, group] means of consecutive [feature, row], leaving out what is missing."""
    sizes = offsets[1:] - offsets[:-1]
    filled = sizes.nonzero()[0]
    found = np.add.reduceat(values, offsets[filled], axis=1) / sizes[filled]
    if (has_gaps := np.isnan(found).any(axis=1)).any():
        known = ~np.isnan(values[has_gaps])
        parts = [np.where(known, values[has_gaps], 0), known]
        sums, counts = np.add.reduceat(parts, offsets[filled], axis=2)
        found[has_gaps] = sums / np.where(counts, counts, np.nan)
    means = np.full((len(values), len(sizes)), np.nan)
    means[:, filled] = found
    return means
