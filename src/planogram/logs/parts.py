"""One file or frame made readable in SQL, and several of them as one table."""

import glob
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from planogram.errors import InputError
from planogram.logs import decisions
from planogram.logs.database import Database, blaming, literal, quoted
from planogram.logs.delimited import compression_of, stage_delimited
from planogram.logs.limits import MAX_COLUMNS
from planogram.logs.names import folded
from planogram.logs.options import METADATA_KEY, FileFormat, ReadOptions

PARQUET = (".parquet", ".pq", ".parq")
JSON = (".jsonl", ".ndjson", ".json")
DELIMITED = (".csv", ".tsv", ".tab")
_UNREADABLE = (".xlsx", ".xls", ".ods", ".zip", ".7z", ".pkl", ".pickle", ".feather", ".arrow")
_STAGED_ROWS = 100_000  # from here on, scanning a Parquet file again beats loading it once
_MAX_SCANS = 4
_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
_NUMERIC = re.compile(r"FLOAT|DOUBLE|U?(TINY|SMALL|BIG)?INT(EGER)?")


class Part(NamedTuple):
    """One file or frame, readable in SQL."""

    relation: str
    row_number: str
    cells: dict[str, str]  # header -> SQL
    size: int
    recorded: ReadOptions = ReadOptions()


def suffix_of(file: Path) -> str:
    return (file.with_suffix("") if compression_of(file) else file).suffix.lower()


def is_json_array(file: Path) -> bool:
    """Whether a file is one array of records, rather than a record to a line."""
    with pa.input_stream(file, compression=compression_of(file)) as stream:
        return bool(stream.read(256).lstrip().startswith(b"["))


def as_arrow(frame: Any, what: str) -> pa.Table:
    if isinstance(frame, pa.Table):
        return frame
    if hasattr(frame, "select_dtypes"):
        check_header([str(name) for name in frame.columns], f"The {what}")
        # In pandas one odd cell makes a column of mixed objects, which Arrow refuses.
        mixed = [name for name in frame.select_dtypes("O", "string") if _is_mixed(frame[name])]
        frame = frame.astype(dict.fromkeys(mixed, "string")) if mixed else frame
    try:
        return pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"The {what} must be a path or a pandas, Polars or Arrow frame; "
            f"this {type(frame).__name__} is not one that Arrow can read ({error})."
        ) from error


def _is_mixed(values: Any) -> bool:
    try:
        pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return True
    return False


def stage_frame(database: Database, table: pa.Table, label: str) -> Part:
    headers = table.column_names
    check_header(headers, label)
    if not headers:
        raise InputError(f"{label} is empty: it has no columns.")
    names = [f"c{index}" for index in range(len(headers))]
    columns = [c.cast(pa.float32()) if c.type == pa.float16() else c for c in table.columns]
    with database.borrowing(pa.table(columns, names=names)) as borrowed:
        staged = database.table(f"FROM {borrowed}")
    return Part(staged, "rowid", _cells(table.schema), table.num_rows, _recorded(table.schema))


def stage_decisions(database: Database, path: Path) -> Part:
    relation = decisions.decision_relation(database.connection, path)
    outcomes = decisions.decision_outcomes(relation)
    staged = database.table(relation.sql_query())
    recorded = ReadOptions(outcomes=outcomes, empty=dict.fromkeys(outcomes, "unknown"))
    cells = {name: quoted(name) for name in relation.columns}
    return Part(staged, "rowid", cells, _count(database, staged), recorded)


def stage_file(database: Database, file: Path, root: Path, file_format: FileFormat) -> Part:
    suffix = suffix_of(file)
    if suffix in _UNREADABLE:
        raise InputError(f"Cannot read {file}. Save it as CSV, TSV, Parquet or JSON Lines.")
    with blaming(file):
        if suffix in PARQUET:
            part = _stage_parquet(database, file)
        elif suffix in JSON:
            part = _stage_json(database, file)
        else:
            table, headers = stage_delimited(database, file, file_format.encoding)
            check_header(headers, str(file))
            cells = {header: f"c{index}" for index, header in enumerate(headers)}
            part = Part(table, "rowid", cells, _count(database, table))
    # A partitioned folder keeps some columns in its paths, as in layout=grid/part-0.parquet.
    for folder in file.parent.relative_to(root).parts if root in file.parents else ():
        header, is_partition, value = map(unquote, folder.partition("="))
        if is_partition:
            part.cells.setdefault(header, f"nullif({literal(value)}, '__HIVE_DEFAULT_PARTITION__')")
    return part


def _stage_parquet(database: Database, file: Path) -> Part:
    with pq.ParquetFile(file) as parquet:
        schema, size = parquet.schema_arrow, parquet.metadata.num_rows
        groups = [parquet.metadata.row_group(at).num_rows for at in range(parquet.num_row_groups)]
    check_header(schema.names, str(file))
    cells, names = _cells(schema), ", ".join(f"c{index}" for index in range(len(schema)))
    is_staged = size < _STAGED_ROWS and not database.large
    # The log must outlive a change to its file; only a large one is not worth a copy.
    read = file if is_staged or database.large else database.copy_of(file)
    path = literal(glob.escape(str(read.absolute())))
    relation = f"read_parquet({path}, hive_partitioning = false) AS p({names})"
    if is_staged:
        return Part(database.table(f"FROM {relation}"), "rowid", cells, size, _recorded(schema))
    # DuckDB gives a row group to one thread, and pandas writes a million rows to a group.
    scans = min(round(database.threads * max(groups, default=0) / max(size, 1)), _MAX_SCANS)
    if scans > 1:
        relation = " UNION ALL ".join(
            f"""SELECT *, file_row_number FROM {relation} WHERE file_row_number
            BETWEEN {size * scan // scans} AND {size * (scan + 1) // scans - 1}"""
            for scan in range(scans)
        )
        relation = f"({relation})"
    return Part(relation, "file_row_number", cells, size, _recorded(schema))


def _stage_json(database: Database, file: Path) -> Part:
    """Every value is read as text, so that it is typed by the same rules as a CSV's."""
    arguments = f"""{literal(glob.escape(str(file)))}, hive_partitioning = false,
        format = {"'array'" if is_json_array(file) else "'newline_delimited'"},
        compression = {literal(compression_of(file) or "uncompressed")}"""
    shapes = database.rows(
        f"""SELECT DISTINCT json_keys(json) AS keys FROM read_json_objects({arguments})
        ORDER BY len(keys) DESC, keys"""
    )
    headers = list(dict.fromkeys(key for (keys,) in shapes for key in keys if key))
    check_header([header.lower() for header in headers], str(file))
    if not headers:
        return Part("(SELECT 0 AS rowid LIMIT 0)", "rowid", {}, 0)
    columns = ", ".join(f"{quoted(header)}: 'VARCHAR'" for header in headers)
    cells = {header: f"c{index}" for index, header in enumerate(headers)}
    table = database.table(
        f"""FROM read_json({arguments}, records = true, columns = {{{columns}}})
        AS j({", ".join(cells.values())})"""
    )
    return Part(table, "rowid", cells, _count(database, table))


def unite(database: Database, parts: list[Part]) -> tuple[dict[str, str], list[dict[str, str]]]:
    """Line up the parts' columns by name, in whatever order, spelling and type each has them.

    Return each header's field, and for each part the SQL of the fields that it has.
    """
    fields: dict[str, str] = {}
    selections, offset = [], 0
    for part in parts:
        spelled = {folded(header): header for header in fields if header not in part.cells}
        chosen = {"_row": f"{part.row_number} + {offset}"}
        for header, cell in part.cells.items():
            if not _INDEX_NAME.fullmatch(header):
                known = header if header in fields else spelled.pop(folded(header), header)
                chosen[fields.setdefault(known, f"f{len(fields)}")] = cell
        selections.append(chosen)
        offset += part.size
    if len(parts) > 1:
        _reconcile(database, parts, selections)
    return fields, selections


def union(parts: list[Part], selections: list[dict[str, str]], only: str | None = None) -> str:
    """The query for all of `unite`'s fields, or for `only` one."""
    if only:
        selections = [{only: cells.get(only, "NULL")} for cells in selections]
    return " UNION ALL BY NAME ".join(map(_select, parts, selections))


def _select(part: Part, cells: dict[str, str]) -> str:
    chosen = ", ".join(f"{sql} AS {name}" for name, sql in cells.items())
    return f"SELECT {chosen} FROM {part.relation}"


def _reconcile(database: Database, parts: list[Part], selections: list[dict[str, str]]) -> None:
    """Where files disagree on a column's type, read it as text in all of them."""
    types = [database.types(query) for query in map(_select, parts, selections)]
    for name in {name for cells in selections for name in cells}:
        typed = [
            (cells, kinds[name])
            for cells, kinds in zip(selections, types, strict=True)
            if cells.get(name, "NULL") != "NULL"
        ]
        if len({"number" if _NUMERIC.fullmatch(kind) else kind for _, kind in typed}) > 1:
            for cells, kind in typed:
                text = (
                    f"{f'to_json({cells[name]})' if kind.endswith(']') else cells[name]}::VARCHAR"
                )
                cells[name] = rf"regexp_replace({text}, '\.0$', '')" if kind == "DOUBLE" else text


def check_header(headers: list[str], label: str) -> None:
    if len(headers) > MAX_COLUMNS:
        raise InputError(
            f"{label} has {len(headers):,} columns; the limit is {MAX_COLUMNS:,}. "
            "Put an embedding in one column, as a list, and drop the columns that are not needed."
        )
    repeated = [name for name, count in Counter(headers).items() if count > 1 and name]
    if repeated:
        raise InputError(
            f"{label} has more than one column named {repeated[0]!r}. "
            "Give each column a name of its own, in a header above the rows."
        )


def _cells(schema: pa.Schema) -> dict[str, str]:
    """A column that is empty has no type, and must not pass for one of integers."""
    return {
        column.name: "NULL" if pa.types.is_null(column.type) else f"c{index}"
        for index, column in enumerate(schema)
    }


def _count(database: Database, table: str) -> int:
    return int(database.value(f"SELECT count(*) FROM {table}"))


def _recorded(schema: pa.Schema) -> ReadOptions:
    text = (schema.metadata or {}).get(METADATA_KEY.encode(), b"{}")
    try:
        return msgspec.json.decode(text, type=ReadOptions)
    except msgspec.DecodeError as error:
        raise InputError(f"The log's metadata is damaged ({error}). Import it again.") from error
