"""Off-policy estimators on arrays, each with a 95% interval clustered by user or session.

`weight` is the target policy's chance of the logged layout over the logger's. `q` is a model's
prediction for the logged layout, and `v` its prediction for the target policy's choice.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planogram.arrays import Array, changes, run_starts
from planogram.evaluation.intervals import around, clustered_error, mean_interval, ratio_interval
from planogram.evaluation.result import Interval


def replay(reward: Array, matched: Array, clusters: Array | None = None) -> Interval:
    """The layout paper's evaluator: the mean reward where policy and log agree.

    It is right only if they agree equally often in every state.
    """
    return ratio_interval(reward * matched, matched, clusters)


def ips(reward: Array, weight: Array, clusters: Array | None = None) -> Interval:
    return mean_interval(weight * reward, clusters)


def snips(reward: Array, weight: Array, clusters: Array | None = None) -> Interval:
    return ratio_interval(weight * reward, weight, clusters)


def direct(v: Array, clusters: Array | None = None, model_error: float = 0.0) -> Interval:
    """The direct method. `model_error` is the standard error that fitting the model adds."""
    count = len(v) if clusters is None else len(np.unique(clusters))
    return around(v.mean(), np.hypot(clustered_error(v, clusters), model_error), count)


def doubly_robust(
    reward: Array, weight: Array, q: Array, v: Array, clusters: Array | None = None
) -> Interval:
    return mean_interval(v + weight * (reward - q), clusters)


def effective_sample_size(weight: Array) -> float:
    return float(weight.sum() ** 2 / (weight @ weight)) if weight.any() else 0.0


@dataclass(frozen=True)
class Sessions:
    """Estimators of a session's reward, over pages sorted by session and then by time."""

    session: Array  # [page] a label
    weight: Array  # [page]
    clusters: Array | None = None  # [page]
    discount: float = 1.0

    def logged(self, reward: Array) -> Interval:
        return self._mean(reward)

    def per_decision(self, reward: Array) -> Interval:
        return self._mean(self.ratio * reward)

    def weighted_per_decision(self, reward: Array) -> Interval:
        """Ended sessions stay in each denominator, with their last ratio and no reward."""
        step, ratio = self.step, self.ratio
        last = np.append(self._starts[1:], len(step)) - 1
        ended = np.bincount(step[last] + 1, ratio[last], step.max() + 2).cumsum()[:-1]
        totals = np.bincount(step, ratio) + ended
        share = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        means = np.bincount(step, ratio * reward) * share
        share *= self.discount ** np.arange(len(share))
        # The delta method: each session's pull on every step's ratio, also after it has ended.
        pull = np.add.reduceat(ratio * (reward - means[step]) * share[step], self._starts)
        pull -= ratio[last] * np.append((means * share)[::-1].cumsum()[::-1], 0)[step[last] + 1]
        estimate = means @ self.discount ** np.arange(len(means))
        return mean_interval(estimate + len(last) * pull, self._session_clusters)

    def doubly_robust(self, reward: Array, q: Array, v: Array) -> Interval:
        """Here `q` and `v` predict the rest of the session's reward."""
        ratio_before = np.where(self.step == 0, 1, np.roll(self.ratio, 1))
        return self._mean(ratio_before * v + self.ratio * (reward - q))

    def tabular_fitted_q(self, reward: Array, state: Array) -> Interval:
        """Converged FQE where states are few, numbered from 0, and each has a weighted page.

        The interval counts only how first states vary. `Valuation` does FQE for real states.
        """
        share = self.weight / np.bincount(state, self.weight)[state]
        moved = np.flatnonzero(self.step[1:] > 0)
        system = np.eye(state.max() + 1)
        np.subtract.at(system, (state[moved], state[moved + 1]), self.discount * share[moved])
        values = np.linalg.solve(system, np.bincount(state, share * reward))
        return direct(values[state[self._starts]], self._session_clusters)

    @cached_property
    def step(self) -> Array:
        step: Array = np.arange(len(self.session)) - run_starts(changes(self.session))
        return step

    @cached_property
    def ratio(self) -> Array:
        """The product of a session's weights up to each page."""
        ratio = self.weight.astype(np.float64)
        pages = np.flatnonzero(self.step == 1)
        continued = np.append(self.step[1:] > 0, False)
        while len(pages):
            ratio[pages] *= ratio[pages - 1]
            pages = pages[continued[pages]] + 1
        return ratio

    @cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(self.step == 0)

    @property
    def _session_clusters(self) -> Array | None:
        return None if self.clusters is None else self.clusters[self._starts]

    def _mean(self, terms: Array) -> Interval:
        totals = np.add.reduceat(terms * self.discount**self.step, self._starts)
        return mean_interval(totals, self._session_clusters)
