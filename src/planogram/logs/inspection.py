"""How a log was read, what it holds, what it can support, and what looks wrong."""

from collections.abc import Iterator
from datetime import datetime
from typing import Unpack

import msgspec

from planogram.logs.columns import Column, Use
from planogram.logs.disguise import LeftOut, disguise_message, unusable_features
from planogram.logs.findings import Finding
from planogram.logs.log import Log
from planogram.logs.oddities import find_oddities
from planogram.logs.options import Kind
from planogram.logs.reading import LogSource, ReadArguments, open_log
from planogram.logs.support import Support, find_support
from planogram.logs.tallies import (
    LayoutTally,
    OutcomeTally,
    PositionTally,
    session_lengths,
    tally_layouts,
    tally_outcomes,
    tally_positions,
)
from planogram.results import Result


class ColumnReading(msgspec.Struct, frozen=True):
    column: str  # as the log spells it
    role: str  # such as page_id; or outcome, arrival, feature or ignored
    kind: Kind | None
    missing: float | None  # the share of rows with no value
    note: str = ""


class Inspection(Result, kw_only=True):
    """What `inspect` found. Rates by position and layout are of the outcome named `rate_of`."""

    source: str
    rows: int
    pages: int
    sessions: int
    users: int | None
    items: int | None
    start: datetime | None
    end: datetime | None
    columns: list[ColumnReading]
    outcomes: list[OutcomeTally]
    rate_of: str | None
    positions: list[PositionTally]
    layouts: list[LayoutTally]
    session_lengths: dict[int, int]  # pages -> sessions
    supports: list[Support]
    findings: list[Finding]


def inspect(log: LogSource, **arguments: Unpack[ReadArguments]) -> Inspection:
    """Describe a log. Faults that `read_log` would refuse are listed among its findings."""
    read = open_log(log, None, arguments)
    rate_of = "click" if "click" in read.outcomes else next(iter(read.outcomes), None)
    outcomes, layouts = tally_outcomes(read), tally_layouts(read, rate_of)
    lengths = session_lengths(read)
    broken = (
        {"empty_page_id"} if read.has("item_id") else {"empty_page_id", "duplicates", "one_page_id"}
    )
    has_pages = all(finding.code not in broken for finding in read.findings)
    left_out = unusable_features(read, read.outcomes) if has_pages else {}
    findings = [
        *read.findings,
        *find_oddities(read, outcomes, layouts, lengths),
        *(
            Finding("outcome_in_disguise", "warning", disguise_message(read, name, reason))
            for name, (cause, reason) in left_out.items()
            if cause == "disguise"
        ),
    ]
    return Inspection(
        source=str(read.source or "a frame"),
        rows=read.n_rows,
        pages=read.n_pages,
        sessions=read.n_sessions,
        users=_distinct(read, "user_id", read.pages),
        items=_distinct(read, "item_id", read.rows),
        start=read.start_time,
        end=read.end_time,
        columns=list(_readings(read, left_out)),
        outcomes=outcomes,
        rate_of=rate_of,
        positions=tally_positions(read, rate_of),
        layouts=layouts,
        session_lengths=lengths,
        supports=find_support(read, layouts, findings),
        findings=sorted(findings, key=lambda finding: finding.severity),
    )


def _distinct(log: Log, role: str, relation: str) -> int | None:
    query = f"SELECT count(DISTINCT {role}) FROM {relation}"
    return int(log.database.value(query)) if log.has(role) else None


def _readings(log: Log, left_out: dict[str, LeftOut]) -> Iterator[ColumnReading]:
    plan, headers = log.contents.plan, list(log.contents.source.fields)
    in_order = sorted(plan.columns, key=lambda column: headers.index(column.header))
    tables = [("", log.rows, in_order)]
    tables += [
        (f"from the {name} table", log.contents.side_relations[name], list(side.features))
        for name, side in log.recipe.sides.items()
    ]
    for origin, relation, columns in tables:
        shares = _missing_shares(log, relation, columns)
        for column, missing in zip(columns, shares, strict=True):
            role: Use | str = column.name if column.use == "role" else column.use
            note = _note(log, column) or origin
            if column.name in left_out:
                role, note = "ignored", left_out[column.name].reason
            yield ColumnReading(column.header, role, column.kind, missing, note)


def _missing_shares(log: Log, relation: str, columns: list[Column]) -> list[float | None]:
    shares = [
        "NULL" if column.use == "ignored" else f"1 - count({column.field}) / count(*)"
        for column in columns
    ]
    return (
        list(log.database.row(f"SELECT {', '.join(shares)} FROM {relation} LIMIT 1"))
        if shares
        else []
    )


def _note(log: Log, column: Column) -> str:
    if column.use == "outcome" and column.name in log.contents.gaps:
        return f"empty means {log.options.empty.get(column.name, 'zero or unknown')}"
    if column.use == "ignored" and log.recipe.cells.is_blank(column.header):
        return "it is empty"
    renamed = column.use in ("outcome", "feature") and column.name != column.header
    return f"read as {column.name}" if renamed else ""
