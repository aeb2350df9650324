"""A run of pages as one Arrow table, in the form that features are built from."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, changes, group_of, in_unsorted_groups, offsets_of
from planogram.logs.contents import Contents
from planogram.logs.pages import PAGE_ROLES
from planogram.logs.sorted_rows import SIDE_ROW, SortedRows


def read_shard(contents: Contents, pages: str, sorted_rows: SortedRows) -> pa.Table:
    """The rows of `pages`, each with its page's columns and what the side tables add."""
    per_page = _page_columns(contents, pages)
    rows = _with_sides(contents, sorted_rows.of(per_page["_page"].to_numpy()))
    sizes = per_page["_size"].to_numpy()
    page = group_of(sizes)
    place = np.arange(len(page)) - offsets_of(sizes)[page]  # in its page, from 0
    position = _slots(rows.pop("position").to_numpy(), page, place)
    initial = np.where(rows.pop("initial_position").is_valid(), place + 1, 0).astype(np.int16)
    shard = per_page.drop_columns(["_page", "_size"]).take(page)
    added = {"_first": changes(page), "position": position, "initial_position": initial}
    names = [*shard.column_names, *added, *rows]
    columns = [*shard.columns, *map(pa.array, added.values()), *rows.values()]
    return pa.table(columns, names=names)


def _page_columns(contents: Contents, pages: str) -> pa.Table:
    roles = contents.plan.roles
    forms = {
        "allowed_layouts": "nullif(list_sort(list_distinct(allowed_layouts)), [])",
        "randomized": "coalesce(randomized = 1, false)" if "randomized" in roles else "false",
    }
    chosen = [f"{forms.get(r, r)} AS {r}" for r in PAGE_ROLES if r in roles or r == "randomized"]
    return contents.database.arrow(
        f"""SELECT _page, _size, _owner, session_id, page_id, timestamp, {", ".join(chosen)}
        FROM {pages} ORDER BY _page"""
    ).combine_chunks()


def _with_sides(contents: Contents, rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The columns, with the features last. A side table fills what the log leaves empty."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for name, table in contents.side_tables.items():
        found = table.remove_column(0).take(columns.pop(SIDE_ROW + name))
        for feature, values in zip(found.column_names, found.columns, strict=True):
            own = columns.get(feature)
            columns[feature] = values if own is None else pc.coalesce(own, values)
    features = {name: columns.pop(name) for name in contents.features}
    return columns | features


def _slots(slot: Array, page: Array, place: Array) -> Array:
    """Each slot's rank in its page, from 1; 0 for none."""
    rank, is_none = place + 1, np.isnan(slot)
    filled = np.where(is_none, np.inf, slot)
    rows = in_unsorted_groups(filled, page)
    rank[rows[np.lexsort((filled[rows], page[rows]))]] = place[rows] + 1
    return np.where(is_none, 0, rank).astype(np.int16)
