"""How alike two bags of tokens, or two vectors, are."""

import numpy as np

from planogram.arrays import Array
from planogram.features.cells import MISSING


def token_overlap(asked: Array, offered: Array) -> Array:
    """The share of each row's `asked` tokens among its `offered`. Both are [row, place]."""
    present = asked != MISSING
    found = (asked[:, :, None] == offered[:, None, :]).any(axis=2) & present
    share: Array = found.sum(axis=1) / present.sum(axis=1).clip(1)
    return share


def cosine(left: Array, right: Array) -> Array:
    """Row by row; NaN where either is missing or zero."""
    left, right = left.astype("f8"), right.astype("f8")
    norms = np.sqrt((left * left).sum(axis=1) * (right * right).sum(axis=1))
    similarity: Array = (left * right).sum(axis=1) / np.where(norms > 0, norms, np.nan)
    return similarity
