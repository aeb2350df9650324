"""A Bayesian generalized linear model of state and layout that finds its own terms.

It grows products of up to three groups of state columns, and keeps those that the evidence
supports. Layout effects are small beside the noise of revenue, and this spends far fewer degrees
of freedom on them than trees or a network do; it also knows how wrong it may be.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from planogram.arrays import Array, offsets_of
from planogram.bundle.layout_polynomial import Link, Polynomial, mean_of
from planogram.evaluation.layout.design import Design, Inputs, Term
from planogram.evaluation.layout.shrinkage import OWN, SHARED, Posterior, Prior

MAX_COLUMNS = 220
_MAX_GRAM = 1_000_000  # layouts times columns squared
_NEW_COLUMNS = 100  # nominated in one round
_PRICES = np.array([0.0, 1.0, 4.0, 6.0])  # by degree: there are many more products to be lucky
# Prior standard deviations, on the scale of the link.
_USUAL, _LEAST_LAYOUT_EFFECT, _MOST = 0.1, 0.03, 5.0
_LEAST_DISPERSION = 1e-3
_LONGEST_STEP = 3.0
_MARGIN = 0.5  # how far predictions may go beyond those of the fitted pages


@dataclass(frozen=True)
class Pull:
    """How a weighted sum of predictions depends on the data behind them."""

    by_target: Array  # [fitted page] its derivative by each target
    prior_variance: float  # what shrinkage may have cost it


class Regression:
    """Logistic, gamma (with the log link) or normal regression of `target` on `inputs`."""

    def __init__(
        self, inputs: Inputs, target: Array, link: Link, emphasis: Array | None = None
    ) -> None:
        """`emphasis` weighs the pages."""
        self._emphasis = emphasis
        self.link, self.target, self._inputs = link, target, inputs
        mean = (target.sum() + 0.5) / (len(target) + 1) if link == "logit" else target.mean()
        self._origin = float({"logit": logit, "log": np.log, "identity": float}[link](mean))
        self._unit = float(target.std() or abs(mean) or 1) if link == "identity" else 1.0
        self.terms: list[Term] = [()]
        self._weights = np.zeros((inputs.layouts, 1))
        self._use([()], np.array([[_MOST], [_USUAL]]) ** 2 * self._unit**2)
        self._settle()

    def grow(self, rounds: int, *, all_pairs: bool = False) -> "Regression":
        """Try more terms. `all_pairs` also looks for products whose factors do nothing alone."""
        most = min(MAX_COLUMNS, int((_MAX_GRAM / self._inputs.layouts) ** 0.5))
        for number in range(rounds if np.ptp(self.target) else 0):
            before, (score, weight) = self.terms, self.score_and_weight()
            room, new = min(_NEW_COLUMNS, most - self._weights.shape[1]), []
            wide = all_pairs and number == 1
            for term in self._inputs.promising(before, score, weight, all_pairs=wide):
                if self._inputs.width(term) <= room:
                    room -= self._inputs.width(term)
                    new.append(term)
            if not new and number:
                break
            # Parts that were removed get another chance beside the new terms.
            known = np.pad(self._prior.variances, ((0, 0), (0, len(new))))
            self._use(before + new, np.where(known > 0, known, (_USUAL * self._unit) ** 2))
            self._prior.adapt(*self._quadratic())
            kept = np.flatnonzero(self._prior.variances.any(0))
            self._use([self.terms[index] for index in kept], self._prior.variances[:, kept])
            self._settle()
            if self.terms == before and (number or not all_pairs):
                break
        return self

    def design(self, inputs: Inputs) -> Design:
        return Design(inputs, self.terms)

    def predict(self, design: Design, weights: Array | None = None) -> Array:
        linear = self._origin + design.times(self._weights if weights is None else weights)
        return mean_of(self.link, linear.clip(*self._limits))

    def predict_out_of_fold(self, design: Design, fold: Array, fitted_fold: Array) -> Array:
        """Predict each page with weights refitted without its fold, by one Newton step."""
        predictions, (score, weight) = np.empty(len(fold)), self.score_and_weight()
        for number in np.unique(fold):
            left_out = fitted_fold == number
            gram = self._posterior.gram - self._design.gram(weight * left_out)
            step = Posterior(gram, self._prior.by_column()).solve(
                self._design.total(score * left_out)
            )
            predictions[fold == number] = self.predict(design, self._weights - step)[fold == number]
        return predictions

    def follow(self, target: Array) -> None:
        """Move towards a new target. Only for links whose weights do not depend on the mean."""
        self.target = target
        score = (target - self.fitted) * self._precision(self.fitted)
        self._step(self._pull(self._posterior.gram, score))

    def pull(self, design: Design, weights: Array, predictions: Array) -> Pull:
        """For `weights @ predictions`, where the predictions are this model's on `design`."""
        least, most = mean_of(self.link, self._limits)
        is_free = (predictions > least) & (predictions < most)
        gradient = design.total(weights * is_free * self._slope(predictions))
        direction = self._posterior.solve(gradient)
        sampled = np.einsum("ai,aij,aj", direction, self._posterior.gram, direction, optimize=True)
        by_target = self._design.times(direction) * self._precision(self.fitted)
        return Pull(by_target, max(float((gradient * direction).sum() - sampled), 0))

    def polynomial(self) -> Polynomial:
        columns = np.sort(self._inputs.columns[:, self._design.factors], axis=1)
        products = columns.transpose(1, 0, 2).reshape(columns.shape[1], -1)
        factors, place = np.unique(products, axis=1, return_inverse=True)
        weights = np.zeros((len(columns), factors.shape[1]), np.float32)
        layout = np.arange(len(columns)).repeat(columns.shape[2])
        np.add.at(weights, (layout, place.ravel()), self._weights.ravel())
        weights[:, 0] += self._origin
        return Polynomial(factors, weights, self._limits.astype(np.float32), self.link)

    def score_and_weight(self) -> tuple[Array, Array]:
        """Each page's log-likelihood: its derivative by the linear predictor, and its curvature."""
        residual = self.target - self.fitted
        if self.link != "logit":
            scale = self.fitted if self.link == "log" else self._unit
            # One imagined page of unit spread keeps a handful of targets from seeming exact.
            spread = (np.sum((residual / scale) ** 2) + 1) / (len(residual) + 1)
            self._dispersion = max(spread, _LEAST_DISPERSION) * self._unit**2
        precision = self._precision(self.fitted)
        return residual * precision, self._slope(self.fitted) * precision

    def _use(self, terms: list[Term], variances: Array) -> None:
        widths = np.array([self._inputs.width(term) for term in terms])
        ends = offsets_of(np.array([self._inputs.width(term) for term in self.terms]))[1:-1]
        known = dict(zip(self.terms, np.split(self._weights, ends, axis=1), strict=True))
        blank = np.zeros((len(self._weights), widths.max()))
        parts = zip(terms, widths, strict=True)
        self._weights = np.hstack([known.get(term, blank[:, :width]) for term, width in parts])
        variances[OWN] *= [self._inputs.may_vary_by_layout(term) for term in terms]
        least = np.zeros_like(variances)
        least[[SHARED, OWN], 0] = (np.array([_MOST, _LEAST_LAYOUT_EFFECT]) * self._unit) ** 2
        price = _PRICES[[len(term) for term in terms]]
        self._prior = Prior(
            widths, variances, least, (_MOST * self._unit) ** 2, price, _USUAL * self._unit
        )
        self.terms, self._design = terms, Design(self._inputs, terms)
        self._place(self._design.times(self._weights))

    def _settle(self) -> None:
        for _ in range(20):
            gram, pull = self._quadratic()
            self._posterior = Posterior(gram, self._prior.by_column())
            if self._step(pull) < 0.02:
                return

    def _step(self, pull: Array) -> float:
        """Take a Newton step, and return its typical size."""
        step = self._posterior.solve(pull) - self._weights
        change = self._design.times(step)
        longest = 0 if self.link == "identity" else np.abs(change).max()
        share = _LONGEST_STEP / max(longest, _LONGEST_STEP)
        self._weights = self._weights + share * step
        self._place(self._linear + share * change)
        return float(np.sqrt(np.mean(change**2)) / self._unit)

    def _place(self, linear: Array) -> None:
        self._linear = linear
        ends = np.array([linear.min(), linear.max()]) + _MARGIN * self._unit * np.array([-1, 1])
        self._limits = self._origin + ends
        self.fitted = mean_of(self.link, self._origin + linear)

    def _quadratic(self) -> tuple[Array, Array]:
        """The log-likelihood near the current weights: its curvature, and its gradient at 0."""
        score, weight = self.score_and_weight()
        is_even = self.link != "logit" and self._emphasis is None
        gram = self._design.plain_gram * weight[0] if is_even else self._design.gram(weight)
        gram *= 1 + 1e-5 * np.eye(gram.shape[1])  # float32 sums can make it slightly indefinite
        return gram, self._pull(gram, score)

    def _pull(self, gram: Array, score: Array) -> Array:
        pull: Array = self._design.total(score) + (gram @ self._weights[..., None])[..., 0]
        return pull

    def _slope(self, mean: Array) -> Array:
        if self.link == "identity":
            return np.ones(len(mean))
        return mean * (1 - mean) if self.link == "logit" else mean

    def _precision(self, mean: Array) -> Array | float:
        """The slope over the variance, times the emphasis."""
        emphasis = 1.0 if self._emphasis is None else self._emphasis
        if self.link == "logit":
            return emphasis
        return emphasis / (self._dispersion * (mean if self.link == "log" else 1.0))
