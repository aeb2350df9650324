"""What each page may know of its owner's earlier pages."""

from dataclasses import dataclass

import numpy as np

from planogram.arrays import Array, changes, offsets_of, ranges, run_starts, totals_before
from planogram.features.pages import HISTORY_PAGES, Pages
from planogram.features.schema import Schema

CLICKS_KEPT = 20  # in the list that networks read; counts cover the whole window
# 1 / log2(1 + slot), and 0 for no slot. In 1024ths, so that sums are exact in any order.
_EXPOSURES = np.append(0, np.round(1024 / np.log2(np.arange(2, 1 << 15))) / 1024)


@dataclass(frozen=True)
class Sightings:
    """Pairs of a page and an earlier row in its window, by page and then row."""

    page: Array
    row: Array
    ago: Array  # pages between the two, from 1

    def where(self, kept: Array) -> "Sightings":
        return Sightings(self.page[kept], self.row[kept], self.ago[kept])


class History:
    """For each page, its window of earlier pages and the outcomes that had reached us by then."""

    def __init__(self, pages: Pages, schema: Schema) -> None:
        self.pages = pages
        heads, rows, index = pages.pages, pages.rows, np.arange(len(pages))
        new_owner = changes(heads["owner"])
        self.time = time = heads["time"]
        self.window_start = np.maximum(run_starts(new_owner), index - HISTORY_PAGES)
        # Where two of an owner's sessions take turns, each unbroken stretch counts as a session.
        session_start = run_starts(new_owner | changes(heads["session"]))
        self.session_start = np.maximum(session_start, self.window_start)
        self.depth = index - self.session_start

        hidden_at = rows["hidden_at"].copy()  # one strided read, not four
        self.exposure = _EXPOSURES.take(rows["slot"])
        self.shown = self.exposure * (hidden_at == np.inf)  # as we know in the end
        seen = self._sightings(np.isfinite(hidden_at))
        self.not_yet_hidden = seen.where(hidden_at[seen.row] > time[seen.page])

        # Written as "not later" so that a log without timestamps, whose times are NaN, passes.
        amounts = rows["first"].T[schema.engaging]  # [outcome, row]
        seen = self._sightings(np.logical_or.reduce(amounts))
        arrival = rows["arrival"].T[schema.engaging].take(seen.row, axis=1)
        arrived = amounts.take(seen.row, axis=1) * ~(arrival > time[seen.page])
        is_news = (seen.ago == 1) | (arrival > time[seen.page - 1])
        engaged = arrived.any(axis=0)
        self.clicks = seen.where(engaged)
        self.in_session = self.clicks.ago <= self.depth[self.clicks.page]
        scale = schema.scaled_weights[schema.engaging, None]
        self.click_rewards = (arrived * scale).sum(axis=0)[engaged]
        self.new_rewards = (arrived * is_news * scale).sum(axis=0)[engaged] * self.in_session
        self.is_new = ~(arrived * ~is_news).any(axis=0)[engaged] & self.in_session

        self.clicks_in_window = self.per_page(None)
        self._shown_before = totals_before(self.shown)[pages.offsets[:-1]]

    def per_page(self, weights: Array | None) -> Array:
        """The sum of one weight for each click that a page sees."""
        return np.bincount(self.clicks.page, weights, len(self.pages))

    def shown_since(self, start: Array) -> Array:
        """For each page, the exposure that it knows of from page `start` on."""
        before, late = self._shown_before, self.not_yet_hidden
        shown: Array = before - before[start]
        if len(late.page):
            late = late.where(late.page - late.ago >= start[late.page])
            shown += np.bincount(late.page, self.exposure[late.row], len(start))
        return shown

    def latest_clicks(self) -> tuple[Array, Array, Array]:
        """Each page's last clicks as [page, click], newest first and padded with zeros.

        They are: how many rows before the page's first each lies, how many pages ago that was,
        and whether it arrived since the previous page.
        """
        clicks = self.clicks
        place = offsets_of(self.clicks_in_window)[clicks.page + 1] - np.arange(len(clicks.page)) - 1
        kept = place < CLICKS_KEPT
        at = clicks.page[kept], place[kept]
        shape = len(self.pages), CLICKS_KEPT
        rows_back, ago, is_new = np.zeros(shape, "i4"), np.zeros(shape, "i1"), np.zeros(shape, "?")
        rows_back[at] = (self.pages.offsets[clicks.page] - clicks.row)[kept]
        ago[at] = clicks.ago[kept]
        is_new[at] = self.is_new[kept]
        return rows_back, ago, is_new

    def shown_by_next_page(self) -> Array:
        """Each row's exposure as it was known when its owner's next page was asked for."""
        shown: Array = self.shown.copy()
        late = self.not_yet_hidden.row[self.not_yet_hidden.ago == 1]
        shown[late] = self.exposure[late]
        return shown

    def _sightings(self, of_rows: Array) -> Sightings:
        marked = of_rows.nonzero()[0]
        before = marked.searchsorted(self.pages.offsets[:-1])
        first = before[self.window_start]
        page = np.arange(len(self.pages)).repeat(before - first)
        row = marked[ranges(first, before - first)]
        return Sightings(page, row, page - self.pages.page_of_row[row])
