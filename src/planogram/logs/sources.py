"""Files, folders, globs and frames as one table of raw cells."""

import glob
import os
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from planogram.errors import InputError
from planogram.logs import decisions
from planogram.logs.database import Database, blaming
from planogram.logs.delimited import compression_of
from planogram.logs.findings import Finding
from planogram.logs.names import listing
from planogram.logs.options import FileFormat, ReadOptions
from planogram.logs.parts import (
    DELIMITED,
    JSON,
    PARQUET,
    as_arrow,
    check_header,
    stage_decisions,
    stage_file,
    stage_frame,
    suffix_of,
    union,
    unite,
)

_LARGE_BYTES = 256 << 20  # of cells, once unpacked
_PACKING = 6  # about how much Parquet and gzip shrink a log
_MAX_VIEWED_FILES = 16  # planning a query over more costs more than copying them
_SAMPLED_VALUES = 400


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
    # Binding all of a wide view for a question about one column is slow, so each has its own.
    alone: dict[str, str]
    findings: tuple[Finding, ...] = ()
    _answers: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)

    @property
    def is_text(self) -> bool:
        """Whether it came from files that have no types of their own."""
        return any(suffix_of(file) not in PARQUET for file in self.files)

    def sample(self, column: str) -> dict[str, int]:
        """Some distinct values of a column with their counts, whatever the order of its rows."""
        return dict(
            self._ask(
                f"""SELECT {column}::VARCHAR AS value, count(*) FROM {self._holding(column)}
                WHERE value <> '' GROUP BY value ORDER BY hash(value) LIMIT {_SAMPLED_VALUES}"""
            )
        )

    def head(self, column: str) -> list[str]:
        """A column's first few values."""
        query = f"SELECT {column}::VARCHAR AS value FROM {self._holding(column)} WHERE value <> ''"
        return [value for (value,) in self._ask(f"{query} LIMIT 20")]

    def any(self, column: str, condition: str) -> bool:
        return bool(self._ask(f"SELECT 1 FROM {self._holding(column)} WHERE {condition} LIMIT 1"))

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

    def _holding(self, column: str) -> str:
        return self.alone.get(column, self.relation)

    def _ask(self, query: str) -> list[tuple[Any, ...]]:
        """Each model plans its own reading of a source, and all ask the same questions."""
        if query not in self._answers:
            self._answers[query] = self.database.rows(query)
        return self._answers[query]


def open_source(
    given: Any, file_format: FileFormat, database: Database | None = None, what: str = "log"
) -> Source:
    """Open a path or a frame, in `database` or a new one."""
    files: list[Path] = []
    from_server = False
    if not isinstance(given, str | os.PathLike):
        table = as_arrow(given, what)
        database = database or Database(large=table.nbytes > _LARGE_BYTES)
        label = f"The {what}"
        with blaming(f"the {what}", "Convert that column to text or numbers."):
            parts = [stage_frame(database, table, label)]
    elif from_server := decisions.is_decision_log(Path(given)):
        label = str(given)
        database = database or Database()
        parts = [stage_decisions(database, Path(given))]
    else:
        label = str(given)
        files = find_files(given, PARQUET + JSON + DELIMITED)
        database = database or Database(large=is_large(files))
        parts = [stage_file(database, file, Path(given), file_format) for file in files]
    offsets = [0, *accumulate(part.size for part in parts)]
    if not offsets[-1]:
        raise InputError(f"{label} is empty: it has no rows. Check the export that wrote it.")
    fields, selections = unite(database, parts)
    query = union(parts, selections)
    check_header(list(fields), label)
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
        {} if copied else {name: f"({union(parts, selections, name)})" for name in fields.values()},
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


def is_large(files: list[Path]) -> bool:
    packed = [bool(compression_of(file)) or suffix_of(file) in PARQUET for file in files]
    sizes = [
        file.stat().st_size * _PACKING**small for file, small in zip(files, packed, strict=True)
    ]
    return bool(sum(sizes) > _LARGE_BYTES)
