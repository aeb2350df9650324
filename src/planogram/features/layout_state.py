"""The state in which a layout is chosen: a pure function of an owner's latest pages.

It never holds the page's own layout or outcomes.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from planogram.arrays import Array
from planogram.features import cells
from planogram.features.columns import Columns
from planogram.features.layout_context import Context
from planogram.features.layout_history import (
    LAYOUT_GROUPS,
    OUTCOME_GROUPS,
    Window,
    layout_history,
    outcome_history,
)
from planogram.features.pages import Pages

REMEMBERED_LAYOUTS = 24  # history counts only the commonest
_PAGE_STEPS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 19, 24, 29])
_FIT_PAGES = 20_000


@dataclass(frozen=True)
class Group:
    """State columns that a model takes or leaves together."""

    name: str
    columns: Array  # [column]; or [layout, column], where each layout reads columns of its own


class StateSpace(msgspec.Struct, frozen=True, dict=True):
    """How pages become states. Column 0 is constant, and the others are centred."""

    layouts: tuple[str, ...]  # commonest first
    outcomes: tuple[str, ...]
    context: Context
    means: list[float]

    @classmethod
    def fit(
        cls, columns: Columns, layouts: tuple[str, ...], pages: Pages, clock: bool
    ) -> "StateSpace":
        sample = np.random.default_rng(0).permutation(len(pages))[:_FIT_PAGES]
        context = Context.fit(columns.context, pages.pages[sample], clock)
        raw = cls(layouts, columns.outcomes, context, [0.0])
        means = raw.encode(pages, sample).mean(1, dtype=np.float64)
        for group in raw.groups:
            if group.columns.ndim == 2:  # one weight serves every layout, so one origin must too
                own = group.columns[: raw._remembered]
                means[own] = means[own].mean()
        means[0] = 0
        return msgspec.structs.replace(raw, means=means.tolist())

    def encode(self, pages: Pages, at: Array) -> Array:
        """[column, page] for the pages at `at`."""
        window = Window.before(pages, at)
        number = window.page_number
        parts: list[ArrayLike] = [
            [np.ones(len(at)), np.zeros(len(at))],
            self.context.encode(pages.pages[at]),
            [number / 4, np.log1p((window.same_owner & ~window.same_session).sum(0)) / 2],
            number >= _PAGE_STEPS[:, None],
            *layout_history(window, self._shown(pages), self._remembered),
            *outcome_history(window, pages),
        ]
        state: Array = np.concatenate(parts, dtype=np.float32)
        state -= self._means
        return state

    def encode_as_paper(self, pages: Pages, at: Array) -> Array:
        """[column, page]: running means of the contexts so far and of the earlier layouts.

        The current context and the page number follow, since averaging erases them.
        """
        window = Window.before(pages, at)
        number, contexts = window.page_number, self.context.encode(pages.pages)
        contexts = np.ascontiguousarray(contexts[: self.context.plain_width].T)
        total = contexts[at]
        for earlier, counted in zip(window.earlier, window.same_session, strict=True):
            total[counted] += contexts[earlier[counted]]
        times_shown = 2 * layout_history(window, self._shown(pages), self._remembered)[0]
        means = [total.T / (number + 1), times_shown / np.maximum(number, 1)]
        return np.concatenate([*means, contexts[at].T, [number / 4]], dtype=np.float32)

    @cached_property
    def groups(self) -> list[Group]:
        """Every column of `encode` but the first two, some of them in more than one group."""
        groups: list[Group] = []
        end = 2

        def add(name: str, width: int) -> Array:
            nonlocal end
            end += width
            groups.append(Group(name, np.arange(end - width, end)))
            return groups[-1].columns

        for name, width in self.context.groups:
            add(name, width)
        if (numbers := len(self.context.block.names("numbers"))) in range(5, 81):
            groups.append(Group("all numbers", np.arange(2, 2 + numbers)))  # for many weak effects
        add("page number", 1)
        add("pages in earlier sessions", 1)
        add("page number", len(_PAGE_STEPS))
        for _ in range(LAYOUT_GROUPS):
            columns = add("earlier layouts", self._remembered)
            # What each layout reads about itself. Column 1, all zeros, serves the rare ones.
            own = np.pad(columns, (0, len(self.layouts) - len(columns)), constant_values=1)
            groups.append(Group("earlier layouts", own[:, None]))
        for _, outcome in product(OUTCOME_GROUPS, self.outcomes):
            add(f"earlier {outcome}", 1)
        return [group for group in groups if group.columns.size]

    @property
    def paper_width(self) -> int:
        return 2 * self.context.plain_width + self._remembered + 1

    @property
    def context_columns(self) -> Array:
        """The columns of `encode` that hold the context, without its ramps."""
        return np.arange(2, 2 + self.context.plain_width)

    @property
    def _remembered(self) -> int:
        return min(len(self.layouts), REMEMBERED_LAYOUTS)

    @cached_property
    def _means(self) -> Array:
        return np.array(self.means, np.float32)[:, None]

    @cached_property
    def _hashes(self) -> Array:
        return np.array([cells.as_token(name) for name in self.layouts[: self._remembered]], "u4")

    def _shown(self, pages: Pages) -> Array:
        matches = pages.pages["layout"][:, None] == self._hashes
        return np.where(matches.any(1), matches.argmax(1), self._remembered)
