"""Everything that is worked out once for a log, and shared by its splits and samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
from msgspec.structs import replace

from planogram.errors import InputError
from planogram.logs.cells import Cells
from planogram.logs.checks import check_limits, find_faults, find_layouts_alike
from planogram.logs.columns import RESERVED, Plan, plan_log
from planogram.logs.findings import Finding
from planogram.logs.names import find, folded, how_to_name
from planogram.logs.options import Empty, Kind, ReadOptions
from planogram.logs.pages import group_pages
from planogram.logs.side_tables import SIDE_KEYS, SideTable, plan_side_table
from planogram.logs.sources import Source
from planogram.logs.typed import convert

if TYPE_CHECKING:
    from planogram.logs.sorted_rows import SortedRows


@dataclass(frozen=True)
class Recipe:
    """The sources of a log, and how each is read."""

    source: Source
    side_sources: Mapping[str, Source]
    options: ReadOptions

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.source)

    @cached_property
    def plan(self) -> Plan:
        return plan_log(self.cells, self.options)

    @cached_property
    def sides(self) -> dict[str, SideTable]:
        """The side tables that the log has a key for."""
        reserved = RESERVED | {c.name for c in self.plan.of("outcome", "arrival")}
        # Where the log has a column too, the side table only fills its gaps.
        kinds = {column.name: column.kind for column in self.plan.of("feature") if column.kind}
        options = replace(self.options, kinds=self.options.kinds | kinds)
        sides = {}
        for name, role in SIDE_KEYS.items():
            if name in self.side_sources and role in self.plan.roles:
                cells = Cells(self.side_sources[name])
                sides[name] = plan_side_table(cells, role, options, reserved)
                # A user's "country" is not an item's.
                reserved |= {column.name for column in sides[name].features} - kinds.keys()
        return sides

    @cached_property
    def stated_empty(self) -> dict[str, Empty]:
        return {
            outcome.name: self.options.empty[name]
            for outcome in self.plan.of("outcome")
            if (name := find(outcome.name, self.options.empty))
            or (name := find(outcome.header, self.options.empty))
        }

    def reads_like(self, other: "Recipe") -> bool:
        same_tables = all(self.side_sources[n] is other.side_sources.get(n) for n in self.sides)
        return self.plan == other.plan and self.sides == other.sides and same_tables

    def require_keys(self) -> None:
        for name in self.side_sources.keys() - self.sides.keys():
            role = SIDE_KEYS[name]
            raise InputError(
                f"{self.source.label} has no {role} column to join --{name} on. "
                f"Name it with {how_to_name(role, self.plan.spare_headers)}."
            )


class Contents:
    """A log's typed rows, pages and side tables, in its source's database."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.source, self.plan, self.database = recipe.source, recipe.plan, recipe.source.database
        self.n_rows = self.source.offsets[-1]
        typed, notes = convert(recipe.cells, self.plan.of("role", "outcome", "arrival", "feature"))
        self.sorted_rows: dict[tuple[str, ...], SortedRows] = {}  # by the SQL of their columns
        self.side_relations = {}
        for name, side in recipe.sides.items():
            self.side_relations[name], more = side.load(Cells(recipe.side_sources[name]))
            notes += more
        self.grouping = group_pages(
            self.database, typed, self.plan, self.n_rows, exact=self.source.from_server
        )
        check_limits(self.source, self.plan, self.grouping)
        self.findings = [Finding("odd_cells", "warning", note) for note in notes]
        for column in self.plan.of("ignored"):
            if recipe.cells.is_nested(column.header) and not find(
                column.header, recipe.options.ignore
            ):
                message = f"Column {column.header!r} is nested or binary. Flatten it to use it."
                self.findings.append(Finding("unreadable_column", "warning", message))
        if self.grouping.sessions_by_user:
            message = "Many users share a session id, so each user's sessions are told apart."
            self.findings.append(Finding("sessions_by_user", "warning", message))
        self.findings += find_layouts_alike(self.source, self.plan, self.grouping)
        self.findings += find_faults(self.source, self.plan, self.grouping)

    @cached_property
    def features(self) -> dict[str, Kind]:
        columns = [column for side in self.recipe.sides.values() for column in side.features]
        columns += self.plan.of("feature")
        columns += [column for column in self.plan.of("role") if column.name == "initial_score"]
        columns.sort(key=lambda column: (folded(column.name), column.name))
        return {column.name: column.kind for column in columns if column.kind}

    @cached_property
    def gaps(self) -> dict[str, bool]:
        """For each outcome with empty cells on shown items, whether it has zeros as well."""
        outcomes = self.plan.of("outcome")
        if not outcomes:
            return {}
        tests = ", ".join(f"[bool_or({c.field} IS NULL), bool_or({c.field} = 0)]" for c in outcomes)
        results = self.database.row(
            f"SELECT {tests} FROM {self.grouping.rows} WHERE {self.plan.shown}"
        )
        pairs = zip(outcomes, results, strict=True)
        return {outcome.name: bool(zeros) for outcome, (empties, zeros) in pairs if empties}

    @cached_property
    def first_slot(self) -> int:
        """Whether positions count from 0 or 1. Anything lower marks an item that had no slot."""
        query = f"SELECT 1 FROM {self.grouping.rows} WHERE position >= 0 AND position < 1"
        return 0 if self.database.rows(f"{query} AND {self.plan.shown} LIMIT 1") else 1

    @cached_property
    def side_tables(self) -> dict[str, pa.Table]:
        return {
            name: side.to_arrow(self.database, self.side_relations[name])
            for name, side in self.recipe.sides.items()
        }
