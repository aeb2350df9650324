"""A private DuckDB database that is bounded in memory and leaves nothing on disk."""

import itertools
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from planogram.errors import InputError
from planogram.threads import usable_cores

STREAMED_ROWS = 100_000  # in a batch
_BASE_MEMORY_MB = 1024
_MEMORY_MB_PER_THREAD = 160  # each thread sorts and hashes in buffers of its own
_MAX_THREADS = 8
_INPUT_FAULTS = (
    duckdb.InvalidInputException,
    duckdb.ConversionException,
    duckdb.IOException,
    duckdb.NotImplementedException,
    pa.ArrowException,
    OSError,
)


class Database:
    """Tables live in memory, or compressed in a scratch file when the input is `large`."""

    def __init__(self, large: bool = False) -> None:
        self.large = large
        self._names = itertools.count()
        self._scratch = scratch = tempfile.mkdtemp(prefix="planogram-")
        self.threads = threads = min(usable_cores(), _MAX_THREADS)
        self.connection = duckdb.connect(
            Path(scratch, "scratch.duckdb") if large else ":memory:",
            config={
                "threads": threads,
                "memory_limit": f"{_BASE_MEMORY_MB + threads * _MEMORY_MB_PER_THREAD}MB",
                "temp_directory": str(Path(scratch, "spill")),
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,
                # With a few hundred computed columns, these take minutes to plan a query.
                "disabled_optimizers": "projection_placement,common_subexpressions",
            },
        )
        self.close = weakref.finalize(self, _discard, self.connection, scratch)
        _quiet(self.connection).execute("SET GLOBAL TimeZone = 'UTC'")

    def run(self, query: str) -> None:
        self.connection.execute(query)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def row(self, query: str) -> tuple[Any, ...]:
        return self.rows(query)[0]

    def value(self, query: str) -> Any:
        return self.row(query)[0]

    def arrow(self, query: str) -> pa.Table:
        return self.connection.sql(query).to_arrow_table()

    def stream(
        self, query: str, rows: int = STREAMED_ROWS, in_order: bool = True
    ) -> pa.RecordBatchReader:
        """Read a result in batches, while other queries go on. Any order lets all threads work."""
        cursor = _quiet(self.connection.cursor())
        cursor.execute(f"SET SESSION preserve_insertion_order = {in_order}")
        reader = cursor.sql(query).to_arrow_reader(rows)

        def batches(_keep_open: Database) -> Iterator[pa.RecordBatch]:
            yield from reader

        return pa.RecordBatchReader.from_batches(reader.schema, batches(self))

    def types(self, query: str) -> dict[str, str]:
        """The columns that `query` gives, with their SQL types."""
        return {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {query}")}

    def table(self, query: str) -> str:
        """Store a result, in its order, and return the new table's name."""
        return self._create("TABLE", query)

    def view(self, query: str) -> str:
        return self._create("VIEW", query)

    def copy_of(self, file: Path) -> Path:
        """A copy that lasts as long as this database."""
        return shutil.copyfile(file, Path(self._scratch, f"copy{next(self._names)}"))

    @contextmanager
    def borrowing(self, table: pa.Table | pa.RecordBatchReader) -> Iterator[str]:
        """Yield a name under which queries can read `table`."""
        name = f"t{next(self._names)}"
        self.connection.register(name, table)
        try:
            yield name
        finally:
            self.connection.unregister(name)

    def _create(self, what: str, query: str) -> str:
        name = f"t{next(self._names)}"
        self.run(f"CREATE {what} {name} AS {query}")
        return name


def _quiet(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """In a notebook or REPL, each connection would draw its own bar on standard output."""
    return connection.execute("SET enable_progress_bar = false")


def _discard(connection: duckdb.DuckDBPyConnection, scratch: str) -> None:
    connection.execute("PRAGMA disable_checkpoint_on_shutdown")
    connection.close()
    shutil.rmtree(scratch, ignore_errors=True)


def quoted(name: str) -> str:
    """A column name that stays a name, whatever it holds."""
    return '"' + name.replace("\0", "").replace('"', '""') + '"'


def literal(text: object) -> str:
    """Text that stays text in a query."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def literals(texts: Iterable[object]) -> str:
    return "[" + ", ".join(map(literal, texts)) + "]"


@contextmanager
def blaming(
    source: object, remedy: str = "Check that it is whole and of that format."
) -> Iterator[None]:
    """Report a failure to parse `source` as bad input."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        # A damaged Parquet page raises the base class itself.
        if not isinstance(error, _INPUT_FAULTS) and type(error) is not duckdb.Error:
            raise
        cause = str(error).splitlines()[0].split("Error: ", 1)[-1].rstrip(". ")
        raise InputError(f"Cannot read {source}: {cause}. {remedy}") from error
