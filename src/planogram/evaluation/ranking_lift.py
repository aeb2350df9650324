"""Expected reward per page of a new order, under the position-based model.

A reward r earned in slot k would have been r·θ(k')/θ(k) in slot k'. That sum is the IPS estimate.
The doubly robust one, Σ θ(k')·[R + (r - θ(k)·R)/θ(k)], equals it for any relevance model R on an
item that had one fixed slot. It differs in two places: R stands in for candidates that were never
shown, and on a shuffled page θ(k) is the mean over the slots that the item could have drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from planogram.arrays import Array, group_of
from planogram.evaluation.intervals import cluster_totals, ratio_interval
from planogram.evaluation.position import PositionCurve
from planogram.evaluation.ranking_pages import LoggedPages
from planogram.evaluation.result import Interval

# What a never-shown candidate may be worth, against its stand-ins: the items that were shown in the
# last third of their pages, and that the model ranks as high.
_UNSHOWN_WORTH = (0.0, 1.25)
_PRIOR_ITEMS = 20  # pulls the relevance of a slot that few stand-ins reach towards the mean


@dataclass(frozen=True)
class Moves:
    """Where a new order puts what mattered. Slots count from 1; 0 is off the page."""

    owner_starts: Array  # [page]
    shuffled_over: Array  # [page] how many slots its items were shuffled over, or 0
    rewards_per_page: Array  # [page] how many of the next four belong to it
    reward: Array  # [rewarded item]
    old_slot: Array
    new_slot: Array
    stands_in: Array
    promotions_per_page: Array  # [page]
    promoted_slot: Array  # [unshown candidate that would be shown]
    filled: Array  # [shown items or stand-ins, slot] how many it would get

    @classmethod
    def of(cls, pages: LoggedPages, new_slot: Array, judged: Array) -> "Moves":
        """Reduce the pages that `judged` marks."""
        old_slot, count = pages.column("position"), len(judged)
        known = ~np.isnan(pages.reward) & judged[pages.page]
        rewarded = known & (pages.reward != 0)
        promoted = ~pages.shown & (new_slot > 0) & judged[pages.page]
        slots = np.bincount(pages.page[known], minlength=count)
        without_gaps = np.bincount(pages.page, known & (old_slot > slots[pages.page]), count) == 0
        stands_in = known & (old_slot > 2 / 3 * slots[pages.page])
        depth = old_slot.max(initial=1) + 1
        return cls(
            owner_starts=np.diff(pages.owner_starts().cumsum()[judged], prepend=0) > 0,
            shuffled_over=(slots * (pages.randomized & without_gaps))[judged].astype(np.int16),
            rewards_per_page=np.bincount(pages.page[rewarded], minlength=count)[judged],
            reward=pages.reward[rewarded],
            old_slot=old_slot[rewarded],
            new_slot=new_slot[rewarded],
            stands_in=stands_in[rewarded],
            promotions_per_page=np.bincount(pages.page[promoted], minlength=count)[judged],
            promoted_slot=new_slot[promoted],
            filled=np.array(
                [np.bincount(new_slot[r], minlength=depth) for r in (known, stands_in)]
            ),
        )

    @classmethod
    def joined(cls, parts: Sequence["Moves"]) -> "Moves":
        filled = np.zeros((2, max(part.filled.shape[1] for part in parts)))
        for part in parts:
            filled[:, : part.filled.shape[1]] += part.filled
        names = [field.name for field in fields(cls) if field.name != "filled"]
        stacked = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return cls(**stacked, filled=filled)


class Reordering:
    """What one estimator says of some moves, on all their pages or a part."""

    def __init__(self, moves: Moves, curve: PositionCurve, estimator: Literal["ips", "dr"]) -> None:
        pages, slots = len(moves.owner_starts), moves.filled.shape[1] - 1
        self.owner = moves.owner_starts.cumsum()
        self._page, self._reward = group_of(moves.rewards_per_page), moves.reward
        self.logged = np.bincount(self._page, moves.reward, pages)
        self.unsupported = _unsupported_share(moves, curve.attention(slots))

        # Both index into `_exposures`.
        shuffled_over = moves.shuffled_over[self._page] * (estimator == "dr")
        self._source = np.where(shuffled_over, slots + shuffled_over, moves.old_slot)
        self._target = moves.new_slot
        self._draws = _exposures(curve.draws(slots))
        self._gain, self._imputed = np.zeros((2, len(curve.shares), pages))  # [scenario, page]
        for scenario, theta in enumerate(_exposures(curve.scenarios(slots))):
            gains = moves.reward * (theta[self._target] / theta[self._source] - 1)
            self._gain[scenario] = np.bincount(self._page, gains, pages)
            if estimator == "dr":
                relevance = _relevance(moves, moves.reward / theta[self._source])
                worth = theta[moves.promoted_slot] * relevance[moves.promoted_slot]
                promoted_on = group_of(moves.promotions_per_page)
                self._imputed[scenario] = np.bincount(promoted_on, worth, pages)

    def value(self) -> Interval:
        """The reward per page."""
        everything = np.arange(len(self.logged))
        return _envelope(self._intervals(everything, self.logged, np.ones(len(everything))))

    def lift(self, pages: Array) -> Interval | None:
        """The relative change on those pages, spanning every scenario."""
        lifts = self.lifts(pages)
        return _envelope(lifts) if lifts else None

    def lifts(self, pages: Array) -> list[Interval]:
        """The relative change in each scenario; none if the pages earned nothing."""
        logged = self.logged[pages]
        if logged.sum() == 0:
            return []
        return self._intervals(pages, np.zeros(len(pages)), logged * np.sign(logged.sum()))

    def effective_owners(self, pages: Array) -> float:
        """How many users or sessions the rewards rest on, before and after they are reweighted."""
        logged, owner = self.logged[pages], self.owner[pages]
        new = logged + self._gain[len(self._gain) // 2, pages]
        totals = [np.abs(cluster_totals(values, owner)) for values in (logged, new)]
        return min(float(t.sum() ** 2 / (t @ t)) if t.any() else 0.0 for t in totals)

    def _intervals(self, pages: Array, base: Array, per: Array) -> list[Interval]:
        """For each scenario, Σ(base + gain) / Σper, with the errors of sample and curve."""
        chosen = np.zeros(len(self.logged), bool)
        chosen[pages] = True
        moved = chosen[self._page] & (self._source != self._target)
        pairs, size = (self._target[moved], self._source[moved] - 1), self._draws.shape[-1]
        by_move = csr_array((self._reward[moved], pairs), (size, size - 1))
        intervals = []
        for draws, gain, imputed in zip(self._draws, self._gain, self._imputed, strict=True):
            sample = ratio_interval(base + gain[pages], per, self.owner[pages])
            gains = (draws @ by_move / draws[:, 1:]).sum(axis=1) - by_move.sum()
            down, up = np.quantile(gains - gain[pages].sum(), (0.025, 0.975)) / per.sum()
            unshown = imputed[pages].sum() / per.sum()
            least, most = sorted(unshown * worth for worth in _UNSHOWN_WORTH)
            # Independent errors add in quadrature, each side by itself as the curve's is skewed.
            low = sample.estimate - np.hypot(sample.estimate - sample.low, down) + least
            high = sample.estimate + np.hypot(sample.high - sample.estimate, up) + most
            intervals.append(Interval(float(sample.estimate + unshown), float(low), float(high)))
        return intervals


def _exposures(curves: Array) -> Array:
    """Along the last axis: 0 for no slot, each slot's attention, then its mean over the top n."""
    means = curves.cumsum(axis=-1) / np.arange(1, curves.shape[-1] + 1)
    return np.concatenate([np.zeros_like(curves[..., :1]), curves, means], axis=-1)


def _relevance(moves: Moves, debiased_rewards: Array) -> Array:
    """[slot] the top-slot reward of the stand-ins that the new order puts there."""
    counts = moves.filled[1]
    totals = np.bincount(moves.new_slot, debiased_rewards * moves.stands_in, len(counts))
    prior = _PRIOR_ITEMS * totals.sum() / counts.sum()
    relevance: Array = (totals + prior) / (counts + _PRIOR_ITEMS)
    return relevance


def _unsupported_share(moves: Moves, attention: Array) -> float:
    """The share of all attention that the new order gives to candidates that were never shown."""
    unshown = attention[moves.promoted_slot - 1].sum()
    return float(unshown / (unshown + attention @ moves.filled[0, 1:]))


def _envelope(intervals: Sequence[Interval]) -> Interval:
    low, high = min(each.low for each in intervals), max(each.high for each in intervals)
    return Interval(intervals[len(intervals) // 2].estimate, low, high)
