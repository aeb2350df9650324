"""A shard of a log, reduced to what judging an order needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from planogram.arrays import Array, changes, group_of, offsets_of, run_starts
from planogram.codes import codes_of
from planogram.evaluation.position import count_slots
from planogram.evaluation.ranking_ties import best_first


@dataclass(frozen=True)
class LoggedPages:
    """A shard's items with their rewards. Rows that stand for a page itself are left out."""

    shard: pa.Table
    weights: Mapping[str, float]

    @cached_property
    def heads(self) -> Array:
        """[page] its first row in the shard."""
        return np.flatnonzero(self.shard["_first"].to_numpy())

    @cached_property
    def rows(self) -> Array:
        """[item] its row in the shard."""
        return np.flatnonzero(self.shard["item_id"].is_valid().to_numpy())

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.rows.searchsorted(self.heads), append=len(self.rows))

    @cached_property
    def page(self) -> Array:
        """[item] its page."""
        return group_of(self.sizes)

    @cached_property
    def shown(self) -> Array:
        shown: Array = self.column("shown") & (self.column("position") > 0)
        return shown

    @cached_property
    def reward(self) -> Array:
        """[item] NaN where it is unknown, or the item was not shown."""
        total = sum(weight * self.column(name) for name, weight in self.weights.items())
        return np.where(self.shown, total, np.nan)

    @cached_property
    def randomized(self) -> Array:
        """[page]"""
        randomized: Array = self.shard["randomized"].to_numpy()[self.heads]
        return randomized

    def column(self, name: str) -> Array:
        values: Array = self.shard[name].to_numpy()[self.rows]
        return values

    def page_level_rewards(self) -> int:
        """How many rewards were given to a page and to none of its items."""
        own = self.shard.select(list(self.weights)).filter(self.shard["item_id"].is_null())
        return int(np.any([np.abs(column.to_numpy()) > 0 for column in own], axis=0).sum())

    def slot_counts(self) -> Array:
        """For the position curve. Clicks help to measure it, whatever the reward is."""
        names = {*self.weights, *{"click"}.intersection(self.shard.column_names)}
        responded = np.any([np.abs(self.column(name)) > 0 for name in names], axis=0)
        hits = np.where(np.isnan(self.reward), np.nan, responded)
        positions = self.column("position"), self.column("initial_position")
        return count_slots(self.sizes, self.randomized, *positions, hits)

    def owner_starts(self) -> Array:
        """[page] true on each user's first page, or without users each session's."""
        return changes(self._codes("_owner"))

    def page_numbers(self) -> Array:
        """[page] its place in its session, from 1."""
        sessions = self._codes("session_id")
        order = sessions.argsort(kind="stable")
        numbers = np.empty_like(order)
        numbers[order] = np.arange(len(order)) - run_starts(changes(sessions[order])) + 1
        return numbers

    def new_slots(self, scores: Array, tie_breaks: Array) -> Array:
        """[item] the slot, from 1, that it would get if its page were sorted by `scores`.

        The slots to fill are those whose reward is known. A shown item with an unknown reward keeps
        its place, so it gets 0, as does an item that no slot is left for.
        """
        known = ~np.isnan(self.reward)
        movable = np.flatnonzero(known | ~self.shown)
        offsets = offsets_of(np.bincount(self.page[movable], minlength=len(self.sizes)))
        ranked = movable[best_first(tie_breaks[movable], offsets)]
        ranked = ranked[best_first(scores[ranked], offsets)]
        slots = np.where(known, -self.column("position"), -np.inf)[movable]
        slots = np.nan_to_num(-slots[best_first(slots, offsets)], posinf=0)
        new = np.zeros(len(scores), np.int16)
        new[ranked] = slots
        return new

    def _codes(self, name: str) -> Array:
        return codes_of(self.shard[name].take(self.heads))
