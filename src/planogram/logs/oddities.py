"""What looks wrong in a log that can be read. One small check for each."""

import math
from collections.abc import Iterator

import numpy as np

from planogram.logs.findings import Finding
from planogram.logs.log import Log
from planogram.logs.names import listing, suggest
from planogram.logs.options import ROLES
from planogram.logs.rewards import ambiguity, ambiguous_outcomes, no_outcome
from planogram.logs.side_tables import SIDE_KEYS
from planogram.logs.tallies import LayoutTally, OutcomeTally

_BOT_PAGES = 50
_BOT_TIMES_MEDIAN = 15
_Z = 4.5  # up to hundreds of layouts are tested
_DISAGREEMENT = 0.05
_MISSED_DRAWS = 15
_REPEATED_PAGES = 30


def find_oddities(
    log: Log, outcomes: list[OutcomeTally], layouts: list[LayoutTally], lengths: dict[int, int]
) -> Iterator[Finding]:
    if not outcomes:
        yield Finding("no_outcome", "error", no_outcome(log))
    elif not any(outcome.rows for outcome in outcomes):
        message = "No outcome ever happened. Check the join that adds outcomes to the log."
        yield Finding("no_outcome", "error", message)
    for name in ambiguous_outcomes(log):
        yield Finding("ambiguous_outcome", "error", ambiguity(name))
    warnings = {
        "missing_role": _missing_roles(log),
        "duplicates": _repeated_rows(log),
        "bot_sessions": _bots(log, lengths),
        "orphan_events": _outcomes_never_shown(log),
        "page_outcome_repeated": _page_outcomes_repeated(log),
        "outcome_before_page": _outcomes_before_pages(log),
        "propensities_disagree": _propensities(log) if layouts else (),
        "side_table_gaps": _unmatched_ids(log),
    }
    for code, messages in warnings.items():
        yield from (Finding(code, "warning", message) for message in messages)


def _missing_roles(log: Log) -> Iterator[str]:
    absent = [role for role in ROLES if not log.has(role)]
    # With no outcome at all, that error already makes the suggestion.
    absent += ["click"] * (bool(log.outcomes) and "click" not in log.outcomes)
    for role in absent:
        if header := suggest(role, log.contents.plan.spare_headers):
            yield f"There is no {role} column. If {header!r} is it, pass --column {role}={header}."


def _repeated_rows(log: Log) -> Iterator[str]:
    """With page ids, reading finds duplicates; without timestamps, twins are no evidence."""
    if log.has("page_id") or not log.has("timestamp"):
        return
    if not (log.has("session_id") or log.has("user_id")):
        return
    fields = ", ".join(c.field for c in log.contents.plan.of("role", "outcome", "feature"))
    if count := log.database.value(
        f"SELECT count(*) - count(DISTINCT hash({fields})) FROM {log.rows}"
    ):
        yield (
            f"{count:,} rows are duplicates of others, timestamp included, and count as pages of "
            "their own. Remove them if they were logged twice."
        )


def _bots(log: Log, lengths: dict[int, int]) -> Iterator[str]:
    sizes, counts = np.array(list(lengths)), np.array(list(lengths.values()))
    median = int(sizes[counts.cumsum().searchsorted(counts.sum() / 2)])
    limit = max(_BOT_PAGES, _BOT_TIMES_MEDIAN * median)
    if (long := sizes > limit).any():
        names = log.database.rows(
            f"""SELECT session_id FROM {log.pages} GROUP BY session_id
            HAVING count(*) > {limit} ORDER BY count(*) DESC, session_id LIMIT 3"""
        )
        yield (
            f"Bot-length sessions: {counts[long].sum():,} with over {limit} pages, where the "
            f"median is {median} (longest first: {listing(repr(name) for (name,) in names)}). They "
            f"hold {sizes[long] @ counts[long] / log.n_pages:.1%} of all pages. "
            "Remove them if they are bots."
        )


def _outcomes_never_shown(log: Log) -> Iterator[str]:
    for outcome in log.contents.plan.of("outcome") if log.has("shown") else ():
        if found := log.contents.source.rows_where(f"shown = 0 AND {outcome.field} <> 0", log.rows):
            yield (
                f"Orphan outcomes: {outcome.header!r} happened on items that were not shown "
                f"({found[0]}). Check how shown is logged."
            )


def _page_outcomes_repeated(log: Log) -> Iterator[str]:
    outcomes = log.contents.plan.of("outcome")
    if not (log.has("item_id") and outcomes):
        return
    values = {column.field: f"coalesce({column.field}, 0)" for column in outcomes}
    flat = ", ".join(
        f"CASE WHEN max({value}) <> 0 THEN min({value}) = max({value}) END AS {field}"
        for field, value in values.items()
    )
    tests = ", ".join(
        f"count({field}) >= {_REPEATED_PAGES} AND bool_and({field})" for field in values
    )
    results = log.database.row(
        f"""SELECT {tests} FROM (SELECT {flat} FROM {log.rows} WHERE item_id IS NOT NULL
        GROUP BY _scope, page_id HAVING count(*) > 1)"""
    )
    for outcome, repeated in zip(outcomes, results, strict=True):
        if repeated:
            yield (
                f"{outcome.header!r} is the same on every item of a page, so it says nothing about "
                "items, and a page's total counts it once for each. Keep it on the item that "
                "earned it, or on one row with an empty item_id."
            )


def _outcomes_before_pages(log: Log) -> Iterator[str]:
    for arrival in log.contents.plan.of("arrival") if log.has("timestamp") else ():
        early = f"{arrival.field} < timestamp - INTERVAL 1 MINUTE"
        if arrival.kind == "date" and (found := log.contents.source.rows_where(early, log.rows)):
            yield (
                f"{arrival.header!r} is earlier than its page ({found[0]}). "
                "Check that both times are in the same zone."
            )


def _propensities(log: Log) -> Iterator[str]:
    """With true propensities, a layout's sum of 1/propensity counts the pages that allowed it."""
    if not log.has("propensity"):
        return
    pages = f"(FROM {log.pages} WHERE layout IS NOT NULL AND propensity > 0 AND propensity <= 1)"
    free, barred = f"SELECT count(*) FROM {pages}", "SELECT '' AS layout, 0 AS listed"
    if log.has("allowed_layouts"):
        free += " WHERE coalesce(len(allowed_layouts), 0) = 0"
        barred = f"""SELECT layout, count(*) AS listed FROM (SELECT
            unnest(list_distinct(allowed_layouts)) AS layout FROM {pages}) GROUP BY layout"""
    sums = log.database.rows(
        f"""SELECT layout, count(*), sum(1 / propensity), sum((1 / propensity - 1) / propensity),
            ({free}) + coalesce(any_value(listed), 0), min(min(propensity)) OVER ()
        FROM {pages} LEFT JOIN ({barred}) USING (layout) GROUP BY layout ORDER BY layout"""
    )
    odd = []
    for layout, shown, implied, variance, allowed, lowest in sums:
        gap = implied - allowed
        # A shortfall may be no more than rare draws that have not come up yet.
        evident = gap > 0 or (-gap * lowest > _MISSED_DRAWS and lowest < 1)
        if (
            allowed
            and evident
            and abs(gap) > max(_Z * math.sqrt(variance), _DISAGREEMENT * allowed)
        ):
            odd.append(f"{layout!r} was shown on {shown / allowed:.1%}, not {shown / implied:.1%}")
    if odd:
        header = log.contents.plan.roles["propensity"].header
        yield (
            "Propensities disagree with the observed frequencies: of the pages that allowed it, "
            f"{listing(odd, 3)}. Log the chance of the layout that was shown, and allowed_layouts "
            f"where the choice was narrower; or pass --ignore {header} to have it estimated."
        )


def _unmatched_ids(log: Log) -> Iterator[str]:
    for name, table in log.contents.side_relations.items():
        key = SIDE_KEYS[name]
        count, example = log.database.row(
            f"""SELECT count(DISTINCT {key}), min({key})
            FROM {log.rows} ANTI JOIN {table} USING ({key})"""
        )
        if count:
            yield (
                f"{count:,} of the log's {name}, such as {example!r}, are not in the {name} table, "
                "so their features are missing. Ids are text: 007 and 7 differ."
            )
