"""A source's cells converted to their kinds, accounting for each that would not convert."""

from collections.abc import Iterable

from planogram.errors import InputError
from planogram.logs.cells import Cells
from planogram.logs.columns import Column

_EXPECTED = {
    "number": "a number",
    "date": "a time such as 2024-01-31T14:05:00Z, or an epoch number",
    "list": 'a JSON array such as ["a", "b"]',
    "vector": "a JSON array of numbers",
}


def convert(cells: Cells, columns: Iterable[Column]) -> tuple[str, list[str]]:
    """A table of `_row` and each column's field, and a note on each feature with odd cells.

    An odd cell is a missing value in a feature, and is refused in any other column.
    """
    source = cells.source
    columns = list(columns)
    chosen = ["_row", *(f"{column.sql} AS {column.field}" for column in columns)]
    parsed = [c for c in columns if c.kind in _EXPECTED and cells.may_not_be(c.header, c.kind)]
    query = f"SELECT {', '.join(chosen)} FROM {source.relation}"
    table = source.database.table(query) if parsed else source.database.view(query)
    return table, [
        note for column in _losing(cells, parsed, table) if (note := _odd(cells, column))
    ]


def _losing(cells: Cells, columns: list[Column], table: str) -> list[Column]:
    """The columns that have fewer values after conversion than before."""
    if not columns:
        return []
    source = cells.source
    before = ", ".join(f"count({source.fields[column.header]})" for column in columns)
    after = ", ".join(f"count({column.field})" for column in columns)
    counts = zip(
        columns,
        source.database.row(f"SELECT {before} FROM {source.relation}"),
        source.database.row(f"SELECT {after} FROM {table}"),
        strict=True,
    )
    return [column for column, had, has in counts if has < had]


def _odd(cells: Cells, column: Column) -> str | None:
    source = cells.source
    found = source.rows_where(f"{cells.is_filled(column.header)} AND ({column.sql}) IS NULL")
    if not found:
        return None
    rows, first = found
    example = (source.cell(source.fields[column.header], first) or "")[:60]
    fault = (
        f"{source.label}: column {column.header!r} has {example!r} where "
        f"{_EXPECTED[column.kind or '']} should be ({rows})."
    )
    if column.use != "feature":
        raise InputError(f"{fault} Correct or empty those cells.")
    return f"{fault} Such cells are read as missing; --kind {column.name}=category keeps them."
