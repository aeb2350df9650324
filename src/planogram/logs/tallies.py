"""Counts and rates over a whole log."""

import msgspec

from planogram.logs.log import Log

_POSITIONS_LISTED = 50


class OutcomeTally(msgspec.Struct, frozen=True):
    name: str
    total: float
    rows: int  # on which it happened
    rate: float | None  # its mean over shown rows where it is known
    per_session: float
    unknown: int  # rows


class PositionTally(msgspec.Struct, frozen=True):
    position: int  # from 1
    shown: int
    rate: float | None
    randomized_shown: int
    randomized_rate: float | None


class LayoutTally(msgspec.Struct, frozen=True):
    layout: str
    pages: int
    share: float
    per_page: float | None  # the outcome's mean; not a causal effect
    mean_propensity: float | None


def tally_outcomes(log: Log) -> list[OutcomeTally]:
    if not log.outcomes:
        return []
    values = [log.outcome_sql(name) for name in log.outcomes]
    tallies = ", ".join(
        f"""(coalesce(sum({value}), 0), count(CASE WHEN {value} <> 0 THEN 1 END),
        avg(CASE WHEN {log.contents.plan.shown} THEN {value} END), count(*) - count({value}))"""
        for value in values
    )
    results = log.database.row(f"SELECT {tallies} FROM {log.rows}")
    return [
        OutcomeTally(name, total, rows, rate, total / log.n_sessions, unknown)
        for name, (total, rows, rate, unknown) in zip(log.outcomes, results, strict=True)
    ]


def tally_positions(log: Log, outcome: str | None) -> list[PositionTally]:
    if not (log.has("item_id") and log.has("page_id")):
        return []
    slot = "row_number() OVER (PARTITION BY _scope, page_id ORDER BY _row)"
    if log.has("position"):
        slot = f"try_cast(position AS BIGINT) + {1 - log.contents.first_slot}"
    value = log.outcome_sql(outcome) if outcome else "NULL::DOUBLE"
    shuffled = "randomized = 1" if log.has("randomized") else "false"
    rows = log.database.rows(
        f"""SELECT slot, count(*), avg(value), count(*) FILTER (shuffled),
            avg(value) FILTER (shuffled)
        FROM (SELECT {slot} AS slot, {value} AS value, {shuffled} AS shuffled FROM {log.rows}
            WHERE {log.contents.plan.shown})
        WHERE slot > 0 GROUP BY slot ORDER BY slot LIMIT {_POSITIONS_LISTED}"""
    )
    return [PositionTally(*row) for row in rows]


def tally_layouts(log: Log, outcome: str | None) -> list[LayoutTally]:
    if not log.has("layout"):
        return []
    value = log.outcome_sql(outcome) if outcome else "NULL::DOUBLE"
    earned = dict(log.database.rows(f"SELECT layout, sum({value}) FROM {log.rows} GROUP BY layout"))
    rows = log.database.rows(
        f"""SELECT layout, count(*), {"avg(propensity)" if log.has("propensity") else "NULL"}
        FROM {log.pages} WHERE layout IS NOT NULL GROUP BY layout ORDER BY layout"""
    )
    return [
        LayoutTally(name, pages, pages / log.n_pages, earned[name] and earned[name] / pages, chance)
        for name, pages, chance in rows
    ]


def session_lengths(log: Log) -> dict[int, int]:
    """How many sessions have each number of pages."""
    sizes = f"SELECT count(*) AS size FROM {log.pages} GROUP BY session_id"
    return dict(
        log.database.rows(f"SELECT size, count(*) FROM ({sizes}) GROUP BY size ORDER BY size")
    )
