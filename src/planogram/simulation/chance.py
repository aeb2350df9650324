"""Random numbers that depend only on who asks, on which page, and for what.

Two rankers therefore meet the same shoppers with the same luck, however their sessions diverge,
and a session plays out the same alone as in a batch.
"""

import zlib

import numpy as np

from planogram.arrays import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def uniform(pages: Array, purpose: str, columns: int = 1) -> Array:
    """[page, column] draws from (0, 1), by the SplitMix64 generator."""
    stream = pages["number"].astype(np.uint64) << 32 | np.uint64(zlib.crc32(purpose.encode()))
    seeds = _mix(pages["shopper"]["luck"] ^ _mix(stream))
    bits = _mix(seeds[:, None] + _GOLDEN * np.arange(1, columns + 1, dtype=np.uint64))
    return ((bits >> 12).view(np.int64) + 0.5) * 2.0**-52


def happens(pages: Array, purpose: str, chance: float | Array) -> Array:
    """[page] true with the given chance."""
    return uniform(pages, purpose)[:, 0] < chance


def _mix(bits: Array) -> Array:
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    mixed: Array = bits ^ bits >> 31
    return mixed
