"""Writing a table as it streams, so that the file is either whole or as it was."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from planogram.errors import InputError
from planogram.files import replacing
from planogram.logs.database import Database, literal, quoted
from planogram.logs.delimited import FORMULA_START, compression_of
from planogram.logs.parts import suffix_of

_TEXT_FORMATS = {
    ".csv": "FORMAT csv",
    ".tsv": "FORMAT csv, DELIMITER '\t'",
    ".jsonl": "FORMAT json",
}


def check_output(path: str | Path) -> None:
    """Refuse a name that `write_table` would, before the work that fills it."""
    if Path(path).suffix.lower() != ".parquet" and suffix_of(Path(path)) not in _TEXT_FORMATS:
        raise InputError(f"Cannot write {path}. End its name in .parquet, .csv, .tsv or .jsonl.")


def write_table(table: pa.Table | pa.RecordBatchReader, path: str | Path) -> int:
    """Write Parquet, CSV, TSV or JSON Lines, by the name's ending. Return the number of rows."""
    check_output(path)
    reader = table.to_reader() if isinstance(table, pa.Table) else table
    with replacing(path) as draft:
        if suffix_of(draft) in _TEXT_FORMATS:
            return _write_text(reader, draft)
        rows = 0
        with pq.ParquetWriter(draft, reader.schema) as writer:
            for batch in reader:
                writer.write_batch(batch)
                rows += batch.num_rows
        return rows


def _write_text(reader: pa.RecordBatchReader, path: Path) -> int:
    database, suffix = Database(), suffix_of(path)
    cell = _spreadsheet_cell if suffix != ".jsonl" else lambda name, _: quoted(name)
    try:
        with database.borrowing(reader) as borrowed:
            cells = [
                f"{cell(name, kind)} AS {quoted(name if suffix == '.jsonl' else _inert(name))}"
                for name, kind in database.types(f"FROM {borrowed}").items()
            ]
            options = f"{_TEXT_FORMATS[suffix]}, COMPRESSION {compression_of(path) or 'none'}"
            rows = f"SELECT {', '.join(cells)} FROM {borrowed}"
            return int(database.value(f"COPY ({rows}) TO {literal(path)} ({options})"))
    finally:
        database.close()


def _spreadsheet_cell(name: str, kind: str) -> str:
    """Lists become JSON. Text that could run as a formula gets the apostrophe that stops it."""
    cell = quoted(name)
    if kind.endswith("]"):
        return f"to_json({cell})"
    if not kind.startswith(("VARCHAR", "ENUM")):
        return cell
    text = f"{cell}::VARCHAR"
    risky = f"regexp_matches({text}, {literal(FORMULA_START)})"
    risky += f" AND try_cast({text} AS DOUBLE) IS NULL"
    return f"CASE WHEN {risky} THEN '''' || {text} ELSE {text} END"


def _inert(header: str) -> str:
    return f"'{header}" if re.match(FORMULA_START, header) else header
