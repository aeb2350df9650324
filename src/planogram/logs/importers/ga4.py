"""Google Analytics 4's BigQuery export, as JSON Lines or Parquet.

https://support.google.com/firebase/answer/7029846
"""

import re
from pathlib import Path

from planogram.logs import attribution
from planogram.logs.database import literals
from planogram.logs.importers.job import Draft, Importer, Job, NoSettings, columns_of, paths
from planogram.logs.importers.json_records import (
    JSON_SUFFIXES,
    numbered,
    pair_columns,
    read_records,
)
from planogram.logs.pages import sessions_by_gap

_ITEM_TEXTS = (
    *("item_name", "item_brand", "item_variant", "item_category"),
    *(f"item_category{level}" for level in range(2, 6)),
)
_ITEM_KEYS = ("item_id", "item_list_id", "item_list_name", "item_list_index", *_ITEM_TEXTS)
_VALUE = "STRUCT(string_value VARCHAR, int_value BIGINT, float_value DOUBLE, double_value DOUBLE)"
_KEYS = {
    **dict.fromkeys(("event_name", "user_pseudo_id", "stream_id", "platform"), "VARCHAR"),
    **dict.fromkeys(("event_timestamp", "batch_event_index"), "BIGINT"),
    "event_params": f"STRUCT(key VARCHAR, value {_VALUE})[]",
    "items": f"""STRUCT({", ".join(f"{key} VARCHAR" for key in _ITEM_KEYS)},
        price DOUBLE, quantity DOUBLE, item_revenue DOUBLE)[]""",
    "device": "STRUCT(category VARCHAR, operating_system VARCHAR)",
    "geo": "STRUCT(country VARCHAR)",
}
_OUTCOMES = ("select_item", "add_to_cart", "add_to_wishlist", "purchase")
# Bookkeeping, and measures of engagement, which are outcomes.
_NOT_FEATURES = (
    *("ga_session_id", "batch_page_id", "batch_ordering_id", "item_list_id", "item_list_name"),
    *("engagement_time_msec", "session_engaged", "engaged_session_event", "debug_mode"),
)


def convert(job: Job, _: NoSettings) -> Draft:
    events = _events(job)
    entries = _entries(job, events)
    # One event may report several lists; each is a page.
    rows = job.rows(
        f"""SELECT * EXCLUDE (line, place), line AS event,
            concat_ws('/', session_id, epoch_us(timestamp), fingerprint, list) AS page_id,
            line * 256 + dense_rank() OVER (PARTITION BY line ORDER BY list) AS line,
            row_number() OVER (PARTITION BY line, list ORDER BY list_index, place) AS position
        FROM {entries} WHERE name = 'view_item_list'"""
    )
    draft = Draft(
        f"{rows} r JOIN {events} e ON e.line = r.event",
        columns_of("r", "session_id", "page_id", "timestamp")
        | {"user_id": "e.user_id"}
        | columns_of("r", "item_id", "position"),
    )
    job.credit(
        draft, _credited(rows, entries), "item events that follow no list with that item", ["click"]
    )
    draft.columns |= {"list_id": "nullif(r.list, '')", "price": "r.price"}
    draft.columns |= columns_of("r", *_ITEM_TEXTS)
    draft.columns |= columns_of("e", "platform", "device", "operating_system", "country")
    lists = f"(FROM {events} WHERE name = 'view_item_list')"
    draft.add_features(pair_columns(job, lists, "parameters", "e"), "param", of_page=True)
    return draft


def _events(job: Job) -> str:
    """The events of lists and their items, once each, with their sessions."""
    value = """coalesce(to_json(nullif(p.value.string_value, '(not set)')),
        to_json(p.value.int_value), to_json(coalesce(p.value.double_value, p.value.float_value)))"""
    records = numbered(
        job,
        f"""SELECT event_name AS name, try(make_timestamp(event_timestamp)) AS timestamp,
            nullif(user_pseudo_id, '') AS user_id, stream_id, batch_event_index, items,
            {_parameter("ga_session_id")} AS visit, {_parameter("transaction_id")} AS transaction,
            coalesce({_parameter("item_list_id")}, {_parameter("item_list_name")}) AS event_list,
            platform, e.device.category AS device, e.device.operating_system, geo.country,
            [{{name: p.key, value: {value}}} FOR p IN event_params
                IF NOT list_contains({literals(_NOT_FEATURES)}, p.key)] AS parameters
        FROM ({_read(job)}) e""",
    )
    wanted = literals(["view_item_list", *_OUTCOMES])
    events = job.keep(
        records,
        {
            "lines that are not GA4 events": "name IS NULL OR timestamp IS NULL",
            "events of other kinds": f"NOT list_contains({wanted}, name)",
            "events with no user_pseudo_id (consent denied)": "user_id IS NULL",
            "events with no items": "coalesce(len(items), 0) = 0",
        },
    )
    fingerprint = "hash(batch_event_index, event_list, items)"
    events = job.once(events, f"name, user_id, timestamp, {fingerprint}", "repeated events")
    order = "CASE WHEN name = 'purchase' THEN user_id || '/' || transaction END"
    events = job.once(events, order, "repeated transactions")
    unnamed = f"(SELECT line, user_id, timestamp FROM {events} WHERE visit IS NULL)"
    return job.database.table(
        f"""SELECT e.*, hex({fingerprint}) AS fingerprint,
            coalesce(run, concat_ws('.', stream_id, e.user_id, visit)) AS session_id
        FROM {events} e LEFT JOIN ({sessions_by_gap(unnamed, "run")}) USING (line)"""
    )


def _read(job: Job) -> str:
    files = _without_superseded(job)
    parquet = [file for file in files if file.suffix == ".parquet"]
    queries = []
    if others := [file for file in files if file not in parquet]:
        queries.append(read_records(others, _KEYS))
    if parquet:
        record = ", ".join(f"{key} {kind}" for key, kind in _KEYS.items())
        queries.append(
            f"""SELECT unnest(try_cast(t AS STRUCT({record})))
            FROM read_parquet({paths(parquet)}, union_by_name = true) t"""
        )
    return " UNION ALL ".join(queries)


def _without_superseded(job: Job) -> list[Path]:
    """A day's intraday table holds the same events as its daily table, stamped differently."""
    days = {m[1] for file in job.files if (m := re.search(r"events_(\d{8})", str(file)))}
    kept = [
        file
        for file in job.files
        if not (m := re.search(r"events_intraday_(\d{8})", str(file))) or m[1] not in days
    ]
    job.dropped["intraday files of days that have a daily file"] += len(job.files) - len(kept)
    return kept


def _entries(job: Job, events: str) -> str:
    """A row for each item of each event."""
    texts = ", ".join(f"{_text(key)} AS {key}" for key in _ITEM_TEXTS)
    return job.database.view(
        f"""SELECT line, name, session_id, timestamp, fingerprint, place, {texts}, item.price,
            coalesce({_text("item_id")}, {_text("item_name")}) AS item_id,
            coalesce({_text("item_list_id")}, {_text("item_list_name")}, event_list, '') AS list,
            try_cast(item.item_list_index AS DOUBLE) AS list_index,
            coalesce(item.item_revenue, item.price * coalesce(item.quantity, 1), 0) AS revenue
        FROM (SELECT *, unnest(items) AS item, unnest(range(len(items))) AS place FROM {events})"""
    )


def _credited(rows: str, entries: str) -> str:
    """No id links an event to a list, so the session's latest list with that item gets it."""

    def events(condition: str, outcome: str = "name", amount: str = "NULL") -> str:
        return f"""(SELECT session_id, list, item_id, timestamp, {outcome} AS outcome,
            {amount}::DOUBLE AS amount FROM {entries} WHERE {condition})"""

    clicks_in_list = events("name = 'select_item' AND list <> ''", "'click'")
    others = " UNION ALL ".join(
        [
            events("name = 'select_item' AND list = ''", "'click'"),
            events("name NOT IN ('select_item', 'view_item_list')"),
        ]
    )
    anywhere = ["session_id", "item_id"]
    revenues = attribution.by_time(
        rows, events("name = 'purchase'", "'revenue'", "revenue"), anywhere
    )
    return f"""{attribution.by_time(rows, clicks_in_list, [*anywhere, "list"])}
        UNION ALL {attribution.by_time(rows, f"({others})", anywhere)}
        UNION ALL FROM ({revenues}) WHERE _row IS NOT NULL"""


def _parameter(key: str) -> str:
    value = f"list_filter(event_params, lambda p: p.key = '{key}')[1].value"
    return f"nullif(coalesce({value}.string_value, {value}.int_value::VARCHAR), '(not set)')"


def _text(key: str) -> str:
    return f"nullif(nullif(item.{key}, '(not set)'), '')"


IMPORTER = Importer(convert, (*JSON_SUFFIXES, ".parquet", ""), NoSettings)
