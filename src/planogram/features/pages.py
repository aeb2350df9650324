"""Pages as two record arrays: what a shard of a log and a server's state have in common."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, group_of, offsets_of, ranges
from planogram.errors import InputError
from planogram.features import cells
from planogram.features.columns import Columns, hashed, seconds
from planogram.logs.sorted_rows import FIRST_AMOUNT

HISTORY_PAGES = 32  # how far back a page's own features look
CONTEXT_PAGES = 16  # how many earlier pages, each with its own features, a network may read
KEPT_PAGES = HISTORY_PAGES + CONTEXT_PAGES  # so this many decide a prediction
_MAX_AMOUNT = 1e18
_CACHE_BYTES = 800_000
Fields = Iterator[tuple[Array, Array | float]]  # a field of some records, and its values


@dataclass(frozen=True)
class Pages:
    """Pages by owner and then time, and their rows in upstream order. `Columns` has the fields."""

    pages: Array
    rows: Array

    def __len__(self) -> int:
        return len(self.pages)

    @cached_property
    def offsets(self) -> Array:
        return offsets_of(self.pages["size"])

    @cached_property
    def page_of_row(self) -> Array:
        return group_of(self.pages["size"])

    @classmethod
    def from_shard(cls, shard: pa.Table, columns: Columns) -> "Pages":
        starts = np.flatnonzero(shard["_first"].to_numpy())
        pages = np.zeros(len(starts), columns.page_dtype)
        pages["size"] = np.diff(starts, append=len(shard))
        _fill(pages, _page_fields(pages, shard, starts, columns))
        rows = np.zeros(len(shard), columns.row_dtype)
        _fill(rows, _row_fields(rows, shard, columns))
        return cls(pages, rows)

    @classmethod
    def from_request(
        cls,
        columns: Columns,
        *,
        owner: str,
        session_id: str,
        page_id: str,
        time: float,
        context: Mapping[str, Any],
        items: Sequence[Mapping[str, Any]],
    ) -> "Pages":
        """One page that is not yet decided. Its last row stands for the page itself."""
        page = np.zeros(1, columns.page_dtype)
        page["owner"] = cells.hash_id(owner)
        page["session"] = cells.hash_id(session_id)
        page["key"] = cells.page_key(session_id, page_id)
        page["time"] = time
        page["size"] = len(items) + 1
        columns.context.fill_from_values(page, [context])

        rows = np.zeros(len(items) + 1, columns.row_dtype)
        rows["hidden_at"], rows["shown"] = np.inf, True
        rows["arrival"] = -np.inf
        candidates = rows[:-1]
        candidates["item"] = [cells.hash_id(item["item_id"]) for item in items]
        candidates["initial"] = candidates["slot"] = np.arange(1, len(items) + 1)
        columns.item.fill_from_values(candidates, items)
        return cls(page, rows)

    @classmethod
    def concat(cls, parts: Sequence["Pages"]) -> "Pages":
        if len(parts) == 1:
            return parts[0]
        return cls(_join([part.pages for part in parts]), _join([part.rows for part in parts]))

    def take(self, index: Array) -> "Pages":
        """The pages at `index`, with their rows."""
        rows = ranges(self.offsets[index], self.pages["size"][index])
        return Pages(take_records(self.pages, index), take_records(self.rows, rows))

    def between(self, start: int, stop: int) -> "Pages":
        """A view of consecutive pages."""
        return Pages(self.pages[start:stop], self.rows[self.offsets[start] : self.offsets[stop]])

    def candidates(self) -> "Pages":
        """The same pages without the rows that stand for a page itself."""
        is_item = self.rows["item"] != cells.MISSING
        if is_item.all():
            return self
        pages = take_records(self.pages, np.arange(len(self)))
        pages["size"] = np.bincount(self.page_of_row[is_item], minlength=len(self))
        return Pages(pages, take_records(self.rows, np.flatnonzero(is_item)))

    def fingerprints(self) -> Array:
        """What tells a page from another log's page that happens to have the same ids."""
        items = np.zeros(len(self.rows) + 1, "u8")
        self.rows["item"].cumsum(out=items[1:])
        micros = np.nan_to_num(self.pages["time"] * 1e6).round().astype("i8").view("u8")
        prints: Array = self.pages["key"] + np.diff(items[self.offsets]) + micros
        return prints


def take_records(records: Array, index: Array) -> Array:
    """`records[index]`, several times faster: NumPy copies records field by field."""
    taken: Array = opaque(records).take(index).view(records.dtype)
    return taken


def _page_fields(pages: Array, shard: pa.Table, starts: Array, columns: Columns) -> Fields:
    wanted = {"_owner", "session_id", "page_id", "timestamp", "randomized", "layout"}
    wanted |= {column.name for column in columns.context.columns}
    heads = shard.select([name for name in shard.column_names if name in wanted]).take(starts)
    separator = pa.scalar(cells.KEY_SEPARATOR, heads["page_id"].type)  # string or large_string
    keys = pc.binary_join_element_wise(heads["session_id"], heads["page_id"], separator)
    yield pages["owner"], _ids(heads["_owner"])
    yield pages["session"], _ids(heads["session_id"])
    yield pages["key"], _ids(keys)
    yield pages["time"], seconds(heads["timestamp"])
    yield pages["randomized"], heads["randomized"].to_numpy()
    if "layout" in shard.column_names:
        yield pages["layout"], hashed(heads["layout"].combine_chunks(), cells.as_token, "u4")
    yield from columns.context.read_table(pages, heads)


def _row_fields(rows: Array, shard: pa.Table, columns: Columns) -> Fields:
    shown, hidden_at = shard["shown"].to_numpy(), _when(shard, "hidden_at")
    yield rows["item"], _ids(shard["item_id"])
    yield rows["slot"], shard["position"].to_numpy()
    yield rows["initial"], shard["initial_position"].to_numpy()
    yield rows["shown"], shown
    yield rows["hidden_at"], np.where(shown & (hidden_at == -np.inf), np.inf, hidden_at)
    for index, name in enumerate(columns.outcomes):
        yield rows["arrival"][:, index], _when(shard, f"{name}_at")
        if name not in shard.column_names:
            yield rows["outcomes"][:, index], np.nan
            continue
        first = FIRST_AMOUNT + name if FIRST_AMOUNT + name in shard.column_names else name
        amounts = pc.fill_null(shard[first], 0.0).to_numpy()
        if (abs(amounts) > _MAX_AMOUNT).any():
            raise InputError(
                f"Outcome {name!r} has a value beyond {_MAX_AMOUNT:g}. If that stands for "
                "no value, leave the cell empty."
            )
        yield rows["outcomes"][:, index], shard[name].to_numpy()
        yield rows["first"][:, index], amounts
    yield from columns.item.read_table(rows, shard)


def _fill(records: Array, fields: Fields) -> None:
    """A stretch of records at a time, which stays in cache until all its fields are written."""
    filled = [(into, np.broadcast_to(values, into.shape)) for into, values in fields]
    step = max(_CACHE_BYTES // records.itemsize, 1_000)
    for start in range(0, len(records), step):
        for into, values in filled:
            into[start : start + step] = values[start : start + step]


def _join(parts: Sequence[Array]) -> Array:
    return np.concatenate([opaque(part) for part in parts]).view(parts[0].dtype)


def opaque(records: Array) -> Array:
    return records.view(f"V{records.itemsize}")


def _ids(values: pa.ChunkedArray) -> Array:
    return hashed(values.combine_chunks(), cells.hash_id, "u8")


def _when(shard: pa.Table, name: str) -> Array | float:
    if name not in shard.column_names:
        return -np.inf
    return np.nan_to_num(seconds(shard[name]), nan=-np.inf)
