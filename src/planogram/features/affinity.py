"""How often this shopper has seen and clicked each of an item's tokens: its id, category, words.

Every token of every row is sorted once, by value and then row. Exposure over any stretch of pages
is then the difference between two places in one running sum.
"""

import numpy as np

from planogram.arrays import Array, changes, totals_before
from planogram.features.cells import MISSING
from planogram.features.history import History, Sightings
from planogram.features.schema import Schema

_LOW = np.uint64(0xFFFFFFFF)
_BEYOND = np.array([2**64 - 1], "u8")
_SALT = np.uint32(0x9E3779B1)  # keeps apart equal values of different columns
_RECENCY = 0.6  # a click's weight after one more page


def affinities(history: History, schema: Schema, first: int) -> tuple[list[str], Array]:
    """Names, and [feature, row] for the rows of pages from `first` on."""
    pages, block, followed = history.pages, schema.columns.item, schema.facts.followed
    places, column_of_place = schema.followed_places
    raw = pages.rows["tokens"][:, places]
    salted = np.where(raw == MISSING, raw, raw + _SALT * column_of_place.astype("u4"))
    tokens = salted.astype("u8") << np.uint64(32)  # [row, place]
    width, starts = len(places), pages.offsets.astype("u8") * np.uint64(len(places))

    cell = np.arange(tokens.size, dtype="u8").reshape(tokens.shape)
    keys = np.sort((tokens | cell)[tokens != MISSING])
    cells = (keys & _LOW).astype("i8")
    is_asked = cells >= pages.offsets[first] * width
    token, (row, place) = keys[is_asked] & ~_LOW, np.divmod(cells[is_asked], width)
    page = pages.page_of_row[row]

    # Where each stretch of earlier pages starts. A reach is one whose clicks are counted too.
    reaches = {"in session": history.session_start}
    if schema.facts.users_return:
        reaches["across visits"] = history.window_start
    last_page = np.maximum(np.arange(len(pages)) - 1, history.session_start)
    since = np.array([*reaches.values(), last_page])

    running = totals_before(history.shown[cells // width])
    before = running[keys.searchsorted(token | starts[since].take(page, axis=1))]
    shown = running[keys.searchsorted(token | starts[page])] - before
    wanted = token | page.astype("u8")
    late = history.not_yet_hidden
    if len(late.page):
        counts = (late.page - late.ago >= since[:, late.page]) * history.exposure[late.row]
        shown += _look_up(wanted, tokens, late, counts)

    clicks = history.clicks
    in_reach = clicks.page - clicks.ago >= since[:-1, clicks.page]
    weights = {f"clicked {reach}": inside for reach, inside in zip(reaches, in_reach, strict=True)}
    weights["clicked lately"] = _RECENCY ** (clicks.ago - 1)
    if not schema.facts.is_binary:
        weights["rewarded"] = history.click_rewards
    clicked = _look_up(wanted, tokens, clicks, np.array(list(weights.values())))
    statistics = {"shown on the last page": shown[-1], **dict(zip(weights, clicked, strict=True))}
    for index, (reach, start) in enumerate(reaches.items()):
        rate = history.per_page(in_reach[index]) / np.maximum(history.shown_since(start), 1)
        expected = shown[index] * rate[page]
        statistics[f"shown {reach}"] = shown[index]
        statistics[f"lift {reach}"] = (clicked[index] - expected) / (expected + 1)

    # Each column's value is the mean over its tokens.
    first_row = pages.offsets[first]
    n_rows, n_columns = len(pages.rows) - first_row, len(followed)
    group, size = column_of_place[place] * n_rows + (row - first_row), n_columns * n_rows
    sums = np.array([np.bincount(group, values, size) for values in statistics.values()])
    means = sums / np.maximum(np.bincount(group, minlength=size), 1)
    columns = block.names("tokens")
    names = [f"{columns[c]}: {what}" for what in statistics for c in followed]
    return names, means.reshape(len(names), n_rows)


def _look_up(wanted: Array, tokens: Array, seen: Sightings, weights: Array) -> Array:
    """For each wanted token and page, the sums of `weights` [kind, sighting] that have both."""
    keys = (tokens[seen.row] | seen.page.astype("u8")[:, None]).ravel()
    ordered = np.sort(keys)
    distinct = np.concatenate([ordered[changes(ordered)], _BEYOND])
    group, weights = distinct.searchsorted(keys), weights.repeat(tokens.shape[1], axis=1)
    sums = np.array([np.bincount(group, of_kind, len(distinct)) for of_kind in weights])
    found = distinct.searchsorted(wanted)
    found[distinct[found] != wanted] = len(distinct) - 1  # the spare last entry, which holds zeros
    return sums.take(found, axis=1)
