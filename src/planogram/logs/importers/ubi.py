"""User Behavior Insights 1.3: the `ubi_queries` and `ubi_events` indexes, in any files.

https://github.com/o19s/ubi/tree/main/schema/1.3.0
"""

from planogram.logs import attribution
from planogram.logs.importers.job import Draft, Importer, Job, NoSettings, columns_of
from planogram.logs.importers.json_records import (
    JSON_SUFFIXES,
    numbered,
    object_columns,
    read_records,
)
from planogram.logs.pages import sessions_by_gap
from planogram.logs.times import time_sql

_KEYS = {
    **dict.fromkeys(("query_id", "client_id", "session_id", "timestamp"), "VARCHAR"),
    **dict.fromkeys(("user_query", "application", "action_name"), "VARCHAR"),
    **dict.fromkeys(("query_response_hit_ids", "query_response_object_ids"), "VARCHAR[]"),
    **dict.fromkeys(("query_attributes", "event_attributes"), "JSON"),
}


def convert(job: Job, _: NoSettings) -> Draft:
    records = _records(job)
    events = job.keep(
        f"(FROM {records} WHERE action IS NOT NULL)",
        {"events that name no query": "page_id IS NULL"},
    )
    pages = _pages(job, f"(FROM {records} WHERE action IS NULL)", events)
    rows = job.rows(
        f"""SELECT line, page_id, unnest(hits) AS item_id,
            unnest(range(1, len(hits) + 1)) AS position FROM {pages}
        UNION ALL SELECT line, page_id, NULL, NULL FROM {pages} WHERE len(hits) = 0"""
    )
    draft = Draft(
        f"{rows} r JOIN {pages} p USING (line)",
        columns_of("p", "session_id", "page_id", "timestamp", "user_id")
        | columns_of("r", "item_id", "position"),
        kinds={"query": "text"},
    )
    events = job.keep(events, {"events that name no object": "item_id IS NULL"})
    if job.count(events, "action = 'impression'"):
        # A hit was returned, but not necessarily seen. Only a page with impressions can tell.
        draft.joined += f"""
            LEFT JOIN (SELECT DISTINCT page_id FROM {events} WHERE action = 'impression') tracked
                ON tracked.page_id = r.page_id
            LEFT JOIN (SELECT DISTINCT page_id, item_id FROM {events}) seen
                ON seen.page_id = r.page_id AND seen.item_id = r.item_id"""
        draft.columns["shown"] = "tracked.page_id IS NULL OR seen.item_id IS NOT NULL"
    actions = f"""(SELECT page_id, item_id, timestamp, action AS outcome, NULL::DOUBLE AS amount
        FROM {events} WHERE action <> 'impression')"""
    credited = attribution.by_id(rows, actions, ["page_id", "item_id"])
    job.credit(draft, credited, "events whose query is missing or lacks their object", ["click"])
    draft.columns |= columns_of("p", "query", "application")
    draft.add_features(object_columns(job, pages, "attributes", "p"), "query", of_page=True)
    return draft


def _records(job: Job) -> str:
    """Both kinds of record, bare or as a search engine exports them, under `_source`."""
    wrapped = ", ".join(f"{key} {kind}" for key, kind in _KEYS.items())
    keys = _KEYS | {"_source": f"STRUCT({wrapped})", "index": "JSON", "create": "JSON"}
    unwrapped = ", ".join(f"coalesce(e.{key}, _source.{key}) AS {key}" for key in _KEYS)
    records = numbered(
        job,
        f"""SELECT nullif(query_id, '') AS page_id, nullif(client_id, '') AS user_id,
            nullif(session_id, '') AS session_id, {time_sql("d.timestamp")} AS timestamp,
            user_query AS query, application, query_attributes AS attributes,
            coalesce(query_response_hit_ids, query_response_object_ids) AS hits,
            replace(lower(action_name), 'click_through', 'click') AS action,
            event_attributes->>'$.object.object_id' AS item_id,
            try_cast(event_attributes->>'$.position.ordinal' AS BIGINT) AS ordinal
        FROM (SELECT {unwrapped} FROM ({read_records(job.files, keys)}) e
            WHERE e."index" IS NULL AND e."create" IS NULL) d""",
    )
    neither = "action IS NULL AND query IS NULL AND hits IS NULL"
    return job.keep(records, {"lines that are not UBI queries or events": neither})


def _pages(job: Job, queries: str, events: str) -> str:
    """Each query, with what only its events say filled in."""
    queries = job.keep(queries, {"queries with no query_id": "page_id IS NULL"})
    queries = job.once(queries, "page_id", "repeated queries")
    told = f"""SELECT page_id, min(session_id) AS session_id, min(user_id) AS user_id,
            min(timestamp) AS timestamp,
            list(item_id ORDER BY ordinal, item_id)
                FILTER (action = 'impression' AND item_id IS NOT NULL) AS hits
        FROM {events} GROUP BY page_id"""
    filled = ", ".join(
        f"coalesce(q.{name}, e.{name}) AS {name}"
        for name in ("session_id", "user_id", "timestamp", "hits")
    )
    pages = job.keep(
        job.database.table(
            f"""SELECT line, page_id, query, application, attributes, {filled}
            FROM {queries} q LEFT JOIN ({told}) e USING (page_id)"""
        ),
        {
            "queries with no readable timestamp": "timestamp IS NULL",
            "queries with neither hit ids nor impressions": "hits IS NULL",
        },
    )
    # Only events carry a session. A query with none takes its neighbours', or else a page's
    # session would tell a model whether it was clicked.
    earlier, later = (
        f"""last_value(session_id IGNORE NULLS) OVER (PARTITION BY coalesce(visit, page_id)
        ORDER BY timestamp {direction}, page_id {direction})"""
        for direction in ("ASC", "DESC")
    )
    return job.database.table(
        f"""SELECT * REPLACE (coalesce({earlier}, {later}, visit, page_id) AS session_id)
        FROM ({sessions_by_gap(pages, "visit")})"""
    )


IMPORTER = Importer(convert, JSON_SUFFIXES, NoSettings)
