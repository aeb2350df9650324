"""Which feature columns a model reads, and where each lies in a record."""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, group_of, offsets_of, run_starts
from planogram.features import cells
from planogram.logs.limits import SHARD_ROWS
from planogram.logs.options import Kind

MAX_LIST_ENTRIES = 12
MAX_WORDS = 16
_LARGEST = 1e30  # beyond this a number stands for "none", and float32 arithmetic would overflow
_FIELD_OF: dict[Kind, str] = {
    "number": "numbers",
    "date": "numbers",
    "vector": "vectors",
    "category": "tokens",
    "list": "tokens",
    "text": "tokens",
}


class Column(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    width: int = 1  # entries kept of a list, text or vector


class Block(msgspec.Struct, frozen=True, dict=True):
    """The columns of one level, page or item, packed in `numbers`, `vectors` and `tokens`."""

    columns: tuple[Column, ...] = ()

    @cached_property
    def spans(self) -> dict[str, list[tuple[Column, slice]]]:
        """For each record field, its columns and where they lie in it."""
        spans = {}
        for field in ("numbers", "vectors", "tokens"):
            held = [column for column in self.columns if _FIELD_OF[column.kind] == field]
            ends = accumulate(column.width for column in held)
            spans[field] = [
                (c, slice(end - c.width, end)) for c, end in zip(held, ends, strict=True)
            ]
        return spans

    @cached_property
    def token_columns(self) -> Array:
        """For each place in `tokens`, the index of its column among the token columns."""
        return group_of(np.array([column.width for column, _ in self.spans["tokens"]], np.int64))

    def names(self, field: str) -> list[str]:
        return [column.name for column, _ in self.spans[field]]

    def fields(self) -> Iterator[tuple[str, str, tuple[int]]]:
        for field, spans in self.spans.items():
            width = sum(column.width for column, _ in spans)
            yield field, "u4" if field == "tokens" else "f4", (width,)

    def read_table(self, records: Array, table: pa.Table) -> Iterator[tuple[Array, Array | float]]:
        """Each column's place in `records`, and the values that belong there."""
        for field, spans in self.spans.items():
            for column, span in spans:
                if column.name in table.column_names:
                    values = _read(table[column.name].combine_chunks(), column)
                    yield records[field][:, span], values if field == "tokens" else _sane(values)
                elif field != "tokens":
                    yield records[field][:, span], np.nan

    def fill_from_values(self, records: Array, rows: Sequence[Mapping[str, Any]]) -> None:
        with np.errstate(over="ignore"):
            for field, spans in self.spans.items():
                for column, span in spans:
                    name = column.name
                    records[field][:, span] = _convert([row.get(name) for row in rows], column)
        for field in ("numbers", "vectors"):
            records[field] = _sane(records[field])


class Columns(msgspec.Struct, frozen=True, dict=True):
    """Everything that a model reads from a log."""

    context: Block
    item: Block
    outcomes: tuple[str, ...]

    @classmethod
    def infer(
        cls,
        sample: pa.Table,
        kinds: Mapping[str, Kind],
        outcomes: Sequence[str],
        of_items: Container[str] = (),
    ) -> "Columns":
        """Sort features by level: one that never varies within a page is context."""
        first_row = run_starts(sample["_first"].to_numpy())
        context: list[Column] = []
        item: list[Column] = []
        for name, kind in kinds.items():
            values = sample[name].combine_chunks()
            column = Column(name, kind, _width(values, kind))
            read = np.nan_to_num(_read(values, column), nan=np.inf)
            is_context = name not in of_items and np.array_equal(read, read[first_row])
            (context if is_context else item).append(column)
        return cls(Block(tuple(context)), Block(tuple(item)), tuple(outcomes))

    @property
    def kinds(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.context.columns + self.item.columns}

    @property
    def shard_rows(self) -> int:
        """How many rows to read at once: fewer when they are wide."""
        return min(SHARD_ROWS, (96 << 20) // self.row_dtype.itemsize)

    @cached_property
    def page_dtype(self) -> np.dtype[Any]:
        return np.dtype(
            [
                ("owner", "u8"),  # whose history this page is in
                ("session", "u8"),
                ("key", "u8"),  # cells.page_key
                ("time", "f8"),  # epoch seconds; NaN in a log without timestamps
                ("size", "i4"),  # rows
                ("layout", "u4"),  # cells.as_token of the layout shown
                ("randomized", "?"),
                *self.context.fields(),
            ],
            align=True,
        )

    @cached_property
    def row_dtype(self) -> np.dtype[Any]:
        per_outcome = (len(self.outcomes),)
        return np.dtype(
            [
                ("item", "u8"),  # MISSING on a row that stands for the page itself
                ("hidden_at", "f8"),  # when it was known not to be shown: inf never, -inf always
                ("arrival", "f8", per_outcome),  # -inf: just after the page
                ("first", "f4", per_outcome),  # the amount that arrived then; history reads this
                ("outcomes", "f4", per_outcome),  # the final amount, NaN if unknown; the label
                ("slot", "i2"),  # from 1; 0 if it has none
                ("initial", "i2"),  # from 1; 0 if unknown
                ("shown", "?"),  # in the end; history reads `hidden_at`
                *self.item.fields(),
            ],
            align=True,
        )


NO_COLUMNS = Columns(Block(), Block(), ())  # enough to tell pages apart


def hashed(values: pa.Array, hash_one: Any, dtype: str) -> Array:
    """Hash a text column, each distinct value once."""
    coded = pc.dictionary_encode(values)
    distinct = coded.dictionary.to_pylist()
    hashes = np.array([*map(hash_one, distinct), cells.MISSING], dtype)
    result: Array = hashes.take(coded.indices.fill_null(len(distinct)).to_numpy())
    return result


def seconds(values: pa.Array | pa.ChunkedArray) -> Array:
    """A timestamp column as epoch seconds, NaN where null."""
    result: Array = values.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    return result


def _width(values: pa.Array, kind: Kind) -> int:
    if kind == "text":
        longest = pc.max(pc.count_substring(values, " ")).as_py() or 0
        return min(longest + 2, MAX_WORDS)
    if kind not in ("list", "vector"):
        return 1
    longest = pc.max(pc.list_value_length(values)).as_py() or 1
    return longest if kind == "vector" else min(longest, MAX_LIST_ENTRIES)


def _read(values: pa.Array, column: Column) -> Array:
    """A log's column as [row, width]."""
    match column.kind:
        case "number":
            return values.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)[:, None]  # type: ignore[no-any-return]
        case "date":
            return np.asarray(cells.days(seconds(values)))[:, None]
        case "category":
            return hashed(values, cells.as_token, "u4")[:, None]
        case "text":
            coded = pc.dictionary_encode(values.fill_null(""))
            return _convert(coded.dictionary.to_pylist(), column)[coded.indices.to_numpy()]  # type: ignore[no-any-return]
    sizes = pc.list_value_length(values).fill_null(0).to_numpy()
    if column.kind == "vector" and np.isin(sizes, (0, column.width)).all():
        vectors = np.full((len(values), column.width), np.nan, "f4")
        vectors[sizes > 0] = (
            values.flatten().to_numpy(zero_copy_only=False).reshape(-1, column.width)
        )
        return vectors
    row = group_of(sizes)
    place = np.arange(len(row)) - offsets_of(sizes)[row]
    if column.kind == "list":
        entries = hashed(values.flatten(), cells.as_token, "u4")
        packed = np.zeros((len(values), column.width), "u4")
    else:
        entries = values.flatten().to_numpy(zero_copy_only=False)
        packed = np.full((len(values), column.width), np.nan, "f4")
    kept = place < column.width
    packed.reshape(-1)[(row * column.width + place)[kept]] = entries[kept]
    return packed


def _convert(values: list[Any], column: Column) -> Array:
    """Python values as [row, width]."""
    width = column.width
    packed: list[Any]
    match column.kind:
        case "number":
            packed = [v if type(v) is float else cells.as_number(v) for v in values]
        case "date":
            packed = list(map(cells.as_days, values))
        case "category":
            packed = list(map(cells.as_token, values))
        case "text":
            packed = [cells.words("" if v is None else cells.as_text(v), width) for v in values]
        case "list":
            packed = [
                cells.MISSING if v is None else cells.as_token(v) for v in _flat(values, width)
            ]
        case "vector":
            packed = list(map(cells.as_number, _flat(values, width)))
    dtype = "u4" if _FIELD_OF[column.kind] == "tokens" else "f8"
    return np.array(packed, dtype).reshape(len(values), width)


def _flat(values: list[Any], width: int) -> list[Any]:
    """Lists end to end, each cut or padded to `width`."""
    flat: list[Any] = [None] * (len(values) * width)
    for start, value in zip(range(0, len(flat), width), values, strict=True):
        entries = value[:width] if isinstance(value, list) else [value]
        flat[start : start + len(entries)] = entries
    return flat


def _sane(numbers: Array) -> Array:
    is_sentinel = abs(numbers) > _LARGEST
    return np.where(is_sentinel, np.nan, numbers) if is_sentinel.any() else numbers
