"""Columns as whole numbers that NumPy can count and compare."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from planogram.arrays import Array

_WORTH_FACTORIZING = 4_000


def codes_of(values: pa.Array | pa.ChunkedArray) -> Array:
    """A number for each distinct value, from 0 in order of appearance; -1 for null."""
    whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    codes: Array = whole.dictionary_encode().indices.fill_null(-1).to_numpy()
    return codes.astype(np.int64)


def factorized(numbers: Array) -> tuple[Array, Array]:
    """The distinct integers, in order of appearance, and each one's place among them."""
    coded = pa.array(numbers.ravel()).dictionary_encode()
    return coded.dictionary.to_numpy(), coded.indices.to_numpy().reshape(numbers.shape)


def mapped(function: Callable[[Array], Array], numbers: Array) -> Array:
    """An elementwise `function` of integers. When they are many, it gets each distinct one once."""
    if numbers.size < _WORTH_FACTORIZING:
        return function(numbers)
    distinct, places = factorized(numbers)
    return function(distinct).take(places)
