"""A log's rows by page and upstream order, sorted once for all that read them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, in_unsorted_groups
from planogram.logs.contents import Contents
from planogram.logs.database import STREAMED_ROWS, blaming
from planogram.logs.options import Empty
from planogram.logs.side_tables import SIDE_KEYS
from planogram.scratch import Scratch
from planogram.threads import in_parallel

FIRST_AMOUNT = "_first:"  # before an outcome's name, since a feature may be called "click_first"
SIDE_ROW = "_row:"  # before a side table's name
_MAX_RUNS = 500  # each shard reads from all of them


class SortedRows:
    """The rows of `pages` in scratch space, as runs that are each sorted by page.

    A shard merges its stretch of every run. Sorting whole rows in DuckDB costs far more.
    """

    def __init__(self, contents: Contents, pages: str, columns: Mapping[str, str]) -> None:
        joined = f"{contents.grouping.rows} r JOIN {pages} p USING (_scope, page_id)"
        for name, table in contents.side_relations.items():
            key, holder = SIDE_KEYS[name], "r" if name == "items" else "p"
            joined += f" LEFT JOIN {table} {name} ON {name}.{key} = {holder}.{key}"
        chosen = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(columns.values()))
        scratch, self._names = Scratch(on_disk=contents.database.large), list(columns)
        run_rows = max(STREAMED_ROWS, contents.n_rows // _MAX_RUNS)
        with blaming(contents.source.label):
            query = f"SELECT _page, {chosen} FROM {joined}"
            reader = contents.database.stream(query, run_rows, in_order=False)
            runs = list(in_parallel(lambda rows: _kept(_by_page(rows), scratch), reader, most=1))
        self._runs = [(run, run["_page"].to_numpy()) for run in runs]

    def of(self, pages: Array) -> pa.Table:
        """The rows of the pages whose `_page` is among these, which are sorted."""
        parts, is_wanted = [], np.bincount(pages - pages[0]) > 0
        for run, page in self._runs:
            start, stop = page.searchsorted([pages[0], pages[-1] + 1])
            part, kept = run[start:stop], is_wanted[page[start:stop] - pages[0]]
            parts.append(part if kept.all() else part.filter(kept))
        merged = pa.concat_batches(parts)
        page = merged["_page"].to_numpy()
        rows = merged.remove_column(0).rename_columns(self._names)
        return pa.Table.from_batches([rows.take(_upstream_order(rows, page))])


def _by_page(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(rows["_page"].to_numpy().argsort(kind="stable"))


def _upstream_order(rows: pa.RecordBatch, page: Array) -> Array:
    """By page and initial position. Ties go by item, not by the file."""
    by_page = page.argsort(kind="stable")
    page, initial = page.take(by_page), rows["initial_position"].to_numpy(zero_copy_only=False)
    unsorted = in_unsorted_groups(initial.take(by_page), page)
    keys = rows.select(["initial_position", "item_id", "_row"]).take(by_page[unsorted])
    keys = keys.add_column(0, "page", pa.array(page[unsorted]))
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    by_page[unsorted] = by_page[unsorted].take(order)
    return by_page


def _kept(batch: pa.RecordBatch, scratch: Scratch) -> pa.RecordBatch:
    if scratch.admits(batch.nbytes):
        return batch
    saved = scratch.keep(np.frombuffer(batch.serialize(), "u1"))
    return pa.ipc.read_record_batch(pa.py_buffer(saved), batch.schema)


def row_columns(contents: Contents, empty: Mapping[str, Empty]) -> dict[str, str]:
    """SQL over a row `r` and its page `p`. The shown order may stand in for the upstream order."""
    roles = contents.plan.roles
    slot = "NULL::DOUBLE"
    if "item_id" in roles and "position" in roles:
        slot = f"CASE WHEN r.position >= {contents.first_slot} THEN r.position END"
    elif "item_id" in roles:
        slot = "r._row::DOUBLE"
    item = "r.item_id" if "item_id" in roles else "NULL::VARCHAR"
    initial = slot
    if "randomized" in roles:
        initial = f"CASE WHEN p.randomized IS DISTINCT FROM 1 THEN {slot} END"
    if "initial_position" in roles:
        logged = "CASE WHEN r.initial_position >= 0 THEN r.initial_position END"
        initial = f"CASE WHEN p._ranked THEN {logged} ELSE {initial} END"
    features = contents.plan.of("feature", "role")
    return {
        "_row": "r._row",
        "item_id": item,
        "position": f"CASE WHEN {item} IS NOT NULL THEN {slot} END",
        "initial_position": f"CASE WHEN {item} IS NOT NULL THEN {initial} END",
        "shown": "coalesce(r.shown = 1, true)" if "shown" in roles else "true",
        **{role: f"r.{role}" for role in ("hidden_at",) if role in roles},
        **_outcomes(contents, empty),
        **{c.name: f"r.{c.field}" for c in features if c.name in contents.features},
        # A side table may be wide, so only the place of its row is sorted.
        **{SIDE_ROW + name: f"{name}.rowid" for name in contents.side_relations},
    }


def _outcomes(contents: Contents, empty: Mapping[str, Empty]) -> dict[str, str]:
    plan = contents.plan
    arrivals = {column.name: f"r.{column.field}" for column in plan.of("arrival")}
    columns = {}
    for name in (column.name for column in plan.of("outcome")):
        columns[name] = plan.outcome_sql(name, empty, "r.")
        shard_names = {f"{name}_at": f"{name}_at", f"{name}_first": FIRST_AMOUNT + name}
        columns |= {new: arrivals[old] for old, new in shard_names.items() if old in arrivals}
    return columns
