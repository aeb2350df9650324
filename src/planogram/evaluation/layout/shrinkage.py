"""Empirical Bayes for weights that layouts partly share.

A layout's weights are a shared part plus a part of its own, each with a centred normal prior
whose variance belongs to the term. Variances are set to maximize the evidence (MacKay's updates),
and a part that does not earn its keep gets none, which removes it.
"""

from dataclasses import dataclass

import numpy as np

from planogram.arrays import Array, group_of, offsets_of

SHARED, OWN = 0, 1
_UPDATES = 7
_RARITY = 3.0  # the most log evidence that an effect's size can cost
_SLIGHT_EFFECT = 6.0  # a chi-square
_LEAST_DETERMINED = 0.01  # weights' worth of a part that the data must fix for it to stay


class Posterior:
    """The normal posterior under a quadratic log-likelihood, by elimination of the own parts."""

    def __init__(self, gram: Array, variances: Array) -> None:
        """`gram` is [layout, column, column], and `variances` [SHARED and OWN, column]."""
        self.gram = gram
        self._varied = np.flatnonzero(variances[OWN])
        across = gram[:, self._varied]
        self._own = _covariance(across[:, :, self._varied], variances[OWN, self._varied])
        self._coupling = self._own @ across  # how the own parts give way to the shared ones
        left = gram.sum(0) - np.tensordot(across, self._coupling, ((0, 1), (0, 1)))
        self._shared = _covariance(left, variances[SHARED])

    def parts(self, pull: Array) -> tuple[Array, Array]:
        """The shared [column] and own [layout, column] weights that a gradient at 0 leads to."""
        varied = pull[:, self._varied]
        shared = self._shared @ (pull.sum(0) - np.tensordot(varied, self._coupling, 2))
        own = np.zeros_like(pull)
        own[:, self._varied] = (self._own @ varied[..., None])[..., 0] - self._coupling @ shared
        return shared, own

    def solve(self, pull: Array) -> Array:
        """The covariance of the layouts' whole weights, times `pull`."""
        shared, own = self.parts(pull)
        whole: Array = shared + own
        return whole

    def uncertainty(self) -> Array:
        """[SHARED and OWN, column] each weight's variance, summed over layouts."""
        variances = np.zeros((2, len(self._shared)))
        variances[SHARED] = self._shared.diagonal()
        coupled = ((self._coupling @ self._shared) * self._coupling).sum(2)
        variances[OWN, self._varied] = (self._own.diagonal(0, 1, 2) + coupled).sum(0)
        return variances

    def covariance(self, part: int, span: slice) -> Array:
        """Of one part of some columns' weights; for the own part, layout after layout."""
        if part == SHARED:
            return self._shared[span, span]
        start = self._varied.searchsorted(span.start)
        span = slice(start, start + span.stop - span.start)
        layouts, width, _ = self._coupling[:, span].shape
        coupling = self._coupling[:, span].reshape(layouts * width, -1)
        covariance: Array = coupling @ self._shared @ coupling.T
        each = np.arange(layouts)
        covariance.reshape(layouts, width, layouts, width)[each, :, each] += self._own[
            :, span, span
        ]
        return covariance


@dataclass
class Prior:
    """Arrays are [SHARED and OWN, term]."""

    widths: Array  # [term]
    variances: Array
    least: Array  # a part with a floor is never removed
    most: float
    price: Array  # [term] the log evidence that a part must bring
    usual: float  # a standard deviation; larger effects are rarer, so they must bring more

    def by_column(self) -> Array:
        return self.variances[:, group_of(self.widths)]

    def adapt(self, gram: Array, pull: Array) -> None:
        """Fit the variances, and remove the parts that are not worth their price, worst first."""
        for _ in range(_UPDATES):
            self._update(gram, pull)
        while True:
            evidence, effect = self._evidence(gram, pull)
            surplus = evidence - self.price - np.minimum(self.variances**0.5 / self.usual, _RARITY)
            if surplus.min() >= 0:
                return
            # Two parts that carry the same real effect each seem idle, so those go one at a time.
            self.variances[(surplus < 0) & (effect < _SLIGHT_EFFECT)] = 0
            self.variances[surplus == surplus.min()] = 0
            self._update(gram, pull)

    def _live(self, gram: Array, pull: Array) -> tuple[Array, Posterior, tuple[Array, Array]]:
        """The terms that still have a part, with the posterior and means of their columns."""
        alive = self.variances.any(0)
        columns = np.flatnonzero(alive.repeat(self.widths))
        posterior = Posterior(gram[:, columns[:, None], columns], self.by_column()[:, columns])
        return np.flatnonzero(alive), posterior, posterior.parts(pull[:, columns])

    def _update(self, gram: Array, pull: Array) -> None:
        terms, posterior, (shared, own) = self._live(gram, pull)
        starts, variances = offsets_of(self.widths[terms])[:-1], self.variances[:, terms]
        energy = np.add.reduceat([shared**2, (own**2).sum(0)], starts, axis=1)
        unexplained = np.add.reduceat(posterior.uncertainty(), starts, axis=1)
        count = np.outer([1, len(pull)], self.widths[terms])
        determined = count - unexplained / np.where(variances > 0, variances, 1)
        fitted = energy / np.maximum(determined, _LEAST_DETERMINED)
        fitted[determined < _LEAST_DETERMINED] = 0
        self.variances[:, terms] = fitted.clip(self.least[:, terms], self.most)

    def _evidence(self, gram: Array, pull: Array) -> tuple[Array, Array]:
        """Each removable part's log Bayes factor (Savage-Dickey), and the size of its effect."""
        terms, posterior, means = self._live(gram, pull)
        offsets, evidence = offsets_of(self.widths[terms]), np.full(self.variances.shape, np.inf)
        effect, curvature = np.zeros_like(evidence), posterior.gram.diagonal(0, 1, 2)
        squares = [(curvature * mean**2).sum(0) for mean in means]
        effect[:, terms] = np.add.reduceat(squares, offsets[:-1], axis=1)
        for part, index in np.argwhere(((self.variances > 0) & (self.least == 0))[:, terms]):
            span, variance = slice(*offsets[index : index + 2]), self.variances[part, terms[index]]
            mean = means[part][..., span].ravel() / np.sqrt(variance)
            covariance = posterior.covariance(part, span) / variance
            distance = mean @ np.linalg.solve(covariance, mean)
            evidence[part, terms[index]] = (distance + np.linalg.slogdet(covariance)[1]) / 2
        return evidence, effect


def _covariance(precision: Array, variances: Array) -> Array:
    """(precision + diag(1 / variances))⁻¹, where a variance may be 0."""
    scales = np.outer(np.sqrt(variances), np.sqrt(variances))
    covariance: Array = np.linalg.inv(precision * scales + np.eye(len(variances))) * scales
    return covariance
