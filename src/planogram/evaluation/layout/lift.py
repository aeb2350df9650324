"""The headline lift: the session model's answer, checked against the log, with an honest interval.

Importance weights over whole sessions are too noisy to use, and a model alone is too sure of
itself. So the model's error is an unknown with a prior, and a doubly robust correction is one noisy
measurement of it. A precise correction is applied in full; a vague one leaves the prior's width in
the interval. Where every session has one page, the doubly robust estimate stands alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planogram.arrays import Array
from planogram.bundle.layout_polynomial import action_values, rewards
from planogram.evaluation.intervals import around, ratio_error
from planogram.evaluation.layout.steps import Steps
from planogram.evaluation.layout.valuation import Valuation
from planogram.evaluation.result import Interval

# These were set on simulated shops; docs/verdicts-layouts.md explains each.
_SELECTION = 1.5  # the fit's variance understates its error, since it chose its own terms
_MISSED = 0.3  # effects too faint to be kept, as a share of the correction's standard error
_MISSHAPEN = 0.06  # of all the gains and losses that the model sees
_EXTRAPOLATED = 0.15  # of the net gain
_SURPRISE = 6.0  # a correction whose chi-square passes this widens the prior to fit
_MOST_OCCUPANCY = 3.0  # times the mean for its page number


@dataclass(frozen=True)
class Gain:
    """A change in reward, in total over the log's sessions."""

    estimate: float
    variance: float
    clusters: int

    def over(self, logged: float) -> Interval:
        return around(self.estimate / abs(logged), self.variance**0.5 / abs(logged), self.clusters)


class Lift:
    """`weight` is 1 / propensity where the policy agrees with the log, and 0 elsewhere."""

    def __init__(self, steps: Steps, valuation: Valuation, weight: Array) -> None:
        self._steps, self._valuation, self._weight = steps, valuation, weight
        heads, values = valuation.logged(), valuation.values
        self.reward = np.where(np.isnan(steps.reward), rewards(heads), steps.reward)
        self.logged = steps.completion * self.reward
        ahead = steps.goes_on * np.roll(values, -1) - heads["stays"] * heads["future"]
        self._surprise = self.reward - rewards(heads) + ~steps.is_open * ahead
        # Summed over a session, these advantages are the whole gain.
        self._advantage = values - action_values(heads)

    @cached_property
    def is_relative(self) -> bool:
        """Whether the logged reward is far enough from 0 to divide by."""
        total, variance = self.logged.sum(), self._variance(self.logged)
        return bool(self.reward.min() >= 0 or total**2 > 9 * variance)

    @cached_property
    def occupancy(self) -> Array:
        return self._valuation.occupancy(self._steps.is_first.astype(float))

    def whole(self) -> Gain:
        steps, valuation = self._steps, self._valuation
        if not steps.goes_on.any():
            return self.part(np.arange(len(steps)))
        usual = np.bincount(steps.number, self.occupancy) / np.bincount(steps.number)
        usual = usual.clip(0)[steps.number]
        tamed = self.occupancy.clip(0, _MOST_OCCUPANCY * usual)
        weight = tamed * self._weight
        weight *= usual.sum() / (weight.sum() or 1)
        fitted, _ = valuation.error(tamed * usual.sum() / tamed.sum())
        seen = self._variance(weight * self._surprise - fitted)
        # A few heavy weights that met no reward would make the correction look exact.
        expected = (weight @ weight) * np.mean(self._surprise**2) - self._variance(fitted)
        return self._blend(
            model=valuation.values[steps.is_first].sum() - self.logged.sum(),
            model_variance=self._model_variance,
            gross=np.abs(self._advantage).sum(),
            correction=weight @ self._surprise,
            noise=max(seen, expected, 0),
            clusters=int(steps.cluster.max()) + 1,
        )

    def part(self, at: Array) -> Gain:
        """What the policy's choices on some pages add, through to the ends of their sessions."""
        steps, excess = self._steps, self._weight[at] - 1
        cluster = np.unique(steps.cluster[at], return_inverse=True)[1]
        is_one_step = not steps.goes_on.any()
        if is_one_step:
            predicted = rewards(self._valuation.out_of_fold)[at]
            terms = predicted + self._weight[at] * (self.reward[at] - predicted) - self.reward[at]
        else:
            terms = excess * self._surprise[at]
        base = self.logged[at] if self.is_relative and self.logged[at].sum() else np.ones(len(at))
        seen = (
            ratio_error(np.bincount(cluster, terms), np.bincount(cluster, base)) * base.sum()
        ) ** 2
        noise = max(seen, (excess @ excess) * np.mean(self._surprise[at] ** 2))
        if is_one_step or not cluster.any():
            return Gain(float(terms.sum()), float(noise), int(cluster.max()) + 1)
        return self._blend(
            model=self._advantage[at].sum(),
            model_variance=self._model_variance * len(at) / len(steps),
            gross=np.abs(self._advantage[at]).sum(),
            correction=terms.sum(),
            noise=noise,
            clusters=cluster.max() + 1,
        )

    @cached_property
    def fit_error(self) -> tuple[Array, float]:
        """Each step's influence on the model's total through its fit, and the priors' variance."""
        return self._valuation.error(self.occupancy)

    def spread(self, error: tuple[Array, float]) -> float:
        """What `Valuation.error` gives, as one standard error."""
        influence, prior = error
        return float(np.sqrt(self._variance(influence) + prior))

    @cached_property
    def _model_variance(self) -> float:
        start = self._steps.is_first * self._valuation.values
        ratio = start.sum() / self.logged.sum() if self.is_relative else 1.0
        influence, prior = self.fit_error
        return self._variance(start + influence - ratio * self.logged) + prior

    def _variance(self, terms: Array) -> float:
        """Of the terms' sum, over draws of as many sessions."""
        steps = self._steps
        totals = np.bincount(steps.cluster, terms - steps.is_first * terms.sum() / steps.n_sessions)
        return float(totals @ totals)

    @staticmethod
    def _blend(
        model: float,
        model_variance: float,
        gross: float,
        correction: float,
        noise: float,
        clusters: int,
    ) -> Gain:
        doubt = _MISSED**2 * noise + (_MISSHAPEN * gross) ** 2 + (_EXTRAPOLATED * model) ** 2
        doubt += max(correction**2 - _SURPRISE * noise, 0)
        trust = doubt / (doubt + noise) if np.isfinite(noise) and doubt else 0.0
        variance = _SELECTION * model_variance + doubt * (1 - trust)
        return Gain(float(model + trust * correction), float(variance), int(clusters))
