"""CSV and TSV files as people save them. DuckDB parses; this finds where the table is."""

import csv
import glob
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import duckdb
import pyarrow as pa

from planogram.errors import InputError
from planogram.logs.database import Database, literal, literals
from planogram.logs.names import folded
from planogram.logs.options import ROLES, STANDARD_OUTCOMES
from planogram.progress import note

# Text that a spreadsheet would run. It is written after an apostrophe, and read without it.
FORMULA_START = r"^'*[-=+@\t\r]"
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 100
_TITLE_ROWS = 20
_STANDARD_NAMES = set(map(folded, (*ROLES, *STANDARD_OUTCOMES)))
# Not "NA" or "None": they are a country and a layout as often as they are missing values.
_NULLS = literals(["", "NULL", "\\N", "n/a", "N/A", "#N/A", "NaN", "<NA>"])
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Dialect:
    separator: str
    skipped: int  # rows above the header, or above the units that follow it
    header: list[str]


def compression_of(path: Path) -> str | None:
    return {".gz": "gzip", ".zst": "zstd"}.get(path.suffix.lower())


def stage_delimited(database: Database, path: Path, encoding: str) -> tuple[str, list[str]]:
    """Copy a file into a table of text columns c0, c1, ...; return it and the header."""
    try:
        dialect = _find_dialect(path, encoding)
        try:
            table = database.table(_query(path, dialect, encoding, strict=True))
        except duckdb.InvalidInputException:
            table = database.table(_query(path, dialect, encoding, strict=False))
            _refuse_ragged_rows(database, table, path, dialect)
    except (UnicodeError, duckdb.InvalidInputException) as error:
        if not isinstance(error, UnicodeError) and "encod" not in str(error):
            raise
        raise InputError(
            f"{path} is not text in the {encoding} encoding. Save it as UTF-8, or name its "
            "encoding: --encoding utf-16 or --encoding latin-1."
        ) from error
    _drop_totals(database, table, path, len(dialect.header))
    return table, dialect.header


def _find_dialect(path: Path, encoding: str) -> Dialect:
    with pa.input_stream(path, compression=compression_of(path)) as stream:
        head = io.BytesIO(stream.read(_HEAD_BYTES))
    text = io.TextIOWrapper(head, "utf-8-sig" if encoding == "utf-8" else encoding)
    cut_short = len(head.getbuffer()) == _HEAD_BYTES
    lines = []
    for line in islice(text, _HEAD_ROWS):
        lines.append(line)
        if cut_short and head.tell() > _HEAD_BYTES // 2:
            break
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty. Check the export that wrote it.")
    if "\0" in lines[0]:
        raise UnicodeError
    return max((_try(separator, lines) for separator in _SEPARATORS), key=lambda fit: fit[0])[1]


def _try(separator: str, lines: list[str]) -> tuple[tuple[bool, int, int], Dialect]:
    """How well `separator` makes a table of `lines`, and that table's header."""
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        rows = [[line] for line in lines]
    at = _header_row(rows)
    header = [cell.strip() for cell in rows[at]]
    agreeing = sum(len(row) == len(header) for row in rows[at:])
    skipped = at + _starts_with_units(rows[at + 1 :])
    return (len(header) > 1, agreeing - at, len(header)), Dialect(separator, skipped, header)


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has gaps, and words only where every later row has a number."""
    if len(rows) < 2 or all(rows[0]) or not any(rows[0]):
        return False
    return all(
        not re.search(r"\d", cell)
        and all(re.match(r"[-+]?\d|$", value) for value in below)
        and any(below)
        for cell, *below in zip_longest(*rows, fillvalue="")
        if cell
    )


def _header_row(rows: list[list[str]]) -> int:
    """The first row that has standard names, or else the first that is as full as the data.

    A title may be padded to the table's width, but only a header names every column.
    """
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        if len(_STANDARD_NAMES.intersection(map(folded, row))) > 1:
            return at
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells)
    width = max(widths, key=lambda width: (widths[width] * (width > 1), width), default=1)
    for at, (row, cells) in enumerate(zip(rows, filled, strict=True)):
        unnamed_index = cells > 1 and not row[0].strip()
        if cells + unnamed_index >= max(filled) or cells == len(row) >= max(3, width - 1):
            return at
    return 0


def _query(path: Path, dialect: Dialect, encoding: str, *, strict: bool) -> str:
    """The lenient reader takes mixed line ends and blank lines, but runs on one thread."""
    names = [f"c{index}" for index in range(len(dialect.header))]
    columns = ", ".join(f"{name}: 'VARCHAR'" for name in names + ["extra"] * (not strict))
    leniency = "" if strict else ", strict_mode = false, null_padding = true, parallel = false"
    parsed = f"""read_csv({literal(glob.escape(str(path)))}, auto_detect = false, header = true,
        skip = {dialect.skipped}, sep = {literal(dialect.separator)}, quote = '"', escape = '"',
        columns = {{{columns}}}, nullstr = chr(1), encoding = {literal(encoding)},
        compression = {literal(compression_of(path) or "none")}, hive_partitioning = false
        {leniency})"""
    trimmed = [f"{_tidied(name)} AS {name}" for name in names]
    cleaned = [
        f"CASE WHEN strlen({name}) > 4 OR NOT list_contains({_NULLS}, {name}) THEN {name} END"
        f" AS {name}"
        for name in names
    ]
    if not strict:
        trimmed.append(f"{names[-1]} IS NULL OR trim(coalesce(extra, '')) <> '' AS ragged")
        cleaned.append("ragged")
    # Files that were joined end to end repeat their header.
    repeats_header = " AND ".join(
        f"{name} IS NOT DISTINCT FROM {literal(title)}"
        for name, title in islice(zip(names, dialect.header, strict=True), 1, 8)
    )
    return f"""SELECT {", ".join(cleaned)} FROM (SELECT {", ".join(trimmed)} FROM {parsed})
        WHERE CASE WHEN {names[0]} = '' THEN concat({", ".join(names)}) <> ''
            ELSE NOT ({repeats_header or "false"}) AND {names[0]} NOT LIKE '```%' END"""


def _tidied(cell: str) -> str:
    escaped = f"starts_with({cell}, '''') AND regexp_matches({cell}[2:], {literal(FORMULA_START)})"
    return f"nfc_normalize(CASE WHEN {escaped} THEN {cell}[2:] ELSE trim({cell}) END)"


def _refuse_ragged_rows(database: Database, table: str, path: Path, dialect: Dialect) -> None:
    count, first = database.row(f"SELECT count(*), min(rowid) FROM {table} WHERE ragged")
    if count:
        raise InputError(
            f"{path}: row {first + 1:,} does not have the header's {len(dialect.header)} cells "
            f"({count:,} such rows). The file may be cut short, or a value may hold a bare "
            f"{dialect.separator!r} or quote. Export it again with such values in quotes."
        )


def _drop_totals(database: Database, table: str, path: Path, width: int) -> None:
    last = f"{table} WHERE rowid = (SELECT count(*) - 1 FROM {table})"
    for row in database.rows(f"SELECT * FROM {last}"):
        if (row[0] or "").casefold().rstrip(":") in _TOTALS and None in row[:width]:
            note(f"Left out the row of totals at the end of {path}.")
            database.run(f"DELETE FROM {last}")
