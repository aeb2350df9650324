"""What each page may know of its owner's earlier pages."""

from dataclasses import dataclass

import numpy as np

from planogram.arrays import Array, changes, offsets_of, ranges, run_starts
from planogram.features.pages import HISTORY_PAGES, Pages
from planogram.features.schema import Schema

CLICKS_KEPT = 20  # in the list that networks read; counts cover the whole window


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

        hidden_at = rows["hidden_at"]
        self.shown = hidden_at == np.inf
        seen = self._sightings(~self.shown & (hidden_at > -np.inf))
        self.not_yet_hidden = seen.where(hidden_at[seen.row] > time[seen.page])

        # Written as "not later" so that a log without timestamps, whose times are NaN, passes.
        amounts = rows["first"] * schema.engaging
        seen = self._sightings(amounts.any(axis=1))
        amounts, arrival = amounts[seen.row], rows["arrival"][seen.row]
        arrived = amounts * ~(arrival > time[seen.page, None])
        is_news = (seen.ago == 1)[:, None] | (arrival > time[seen.page - 1, None])
        engaged = arrived.any(axis=1)
        self.clicks = seen.where(engaged)
        self.in_session = self.clicks.ago <= self.depth[self.clicks.page]
        scale = schema.reward_weights / (abs(schema.reward_weights) @ schema.facts.units)
        self.click_rewards = (arrived * scale).sum(axis=1)[engaged]
        self.new_rewards = (arrived * is_news * scale).sum(axis=1)[engaged] * self.in_session
        self.is_new = ~(arrived * ~is_news).any(axis=1)[engaged] & self.in_session

        self.clicks_in_window = self.per_page(None)
        self.shown_in_window = self._shown_since(self.window_start)
        self.shown_in_session = self._shown_since(self.session_start)

    def per_page(self, weights: Array | None) -> Array:
        """The sum of one weight for each click that a page sees."""
        return np.bincount(self.clicks.page, weights, len(self.pages))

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
        """Whether each row counted as shown when its owner's next page was asked for."""
        shown = self.shown.copy()
        shown[self.not_yet_hidden.row[self.not_yet_hidden.ago == 1]] = True
        return shown

    def _sightings(self, of_rows: Array) -> Sightings:
        marked = np.flatnonzero(of_rows)
        before = marked.searchsorted(self.pages.offsets[:-1])
        first = before[self.window_start]
        page = np.arange(len(self.pages)).repeat(before - first)
        row = marked[ranges(first, before - first)]
        return Sightings(page, row, page - self.pages.page_of_row[row])

    def _shown_since(self, start: Array) -> Array:
        before = offsets_of(self.shown)[self.pages.offsets[:-1]]
        late = self.not_yet_hidden
        still_counted = late.page[late.page - late.ago >= start[late.page]]
        shown: Array = before - before[start] + np.bincount(still_counted, minlength=len(start))
        return shown
