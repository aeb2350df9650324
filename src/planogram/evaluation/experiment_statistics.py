"""Lifts and a test of the split that stay valid however often someone looks.

The intervals are asymptotic confidence sequences from Robbins' normal mixture. The test of the
split is the likelihood ratio of a Dirichlet mixture, bounded by Ville's inequality.
"""

import math

import numpy as np
from scipy.special import gammaln

from planogram.arrays import Array
from planogram.evaluation.result import Interval

EXPECTED_LIFT = 0.1  # intervals are tightest near it, and lose little from 1% to 50%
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

    def lift(
        self, arm: int, control: int, alpha: float, expected_lift: float = EXPECTED_LIFT
    ) -> Interval | None:
        """The relative change from `control`. All looks' intervals hold it but for `alpha`."""
        new, old = self.value(arm), self.value(control)
        if new is None or not old or self.users[[arm, control]].min() < FEWEST_USERS:
            return None
        own, base = self._gradient(arm), self._gradient(control) / abs(old)
        if new > 0 and old > 0:  # a ratio of positive means is far closer to normal in logarithms
            reach = mixture_reach(self._variance(own / new - base), expected_lift**2, alpha)
            with np.errstate(over="ignore"):
                return Interval(*np.expm1(math.log(new / old) + reach * _SIDES).tolist())
        # An arm where nothing has happened yet shows no spread, so it borrows the control's.
        borrowed = self._variance(base) * (1 + self.users[control] / self.users[arm])
        variance = max(self._variance(own / abs(old) - base), borrowed)
        reach = mixture_reach(variance, expected_lift**2, alpha)
        return Interval(*((new - old) / abs(old) + reach * _SIDES).tolist())

    def _variance(self, gradient: Array) -> float:
        return max(float(gradient @ self.products @ gradient), _SMALLEST_ERROR**2)

    def _gradient(self, arm: int) -> Array:
        """How one user's totals move the arm's ratio."""
        top, bottom = self.sums[[arm, self.arms + arm]]
        gradient = np.zeros(2 * self.arms)
        gradient[[arm, self.arms + arm]] = 1 / bottom, -top / bottom**2
        return gradient


def mixture_reach(variance: float, prior_variance: float, alpha: float) -> float:
    """How far from the estimate the mixture's likelihood ratio reaches 1 / alpha."""
    ratio = prior_variance / variance
    return math.sqrt(variance * (1 + 1 / ratio) * (math.log1p(ratio) - 2 * math.log(alpha)))


def split_p_value(users: Array, shares: Array) -> float:
    """An always-valid p-value for `users` having been dealt to the arms by `shares`."""
    prior = _SPLIT_CONCENTRATION * shares
    log_mixture = _log_beta(prior + users) - _log_beta(prior)
    return math.exp(min(users @ np.log(shares) - log_mixture, 0))


def _log_beta(counts: Array) -> float:
    return float(gammaln(counts).sum() - gammaln(counts.sum()))
