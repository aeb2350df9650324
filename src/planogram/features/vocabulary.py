"""From hashed categories to the rows of an embedding table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from planogram.arrays import Array
from planogram.codes import mapped
from planogram.features.cells import MISSING

MAX_VALUES = 50_000  # in one column; the rarest beyond it count as unseen
PADDING = 0
_HASH_BITS = np.uint64(32)


@dataclass(frozen=True)
class Vocabulary:
    """Codes for the token columns of one block.

    Code 0 is a missing value. Each column then has a range of its own, whose first code stands for
    every value that was rare or unseen in training.
    """

    keys: Array  # sorted: column index << 32 | hash, with hash 0 opening each column's range

    @classmethod
    def fit(cls, tokens: Array, token_columns: Array, min_count: int = 3) -> "Vocabulary":
        """`tokens` is [row, place], and `token_columns` gives each place's column."""
        keys = [np.zeros(0, "u8")]
        for column in np.unique(token_columns):
            values, counts = np.unique(tokens[:, token_columns == column], return_counts=True)
            counts[values == MISSING] = 0
            common = np.argsort(-counts, kind="stable")[:MAX_VALUES]
            known = np.sort(values[common[counts[common] >= min_count]])
            keys.append(np.uint64(column) << _HASH_BITS | np.append(0, known).astype("u8"))
        return cls(np.concatenate(keys))

    @property
    def size(self) -> int:
        return len(self.keys) + 1

    @cached_property
    def unseen(self) -> Array:
        """Each column's code for an unseen value."""
        return np.flatnonzero(self.keys.astype("u4") == MISSING) + 1

    def codes_in(self, other: "Vocabulary") -> Array:
        """For each of these codes, the one that `other` gives the same value."""
        return np.append(PADDING, other._look_up(self.keys))

    def encode(self, tokens: Array, token_columns: Array) -> Array:
        """[row, place] hashes as int32 codes."""
        return mapped(self._codes, token_columns.astype("u8") << _HASH_BITS | tokens)

    def _codes(self, keys: Array) -> Array:
        return np.where(keys.astype("u4") == MISSING, PADDING, self._look_up(keys)).astype(np.int32)

    def _look_up(self, keys: Array) -> Array:
        found = self.keys.searchsorted(keys, "right")
        return np.where(self.keys[found - 1] == keys, found, self.unseen[keys >> _HASH_BITS])
