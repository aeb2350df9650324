"""Values that a page holds twice, such as an item or a slot."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from planogram.arrays import Array
from planogram.logs.pages import Grouping
from planogram.logs.sources import Source
from planogram.scratch import Scratch
from planogram.threads import in_parallel


class Repeat(NamedTuple):
    """The first in the log."""

    page: str
    value: Any
    rows: str
    surplus: int  # rows too many, in all


def find_repeats(source: Source, grouping: Grouping, among: Mapping[str, str]) -> dict[str, Repeat]:
    """`among` gives, for the SQL of each value, a condition on the rows to look at.

    Sorting hashes clears a sound log at a fraction of the cost of grouping its rows.
    """
    keys = {
        value: f"""CASE WHEN {condition} AND page_id IS NOT NULL
            THEN hash(_scope, page_id, {value}) ELSE hash(_row) END"""
        for value, condition in among.items()
    }
    hashes, start = Scratch().empty((len(keys), source.offsets[-1]), "u8"), 0
    query = f"SELECT {', '.join(keys.values())} FROM {grouping.rows}"
    for batch in source.database.stream(query, in_order=False):
        hashes[:, start : (start := start + len(batch))] = [c.to_numpy() for c in batch.columns]
    repeats = {}
    for (value, key), twice in zip(keys.items(), in_parallel(_twice, hashes), strict=True):
        if not len(twice):
            continue
        with source.database.borrowing(pa.table({"key": twice})) as suspects:
            for page, repeated, numbers, count, surplus in source.database.rows(
                f"""SELECT page_id, {value} AS value, min(_row, 5), count(*),
                    sum(count(*) - 1) OVER ()
                FROM {grouping.rows} WHERE {key} IN (FROM {suspects})
                GROUP BY _scope, page_id, value HAVING count(*) > 1 ORDER BY min(_row) LIMIT 1"""
            ):
                repeats[value] = Repeat(page, repeated, source.name_rows(numbers, count), surplus)
    return repeats


def _twice(hashes: Array) -> Array:
    hashes.sort()
    repeated: Array = hashes[1:][hashes[1:] == hashes[:-1]]
    return repeated
