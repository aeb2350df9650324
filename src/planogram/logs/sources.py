"""Files, folders, globs and frames as one table of raw cells."""

import glob
import os
import re
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate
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
from planogram.logs.findings import Finding
from planogram.logs.limits import MAX_COLUMNS
from planogram.logs.names import folded, listing
from planogram.logs.options import METADATA_KEY, FileFormat, ReadOptions

_PARQUET = (".parquet", ".pq", ".parq")
_JSON = (".jsonl", ".ndjson", ".json")
_DELIMITED = (".csv", ".tsv", ".tab")
_UNREADABLE = (".xlsx", ".xls", ".ods", ".zip", ".7z", ".pkl", ".pickle", ".feather", ".arrow")
_LARGE_BYTES = 256 << 20  # of cells, once unpacked
_PACKING = 6  # about how much Parquet and gzip shrink a log
_MAX_VIEWED_FILES = 16  # planning a query over more costs more than copying them
_SAMPLED_VALUES = 400
_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


class _Part(NamedTuple):
    """One file or frame, readable in SQL."""

    relation: str
    row_number: str
    cells: dict[str, str]  # header -> SQL
    size: int
    recorded: ReadOptions = ReadOptions()


@dataclass
class Source:
    """A table's cells, in `relation` as `_row` and one column of a made-up name per header."""

    database: Database
    relation: str
    fields: dict[str, str]  # header -> column of `relation`
    types: dict[str, str]  # column of `relation` -> SQL type
    label: str
    files: list[Path]
    offsets: list[int]  # each file's first row, then the number of rows
    recorded: ReadOptions  # what the importer or server that wrote it said
    format: FileFormat
    path: Path | None
    from_server: bool
    findings: tuple[Finding, ...] = ()
    _samples: dict[str, dict[str, int]] = field(default_factory=dict)
    _heads: dict[str, list[str]] = field(default_factory=dict)

    def sample(self, column: str) -> dict[str, int]:
        """Some distinct values of a column with their counts, whatever the order of its rows."""
        if column not in self._samples:
            self._samples[column] = dict(
                self.database.rows(
                    f"""SELECT {column}::VARCHAR AS value, count(*) FROM {self.relation}
                    WHERE value <> '' GROUP BY value ORDER BY hash(value) LIMIT {_SAMPLED_VALUES}"""
                )
            )
        return self._samples[column]

    def head(self, column: str) -> list[str]:
        """A column's first few values."""
        if column not in self._heads:
            query = f"SELECT {column}::VARCHAR AS value FROM {self.relation} WHERE value <> ''"
            self._heads[column] = [value for (value,) in self.database.rows(f"{query} LIMIT 20")]
        return self._heads[column]

    def name_rows(self, rows: list[int], total: int) -> str:
        """Say where some of `total` faulty rows are, counting from 1 below the header."""
        places = []
        for row in rows:
            part = bisect_right(self.offsets, row) - 1
            inside = f" of {self.files[part].name}" if len(self.files) > 1 else ""
            places.append(f"{row - self.offsets[part] + 1}{inside}")
        more = f" and {total - len(rows):,} more" if total > len(rows) else ""
        return f"row{'s' * (total > 1)} {', '.join(places)}{more}"

    def rows_where(self, condition: str, relation: str | None = None) -> tuple[str, int] | None:
        """Name the rows that meet `condition`, and give the first; None if there are none."""
        total, rows = self.database.row(
            f"SELECT count(*), min(_row, 5) FROM {relation or self.relation} WHERE {condition}"
        )
        return (self.name_rows(rows, total), rows[0]) if total else None

    def cell(self, column: str, row: int) -> str | None:
        text: str | None = self.database.value(
            f"SELECT {column}::VARCHAR FROM {self.relation} WHERE _row = {row}"
        )
        return text


def open_source(
    given: Any, file_format: FileFormat, database: Database | None = None, what: str = "log"
) -> Source:
    """Open a path or a frame, in `database` or a new one."""
    files: list[Path] = []
    from_server = False
    if not isinstance(given, str | os.PathLike):
        table = _as_arrow(given, what)
        database = database or Database(large=table.nbytes > _LARGE_BYTES)
        label = f"The {what}"
        with blaming(f"the {what}", "Convert that column to text or numbers."):
            parts = [_stage_frame(database, table, label)]
    elif from_server := decisions.is_decision_log(Path(given)):
        label = str(given)
        database = database or Database()
        parts = [_stage_decisions(database, Path(given))]
    else:
        label = str(given)
        files = find_files(given, _PARQUET + _JSON + _DELIMITED)
        database = database or Database(large=is_large(files))
        parts = [_stage_file(database, file, Path(given), file_format) for file in files]
    offsets = [0, *accumulate(part.size for part in parts)]
    if not offsets[-1]:
        raise InputError(f"{label} is empty: it has no rows. Check the export that wrote it.")
    fields, query = _union(parts, offsets)
    _check_header(list(fields), label)
    copied = len(parts) > _MAX_VIEWED_FILES and not database.large
    relation = database.table(query) if copied else database.view(query)
    types = database.types(f"FROM {relation}")
    recorded = ReadOptions()
    for part in parts:
        recorded = recorded.over(part.recorded)
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    return Source(
        database,
        relation,
        fields,
        types,
        label,
        files,
        offsets,
        recorded,
        file_format,
        path,
        from_server,
    )


def find_files(given: str | os.PathLike[str], suffixes: tuple[str, ...]) -> list[Path]:
    """The file, the folder's files with those suffixes, or the glob's matches, in natural order."""
    path = Path(given).expanduser()
    if path.is_file():
        return [path]
    found = []
    for match in [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True)):  # noqa: PTH207
        if match.is_file():
            found.append(match)
        found += [
            file
            for file in match.rglob("*")
            if file.is_file()
            and suffix_of(file) in suffixes
            and not any(part[0] in "._" for part in file.relative_to(match).parts)
        ]
    if not found and path.is_dir():
        raise InputError(f"The folder {given} has no {listing(suffixes)} files. Check the path.")
    if not found:
        raise InputError(f"Cannot find {given}: no such file or folder. Check the path.")
    return sorted(set(found), key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def suffix_of(file: Path) -> str:
    return (file.with_suffix("") if compression_of(file) else file).suffix.lower()


def is_large(files: list[Path]) -> bool:
    packed = [bool(compression_of(file)) or suffix_of(file) in _PARQUET for file in files]
    sizes = [
        file.stat().st_size * _PACKING**small for file, small in zip(files, packed, strict=True)
    ]
    return bool(sum(sizes) > _LARGE_BYTES)


def is_index(header: str) -> bool:
    """Whether this is the name that a frame's row index gets when it is saved."""
    return bool(_INDEX_NAME.fullmatch(header))


def _as_arrow(frame: Any, what: str) -> pa.Table:
    if isinstance(frame, pa.Table):
        return frame
    if hasattr(frame, "select_dtypes"):
        _check_header([str(name) for name in frame.columns], f"The {what}")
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


def _stage_frame(database: Database, table: pa.Table, label: str) -> _Part:
    headers = table.column_names
    _check_header(headers, label)
    if not headers:
        raise InputError(f"{label} is empty: it has no columns.")
    names = [f"c{index}" for index in range(len(headers))]
    with database.borrowing(table.rename_columns(names)) as borrowed:
        staged = database.table(f"FROM {borrowed}")
    cells = dict(zip(headers, names, strict=True))
    return _Part(staged, "rowid", cells, table.num_rows, _recorded(table.schema))


def _stage_decisions(database: Database, path: Path) -> _Part:
    relation = decisions.decision_relation(database.connection, path)
    outcomes = decisions.decision_outcomes(relation)
    staged = database.table(relation.sql_query())
    recorded = ReadOptions(outcomes=outcomes, empty=dict.fromkeys(outcomes, "unknown"))
    cells = {name: quoted(name) for name in relation.columns}
    return _Part(staged, "rowid", cells, _count(database, staged), recorded)


def _stage_file(database: Database, file: Path, root: Path, file_format: FileFormat) -> _Part:
    suffix = suffix_of(file)
    if suffix in _UNREADABLE:
        raise InputError(f"Cannot read {file}. Save it as CSV, TSV, Parquet or JSON Lines.")
    with blaming(file):
        if suffix in _PARQUET:
            part = _stage_parquet(database, file)
        elif suffix in _JSON:
            part = _stage_json(database, file)
        else:
            table, headers = stage_delimited(database, file, file_format.encoding)
            _check_header(headers, str(file))
            cells = {header: f"c{index}" for index, header in enumerate(headers)}
            part = _Part(table, "rowid", cells, _count(database, table))
    # A partitioned folder keeps some columns in its paths, as in layout=grid/part-0.parquet.
    for folder in file.parent.relative_to(root).parts if root in file.parents else ():
        header, is_partition, value = map(unquote, folder.partition("="))
        if is_partition:
            part.cells.setdefault(header, f"nullif({literal(value)}, '__HIVE_DEFAULT_PARTITION__')")
    return part


def _stage_parquet(database: Database, file: Path) -> _Part:
    with pq.ParquetFile(file) as parquet:
        schema, size = parquet.schema_arrow, parquet.metadata.num_rows
    _check_header(schema.names, str(file))
    cells = {header: f"c{index}" for index, header in enumerate(schema.names)}
    path = literal(glob.escape(str(file.absolute())))
    relation = f"read_parquet({path}, hive_partitioning = false) AS p({', '.join(cells.values())})"
    if database.large:
        return _Part(relation, "file_row_number", cells, size, _recorded(schema))
    return _Part(database.table(f"FROM {relation}"), "rowid", cells, size, _recorded(schema))


def _stage_json(database: Database, file: Path) -> _Part:
    """Every value is read as text, so that it is typed by the same rules as a CSV's."""
    arguments = f"""{literal(glob.escape(str(file)))}, hive_partitioning = false,
        format = {"'auto'" if suffix_of(file) == ".json" else "'newline_delimited'"},
        compression = {literal(compression_of(file) or "uncompressed")}"""
    shapes = database.rows(
        f"""SELECT DISTINCT json_keys(json) AS keys FROM read_json_objects({arguments})
        ORDER BY len(keys) DESC, keys"""
    )
    headers = list(dict.fromkeys(key for (keys,) in shapes for key in keys if key))
    _check_header(headers, str(file))
    if not headers:
        return _Part("(SELECT 0 AS rowid LIMIT 0)", "rowid", {}, 0)
    columns = ", ".join(f"{quoted(header)}: 'VARCHAR'" for header in headers)
    cells = {header: f"c{index}" for index, header in enumerate(headers)}
    table = database.table(
        f"""FROM read_json({arguments}, records = true, columns = {{{columns}}})
        AS j({", ".join(cells.values())})"""
    )
    return _Part(table, "rowid", cells, _count(database, table))


def _union(parts: list[_Part], offsets: list[int]) -> tuple[dict[str, str], str]:
    """Line up the parts' columns by name, in whatever order and spelling each has them."""
    fields: dict[str, str] = {}
    selects = []
    for part, offset in zip(parts, offsets, strict=False):
        spelled = {folded(header): header for header in fields if header not in part.cells}
        chosen = [f"{part.row_number} + {offset} AS _row"]
        for header, cell in part.cells.items():
            if is_index(header):
                continue
            known = header if header in fields else spelled.pop(folded(header), header)
            chosen.append(f"{cell} AS {fields.setdefault(known, f'f{len(fields)}')}")
        selects.append(f"SELECT {', '.join(chosen)} FROM {part.relation}")
    return fields, " UNION ALL BY NAME ".join(selects)


def _check_header(headers: list[str], label: str) -> None:
    if len(headers) > MAX_COLUMNS:
        raise InputError(
            f"{label} has {len(headers):,} columns; the limit is {MAX_COLUMNS:,}. "
            "Put an embedding in one column, as a list, and drop the columns that are not needed."
        )
    repeated = [name for name, count in Counter(headers).items() if count > 1 and name]
    if repeated:
        raise InputError(
            f"{label} has more than one column named {repeated[0]!r}. "
            "The first row must be a header that gives each column a name of its own."
        )


def _count(database: Database, table: str) -> int:
    return int(database.value(f"SELECT count(*) FROM {table}"))


def _recorded(schema: pa.Schema) -> ReadOptions:
    text = (schema.metadata or {}).get(METADATA_KEY.encode(), b"{}")
    try:
        return msgspec.json.decode(text, type=ReadOptions)
    except msgspec.DecodeError as error:
        raise InputError(f"The log's metadata is damaged ({error}). Import it again.") from error
