"""Splitting pages into a few named groups, by the values of a column."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array
from planogram.errors import InputError

MAX_SEGMENTS = 12
_LAST_PAGE_NUMBER = 5


def require_columns(by: Sequence[str], shard: pa.Table) -> None:
    known = [name for name in shard.column_names if not name.startswith("_")]
    for name in by:
        if name not in known:
            raise InputError(
                f"Cannot break results down by {name!r}: the log has no such column. "
                f"Choose from: {', '.join(known)}."
            )


def segments_of(values: pa.ChunkedArray) -> Iterator[tuple[str, Array]]:
    """Each group's name and indexes: the commonest values, or quartiles of numbers and dates."""
    if pa.types.is_list(values.type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), ", ")
    encoded = values.combine_chunks().dictionary_encode()
    distinct, codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
    counts = np.bincount(codes + 1, minlength=len(distinct) + 1)[1:]
    order = pc.sort_indices(distinct).to_numpy()
    if len(distinct) > MAX_SEGMENTS and not pa.types.is_string(distinct.type):
        quartile = 4 * (counts[order].cumsum() - counts[order]) // counts.sum()
        for members in (order[quartile == part] for part in np.unique(quartile)):
            name = f"{_name(distinct[members[0]])} to {_name(distinct[members[-1]])}"
            yield name, np.flatnonzero(np.isin(codes, members))
    else:
        common = np.sort(np.argsort(-counts[order], kind="stable")[:MAX_SEGMENTS])
        for code in order[common]:
            yield _name(distinct[code]), np.flatnonzero(codes == code)
        if len(distinct) > MAX_SEGMENTS:
            yield "(other)", np.flatnonzero(np.isin(codes, np.delete(order, common)))
    if values.null_count:
        yield "(missing)", np.flatnonzero(codes < 0)


def page_number_segments(numbers: Array) -> Iterator[tuple[str, Array]]:
    """Pages by their place in the session, counted from 1. None if every session has one page."""
    capped = np.minimum(numbers, _LAST_PAGE_NUMBER)
    for number in np.unique(capped) if capped.max(initial=0) > 1 else ():
        yield f"{number}{'+' * int(number == _LAST_PAGE_NUMBER)}", np.flatnonzero(capped == number)


def _name(value: pa.Scalar) -> str:
    if pa.types.is_timestamp(value.type):
        return f"{value.as_py():%Y-%m-%d %H:%M}"
    return f"{value.as_py():.10g}" if pa.types.is_floating(value.type) else str(value.as_py())
