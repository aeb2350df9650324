"""What every importer shares: counting what is dropped, crediting events, and writing the log."""

import glob
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from planogram.errors import InputError
from planogram.logs import attribution
from planogram.logs.database import Database, literal, literals, quoted
from planogram.logs.limits import MAX_ITEMS_IN_PAGE
from planogram.logs.names import folded
from planogram.logs.options import METADATA_KEY, ROLES, STANDARD_OUTCOMES, Empty, Kind, ReadOptions
from planogram.logs.sources import is_large
from planogram.results import Result

S = TypeVar("S", bound=msgspec.Struct)

# A page's own field may play these roles. Under any other role's name it is renamed.
_PAGE_ROLES = set(map(folded, ("layout", "allowed_layouts", "propensity", "variant", "randomized")))
_TAKEN = set(map(folded, (*ROLES, *STANDARD_OUTCOMES)))
_ROW_GROUP = 32_768  # rows; with long texts on each, larger groups are slower to write


class Imported(Result, kw_only=True):
    """What an import read, wrote and dropped."""

    format: str
    output: str
    records: int  # read from the source
    rows: int
    pages: int
    sessions: int
    outcomes: dict[str, float]  # totals
    dropped: dict[str, int]  # reason -> count


class NoSettings(msgspec.Struct, frozen=True):
    pass


@dataclass
class Draft:
    """The log as a query: `columns` gives the SQL of each, over the tables that `joined` names."""

    joined: str
    columns: dict[str, str]
    empty: dict[str, Empty] = field(default_factory=dict)  # for every outcome
    kinds: dict[str, Kind] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()

    def add_features(self, features: Mapping[str, str], prefix: str, of_page: bool = False) -> None:
        """Add the source's own fields. One whose name is taken gets `prefix`."""
        taken = _TAKEN - _PAGE_ROLES if of_page else _TAKEN
        for name, sql in features.items():
            self.columns[self._free(name, prefix, taken)] = sql

    def add_outcome(self, name: str, sql: str, arrival: str = "", empty: Empty = "zero") -> None:
        name = self._free(name, "event", {folded(role) for role in ROLES})
        self.columns[name], self.empty[name] = sql, empty
        if arrival:
            self.columns[f"{name}_at"] = arrival

    def _free(self, name: str, prefix: str, reserved: set[str]) -> str:
        taken = reserved | {folded(other) for other in self.columns} | {""}
        while folded(name) in taken:
            name = f"{prefix}_{name}"
        return name


class Job:
    """One import in progress."""

    def __init__(self, format: str, source: str, files: list[Path]) -> None:
        self.format, self.source, self.files = format, source, files
        self.database = Database(large=is_large(files))
        self.records = 0
        self.dropped: Counter[str] = Counter()

    def load(self, query: str) -> str:
        """Store records of the source, counting them as read."""
        table = self.database.table(query)
        self.records += self.count(table)
        return table

    def count(self, relation: str, condition: str = "true") -> int:
        return int(self.database.value(f"SELECT count(*) FROM {relation} WHERE {condition}"))

    def keep(self, relation: str, faults: Mapping[str, str]) -> str:
        """A view without the rows that have a fault; each counts under the first that it has."""
        cases = " ".join(f"WHEN {test} THEN {index}" for index, test in enumerate(faults.values()))
        fault = f"CASE {cases} END"
        found = dict(self.database.rows(f"SELECT {fault}, count(*) FROM {relation} GROUP BY ALL"))
        for index, reason in enumerate(faults):
            self.dropped[reason] += found.get(index, 0)
        condition = f"{fault} IS NULL" if found.keys() - {None} else "true"
        return self.database.view(f"FROM {relation} WHERE {condition}")

    def once(self, relation: str, key: str, reason: str, order: str = "line") -> str:
        """Of the rows that share `key`, keep the first by `order`, a number unique among them."""
        repeats = self.database.table(
            f"""SELECT ({key}) AS _key, min({order}) AS _kept, count(*) - 1 AS _surplus
            FROM {relation} GROUP BY _key HAVING _surplus > 0 AND _key IS NOT NULL"""
        )
        surplus = int(self.database.value(f"SELECT coalesce(sum(_surplus), 0) FROM {repeats}"))
        self.dropped[reason] += surplus
        if not surplus:
            return relation
        return self.database.view(
            f"FROM {relation} ANTI JOIN {repeats} ON ({key}) = _key AND {order} <> _kept"
        )

    def rows(self, listed: str) -> str:
        """Number the items of pages as `_row`, without those that would make a page unreadable.

        `listed` has `line` (its page's record), `item_id` and `position`; an empty page has one
        row, with neither.
        """
        valid = self.keep(
            self.database.table(listed),
            {
                "items with no id": "item_id IS NULL AND position IS NOT NULL",
                f"items past slot {MAX_ITEMS_IN_PAGE:,}": f"position > {MAX_ITEMS_IN_PAGE}",
            },
        )
        distinct = self.once(valid, "line, item_id", "items repeated in a page", "position")
        numbered = f"line * {MAX_ITEMS_IN_PAGE + 1} + coalesce(position, 0)"
        return self.database.view(f"SELECT *, {numbered} AS _row FROM {distinct}")

    def credit(self, draft: Draft, credited: str, orphans: str, always: Iterable[str] = ()) -> None:
        """Add an outcome to `draft`, whose rows are `r`, for each type of event in `credited`."""
        matched = self.keep(self.database.table(credited), {orphans: "_row IS NULL"})
        types = [*always, *attribution.event_types(self.database, matched, self.source)]
        fields = {outcome: f"o{index}" for index, outcome in enumerate(dict.fromkeys(types))}
        totals = self.database.table(attribution.totals(matched, fields))
        self.dropped["repeats of an event on one item"] += self.database.value(
            f"SELECT count(*) - count(DISTINCT (_row, outcome)) FROM {matched} WHERE amount IS NULL"
        )
        draft.joined += f" LEFT JOIN {totals} ON {totals}._row = r._row"
        for outcome, name in fields.items():
            draft.add_outcome(outcome, f"coalesce({totals}.{name}, 0)", f"{totals}.{name}_at")

    def write(self, draft: Draft, path: Path, output: Path) -> Imported:
        recorded = ReadOptions(
            outcomes=tuple(draft.empty), empty=draft.empty, kinds=draft.kinds, ignore=draft.ignore
        )
        chosen = ", ".join(f"{sql} AS {quoted(name)}" for name, sql in draft.columns.items())
        metadata = f"{{{METADATA_KEY}: {literal(msgspec.json.encode(recorded).decode())}}}"
        self.database.run(
            f"""COPY (SELECT {chosen} FROM {draft.joined}) TO {literal(path)}
            (FORMAT parquet, ROW_GROUP_SIZE {_ROW_GROUP}, KV_METADATA {metadata})"""
        )
        session = "coalesce(session_id, page_id)" if "session_id" in draft.columns else "page_id"
        sums = "".join(f", coalesce(sum({quoted(name)}), 0)::DOUBLE" for name in draft.empty)
        rows, pages, sessions, *totals = self.database.row(
            f"""SELECT count(*), count(DISTINCT page_id), count(DISTINCT {session}) {sums}
            FROM read_parquet({paths([path])}, hive_partitioning = false)"""
        )
        dropped = dict(+self.dropped)
        if not rows:
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in dropped.items())
            raise InputError(
                f"{self.source} holds no pages in the {self.format} format"
                f"{f' ({reasons})' * bool(reasons)}. Check the format and the path."
            )
        return Imported(
            format=self.format,
            output=str(output),
            records=self.records,
            rows=rows,
            pages=pages,
            sessions=sessions,
            outcomes=dict(zip(draft.empty, totals, strict=True)),
            dropped=dropped,
        )


@dataclass(frozen=True)
class Importer(Generic[S]):
    convert: Callable[[Job, S], Draft]
    suffixes: tuple[str, ...]  # of the files to take from a folder
    settings: type[S]


def paths(files: Iterable[Path]) -> str:
    return literals(glob.escape(str(file)) for file in files)


def columns_of(table: str, *names: str) -> dict[str, str]:
    """Columns that keep their names."""
    return {name: f"{table}.{name}" for name in names}
