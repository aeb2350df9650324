"""How often this shopper has seen and clicked each of an item's tokens: its id, category, words.

Every token of every row is sorted once, by value and then row. Exposure over any stretch of pages
is then the difference between two places in one running sum.
"""

import numpy as np

from planogram.arrays import (
    Array,
    changes,
    group_of,
    offsets_of,
    ranges,
    stable_order,
    totals_before,
)
from planogram.features.cells import MISSING
from planogram.features.history import History, Sightings
from planogram.features.schema import Schema

_SALT = np.uint32(0x9E3779B1)  # keeps apart equal values of different columns
_RECENCY = 0.6  # a click's weight after one more page


def affinities(history: History, schema: Schema, first: int) -> tuple[list[str], Array]:
    """Names, and [feature, row] for the rows of pages from `first` on."""
    places, column_of_place = schema.followed_places
    tokens = history.pages.rows["tokens"].take(places, axis=1)  # [row, place]
    is_there = tokens != MISSING
    repeats = _Repeats(history, tokens + _SALT * column_of_place.astype("u4"), is_there, first)
    statistics = _statistics(history, schema, repeats)

    # Each column's value is the mean over its tokens. One that is no repeat reads the last zero.
    table = np.zeros((len(repeats.page) + 1, len(statistics)), "f4")
    table[:-1].T[...] = list(statistics.values())
    rows = slice(history.pages.offsets[first], None)
    repeat_at, is_there = repeats.of_tokens()[rows].T, is_there[rows].T
    followed = schema.facts.followed
    means = np.empty((len(statistics), len(followed), is_there.shape[1]), "f4")
    for column in range(len(followed)):
        own = slice(*column_of_place.searchsorted([column, column + 1]))
        values = table.take(repeat_at[own], axis=0)  # [place, row, statistic]
        if len(values) == 1:
            means[:, column] = values[0].T
        else:
            counts = np.maximum(is_there[own].sum(axis=0, dtype="f4"), 1)
            np.divide(values.sum(axis=0).T, counts, out=means[:, column])
    columns = schema.columns.item.names("tokens")
    names = [f"{columns[c]}: {what}" for what in statistics for c in followed]
    return names, means.reshape(len(names), means.shape[2])


class _Repeats:
    """Each pair of a token and a page whose window holds that token too. No other has a past."""

    def __init__(self, history: History, tokens: Array, is_there: Array, first: int) -> None:
        self._shape, self._n_rows = tokens.shape, len(tokens)
        cells = np.flatnonzero(is_there)
        self._cells = cells = cells.take(stable_order(tokens.take(cells)))
        self._row = cells // tokens.shape[1]
        token, page = tokens.take(cells), history.pages.page_of_row.take(self._row)
        keys = token.astype("i8") << 31 | page
        starts = np.flatnonzero(changes(keys))
        self._keys, self._starts = keys.take(starts), np.append(starts, len(keys))
        page = page.take(starts)

        # Under the previous key lies the token's last page, or else another token.
        reach = page - history.window_start.take(page)
        is_repeat = (np.diff(self._keys) <= reach[1:]) & (page[1:] >= first)
        self._at = at = np.flatnonzero(is_repeat) + 1
        self.page = page.take(at)
        self._own_keys, self._end = self._keys.take(at), self._starts.take(at)
        self._shown = totals_before(history.shown.take(self._row))

    def since(self, start: Array) -> Array:
        """Where each one's token first comes in the sorted order, from its page's `start` on."""
        wanted = self._own_keys - self.page + start.take(self.page)
        # Most often the token's last page settles it, with no search.
        found = self._at - (self._keys.take(self._at - 1) >= wanted)
        further = np.flatnonzero((self._keys.take(self._at - 2) >= wanted) & (self._at > 1))
        found[further] = self._keys.searchsorted(wanted.take(further))
        places: Array = self._starts.take(found)
        return places

    def shown(self, since: Array) -> Array:
        exposure: Array = self._shown.take(self._end) - self._shown.take(since)
        return exposure

    def among(self, seen: Sightings, since: Array) -> tuple[Array, Array]:
        """Each pair of a repeat and a sighting, by its page, of a row that has its token."""
        is_seen = np.zeros(self._n_rows, bool)
        is_seen[seen.row] = True
        marked = is_seen.take(self._row)
        before = offsets_of(marked)
        lowest = before.take(since)
        counts = before.take(self._end) - lowest
        repeat, row = group_of(counts), self._row[marked].take(ranges(lowest, counts))
        sightings, wanted = seen.page << 32 | seen.row, self.page.take(repeat) << 32 | row
        sighting = sightings.searchsorted(wanted)
        is_known = sightings.take(sighting, mode="clip") == wanted  # it may not have arrived yet
        return repeat[is_known], sighting[is_known]

    def of_tokens(self) -> Array:
        """[row, place] the repeat that each token is in, or -1."""
        of_keys = np.full(len(self._keys), -1)
        of_keys[self._at] = np.arange(len(self._at))
        repeat = np.full(self._shape, -1)
        repeat.reshape(-1)[self._cells] = of_keys.repeat(np.diff(self._starts))
        return repeat


def _statistics(history: History, schema: Schema, repeats: _Repeats) -> dict[str, Array]:
    page, in_window = repeats.page, repeats.since(history.window_start)
    clicks, late = history.clicks, history.not_yet_hidden
    click_pairs = repeats.among(clicks, in_window)
    late_pairs = repeats.among(late, in_window) if len(late.page) else None

    def summed(pairs: tuple[Array, Array], weights: Array) -> Array:
        return np.bincount(pairs[0], weights.take(pairs[1]), len(page))

    def shown_since(start: Array) -> Array:
        shown = repeats.shown(in_window if start is history.window_start else repeats.since(start))
        if late_pairs:
            is_inside = late.page - late.ago >= start[late.page]
            shown += summed(late_pairs, is_inside * history.exposure[late.row])
        return shown

    reaches = {"in session": history.session_start}
    if schema.facts.users_return:
        reaches["across visits"] = history.window_start
    last_page = np.maximum(np.arange(len(history.pages)) - 1, history.session_start)
    clicked, lifts = {}, {}
    for reach, start in reaches.items():
        in_reach = clicks.page - clicks.ago >= start[clicks.page]
        rate = history.per_page(in_reach) / np.maximum(history.shown_since(start), 1)
        clicked[f"clicked {reach}"] = count = summed(click_pairs, in_reach)
        lifts[f"shown {reach}"] = shown = shown_since(start)
        expected = shown * rate.take(page)
        lifts[f"lift {reach}"] = (count - expected) / (expected + 1)
    clicked["clicked lately"] = summed(click_pairs, _RECENCY ** (clicks.ago - 1))
    if not schema.facts.is_binary:
        clicked["rewarded"] = summed(click_pairs, history.click_rewards)
    return {"shown on the last page": shown_since(last_page), **clicked, **lifts}
