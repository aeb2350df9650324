"""A server's decisions and feedback, joined into an ordinary log table."""

import glob
from collections.abc import Iterable
from pathlib import Path
from uuid import uuid4

import duckdb

from planogram.errors import InputError
from planogram.logs.database import literal, literals, quoted
from planogram.logs.decision_columns import claim, feature_types
from planogram.logs.events import FORMAT_VERSION, OUTCOME_SUFFIXES, RESERVED, SUFFIX
from planogram.progress import note

MAX_FEATURES = 1000
MAX_OUTCOMES = 50
# A page waits for an outcome as long as this share of its arrivals took, but a short log gives up
# no more than a share of its span.
_ARRIVED_SHARE = 0.99
_MOST_PENDING = 0.1
_FIELDS = {
    "version": "INTEGER",
    "event": "VARCHAR",
    "time": "BIGINT",
    "session_id": "VARCHAR",
    "page_id": "VARCHAR",
    "user_id": "VARCHAR",
    "context": "JSON",
    "items": "JSON",
    "positions": "INTEGER[]",
    "randomized": "BOOLEAN",
    "layout": "VARCHAR",
    "allowed_layouts": "VARCHAR[]",
    "propensity": "DOUBLE",
    "experiment": "VARCHAR",
    "split": "MAP(VARCHAR, DOUBLE)",
    "variant": "VARCHAR",
    "item_id": "VARCHAR",
    "event_id": "VARCHAR",
    "outcomes": "MAP(VARCHAR, DOUBLE)",
    "shown": "VARCHAR[]",
}


def is_decision_log(path: str | Path) -> bool:
    return bool(_files(path))


def decision_outcomes(relation: duckdb.DuckDBPyRelation) -> tuple[str, ...]:
    """The outcome columns of a joined table. An empty cell in one means unknown."""
    names = set(relation.columns)
    return tuple(n for n in relation.columns if all(n + end in names for end in OUTCOME_SUFFIXES))


def planned_splits(path: str | Path) -> list[dict[str, float]]:
    """Each experiment's shares of users, by the names in the `variant` column; the latest first."""
    with duckdb.connect() as connection:
        found = connection.sql(
            f"""SELECT experiment, any_value(split) FROM {_events(path)}
            WHERE experiment IS NOT NULL GROUP BY experiment ORDER BY max(time) DESC"""
        ).fetchall()
    return [
        {f"{experiment}/{name}" if age else name: share for name, share in split.items()}
        for age, (experiment, split) in enumerate(found)
    ]


def decision_relation(
    connection: duckdb.DuckDBPyConnection, path: str | Path
) -> duckdb.DuckDBPyRelation:
    """The log as it is now, in a temporary table: a server may go on writing to the files."""
    connection.execute(f"CREATE OR REPLACE TEMP TABLE _events AS FROM {_events(path)}")
    _check(connection, path)
    connection.execute(_JOIN)
    _report_orphans(connection)
    table, query = f"decisions_{uuid4().hex}", _table_query(connection)
    connection.execute(f"CREATE TEMP TABLE {table} AS {query}", {"first": 0, "last": -1})
    for first, last in connection.sql(_BATCHES).fetchall():
        connection.execute(f"INSERT INTO {table} {query}", {"first": first, "last": last})
    for scratch in ("_events", "_pages", "_arrivals", "_reports", "_forgotten"):
        connection.execute(f"DROP TABLE {scratch}")
    slot = ", position NULLS LAST" * ("position" in connection.table(table).columns)
    return connection.sql(f"FROM {table} ORDER BY timestamp, session_id, page_id{slot}")


# Items are parsed a few thousand pages at a time, since parsed JSON cannot spill to disk.
_BATCHES = """
SELECT min(page), max(page) FROM (
    SELECT page, sum(bytes) OVER (ORDER BY page) // 24_000_000 AS batch FROM _pages
) GROUP BY batch
"""
_JOIN = """
CREATE OR REPLACE TEMP TABLE _pages AS
SELECT rowid AS page, time, session_id, page_id, items->>'$[*].item_id' AS item_ids,
    coalesce(strlen(items), 0) + coalesce(strlen(context), 0) * coalesce(len(positions), 1) AS bytes
FROM _events WHERE event = 'decision';

DELETE FROM _pages WHERE page NOT IN ( -- a request that was retried is logged again
    SELECT arg_max(page, time) FROM _pages GROUP BY session_id, page_id
);

CREATE OR REPLACE TEMP TABLE _reports AS
SELECT page, e.time, shown FROM _events e JOIN _pages USING (session_id, page_id)
WHERE shown IS NOT NULL;

SET VARIABLE latest_experiment = (SELECT arg_max(experiment, time) FROM _events);

CREATE OR REPLACE TEMP TABLE _forgotten AS
SELECT user_id, max(time) AS time FROM _events WHERE event = 'forget' GROUP BY user_id;

CREATE OR REPLACE TEMP TABLE _arrivals AS
WITH amounts AS (
    SELECT time, session_id, page_id, item_id, event_id,
        unnest(map_keys(outcomes)) AS outcome, unnest(map_values(outcomes)) AS amount
    FROM _events WHERE event = 'feedback'
), once AS (
    FROM amounts
    QUALIFY event_id IS NULL OR amount = 0 OR row_number() OVER (
        PARTITION BY session_id, page_id, item_id, event_id, outcome, amount = 0 ORDER BY time
    ) = 1
)
SELECT page, outcome,
    CASE WHEN len(item_ids) > 0 THEN once.item_id END AS item,
    sum(amount) AS total,
    min(greatest(once.time, _pages.time + 1)) FILTER (amount <> 0) AS arrival,
    arg_min(amount, once.time) FILTER (amount <> 0) AS first_amount,
    arrival - any_value(_pages.time) AS delay
FROM once JOIN _pages USING (session_id, page_id)
WHERE item IS NULL OR list_contains(item_ids, item)
GROUP BY page, outcome, item;
"""


def _table_query(connection: duckdb.DuckDBPyConnection) -> str:
    counted = "SELECT outcome FROM _arrivals GROUP BY outcome ORDER BY count(*) DESC, outcome"
    taken = set(RESERVED)
    named = [name for (name,) in connection.sql(counted).fetchall()]
    outcomes = claim(named, MAX_OUTCOMES, ("", *OUTCOME_SUFFIXES), taken)
    types = feature_types(connection, "_events")
    features = claim(types, MAX_FEATURES, ("",), taken)
    pointers = literals("/" + n.replace("~", "~0").replace("/", "~1") for n in features or [""])
    has = _one_row(
        connection,
        """SELECT count(user_id) AS user_id, count(items) AS item_id, count(layout) AS layout,
            count(propensity) AS propensity, count(variant) AS variant, count(shown) AS shown
        FROM _events""",
    )
    columns = ["p.session_id", "p.page_id", "make_timestamp(p.time) AS timestamp"]
    columns += [column for role, held in _ROLE_COLUMNS.items() if has[role] for column in held]
    totals = ["count(arrival) > 0 AS answered"]
    for index, name in enumerate(outcomes):
        mine = f"FILTER (outcome = {literal(name)})"
        totals += [f"max({part}) {mine} AS {part}_{index}" for part in _OUTCOME_PARTS]
        pending = f"p.time >= {_pending_from(connection, name)}"
        columns += [
            f"coalesce(total_{index}, CASE WHEN NOT {pending} THEN 0 END) AS {quoted(name)}",
            f"make_timestamp(arrival_{index}) AS {quoted(name + '_at')}",
            f"first_amount_{index} AS {quoted(name + '_first')}",
            f"{pending} AS {quoted(name + '_pending')}",
        ]
    for place, name in enumerate(features, start=1):
        value = f"coalesce(nullif(own[{place}], 'null'), nullif(shared[{place}], 'null'))"
        typed = f"TRY_CAST({value} AS {types[name]})" if types[name] else f"{value}->>'$'"
        columns.append(f"{typed} AS {quoted(name)}")
    return f"""
        WITH totals AS (
            SELECT page, item, {", ".join(totals)} FROM _arrivals
            WHERE page BETWEEN $first AND $last GROUP BY page, item
        ), reports AS (
            SELECT page, min(time) AS time, arg_min(shown, time) AS earliest,
                flatten(list(shown)) AS ever
            FROM _reports WHERE page BETWEEN $first AND $last GROUP BY page
        ), decisions AS (
            SELECT rowid AS page, * FROM _events WHERE rowid BETWEEN $first AND $last
                AND rowid IN (SELECT page FROM _pages WHERE page BETWEEN $first AND $last)
        ), slots AS (
            SELECT page, unnest(positions) AS position, unnest(items::JSON[]) AS features,
                generate_subscripts(positions, 1) AS initial_position
            FROM decisions
            UNION ALL BY NAME -- the row that stands for the page itself
            SELECT page FROM decisions
            WHERE coalesce(len(positions), 0) = 0
                OR page IN (SELECT page FROM totals WHERE item IS NULL AND answered)
        )
        SELECT {", ".join(columns)}
        FROM (
            SELECT * EXCLUDE (features), features->>'item_id' AS item,
                json_extract(features, {pointers}) AS own
            FROM slots
        ) s
        JOIN (
            SELECT * EXCLUDE (items, positions, context),
                json_extract(context, {pointers}) AS shared
            FROM decisions
        ) p USING (page)
        LEFT JOIN totals t ON t.page = s.page AND t.item IS NOT DISTINCT FROM s.item
        LEFT JOIN reports r ON r.page = s.page
        LEFT JOIN _forgotten f ON f.user_id = p.user_id"""


_OUTCOME_PARTS = ("total", "arrival", "first_amount")
_ROLE_COLUMNS = {
    "user_id": ["CASE WHEN f.time IS NULL OR f.time < p.time THEN p.user_id END AS user_id"],
    "item_id": [
        "s.item AS item_id",
        "s.position",
        "s.initial_position",
        "coalesce(p.randomized, false) AS randomized",
    ],
    "shown": [
        "coalesce(list_contains(r.ever, s.item), true) OR coalesce(t.answered, false) AS shown",
        """CASE WHEN NOT list_contains(r.earliest, s.item)
            THEN make_timestamp(greatest(r.time, p.time + 1)) END AS hidden_at""",
    ],
    "layout": ["p.layout", "p.allowed_layouts"],
    "propensity": [
        "CASE WHEN p.layout IS NOT NULL THEN coalesce(p.propensity, 1) END AS propensity"
    ],
    # Variants of earlier experiments are kept apart, though they may have had the same names.
    "variant": [
        """CASE WHEN p.experiment = getvariable('latest_experiment')
            THEN p.variant ELSE p.experiment || '/' || p.variant END AS variant"""
    ],
}


def _pending_from(connection: duckdb.DuckDBPyConnection, outcome: str) -> int:
    """The time from which pages are too young to tell that `outcome` will not come."""
    query = f"""
        SELECT max(time) - least(
            (SELECT quantile_disc(delay, {_ARRIVED_SHARE}) FROM _arrivals
            WHERE outcome = {literal(outcome)}),
            (max(time) - min(time)) * {_MOST_PENDING}
        )::BIGINT AS start
        FROM _events"""
    return _one_row(connection, query)["start"]


def _check(connection: duckdb.DuckDBPyConnection, path: str | Path) -> None:
    found = _one_row(
        connection,
        """SELECT coalesce(max(version), 0) AS version,
            count(*) FILTER (event = 'decision') AS decisions,
            count(*) FILTER (event IS NULL) AS torn
        FROM _events""",
    )
    if found["version"] > FORMAT_VERSION:
        raise InputError(
            f"The decision log in {path} has format version {found['version']}, and this "
            f"planogram reads up to {FORMAT_VERSION}. Upgrade planogram."
        )
    if not found["decisions"]:
        raise InputError(f"The decision log in {path} has no pages yet. Send some to /v1/decide.")
    if found["torn"]:
        note(f"Skipped {found['torn']:,} unfinished lines of the decision log.")


def _report_orphans(connection: duckdb.DuckDBPyConnection) -> None:
    query = """
        SELECT count(*) AS orphans FROM _events f LEFT JOIN _pages p USING (session_id, page_id)
        WHERE f.event = 'feedback'
            AND (p.page IS NULL OR len(item_ids) > 0 AND NOT list_contains(item_ids, f.item_id))"""
    if orphans := _one_row(connection, query)["orphans"]:
        note(f"Left out {orphans:,} feedback events that name a page or item that was not logged.")


def _files(path: str | Path) -> list[str]:
    if Path(path).is_dir():
        found: Iterable[str | Path] = Path(path).rglob(f"*{SUFFIX}*")
    else:
        found = [path] if Path(path).exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    return sorted(name for name in map(str, found) if name.endswith((SUFFIX, f"{SUFFIX}.gz")))


def _events(path: str | Path) -> str:
    files = literals(map(glob.escape, _files(path)))
    return f"""read_json({files}, format = 'newline_delimited', columns = {_FIELDS},
        ignore_errors = true, hive_partitioning = false)"""


def _one_row(connection: duckdb.DuckDBPyConnection, query: str) -> dict[str, int]:
    result = connection.sql(query)
    return dict(zip(result.columns, result.fetchall()[0], strict=True))
