"""Scores from an outside model, matched to a log's rows by their ids."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from planogram.errors import InputError
from planogram.evaluation.ranking import ScoredShard
from planogram.logs.cells import Cells
from planogram.logs.columns import plan_log
from planogram.logs.log import Log
from planogram.logs.sources import Source
from planogram.logs.typed import convert
from planogram.scratch import Scratch

ORDER_COLUMNS = ("predicted_score", "predicted_position")


def scored_shards(log: Log, table: Source) -> Iterator[ScoredShard]:
    """`table` must have been opened in the log's database."""
    matched = _match(log, table)
    by_row = Scratch().empty((len(ORDER_COLUMNS), log.contents.n_rows), np.float64)
    for batch in table.database.stream(f"FROM {matched}"):
        for values, name in zip(by_row, ORDER_COLUMNS, strict=True):
            values[batch["_row"].to_numpy()] = batch[name].to_numpy()
    for shard in log.shards():
        scores = by_row[:, shard["_row"].to_numpy()]
        yield ScoredShard(shard, pa.table(list(scores), names=ORDER_COLUMNS))


def _match(log: Log, table: Source) -> str:
    """A relation with one row for each of the log's: `_row` and both ORDER_COLUMNS."""
    cells, database, origin = Cells(table), table.database, log.contents.source
    options = replace(
        log.options, features=ORDER_COLUMNS, kinds=dict.fromkeys(ORDER_COLUMNS, "number")
    )
    plan = plan_log(cells, options)
    for role in ("page_id", "item_id"):
        if role not in plan.roles or not log.has(role):
            raise InputError(
                f"{table.label if log.has(role) else origin.label} has no {role} column, and "
                "scores are matched by page_id and item_id. Give both tables those columns."
            )
    visitor = [role for role in ("session_id", "user_id") if role in plan.roles and log.has(role)]
    keys = ["page_id", "item_id", *visitor[:1]]
    given = {column.name: column for column in plan.of("feature") if column.name in ORDER_COLUMNS}
    typed, _ = convert(cells, [*(plan.roles[key] for key in keys), *given.values()])
    score, position = (f"p.{given[n].field}" if n in given else "NULL" for n in ORDER_COLUMNS)
    if "predicted_score" not in given:
        score = f"-{position}"
    needed = "l.item_id IS NOT NULL" + " AND l.shown IS DISTINCT FROM 0" * log.has("shown")
    same = " AND ".join(f"l.{key} IS NOT DISTINCT FROM p.{key}" for key in keys)
    # A candidate that was neither shown nor scored stays off the page.
    matched = database.table(
        f"""SELECT l._row, {needed} AND coalesce(isnan({score}::DOUBLE), true) AS unscored,
            coalesce({score}::DOUBLE, '-inf'::DOUBLE) AS predicted_score,
            coalesce({position}::DOUBLE, 0) AS predicted_position
        FROM {log.rows} l LEFT JOIN {typed} p ON {same} AND l.item_id IS NOT NULL"""
    )
    if database.value(f"SELECT count(*) FROM {matched}") > log.n_rows:
        raise InputError(
            f"{table.label} has several rows for one item of a page. Remove the duplicates, or, "
            "if page ids repeat across sessions, add the session_id column."
        )
    if missing := origin.rows_where("unscored", matched):
        raise InputError(
            f"{table.label} has no score for some shown items ({missing[0]} of the log). "
            "Score every row of the log, and keep its ids as they are."
        )
    return matched
