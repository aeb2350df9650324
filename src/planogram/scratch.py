"""Working arrays that move to disk when a job is too large to hold them."""

import math
import shutil
import tempfile

import numpy as np
from numpy.typing import DTypeLike

from planogram.arrays import Array
from planogram.errors import InputError

MEMORY_BUDGET = 512 << 20  # bytes
_FILE_BYTES = 1 << 30  # arrays share sparse files, since each mapping holds a descriptor
_SPARE_BYTES = 256 << 20  # for arrays that are handed out and not yet written
_ALIGNMENT = 64


class Scratch:
    """Hands out arrays: in memory up to a budget, then mapped from files in TMPDIR.

    The files have no name, so the system reclaims them even if the process is killed.
    """

    def __init__(self, on_disk: bool = False) -> None:
        self._memory_left = 0 if on_disk else MEMORY_BUDGET
        self._free: Array = np.empty(0, np.uint8)

    def admits(self, size: int) -> bool:
        """Whether that many more bytes may stay in memory. If so, they count against the budget."""
        fits = size <= self._memory_left
        self._memory_left -= size * fits
        return fits

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if self.admits(size):
            return np.empty(shape, dtype)
        # Writing to a mapped file on a full disk would kill the process without a word.
        if shutil.disk_usage(folder := tempfile.gettempdir()).free < size + _SPARE_BYTES:
            raise InputError(
                f"{folder} is too full for this log's scratch files, which take about 1 KB a row. "
                "Set TMPDIR to a larger disk."
            )
        if size > len(self._free):
            with tempfile.TemporaryFile() as file:
                self._free = np.asarray(np.memmap(file, mode="w+", shape=max(size, _FILE_BYTES)))
        taken, self._free = self._free[:size], self._free[size + -size % _ALIGNMENT :]
        return taken.view(dtype).reshape(shape)

    def keep(self, array: Array) -> Array:
        """`array` itself while the budget lasts, unless it is a view that pins a larger one."""
        is_whole = array.flags.c_contiguous and (
            array.base is None or getattr(array.base, "nbytes", None) == array.nbytes
        )
        if is_whole and self.admits(array.nbytes):
            return array
        kept = self.empty(array.shape, array.dtype)
        kept.view(np.uint8)[...] = np.ascontiguousarray(array).view(np.uint8)
        return kept
