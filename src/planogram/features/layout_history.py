"""What came before a page, as far as a layout policy may know it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from planogram.arrays import Array, changes, run_starts
from planogram.features.pages import HISTORY_PAGES, Pages, take_records

OUTCOME_GROUPS = ("on the last page", "pages this session", "amount this session", "earlier rate")
_CHUNK = 4096
_TIMES = (1, 2, 4)  # whether a layout has been shown this often
_FADES = (0.0, 0.5, 0.8)  # what is left of a showing after each further page
LAYOUT_GROUPS = 1 + len(_TIMES) + len(_FADES)


@dataclass(frozen=True)
class Window:
    """The earlier pages of some pages' owners. Arrays are [lag, page], latest first."""

    at: Array  # [page] the pages themselves
    earlier: Array
    same_owner: Array
    same_session: Array

    @classmethod
    def before(cls, pages: Pages, at: Array) -> "Window":
        session = pages.pages["session"]
        depth = at - run_starts(changes(pages.pages["owner"]))[at]
        lags = np.arange(1, min(depth.max(initial=0), HISTORY_PAGES) + 1)[:, None]
        earlier, same_owner = np.maximum(at - lags, 0), lags <= depth
        return cls(at, earlier, same_owner, same_owner & (session[earlier] == session[at]))

    @property
    def page_number(self) -> Array:
        """From 0, and no more than HISTORY_PAGES."""
        number: Array = self.same_session.sum(0)
        return number


def in_chunks(pages: Pages, at: Array) -> Iterator[tuple[Array, Pages, Array]]:
    """Some places in `at`, the stretch of pages behind their states, and their places in it."""
    order = np.argsort(at, kind="stable")
    for first in range(0, len(at), _CHUNK):
        part = order[first : first + _CHUNK]
        start = max(at[part[0]] - HISTORY_PAGES, 0)
        yield part, pages.between(start, at[part[-1]] + 1), at[part] - start


def layout_history(window: Window, shown: Array, layouts: int) -> Array:
    """[LAYOUT_GROUPS, layout, page]. `shown` codes every page's layout; others get `layouts`."""
    count = len(window.at)
    age = window.same_session.cumsum(0) - 1
    cells = (shown[window.earlier] * count + np.arange(count))[window.same_session]
    age = age[window.same_session]
    times, *recent = (
        np.bincount(cells, fade**age, (layouts + 1) * count).reshape(-1, count)[:layouts]
        for fade in (1.0, *_FADES)
    )
    return np.array([times / 2, *(times >= often for often in _TIMES), *recent], np.float32)


def outcome_history(window: Window, pages: Pages) -> Array:
    """[OUTCOME_GROUPS, outcome, page], from what had arrived by each page's time."""
    arrival, amount = _first_arrivals(pages)
    late = arrival[:, window.earlier] > pages.pages["time"][window.at]
    known = np.where(late, 0, amount[:, window.earlier])  # [outcome, lag, page]
    happened, here = known != 0, window.same_session
    elsewhere = window.same_owner & ~here
    total = (known * here).sum(1)
    features = [
        (happened & here & (here.cumsum(0) == 1)).sum(1),
        np.log1p((happened & here).sum(1)),
        np.sign(total) * np.log1p(np.abs(total)) / 2,
        3 * (happened & elsewhere).sum(1) / (elsewhere.sum(0) + 2),
    ]
    return np.array(features, np.float32)


def without_items(pages: Pages) -> Pages:
    """The same pages with one row each, which leaves every layout state as it was."""
    arrival, amount = _first_arrivals(pages)
    heads = take_records(pages.pages, np.arange(len(pages)))
    rows = np.zeros(len(pages), pages.rows.dtype)
    heads["size"], rows["arrival"], rows["first"] = 1, arrival.T, amount.T
    return Pages(heads, rows)


def _first_arrivals(pages: Pages) -> tuple[Array, Array]:
    """[outcome, page]: when each outcome first arrived, and how much of it came then.

    Later arrivals change neither, so a server that has not yet seen them agrees with the log.
    """
    first, starts = pages.rows["first"], pages.offsets[:-1]
    arrivals = np.where(first != 0, pages.rows["arrival"], np.inf)
    earliest = np.minimum.reduceat(arrivals, starts)
    amounts = np.add.reduceat(first * (arrivals == earliest[pages.page_of_row]), starts, dtype="f8")
    return earliest.T, amounts.T
