"""A run of pages as one Arrow table, in the form that features are built from."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from planogram.arrays import Array, changes, group_of, offsets_of
from planogram.logs.contents import Contents
from planogram.logs.options import Empty
from planogram.logs.pages import PAGE_ROLES
from planogram.logs.side_tables import SIDE_KEYS

FIRST_AMOUNT = "_first:"  # before an outcome's name, since a feature may be called "click_first"


def read_shard(
    contents: Contents, pages: str, span: tuple[int, int], empty: Mapping[str, Empty]
) -> pa.Table:
    """The rows of those of `pages` whose `_page` is in the half-open `span`."""
    inside = f"_page >= {span[0]} AND _page < {span[1]}"
    chosen = f"(FROM {pages} WHERE {inside})"
    per_page = _page_columns(contents, chosen)
    rows = _row_columns(contents, chosen, inside, empty)
    sizes = per_page["_size"].to_numpy()
    page = group_of(sizes)
    place = np.arange(len(page)) - offsets_of(sizes)[page]  # in its page, from 0
    position = _slots(rows["position"].to_numpy(), page, place)
    initial = np.where(rows["initial_position"].is_valid(), place + 1, 0).astype(np.int16)
    rows = rows.drop_columns(["position", "initial_position"])
    shard = per_page.drop_columns("_size").take(page)
    added = {"_first": changes(page), "position": position, "initial_position": initial}
    names = [*shard.column_names, *added, *rows.column_names]
    return pa.table([*shard.columns, *map(pa.array, added.values()), *rows.columns], names=names)


def _page_columns(contents: Contents, pages: str) -> pa.Table:
    roles = contents.plan.roles
    forms = {
        "allowed_layouts": "nullif(list_sort(list_distinct(allowed_layouts)), [])",
        "randomized": "coalesce(randomized = 1, false)" if "randomized" in roles else "false",
    }
    chosen = [f"{forms.get(r, r)} AS {r}" for r in PAGE_ROLES if r in roles or r == "randomized"]
    return contents.database.arrow(
        f"""SELECT _size, _owner, session_id, page_id, timestamp, {", ".join(chosen)}
        FROM {pages} ORDER BY _page"""
    ).combine_chunks()


def _row_columns(
    contents: Contents, pages: str, inside: str, empty: Mapping[str, Empty]
) -> pa.Table:
    """Rows by page, then in upstream order, for which the shown order may stand in."""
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
    columns = {
        "_row": "r._row",
        "item_id": item,
        "position": f"CASE WHEN {item} IS NOT NULL THEN {slot} END",
        "initial_position": f"CASE WHEN {item} IS NOT NULL THEN {initial} END",
        "shown": "coalesce(r.shown = 1, true)" if "shown" in roles else "true",
        **{role: f"r.{role}" for role in ("hidden_at",) if role in roles},
        **_outcomes(contents, empty),
        **_features(contents),
    }
    if clustered := contents.clustered_rows:
        joined = f"(FROM {clustered} WHERE {inside}) r JOIN {pages} p USING (_page)"
    else:
        joined = f"{contents.grouping.rows} r JOIN {pages} p USING (_scope, page_id)"
    for name, table in contents.side_relations.items():
        holder = "r" if name == "items" else "p"
        joined += (
            f" LEFT JOIN {table} {name} ON {name}.{SIDE_KEYS[name]} = {holder}.{SIDE_KEYS[name]}"
        )
    table = contents.database.arrow(
        f"""SELECT {", ".join(f"{sql} AS c{at}" for at, sql in enumerate(columns.values()))}
        FROM {joined} ORDER BY _page, {columns["initial_position"]}, {item}"""
    )
    return table.rename_columns(list(columns)).combine_chunks()


def _outcomes(contents: Contents, empty: Mapping[str, Empty]) -> dict[str, str]:
    plan = contents.plan
    arrivals = {column.name: f"r.{column.field}" for column in plan.of("arrival")}
    columns = {}
    for name in (column.name for column in plan.of("outcome")):
        columns[name] = plan.outcome_sql(name, empty, "r.")
        shard_names = {f"{name}_at": f"{name}_at", f"{name}_first": FIRST_AMOUNT + name}
        columns |= {new: arrivals[old] for old, new in shard_names.items() if old in arrivals}
    return columns


def _features(contents: Contents) -> dict[str, str]:
    found = defaultdict(list)
    for column in contents.plan.of("feature", "role"):
        found[column.name].append(f"r.{column.field}")
    for name, side in contents.recipe.sides.items():
        for column in side.features:
            found[column.name].append(f"{name}.{column.field}")
    return {name: f"coalesce({', '.join(found[name])})" for name in contents.features}


def _slots(slot: Array, page: Array, place: Array) -> Array:
    """Each slot's rank in its page, from 1; 0 for none."""
    rank = place + 1
    filled = np.nan_to_num(slot, nan=np.inf)
    if ((filled[1:] < filled[:-1]) & (page[1:] == page[:-1])).any():
        rank[np.lexsort((filled, page))] = place + 1
    return np.where(np.isnan(slot), 0, rank).astype(np.int16)
