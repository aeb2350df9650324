"""Lifts and a test of the split that stay valid however often someone looks.

The intervals are asymptotic confidence sequences from Robbins' normal mixture. The test of the
split is the likelihood ratio of a Dirichlet mixture, bounded by Ville's inequality.
"""

import math

import numpy as np
from scipy.special import gammaln

from planogram.arrays import Array
from planogram.evaluation.result import Interval

# The lifts that the mixture expects, as (weight, standard deviation). With two scales it stays
# sensitive from 1% to a doubling, so there is nothing to choose before the experiment.
MIXTURE = ((0.6, 0.07), (0.4, 0.6))
FEWEST_USERS = 30  # in each arm; below this the normal approximation says nothing
_SPLIT_CONCENTRATION = 200  # the mixture looks for shares that are a few points off
_SMALLEST_ERROR = 1e-9  # so that rounding is never a significant difference
_SIDES = np.array([0, -1, 1])


class Ratio:
    """One metric, Σtop / Σbottom in each arm, from running sums over independent users."""

    def __init__(self, arms: int) -> None:
        self.arms = arms
        self.users = np.zeros(arms)
        self.sums = np.zeros(2 * arms)  # tops, then bottoms
        self.products = np.zeros((2 * arms, 2 * arms))

    def add(self, top: Array, bottom: Array, repeats: Array | None = None) -> None:
        """Count users from their [user, arm] totals. A user may have been in several arms."""
        totals = np.hstack([top, bottom]).astype(np.float64)
        repeats = np.ones(len(totals)) if repeats is None else repeats
        self.users += repeats @ (bottom > 0)
        self.sums += repeats @ totals
        self.products += (totals.T * repeats) @ totals

    def value(self, arm: int) -> float | None:
        bottom = self.sums[self.arms + arm]
        return float(self.sums[arm] / bottom) if bottom else None

    def lift(self, arm: int, control: int, alpha: float) -> Interval | None:
        """The relative change from `control`. All looks' intervals hold it but for `alpha`."""
        new, old = self.value(arm), self.value(control)
        if new is None or not old or self.users[[arm, control]].min() < FEWEST_USERS:
            return None
        logarithmic = new > 0 and old > 0  # on that scale a ratio is far closer to normal
        own = self._gradient(arm) / (new if logarithmic else abs(old))
        base = self._gradient(control) / abs(old)
        # A small arm that has yet to meet a rare large reward understates its spread, so the
        # variance is never taken to be less than it would be if the arms' users were alike.
        sizes = self.users[arm] / self.users[control]
        pooled = self._variance(own) * sizes + self._variance(base) / sizes
        ends = _SIDES * mixture_reach(max(self._variance(own - base), pooled), alpha)
        if not logarithmic:
            return Interval(*((new - old) / abs(old) + ends).tolist())
        with np.errstate(over="ignore"):
            return Interval(*np.expm1(math.log(new / old) + ends).tolist())

    def _variance(self, gradient: Array) -> float:
        return max(float(gradient @ self.products @ gradient), _SMALLEST_ERROR**2)

    def _gradient(self, arm: int) -> Array:
        """How one user's totals move the arm's ratio."""
        top, bottom = self.sums[[arm, self.arms + arm]]
        gradient = np.zeros(2 * self.arms)
        gradient[[arm, self.arms + arm]] = 1 / bottom, -top / bottom**2
        return gradient


def mixture_reach(variance: float, alpha: float) -> float:
    """How far from the estimate the mixture's likelihood ratio reaches 1 / alpha."""
    weights, deviations = np.array(MIXTURE).T
    ratios = deviations**2 / variance
    levels, slopes = np.log(alpha * weights) - np.log1p(ratios) / 2, ratios / (1 + ratios) / 2
    # The ratio's logarithm is convex in z², so Newton's steps come down from either part's root.
    z_squared = (-levels / slopes).min()
    for _ in range(5):
        parts = np.exp(levels + slopes * z_squared)
        z_squared -= math.log(parts.sum()) * parts.sum() / (parts @ slopes)
    return math.sqrt(variance * z_squared)


def split_p_value(users: Array, shares: Array) -> float:
    """An always-valid p-value for `users` having been dealt to the arms by `shares`."""
    prior = _SPLIT_CONCENTRATION * shares
    log_mixture = _log_beta(prior + users) - _log_beta(prior)
    return math.exp(min(users @ np.log(shares) - log_mixture, 0))


def _log_beta(counts: Array) -> float:
    return float(gammaln(counts).sum() - gammaln(counts.sum()))
