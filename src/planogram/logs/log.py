"""A checked log. It holds queries, not rows, so it may be larger than memory."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from planogram.errors import InputError
from planogram.logs.contents import Contents, Recipe
from planogram.logs.database import literal
from planogram.logs.findings import Finding
from planogram.logs.limits import SHARD_ROWS
from planogram.logs.options import METADATA_KEY, Empty, Kind, ReadOptions
from planogram.logs.shards import read_shard
from planogram.logs.sorted_rows import SortedRows, row_columns

_SPAN_FOR_TIME_SPLIT = timedelta(hours=6)
_ROLE_TYPES = {
    **dict.fromkeys(("shown", "randomized"), "BOOLEAN"),
    **dict.fromkeys(("position", "initial_position"), "BIGINT"),
}


class Log:
    """Pages that shoppers were shown, and what came of them. Make one with `read_log`."""

    def __init__(self, recipe: Recipe, contents: Contents, subset: str | None = None) -> None:
        self.recipe = recipe
        self.contents = contents
        self._subset = subset
        self.database = contents.database
        # Relations in the database, as `Grouping` describes them.
        self.pages, self.rows = subset or contents.grouping.pages, contents.grouping.rows
        if subset:
            self.rows = f"(FROM {self.rows} SEMI JOIN {subset} USING (_scope, page_id))"

    def __repr__(self) -> str:
        sizes = f"{self.n_rows:,} rows, {self.n_pages:,} pages, {self.n_sessions:,} sessions"
        return f"<Log: {sizes}>"

    def __len__(self) -> int:
        return self.n_rows

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.attach([]).__arrow_c_stream__(requested_schema)

    @property
    def source(self) -> Path | None:
        """The path that was read; None for a frame."""
        return self.contents.source.path

    @cached_property
    def options(self) -> ReadOptions:
        """How this log was read, with what its empty outcomes turned out to mean."""
        left_joined = [name for name, zeros in self.contents.gaps.items() if not zeros]
        empty: dict[str, Empty] = dict.fromkeys(left_joined, "zero")
        return replace(self.recipe.options, empty=empty | self.recipe.stated_empty)

    @property
    def features(self) -> dict[str, Kind]:
        return dict(self.contents.features)

    @property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.contents.plan.of("outcome"))

    @property
    def findings(self) -> list[Finding]:
        """What reading noticed."""
        return [*self.contents.source.findings, *self.contents.findings]

    def has(self, role: str) -> bool:
        """Whether a column plays `role` and has any value."""
        return role in self.contents.plan.roles

    def outcome_sql(self, name: str) -> str:
        """An outcome over `rows`; null where it is unknown."""
        return self.contents.plan.outcome_sql(name, self.recipe.stated_empty)

    @cached_property
    def n_rows(self) -> int:
        return int(self._over_pages("sum(_size)"))

    @cached_property
    def n_pages(self) -> int:
        return int(self._over_pages("count(*)"))

    @cached_property
    def n_sessions(self) -> int:
        return int(self._over_pages("count(DISTINCT session_id)"))

    @cached_property
    def layouts(self) -> tuple[str, ...]:
        """The layouts that were shown, sorted."""
        shown = self._over_pages("list(DISTINCT layout)") if self.has("layout") else []
        return tuple(sorted(filter(None, shown)))

    @cached_property
    def start_time(self) -> datetime | None:
        start: datetime | None = self._over_pages("min(timestamp)")
        return start

    @cached_property
    def end_time(self) -> datetime | None:
        """When the last page was shown, in UTC with no zone attached."""
        end: datetime | None = self._over_pages("max(timestamp)")
        return end

    @cached_property
    def observed_until(self) -> datetime | None:
        """When logging stopped: for a split or sample, the end of the log that it came from."""
        return Log(self.recipe, self.contents).end_time

    @cached_property
    def spans_time(self) -> bool:
        """Whether sessions start far enough apart for a split by time to mean something."""
        if not self.has("timestamp"):
            return False
        spread = self.database.value(f"SELECT max(start) - min(start) FROM {self._sessions}")
        return bool(spread >= _SPAN_FOR_TIME_SPLIT)

    @property
    def side_tables(self) -> dict[str, pa.Table]:
        """The `items` and `users` tables, typed, with their ids as `item_id` and `user_id`."""
        return self.contents.side_tables

    def split(self, test: float = 0.2, seed: int = 0) -> tuple["Log", "Log"]:
        """Set aside a share of whole sessions: the latest if `spans_time`, else a seeded draw."""
        held = self._held_sessions(test, seed)
        kept, aside = (f"{join} JOIN {held} USING (session_id)" for join in ("ANTI", "SEMI"))
        return self._only(kept), self._only(aside)

    def session_ids_aside(self, test: float, seed: int) -> pa.ChunkedArray:
        """Those that `split` would set aside."""
        return self.database.arrow(f"FROM {self._held_sessions(test, seed)}")["session_id"]

    def sample(self, rows: int) -> "Log":
        """Whole owners, about `rows` rows of them. The same log always gives the same ones."""
        if self.n_rows <= rows:
            return self
        owners = f"""SELECT _owner, sum(_size) AS size FROM {self.pages} GROUP BY _owner
            QUALIFY sum(size) OVER (ORDER BY hash(_owner, 1), _owner) - size < {max(rows, 1)}"""
        return self._only(f"SEMI JOIN ({owners}) USING (_owner)")

    def shards(self, rows: int = SHARD_ROWS, part: tuple[int, int] = (0, 1)) -> Iterator[pa.Table]:
        """The log in tables of whole owners, by owner, page time and upstream order.

        `part` is (rank, world): each shard goes to one rank.
        """
        rank, world = part
        starts = [0]
        if self.n_rows > rows:
            owners = f"""SELECT min(_page) AS first, sum(_size) AS size,
                (sum(size) OVER (ORDER BY first) - size) // {rows} AS shard
                FROM {self.pages} GROUP BY _owner"""
            found = self.database.rows(f"SELECT min(first) FROM ({owners}) GROUP BY shard")
            starts = sorted(first for (first,) in found)
        for low, high in list(pairwise([*starts, self.contents.n_rows]))[rank::world]:
            pages = f"(FROM {self.pages} WHERE _page >= {low} AND _page < {high})"
            yield read_shard(self.contents, pages, self._sorted_rows)

    def to_arrow(self) -> pa.Table:
        """The input's rows and columns, in order, with text read as numbers, times and lists."""
        return self.attach([]).read_all()

    def attach(self, batches: Iterable[pa.Table]) -> pa.RecordBatchReader:
        """`to_arrow` as a stream, with the columns of `batches`, whose rows `_row` names."""
        database, columns = self.database, self._input_columns()
        joined = f"{self.contents.source.relation} s"
        if self._subset:
            joined += f" SEMI JOIN (SELECT _row FROM {self.rows}) USING (_row)"
        added = None
        for batch in batches:
            names = [name for name in batch.column_names if name != "_row"]
            fields = [f"added{index}" for index in range(len(names))]
            renamed = batch.select(["_row", *names]).rename_columns(["_row", *fields])
            with database.borrowing(renamed) as borrowed:
                if added:
                    database.run(f"INSERT INTO {added} FROM {borrowed}")
                else:
                    added = database.table(f"FROM {borrowed}")
                    joined += f" LEFT JOIN {added} USING (_row)"
                    columns |= dict(zip(names, fields, strict=True))
        reader = database.stream(
            f"SELECT {', '.join(columns.values())} FROM {joined} ORDER BY _row"
        )
        schema = pa.schema(zip(columns, reader.schema.types, strict=True), self._metadata())
        named = (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in reader)
        return pa.RecordBatchReader.from_batches(schema, named)

    def read_as(self, recipe: Recipe) -> "Log":
        """The same pages, with their columns read another way."""
        if recipe.reads_like(self.recipe):
            return Log(recipe, self.contents, self._subset)
        whole = Log(recipe, Contents(recipe))
        if not self._subset:
            return whole
        return whole._only(f"SEMI JOIN (SELECT _row FROM {self.rows}) ON _row = _first_row")

    @cached_property
    def _sessions(self) -> str:
        return f"(SELECT session_id, min(timestamp) AS start FROM {self.pages} GROUP BY session_id)"

    def _held_sessions(self, test: float, seed: int) -> str:
        if not 0 < test < 1:
            raise InputError(f"The test share must be between 0 and 1, not {test}.")
        if self.n_sessions < 2:
            raise InputError("The log has one session, so none can be set aside. Log more.")
        count = min(max(round(test * self.n_sessions), 1), self.n_sessions - 1)
        drawn = f"md5_number({literal(f'{seed}:')} || session_id)"
        order = f"start DESC, {drawn}" if self.spans_time else drawn
        return self.database.table(
            f"SELECT session_id FROM {self._sessions} ORDER BY {order} LIMIT {count}"
        )

    @cached_property
    def _sorted_rows(self) -> SortedRows:
        """Most of a log sorts all of it, for the other parts too. A small part sorts itself."""
        contents = self.contents
        columns = row_columns(contents, self.recipe.stated_empty)
        key = tuple(columns.values())
        if key not in contents.sorted_rows and 2 * self.n_rows > contents.n_rows:
            contents.sorted_rows[key] = SortedRows(contents, contents.grouping.pages, columns)
        return contents.sorted_rows.get(key) or SortedRows(contents, self.pages, columns)

    def _over_pages(self, aggregate: str) -> Any:
        return self.database.value(f"SELECT {aggregate} FROM {self.pages}")

    def _only(self, join: str) -> "Log":
        subset = self.database.table(f"SELECT p.* FROM {self.pages} p {join} ORDER BY _page")
        return Log(self.recipe, self.contents, subset)

    def _input_columns(self) -> dict[str, str]:
        """SQL for each input column. Those of Parquet files and frames pass through untouched."""
        columns = dict(self.contents.source.fields)
        for column in self.contents.plan.columns if self.contents.source.is_text else ():
            if not self.recipe.cells.is_text(column.header) or column.kind in (None, "category"):
                continue
            columns[column.header] = column.sql
            if column.use == "role" and column.name in _ROLE_TYPES:
                columns[column.header] = f"try_cast({column.sql} AS {_ROLE_TYPES[column.name]})"
        return columns

    def _metadata(self) -> dict[str, bytes]:
        """What a copy of this log must know to be read as it was."""
        recorded = replace(self.contents.source.recorded, empty=self.recipe.stated_empty)
        return {METADATA_KEY: msgspec.json.encode(recorded)} if recorded != ReadOptions() else {}
