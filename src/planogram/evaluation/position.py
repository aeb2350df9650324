"""The position curve: how much attention each slot gets, apart from what was put in it.

Given that a page had a hit, the chance that it fell in slot k is proportional to the curve at k.
That likelihood needs no model of relevance, and is unmoved by pages of different lengths having
different click rates. The log of each curve is a power law plus a random walk in log(slot).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import isotonic_regression, minimize

from planogram.arrays import Array, group_of
from planogram.logs.limits import MIN_RANDOMIZED_HITS

COUNTED_SLOTS = 100  # deeper slots follow the fitted power law
# With no randomized pages: how much of the fall in hits down the page may be due to position.
PLAUSIBLE_SHARES = (0.25, 0.45, 0.7, 0.95, 1.15)

_SHUFFLED_BY_SLOT, _SHUFFLED_BY_UPSTREAM, _UPSTREAM_ORDER, _OTHER_ORDER = range(4)
_KNOTS = np.log([1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 24, 35, 55, COUNTED_SLOTS])
_PRIOR_SPREAD = np.append(0.8, 0.55 * np.sqrt(np.diff(_KNOTS)))  # the exponent, then each bend
_DRAWS = 400


def count_slots(
    sizes: Array, randomized: Array, position: Array, initial_position: Array, hits: Array
) -> Array:
    """All that `estimate_curve` needs of some pages. The counts of several shards add up.

    `sizes` and `randomized` are by page, the rest by row. Positions count from 1 and are 0 where
    unknown. `hits` is positive where the shopper responded, and NaN where that is unknown or the
    item was not shown. The result is [table, shown or hit, page length, slot].
    """
    known = ~np.isnan(hits) & (position > 0)
    page, slot = group_of(sizes)[known], position[known].astype(np.int64)
    initial, hit = initial_position[known].astype(np.int64), hits[known] > 0
    length = np.bincount(page).clip(max=COUNTED_SLOTS)[page]
    moved, shuffled = np.bincount(page, slot != initial)[page] > 0, randomized[page]
    tables = (
        (shuffled, slot),
        (shuffled & moved & (initial > 0), initial),
        (~shuffled & ~moved, slot),
        (~shuffled & moved, slot),
    )
    counts = np.zeros((len(tables), 2, COUNTED_SLOTS**2))
    for table, (rows, place) in zip(counts, tables, strict=True):
        rows = rows & (place <= COUNTED_SLOTS)
        cell = (length[rows] - 1) * COUNTED_SLOTS + place[rows] - 1
        table[:] = [np.bincount(cell, w, COUNTED_SLOTS**2) for w in (None, hit[rows])]
    return counts.reshape(len(tables), 2, COUNTED_SLOTS, COUNTED_SLOTS)


@dataclass(frozen=True)
class PositionCurve:
    """What a log says of the curve: one scenario if it was measured, else each plausible one."""

    measured: bool
    randomized_hits: int
    _mean: Array  # [coefficient]
    _covariance: Array

    @property
    def shares(self) -> tuple[float, ...]:
        return (1.0,) if self.measured else PLAUSIBLE_SHARES

    def attention(self, slots: int) -> Array:
        """[slot] the best single curve: 1 in the top slot, and never rising."""
        middle = np.log(self.scenarios(slots)[len(self.shares) // 2])
        falling = isotonic_regression(middle, increasing=False).x
        curve: Array = np.exp(falling - falling[0])
        return curve

    def falls(self, slots: int) -> bool:
        """Whether the lower half of a page clearly gets less than the upper half."""
        upper, lower = np.array_split(self.draws(max(2, slots))[-1], 2, axis=1)
        return bool(np.mean(upper.mean(axis=1) > lower.mean(axis=1)) > 0.975)

    def scenarios(self, slots: int) -> Array:
        """[scenario, slot] each scenario's likeliest curve."""
        return self._curves(self._mean, slots)

    def draws(self, slots: int) -> Array:
        """[scenario, draw, slot] curves as likely as their uncertainty makes them.

        They may rise: forcing them to fall would find position bias in a log that has none.
        """
        noise = np.random.default_rng(0).normal(size=(_DRAWS, len(self._mean)))
        noise = np.concatenate([noise, -noise]) @ np.linalg.cholesky(self._covariance).T
        return self._curves(self._mean + noise, slots)

    def _curves(self, coefficients: Array, slots: int) -> Array:
        curves: Array = np.exp(np.multiply.outer(self.shares, coefficients @ _basis(slots).T))
        return curves


def estimate_curve(counts: Array) -> PositionCurve:
    """Measure the curve on randomized pages, or with too few, bound it by the other pages."""
    hits = counts[:, 1].sum(axis=(1, 2))
    randomized_hits = int(hits[_SHUFFLED_BY_SLOT])
    if randomized_hits < MIN_RANDOMIZED_HITS:
        ordinary = counts[_UPSTREAM_ORDER] + counts[_OTHER_ORDER]
        return PositionCurve(False, randomized_hits, *_posterior([ordinary], [[1]], [0.9]))
    fit = _posterior([counts[_SHUFFLED_BY_SLOT]], [[1]], [0.7])
    if hits[_SHUFFLED_BY_UPSTREAM] and hits[_UPSTREAM_ORDER] > 4 * hits[_OTHER_ORDER]:
        # Shuffled pages also show how relevance falls down the upstream list. Pages in upstream
        # order show that fall times the curve, which measures the curve a second time.
        joint = _posterior(list(counts[:_OTHER_ORDER]), [[1, 0], [0, 1], [1, 1]], [0.7, 0.3])
        if _agree(fit, joint, counts[_SHUFFLED_BY_SLOT, 1].sum(axis=0)):
            fit = joint
    return PositionCurve(True, randomized_hits, *fit)


def _basis(slots: int) -> Array:
    """[slot, coefficient] for the log of a curve that is 1 in the top slot."""
    depth = np.log(np.arange(1, slots + 1))[:, None]
    return -np.hstack([depth, ((depth - _KNOTS[:-1]) / np.diff(_KNOTS)).clip(0, 1)])


def _posterior(
    tables: list[Array], factors: list[list[int]], exponents: list[float]
) -> tuple[Array, Array]:
    """The first curve's mean and covariance, by Laplace's method.

    Each table follows the product of the curves that its row of `factors` marks.
    """
    size = len(_PRIOR_SPREAD)
    designs = [np.kron(row, _basis(COUNTED_SLOTS)) for row in factors]
    prior = np.kron(exponents, np.eye(size)[0])
    precision = block_diag(*[np.diag(_PRIOR_SPREAD**-2.0)] * len(exponents))

    def expand(coefficients: Array) -> tuple[float, Array, Array]:
        gradient = precision @ (coefficients - prior)
        loss, hessian = (coefficients - prior) @ gradient / 2, precision
        for (shown, hits), design in zip(tables, designs, strict=True):
            by_length, by_slot = hits.sum(axis=1), hits.sum(axis=0)
            lengths, log_curve = by_length > 0, design @ coefficients
            weight, by_length = shown[lengths] * np.exp(log_curve), by_length[lengths]
            share = weight / weight.sum(axis=1, keepdims=True)  # [length, slot]
            expected, centres = by_length @ share, share @ design
            loss += by_length @ np.log(weight.sum(axis=1)) - by_slot @ log_curve
            gradient = gradient + (expected - by_slot) @ design
            hessian = hessian + design.T * expected @ design - centres.T * by_length @ centres
        return loss, gradient, hessian

    best = minimize(
        lambda at: expand(at)[:2], prior, jac=True, hess=lambda at: expand(at)[2], method="dogleg"
    ).x
    return best[:size], np.linalg.inv(expand(best)[2])[:size, :size]


def _agree(direct: tuple[Array, Array], joint: tuple[Array, Array], slot_hits: Array) -> bool:
    """Hausman's test of the slope. It fails when randomized pages are unlike the others."""
    basis = _basis(COUNTED_SLOTS)
    depth = basis[:, 0] - np.average(basis[:, 0], weights=slot_hits)
    slope = (slot_hits * depth) @ basis
    return bool((slope @ (direct[0] - joint[0])) ** 2 <= 9 * slope @ (direct[1] - joint[1]) @ slope)
