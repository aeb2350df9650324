"""Sorting every page by score at once, and the places that equal scores share."""

import numpy as np

from planogram.arrays import Array, changes


def best_first(scores: Array, offsets: Array) -> Array:
    """Row numbers that put each page in falling order of score. Ties keep their order."""
    sizes = np.diff(offsets)
    # Pages of one length sort as a matrix, several times faster than one sort on two keys.
    if len(scores) and (sizes == sizes[0]).all():
        order = np.argsort(-scores.reshape(len(sizes), -1), axis=1, kind="stable")
        order += offsets[:-1, None]
        return order.ravel()
    order = np.arange(len(scores))
    for size in np.unique(sizes[sizes > 1]):
        starts = offsets[:-1][sizes == size, None]
        rows = starts + np.arange(size)  # [page, item]
        order[rows] = starts + np.argsort(-scores[rows], axis=1, kind="stable")
    return order


def tie_bounds(ranked_scores: Array, offsets: Array) -> Array:
    """Where each run of equal scores starts within sorted pages, then where the last one ends."""
    begins = np.append(changes(ranked_scores), True)
    begins[offsets] = True
    return np.flatnonzero(begins)


def mean_over_places(weights: Array, above: Array, tied: Array) -> Array:
    """The mean of `weights[..., place]` over the places that a tie shares; 0 beyond its end."""
    length = weights.shape[-1]
    running = np.insert(weights.cumsum(axis=-1), 0, 0, axis=-1)
    first, last = np.minimum(above, length), np.minimum(above + tied, length)
    mean: Array = (running[..., last] - running[..., first]) / tied
    return mean
