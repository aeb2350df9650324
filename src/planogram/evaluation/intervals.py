"""95% intervals for means, ratios and lifts, clustered by user or session."""

import numpy as np
from scipy.special import stdtrit

from planogram.arrays import Array
from planogram.evaluation.result import Interval


def cluster_totals(values: Array, clusters: Array | None = None) -> Array:
    """Sum terms by their cluster's label. With no labels, each term is its own cluster."""
    if clusters is None:
        return np.asarray(values, np.float64)
    return np.bincount(np.unique(clusters, return_inverse=True)[1], weights=values)


def around(estimate: float, standard_error: float, clusters: float) -> Interval:
    """Student's interval. One cluster says nothing of the spread, so its interval has no ends."""
    reach = stdtrit(clusters - 1, 0.975) * standard_error if clusters > 1 else np.inf
    return Interval(float(estimate), float(estimate - reach), float(estimate + reach))


def ratio_error(top: Array, bottom: Array) -> float:
    """The delta method's standard error of Σtop / Σbottom, from one total for each cluster."""
    count = len(top)
    if count < 2:
        return np.inf
    residuals = top - bottom * (top.sum() / bottom.sum())
    return float(np.sqrt(count / (count - 1) * (residuals @ residuals)) / abs(bottom.sum()))


def clustered_error(values: Array, clusters: Array | None = None) -> float:
    """The standard error of a mean whose terms may be correlated within a cluster."""
    sizes = cluster_totals(np.ones(len(values)), clusters)
    return ratio_error(cluster_totals(values, clusters), sizes)


def ratio_interval(top: Array, bottom: Array, clusters: Array | None = None) -> Interval:
    """Σtop / Σbottom. The bottom must not sum to zero."""
    top, bottom = cluster_totals(top, clusters), cluster_totals(bottom, clusters)
    return around(top.sum() / bottom.sum(), ratio_error(top, bottom), len(top))


def mean_interval(values: Array, clusters: Array | None = None) -> Interval:
    return ratio_interval(values, np.ones(len(values)), clusters)


def lift_interval(new: Array, old: Array, clusters: Array | None = None) -> Interval | None:
    """The relative change from paired terms; None when the old ones sum to zero."""
    if old.sum() == 0:
        return None
    return ratio_interval(new - old, old * np.sign(old.sum()), clusters)
