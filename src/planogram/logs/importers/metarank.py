"""Metarank's event stream: item, user, ranking and interaction events.

https://github.com/metarank/metarank/blob/master/doc/event-schema.md
"""

from planogram.logs import attribution
from planogram.logs.importers.job import Draft, Importer, Job, NoSettings, columns_of
from planogram.logs.importers.json_records import (
    JSON_SUFFIXES,
    PAIRS,
    numbered,
    pair_columns,
    read_records,
)
from planogram.logs.pages import sessions_by_gap
from planogram.logs.times import time_sql

_KEYS = {
    **dict.fromkeys(("event", "id", "timestamp", "user", "session"), "VARCHAR"),
    **dict.fromkeys(("item", "ranking", "type"), "VARCHAR"),
    "fields": PAIRS,
    "items": f"STRUCT(id VARCHAR, fields {PAIRS}, label DOUBLE, relevancy DOUBLE)[]",
}


def convert(job: Job, _: NoSettings) -> Draft:
    events = _events(job)
    pages = _pages(job, events)
    rows = job.rows(
        f"""SELECT line, page_id, timestamp, nullif(entry.id, '') AS item_id, position,
            entry.fields AS fields, entry.label AS label, entry.relevancy AS relevancy
        FROM (SELECT line, page_id, timestamp, unnest(items) AS entry,
            unnest(range(1, len(items) + 1)) AS position FROM {pages})"""
    )
    context = pair_columns(job, pages, "fields", "p")
    draft = Draft(
        f"{rows} r JOIN {pages} p USING (line)",
        columns_of("p", "session_id", "page_id", "timestamp", "user_id")
        | columns_of("r", "item_id", "position"),
    )
    job.credit(
        draft,
        attribution.by_id(rows, _interactions(job, events), ["page_id", "item_id"]),
        "interactions whose ranking is missing or lacks their item",
        always=["click"] * (not job.count(rows, "label IS NOT NULL")),
    )
    if job.count(rows, "label IS NOT NULL"):
        draft.add_outcome("label", "r.label", empty="unknown")
    listed = pair_columns(job, rows, "fields", "r")
    if "relevancy" in listed or job.count(rows, "relevancy IS NOT NULL"):
        field = listed.pop("relevancy", "NULL")
        draft.columns["initial_score"] = f"coalesce(r.relevancy, try_cast({field} AS DOUBLE))"
    items = _as_of_page(job, draft, events, "item", "r")
    for name in listed.keys() & items.keys():
        # What a ranking says about an item is fresher than the catalogue.
        items[name] = f"coalesce(cast_to_type({listed.pop(name)}, {items[name]}), {items[name]})"
    draft.add_features(context, "ranking", of_page=True)
    draft.add_features(items | listed, "item")
    draft.add_features(_as_of_page(job, draft, events, "user", "p"), "user")
    return draft


def _events(job: Job) -> str:
    events = numbered(
        job,
        f"""SELECT replace(event, 'metadata', 'item') AS event, nullif(id, '') AS id,
            {time_sql("e.timestamp")} AS timestamp, nullif(e.user, '') AS user_id,
            nullif(session, '') AS session, nullif(item, '') AS item_id,
            ranking, type, fields, items
        FROM ({read_records(job.files, _KEYS)}) e""",
    )
    known = "coalesce(event IN ('item', 'user', 'ranking', 'interaction'), false)"
    return job.keep(
        events,
        {
            "lines that are not Metarank events": f"NOT {known}",
            "events with no readable timestamp": "timestamp IS NULL",
        },
    )


def _pages(job: Job, events: str) -> str:
    rankings = job.keep(
        f"(FROM {events} WHERE event = 'ranking')",
        {"rankings with no id or no items": "id IS NULL OR coalesce(len(items), 0) = 0"},
    )
    rankings = job.once(rankings, "id", "repeated rankings")
    unnamed = f"(SELECT line, user_id, timestamp FROM {rankings} WHERE session IS NULL)"
    visits = job.database.table(f"SELECT line, visit FROM ({sessions_by_gap(unnamed, 'visit')})")
    return job.database.view(
        f"""SELECT line, coalesce(session, visit, id) AS session_id, id AS page_id, timestamp,
            user_id, fields, items FROM {rankings} LEFT JOIN {visits} USING (line)"""
    )


def _interactions(job: Job, events: str) -> str:
    interactions = job.keep(
        f"(FROM {events} WHERE event = 'interaction')",
        {
            "interactions with no item or type": "item_id IS NULL OR coalesce(type, '') = ''",
            "interactions that name no ranking": "ranking IS NULL",
        },
    )
    return f"""(SELECT ranking AS page_id, item_id, timestamp, lower(type) AS outcome,
        NULL::DOUBLE AS amount FROM {interactions})"""


def _as_of_page(job: Job, draft: Draft, events: str, kind: str, holder: str) -> dict[str, str]:
    """Join item or user fields as they stood when the page was shown; return their SQL.

    An update changes only the fields that it names.
    """
    key = f"{kind}_id"
    updates = f"(FROM {events} WHERE event = '{kind}' AND {key} IS NOT NULL)"
    fields = pair_columns(job, updates, "fields", "u")
    if not fields:
        return {}
    parsed = ", ".join(f"{sql} AS f{at}" for at, sql in enumerate(fields.values()))
    latest = ", ".join(
        f"last_value(f{at} IGNORE NULLS) OVER w AS f{at}" for at in range(len(fields))
    )
    states = job.database.table(
        f"""SELECT {key}, timestamp AS since,
            coalesce(lead(timestamp) OVER w, 'infinity') AS until, {latest}
        FROM (SELECT line, {key}, timestamp, {parsed} FROM {updates} u)
        WINDOW w AS (PARTITION BY {key} ORDER BY timestamp, line)"""
    )
    draft.joined += f""" LEFT JOIN {states} ON {states}.{key} = {holder}.{key}
        AND {holder}.timestamp >= {states}.since AND {holder}.timestamp < {states}.until"""
    return {name: f"{states}.f{at}" for at, name in enumerate(fields)}


IMPORTER = Importer(convert, JSON_SUFFIXES, NoSettings)
