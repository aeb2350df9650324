"""Layouts that an outside model chose, matched to a log's pages by what the two tables share."""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from planogram.arrays import Array
from planogram.errors import InputError
from planogram.logs.cells import Cells
from planogram.logs.columns import Plan, plan_log
from planogram.logs.log import Log
from planogram.logs.sources import Source
from planogram.logs.typed import convert

PREDICTED = "predicted_layout"


def predicted_layouts(log: Log, table: Source, rows: Array) -> pa.Array:
    """The predictions for the log's input `rows`. `table` was opened in the log's database."""
    cells, database = Cells(table), table.database
    kinds = log.features | {PREDICTED: "category"}
    plan = plan_log(cells, replace(log.options, features=(PREDICTED,), kinds=kinds))
    keys = _shared_columns(log, plan)
    theirs = plan.roles | {column.name: column for column in plan.of("feature")}
    ours = log.contents.plan.roles | {c.name: c for c in log.contents.plan.of("feature")}
    typed, _ = convert(cells, [theirs[name] for name in (*keys, PREDICTED)])
    their_key, our_key = (
        f"hash({', '.join(['0', *(columns[name].field for name in keys)])})"
        for columns in (theirs, ours)
    )
    twins = """row_number() OVER (PARTITION BY key ORDER BY _row) AS place,
        count(*) OVER (PARTITION BY key) AS twins"""
    with database.borrowing(pa.table({"_row": rows, "asked": np.arange(len(rows))})) as wanted:
        # Rows that the shared columns cannot tell apart are paired in order, if equally many.
        chosen = database.arrow(
            f"""WITH keyed AS (SELECT _row, {our_key} AS key FROM {log.rows}),
            needed AS (SELECT key FROM keyed SEMI JOIN {wanted} USING (_row)),
            logged AS (SELECT *, {twins} FROM keyed SEMI JOIN needed USING (key)),
            given AS (SELECT *, {twins} FROM (
                SELECT _row, {their_key} AS key, {theirs[PREDICTED].field} AS layout FROM {typed}
            ) SEMI JOIN needed USING (key)),
            agreed AS (SELECT key, min(layout) AS layout FROM given
                GROUP BY key HAVING min(layout) = max(layout))
            SELECT coalesce(agreed.layout, given.layout) AS layout
            FROM {wanted} JOIN logged USING (_row) LEFT JOIN agreed USING (key)
            LEFT JOIN given ON (given.key, given.place, given.twins)
                = (logged.key, logged.place, logged.twins) AND {"page_id" not in keys}
            ORDER BY asked"""
        )["layout"].combine_chunks()
    if chosen.null_count:
        first = rows[chosen.is_null().to_numpy(zero_copy_only=False)].min() + 1
        raise InputError(
            f"{table.label} does not give one {PREDICTED} for {chosen.null_count:,} of the log's "
            f"pages, such as the one on its data row {first:,}. Rows are matched by "
            f"{', '.join(keys) or 'their order'}. Predict every page once, and keep its ids."
        )
    return chosen.cast(pa.string())


def _shared_columns(log: Log, plan: Plan) -> list[str]:
    """The ids, if both tables name their pages; else every column that tells pages apart."""
    roles = ("page_id", "session_id", "user_id", "timestamp", "layout")
    shared = [role for role in roles if role in plan.roles and log.has(role)]
    if "page_id" in shared:
        return [role for role in shared if role.endswith("_id")][:2]
    ours = {column.name: column.kind for column in log.contents.plan.of("feature")}
    features = [c.name for c in plan.of("feature") if c.kind and ours.get(c.name) == c.kind]
    return shared + [name for name in features if name != PREDICTED]
