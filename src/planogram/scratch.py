"""Working arrays that move to disk when a job is too large to hold them."""

import math
import tempfile

import numpy as np
from numpy.typing import DTypeLike

from planogram.arrays import Array

MEMORY_BUDGET = 320 << 20  # bytes
_FILE_BYTES = 1 << 30  # arrays share sparse files, since each mapping holds a descriptor
_ALIGNMENT = 64


class Scratch:
    """Hands out arrays: in memory up to a budget, then mapped from files in TMPDIR.

    The files have no name, so the system reclaims them even if the process is killed.
    """

    def __init__(self) -> None:
        self._memory_left = MEMORY_BUDGET
        self._free: Array = np.empty(0, np.uint8)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= self._memory_left:
            self._memory_left -= size
            return np.empty(shape, dtype)
        if size > len(self._free):
            with tempfile.TemporaryFile() as file:
                self._free = np.asarray(np.memmap(file, mode="w+", shape=max(size, _FILE_BYTES)))
        taken, self._free = self._free[:size], self._free[size + -size % _ALIGNMENT :]
        return taken.view(dtype).reshape(shape)

    def keep(self, array: Array) -> Array:
        kept = self.empty(array.shape, array.dtype)
        kept.view(np.uint8)[...] = np.ascontiguousarray(array).view(np.uint8)
        return kept
