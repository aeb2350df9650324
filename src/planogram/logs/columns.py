"""What each column of a source is for: a role, an outcome, a feature, or nothing."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from planogram.errors import InputError
from planogram.logs.cells import Cells, without_points
from planogram.logs.database import literals
from planogram.logs.names import alternatives, find, folded, listing
from planogram.logs.numbers import MISSING_WORDS
from planogram.logs.options import ROLES, STANDARD_OUTCOMES, Empty, Kind, ReadOptions
from planogram.logs.sources import Source

Use = Literal["role", "outcome", "arrival", "feature", "ignored"]

_ROLE_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("session_id", "page_id", "user_id", "item_id"), "category"),
    **dict.fromkeys(("layout", "variant"), "category"),
    **dict.fromkeys(("position", "initial_position", "initial_score", "propensity"), "number"),
    **dict.fromkeys(("shown", "randomized"), "number"),
    **dict.fromkeys(("timestamp", "hidden_at"), "date"),
    "allowed_layouts": "list",
}
_ARRIVAL_KINDS: dict[str, Kind] = {"_at": "date", "_first": "number", "_pending": "number"}
_PREDICTIONS = ("predicted_score", "predicted_position", "predicted_layout")
_NOBODY = literals([*MISSING_WORDS, "undefined", "(not set)"])
RESERVED = frozenset([*ROLES, *STANDARD_OUTCOMES, "_row", "_owner", "_first"])


@dataclass(frozen=True)
class Column:
    name: str  # in shards and models
    header: str  # in the source
    use: Use
    kind: Kind | None
    sql: str  # reads it from the source
    field: str  # holds it in the typed table; made up, except for roles


@dataclass(frozen=True)
class Plan:
    """How a source is read. Two equal plans give the same log."""

    columns: tuple[Column, ...]

    def of(self, *uses: Use) -> list[Column]:
        return [column for column in self.columns if column.use in uses]

    @cached_property
    def roles(self) -> dict[str, Column]:
        return {column.name: column for column in self.of("role")}

    @property
    def shown(self) -> str:
        """SQL that is true on the rows that a shopper got."""
        tests = {"item_id": "item_id IS NOT NULL", "shown": "shown IS DISTINCT FROM 0"}
        return " AND ".join(["true", *(test for role, test in tests.items() if role in self.roles)])

    def outcome_sql(self, name: str, empty: Mapping[str, Empty], prefix: str = "") -> str:
        """SQL for an outcome, null where it is unknown. `prefix` qualifies the fields."""
        fields = {column.name: prefix + column.field for column in self.of("outcome", "arrival")}
        value = fields[name] if empty.get(name) == "unknown" else f"coalesce({fields[name]}, 0)"
        # On a page too young for its feedback, keeping only what came early would bias the rate.
        if pending := fields.get(f"{name}_pending"):
            return f"CASE WHEN {pending} IS DISTINCT FROM 1 THEN {value} END"
        return value

    @cached_property
    def spare_headers(self) -> list[str]:
        """Columns that might be meant for a role that is missing."""
        return [column.header for column in self.of("feature")]


def refuse_unknown_names(options: ReadOptions, sources: list[Source], more: Iterable[str]) -> None:
    """A name that the user typed must exist; only a model's remembered names may be absent."""
    for role in options.columns:
        if role.removesuffix("_at") not in (*ROLES, *STANDARD_OUTCOMES, *options.outcomes):
            raise InputError(
                f"Unknown role {role!r} in --column ROLE=NAME. "
                f"Choose from: {listing([*ROLES, *STANDARD_OUTCOMES])}."
            )
    headers = [header for source in sources for header in source.fields]
    headers += [*options.columns, *more]
    named = (*options.ignore, *options.features, *options.outcomes, *options.empty, *options.kinds)
    for name, among in [
        *((name, list(sources[0].fields)) for name in options.columns.values()),
        *((name, headers) for name in named),
    ]:
        if not find(name, among):
            raise InputError(
                f"{sources[0].label} has no column {name!r}. {alternatives(name, among)}"
            )


def plan_log(cells: Cells, options: ReadOptions) -> Plan:
    headers = list(cells.source.fields)
    ignored = _found(options.ignore, headers)
    mapped = {role: h for role, name in options.columns.items() if (h := find(name, headers))}
    unclaimed = _found(options.features, headers) | ignored

    def header_of(name: str) -> str | None:
        if name in mapped:
            return mapped[name]
        header = find(name, headers)
        # A column may play two roles, as with page_id=session_id, but not also be the item.
        taken = name == "item_id" and header in mapped.values()
        return None if header in unclaimed or taken else header

    columns = list(_roles(cells, {role: h for role in ROLES if (h := header_of(role))}))
    outcomes: dict[str, str] = {}  # header -> name
    for name in (*STANDARD_OUTCOMES, *options.outcomes):
        if header := header_of(name):
            _refuse_role_as_outcome(name, header, columns)
            outcomes.setdefault(header, name)
    for header, name in outcomes.items():
        columns.append(_column(cells, name, header, "outcome", "number"))
        arrivals = {end: header_of(name + end) or header_of(header + end) for end in _ARRIVAL_KINDS}
        # Only the server writes all three; elsewhere "purchase_first" means something else.
        for end in _ARRIVAL_KINDS if all(arrivals.values()) else ["_at"]:
            if arrival := arrivals[end]:
                columns.append(_column(cells, name + end, arrival, "arrival", _ARRIVAL_KINDS[end]))
    used = {column.header for column in columns}
    reserved = RESERVED | {column.name for column in columns}
    spare = [header for header in headers if header not in used]
    return Plan((*columns, *plan_features(cells, spare, options, reserved)))


def plan_features(
    cells: Cells, headers: list[str], options: ReadOptions, reserved: Collection[str]
) -> Iterator[Column]:
    """Name and type `headers` as features, in an order that the source's does not affect."""
    ignored = _found(options.ignore, headers)
    ignored |= _found(_PREDICTIONS, headers) - _found([*options.features, *options.kinds], headers)
    # A model's spelling of a name wins over the file's.
    known = {find(name, headers): name for name in sorted(options.kinds, key=headers.__contains__)}
    for header in sorted(headers, key=lambda header: (folded(header), header)):
        name = known.get(header, header.strip())
        while name in reserved or (name != header and name in headers):
            name += "_column"
        if header in ignored or cells.is_nested(header):
            field = cells.source.fields[header]
            yield Column(name, header, "ignored", None, field, field)
        else:
            given = options.kinds.get(name) or options.kinds.get(known.get(header, ""))
            yield _column(cells, name, header, "feature", given or cells.kind(header))


def _roles(cells: Cells, headers: dict[str, str]) -> Iterator[Column]:
    present = {role for role, header in headers.items() if not cells.is_blank(header)}
    if "layout" in present:
        present.add("propensity")  # so that an empty one is refused
    for role, header in headers.items():
        kind, field = _ROLE_KINDS[role], cells.source.fields[header]
        if role not in present:
            yield Column(role, header, "ignored", None, field, field)
            continue
        sql = cells.identifier(header) if kind == "category" else cells.read(header, kind)
        if kind == "date":
            sql = cells.time(header)
        if role == "user_id" and not cells.source.from_server:
            # Otherwise every anonymous visitor would be one person, called "null".
            nobody = f"strlen({sql}) < 10 AND list_contains({_NOBODY}, lower({sql}))"
            sql = f"CASE WHEN NOT ({nobody}) THEN {sql} END"
        if role == "allowed_layouts" and cells.has_whole_floats(headers.get("layout", header)):
            sql = without_points(sql)
        yield Column(role, header, "role", kind, sql, role)


def _refuse_role_as_outcome(name: str, header: str, roles: list[Column]) -> None:
    if name in ROLES or any(role.header == header for role in roles):
        raise InputError(f"Column {header!r} has another role, so it cannot be an outcome too.")


def _column(cells: Cells, name: str, header: str, use: Use, kind: Kind) -> Column:
    sql = cells.time(header) if (use, kind) == ("arrival", "date") else cells.read(header, kind)
    return Column(name, header, use, kind, sql, cells.source.fields[header])


def _found(names: Iterable[str], headers: list[str]) -> set[str]:
    return {header for name in names if (header := find(name, headers))}
