"""Clicks and other outcomes that are held in a table of their own."""

from dataclasses import replace

import msgspec

from planogram.errors import InputError
from planogram.logs import attribution
from planogram.logs.cells import Cells
from planogram.logs.columns import Plan, plan_log
from planogram.logs.database import literal
from planogram.logs.findings import Finding
from planogram.logs.names import find, how_to_name
from planogram.logs.options import ReadOptions
from planogram.logs.sources import Source
from planogram.logs.typed import convert

_TYPE_NAMES = ("event", "event_type", "event_name", "type", "action", "action_name", "outcome")
_KEYS = ("session_id", "user_id", "page_id", "item_id", "timestamp")


def join_events(log: Source, events: Source, options: ReadOptions) -> Source:
    """`log` with columns for each outcome in `events`. Those that match no row are counted."""
    database = log.database
    log_plan, cells = plan_log(Cells(log), options), Cells(events)
    # Its other columns are no features, so their kinds need no settling.
    unread = msgspec.structs.replace(options, kinds=dict.fromkeys(events.fields, "category"))
    plan = plan_log(cells, unread)
    keys = [log_plan.roles[key] for key in _KEYS if key in log_plan.roles]
    rows, _ = convert(Cells(log), keys)
    if "page_id" not in log_plan.roles:
        rows = f"(SELECT *, _row AS page_id FROM {rows})"
    credited = database.table(_credit(rows, _one_per_outcome(cells, plan), log_plan, plan, events))
    total, matched, orphans = database.row(
        f"""SELECT count(DISTINCT (event, outcome)), count(*),
            count(DISTINCT event) FILTER (_row IS NULL) FROM {credited}"""
    )
    if matched > total:
        raise InputError(
            f"Some events in {events.label} match several rows of the log. Remove the log's "
            "duplicate rows, or, if page ids repeat across sessions, add session_id to the events."
        )
    outcomes = attribution.event_types(database, credited, events.label)
    for outcome in outcomes:
        if find(outcome, log.fields):
            raise InputError(f"Both the log and {events.label} hold {outcome!r}. Keep only one.")
    fields = {outcome: f"e{index}" for index, outcome in enumerate(outcomes)}
    added = [f"coalesce({field}, 0) AS {field}" for field in fields.values()]
    sums = database.table(attribution.totals(credited, fields))
    if "timestamp" in plan.roles:
        added += [f"{field}_at" for field in fields.values()]
        fields |= {f"{outcome}_at": f"{field}_at" for outcome, field in fields.items()}
    relation = database.table(
        f"""SELECT {", ".join(["l.*", *added])} FROM {log.relation} l
        LEFT JOIN {sums} USING (_row)"""
    )
    message = (
        f"{orphans:,} of the {events.offsets[-1]:,} events name a page or item that the log does "
        "not show, and are left out. Check that both tables cover the same days and share ids."
    )
    return replace(
        log,
        relation=relation,
        fields=log.fields | fields,
        types=database.types(f"FROM {relation}"),
        recorded=ReadOptions(outcomes=tuple(outcomes)).over(log.recorded),
        findings=(Finding("orphan_events", "warning", message),) if orphans else (),
    )


def _one_per_outcome(cells: Cells, plan: Plan) -> str:
    """The events as (`event`, keys, `outcome`, `amount`), each counted once."""
    source = cells.source
    table, _ = convert(cells, plan.of("role", "outcome"))
    keys = [key for key in _KEYS if key in plan.roles]
    if "timestamp" not in keys:
        keys.append("NULL::TIMESTAMP AS timestamp")
    once = ""
    if header := find("event_id", source.fields):
        once = f"""QUALIFY {cells.label(header)} IS NULL
            OR row_number() OVER (PARTITION BY {cells.label(header)} ORDER BY _row) = 1"""
    kept = source.database.table(f"SELECT _row FROM {source.relation} {once}")
    shared = f"SELECT _row AS event, {', '.join(keys)}"
    selects = [
        f"""{shared}, {literal(column.name)} AS outcome,
            {"NULL::DOUBLE" if column.name == "click" else column.field} AS amount
        FROM {table} SEMI JOIN {kept} USING (_row) WHERE {column.field} <> 0"""
        for column in plan.of("outcome")
    ]
    types = next(filter(None, (find(name, plan.spare_headers) for name in _TYPE_NAMES)), None)
    if types or not selects:
        outcome = f"lower({cells.label(types)})" if types else "'click'"
        named = f"(SELECT _row, {outcome} AS outcome FROM {source.relation})"
        selects.append(
            f"""{shared}, outcome, NULL::DOUBLE AS amount FROM {table} JOIN {named} USING (_row)
            SEMI JOIN {kept} USING (_row) WHERE outcome IS NOT NULL"""
        )
    return source.database.view(" UNION ALL ".join(selects))


def _credit(rows: str, events: str, log: Plan, plan: Plan, source: Source) -> str:
    shared = log.roles.keys() & plan.roles.keys()
    if "item_id" in log.roles and "item_id" not in shared:
        raise InputError(
            f"{source.label} has no item_id column, so its events cannot be credited to items. "
            "Give it one of the same name as the log's."
        )
    item = ["item_id"] * ("item_id" in shared)
    visitor = [key for key in ("session_id", "user_id") if key in shared][:1]
    if "page_id" in shared:
        return attribution.by_id(rows, events, ["page_id", *item], visitor)
    if visitor and "timestamp" in shared:
        return attribution.by_time(rows, events, [*visitor, *item])
    raise InputError(
        f"{source.label} shares no key with the log. Both need page_id "
        f"({how_to_name('page_id', plan.spare_headers)}), or a timestamp with "
        "session_id or user_id."
    )
