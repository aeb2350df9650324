"""Array types, and the index arithmetic of ragged arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_WORTH_RADIX = 500  # keys
_WORTH_LOCKSTEP = 1_000  # searches


def offsets_of(sizes: Array) -> Array:
    """Where each group starts, then where the last one ends: [2, 3] -> [0, 2, 5]."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    return offsets


def totals_before(values: Array) -> Array:
    """`offsets_of` for fractions."""
    totals = np.zeros(len(values) + 1)
    values.cumsum(out=totals[1:])
    return totals


def group_of(sizes: Array) -> Array:
    """Each element's group: [2, 3] -> [0, 0, 1, 1, 1]."""
    return np.arange(len(sizes)).repeat(sizes)


def ranges(starts: Array, sizes: Array) -> Array:
    """Several aranges, joined: starts [10, 20] and sizes [2, 3] -> [10, 11, 20, 21, 22]."""
    offsets = offsets_of(sizes)
    joined: Array = (starts - offsets[:-1]).repeat(sizes) + np.arange(offsets[-1])
    return joined


def changes(values: Array) -> Array:
    """True where a run of equal values begins."""
    changed = np.ones(len(values), bool)
    changed[1:] = values[1:] != values[:-1]
    return changed


def run_starts(begins: Array) -> Array:
    """For each element, the index at which its run began."""
    return np.maximum.accumulate(np.arange(len(begins)) * begins)


def weighted_sums(values: Array, weights: Array) -> Array:
    """`values @ weights` without BLAS, whose threads spin on every core for a while afterwards."""
    sums: Array = np.einsum("...i,i->...", values, weights)
    return sums


def in_unsorted_groups(values: Array, group: Array) -> Array:
    """The indexes of all elements of the runs of `group` in which `values` do not strictly rise."""
    begins = changes(group)
    run = begins.cumsum() - 1
    is_unsorted = np.zeros(len(values), bool)
    is_unsorted[run[1:][~(begins[1:] | (values[1:] > values[:-1]))]] = True
    return np.flatnonzero(is_unsorted.take(run))


def count_below(keys: Array, wanted: Array) -> Array:
    """`keys.searchsorted(wanted)`, with all searches in lockstep so that cache misses overlap."""
    if len(wanted) < _WORTH_LOCKSTEP or not len(keys):
        return keys.searchsorted(wanted)
    low, span = np.zeros(len(wanted), np.int64), len(keys)
    while half := span // 2:
        low += (keys[half:].take(low) < wanted) * half
        span -= half
    counts: Array = low + (keys.take(low) < wanted)
    return counts


def stable_order(keys: Array) -> Array:
    """A stable argsort of integers from 0, in linear time: NumPy's radix sort, 16 bits a pass."""
    if len(keys) < _WORTH_RADIX:
        return keys.argsort(kind="stable")
    varying, order = int(np.bitwise_or.reduce(keys ^ keys[0])), None
    for shift in range(0, varying.bit_length(), 16):
        if varying >> shift & 0xFFFF:
            digits = (keys >> shift).astype("u2")
            step = (digits if order is None else digits.take(order)).argsort(kind="stable")
            order = step if order is None else order.take(step)
    return np.arange(len(keys)) if order is None else order
