"""Crediting clicks and other events to the rows of the pages that caused them."""

from collections.abc import Mapping, Sequence

from planogram.errors import InputError
from planogram.logs.database import Database, literal

MAX_EVENT_TYPES = 50


def by_id(rows: str, events: str, keys: Sequence[str], nullable: Sequence[str] = ()) -> str:
    """`events`, each with the `_row` of `rows` that has its keys, or null."""
    same = " AND ".join(
        [f"e.{key} = r.{key}" for key in keys]
        + [f"e.{key} IS NOT DISTINCT FROM r.{key}" for key in nullable]
    )
    return f"SELECT e.*, r._row FROM {events} e LEFT JOIN {rows} r ON {same}"


def by_time(rows: str, events: str, keys: Sequence[str], within: str | None = None) -> str:
    """As `by_id`, for events that name no page: the latest earlier row gets the credit."""
    names = ", ".join(keys)
    same = " AND ".join(f"e.{key} = r.{key}" for key in keys)
    # Of pages that share an instant, the choice must not depend on the order of rows.
    latest = f"SELECT {names}, timestamp, arg_max(_row, page_id) AS _row FROM {rows} GROUP BY ALL"
    recent = f"e.timestamp - r.timestamp <= {within}" if within else "true"
    return f"""SELECT e.*, CASE WHEN {recent} THEN r._row END AS _row FROM {events} e
        ASOF LEFT JOIN ({latest}) r ON {same} AND e.timestamp >= r.timestamp"""


def event_types(database: Database, credited: str, source: object) -> list[str]:
    query = f"SELECT DISTINCT outcome FROM {credited} WHERE _row IS NOT NULL ORDER BY outcome"
    types = [outcome for (outcome,) in database.rows(f"{query} LIMIT {MAX_EVENT_TYPES + 1}")]
    if len(types) > MAX_EVENT_TYPES:
        raise InputError(
            f"{source} has more than {MAX_EVENT_TYPES} types of event, and each becomes a column. "
            "Keep only the types that are outcomes, such as click and purchase."
        )
    return types


def totals(credited: str, fields: Mapping[str, str]) -> str:
    """One row for each credited `_row`, with a field per outcome and `FIELD_at`, its first arrival.

    `credited` has `outcome`, `timestamp` and `amount`. Amounts add up. An event with none is a
    flag, so a second click on the same item changes nothing.
    """
    columns = ["_row"]
    for outcome, field in fields.items():
        mine = f"outcome = {literal(outcome)}"
        flag = f"max(1) FILTER ({mine})"
        columns.append(f"coalesce(sum(amount) FILTER ({mine}), {flag})::DOUBLE AS {field}")
        columns.append(f"min(timestamp) FILTER ({mine}) AS {field}_at")
    return f"SELECT {', '.join(columns)} FROM {credited} WHERE _row IS NOT NULL GROUP BY _row"
