"""The chances that the server takes, and the rules that a page's order must obey."""

import math
import random
from collections.abc import Mapping, Sequence

import xxhash

from planogram.errors import InputError

DEFAULT_RATE = 0.02


class Explorer:
    """Draws a random layout for a share `rate` of pages, and shuffles the same share."""

    def __init__(self, rate: float, seed: int | None = None) -> None:
        if not 0 <= rate <= 1:
            raise InputError(f"The exploration rate is {rate}. Give a share from 0 to 1.")
        self.rate = rate
        self._random = random.Random(seed)

    def layout(self, best: str, allowed: Sequence[str]) -> tuple[str, float]:
        """The layout to show, and the exact chance that it had."""
        chosen = self._random.choice(allowed) if self._random.random() < self.rate else best
        each = self.rate / len(allowed)
        return chosen, 1 - each * (len(allowed) - 1) if chosen == best else each

    def shuffle(self, size: int) -> list[int] | None:
        """A uniformly random order, if this page is one of those that get one."""
        if size < 2 or self._random.random() >= self.rate:
            return None
        return self._random.sample(range(size), size)


def pinned(order: Sequence[int], pins: Mapping[int, int]) -> list[int]:
    """`order`, with each item of `pins` moved to its slot. Slots count from 1."""
    result = [item for item in order if item not in pins]
    for item in sorted(pins, key=pins.__getitem__):
        result.insert(pins[item] - 1, item)
    return result


def assign(owner: str, experiment: str, shares: Mapping[str, float]) -> str:
    """The variant of one user, the same on every worker and machine.

    This is weighted rendezvous hashing: when one variant's share grows, users only move into it.
    """

    def wait(variant: str) -> float:
        draw = xxhash.xxh3_64_intdigest(f"{experiment}\0{variant}\0{owner}".encode())
        return -math.log((draw + 1) / 2**64) / shares[variant]

    return min(shares, key=wait)
