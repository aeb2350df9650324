"""A log's rows by page and upstream order, sorted once for all that read them."""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from planogram.arrays import Array
from planogram.logs.contents import Contents
from planogram.logs.database import blaming
from planogram.logs.options import Empty
from planogram.logs.side_tables import SIDE_KEYS
from planogram.scratch import Scratch

FIRST_AMOUNT = "_first:"  # before an outcome's name, since a feature may be called "click_first"
SIDE_ROW = "_row:"  # before a side table's name


class SortedRows:
    """The rows of `pages`, as Arrow batches in scratch space."""

    def __init__(self, contents: Contents, pages: str, columns: Mapping[str, str]) -> None:
        joined = f"{contents.grouping.rows} r JOIN {pages} p USING (_scope, page_id)"
        for name, table in contents.side_relations.items():
            key, holder = SIDE_KEYS[name], "r" if name == "items" else "p"
            joined += f" LEFT JOIN {table} {name} ON {name}.{key} = {holder}.{key}"
        chosen = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(columns.values()))
        order = f"_page, {columns['initial_position']}, {columns['item_id']}"
        scratch = Scratch(on_disk=contents.database.large)
        self._names, self._batches, self._last_pages = list(columns), [], []
        with blaming(contents.source.label):
            reader = contents.database.stream(
                f"SELECT _page, {chosen} FROM {joined} ORDER BY {order}"
            )
            for batch in reader:
                self._batches.append(_kept(batch, scratch))
                self._last_pages.append(batch["_page"][-1].as_py())

    def of(self, pages: Array) -> pa.Table:
        """The rows of the pages whose `_page` is among these, which are sorted."""
        low, high = (bisect_left(self._last_pages, page) for page in (pages[0], pages[-1] + 1))
        parts, is_run = [], pages[-1] - pages[0] + 1 == len(pages)
        for batch in self._batches[low : high + 1]:
            page = batch["_page"].to_numpy()
            start, stop = page.searchsorted([pages[0], pages[-1] + 1])
            part = batch[start:stop]
            parts.append(part if is_run else part.filter(np.isin(page[start:stop], pages)))
        table = pa.Table.from_batches(parts)
        return table.remove_column(0).rename_columns(self._names)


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
