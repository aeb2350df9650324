"""How often this shopper has seen and clicked each of an item's tokens: its id, category, words.

Every token of every row is sorted once, by value and then row. A count over any stretch of pages
is then the distance between two places in that order.
"""

import numpy as np

from planogram.arrays import Array, changes
from planogram.features.cells import MISSING
from planogram.features.history import History, Sightings
from planogram.features.schema import Schema

STATISTICS = (
    "shown on the last page",
    "shown in session",
    "shown to user",
    "clicked in session",
    "clicked by user",
    "clicked lately",
    "session's lift",
    "user's lift",
    "rewarded by user",
)
_LOW = np.uint64(0xFFFFFFFF)
_SALT = np.uint32(0x9E3779B1)  # keeps apart equal values of different columns
_RECENCY = 0.6  # a click's weight after one more page


def affinities(history: History, schema: Schema, first: int) -> tuple[list[str], Array]:
    """Names, and [feature, row] for the rows of pages from `first` on."""
    pages, block, followed = history.pages, schema.columns.item, schema.facts.followed
    places = np.flatnonzero((block.token_columns[:, None] == followed).any(axis=1))
    column_of_place = np.searchsorted(followed, block.token_columns[places])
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

    shown_keys = keys if history.shown.all() else keys[history.shown[cells // width]]
    last_page = np.maximum(np.arange(len(pages)) - 1, history.session_start)
    since = np.stack([last_page, history.session_start, history.window_start])
    now = shown_keys.searchsorted(token | starts[page])
    shown = now - shown_keys.searchsorted(token | starts[since].take(page, axis=1))
    wanted = token | page.astype("u8")
    late = history.not_yet_hidden
    if len(late.page):
        shown = shown + _look_up(wanted, tokens, late, late.page - late.ago >= since[:, late.page])

    clicks = history.clicks
    weights = [history.in_session, np.ones(len(clicks.page)), _RECENCY ** (clicks.ago - 1)]
    if not schema.facts.is_binary:
        weights.append(history.click_rewards)
    clicked = _look_up(wanted, tokens, clicks, np.stack(weights))
    session_rate = history.per_page(history.in_session) / history.shown_in_session.clip(1)
    user_rate = history.clicks_in_window / history.shown_in_window.clip(1)
    expected = shown[1:] * np.stack([session_rate, user_rate]).take(page, axis=1)
    lifts = (clicked[:2] - expected) / (expected + 1)

    # Each column's value is the mean over its tokens.
    first_row = pages.offsets[first]
    n_rows, n_columns = len(pages.rows) - first_row, len(followed)
    group, size = column_of_place[place] * n_rows + (row - first_row), n_columns * n_rows
    statistics = [*shown, *clicked[:3], *lifts, *clicked[3:]]
    sums = np.stack([np.bincount(group, values, size) for values in statistics])
    means = sums / np.bincount(group, minlength=size).clip(1)
    columns = block.names("tokens")
    names = [f"{columns[c]}: {what}" for what in STATISTICS[: len(sums)] for c in followed]
    return names, means.reshape(len(names), n_rows)


def _look_up(wanted: Array, tokens: Array, seen: Sightings, weights: Array) -> Array:
    """For each wanted token and page, the sums of `weights` [kind, sighting] that have both."""
    keys = (tokens[seen.row] | seen.page.astype("u8")[:, None]).ravel()
    order = keys.argsort()
    begins = changes(keys[order])
    distinct, group = np.append(keys[order[begins]], ~np.uint64(0)), np.empty_like(order)
    group[order] = begins.cumsum() - 1
    sums = np.stack([np.bincount(group, w.repeat(tokens.shape[1]), len(distinct)) for w in weights])
    found = distinct.searchsorted(wanted)
    found[distinct[found] != wanted] = len(distinct) - 1  # the spare last entry, which holds zeros
    return sums.take(found, axis=1)
