"""Tables of item and user features, joined to the log by id."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from planogram.errors import InputError
from planogram.logs.cells import Cells
from planogram.logs.columns import Column, plan_features
from planogram.logs.database import Database
from planogram.logs.names import find, listing
from planogram.logs.options import ReadOptions
from planogram.logs.sources import Source
from planogram.logs.typed import convert

SIDE_KEYS = {"items": "item_id", "users": "user_id"}


@dataclass(frozen=True)
class SideTable:
    key: Column
    features: tuple[Column, ...]

    def load(self, cells: Cells) -> tuple[str, list[str]]:
        """A table with one row for each id, and notes on odd cells."""
        source, key = cells.source, self.key.field
        typed, notes = convert(cells, [self.key, *self.features])
        table = source.database.table(
            f"SELECT DISTINCT * EXCLUDE (_row) FROM {typed} WHERE {key} IS NOT NULL ORDER BY {key}"
        )
        repeated = source.database.value(
            f"SELECT min({key}) FROM (SELECT {key} FROM {table} GROUP BY ALL HAVING count(*) > 1)"
        )
        if repeated is not None:
            raise InputError(
                f"{source.label} has several different rows for {key} {repeated!r}. Keep one row "
                "for each id; a feature that changes over time belongs in the log itself."
            )
        return table, notes

    def to_arrow(self, database: Database, table: str) -> pa.Table:
        names = [column.name for column in (self.key, *self.features)]
        return database.arrow(f"FROM {table} ORDER BY rowid").rename_columns(names).combine_chunks()


def plan_side_table(
    cells: Cells, role: str, options: ReadOptions, reserved: Collection[str]
) -> SideTable:
    source: Source = cells.source
    spellings = (options.columns.get(role, role), role, role.removesuffix("_id"), "id")
    header = next(filter(None, (find(name, source.fields) for name in spellings)), None)
    if header is None:
        raise InputError(
            f"{source.label} has no {role} column to join on. Name its id column as the log's is "
            f"named. Its columns are: {listing(source.fields)}."
        )
    key = Column(role, header, "role", "category", cells.identifier(header), role)
    others = [other for other in source.fields if other != header]
    features = plan_features(cells, others, options, reserved)
    return SideTable(key, tuple(column for column in features if column.use == "feature"))
