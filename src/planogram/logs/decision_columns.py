"""Which of the names that callers sent become columns of a decision log, and of what type."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import duckdb

from planogram.logs.names import folded
from planogram.progress import note


def feature_types(connection: duckdb.DuckDBPyConnection, events: str) -> dict[str, str | None]:
    """Each feature's SQL type, or None for text; the most often sent come first."""
    found = connection.sql(
        f"""WITH shapes AS (
            SELECT shape, count(*) AS pages FROM (
                SELECT unnest([json_structure(context), json_structure(items)->0]) AS shape
                FROM {events} WHERE event = 'decision'
            ) WHERE json_type(shape) = 'OBJECT' GROUP BY shape
        )
        SELECT key, value::VARCHAR, sum(pages) FROM shapes, json_each(shape)
        WHERE key <> 'item_id' GROUP BY ALL ORDER BY ALL"""
    ).fetchall()
    pages: Counter[str] = Counter()
    shapes = defaultdict(set)
    for name, shape, count in found:
        pages[name] += count
        shapes[name].add(shape.replace('"', "").replace("UBIGINT", "BIGINT"))
    return {name: _common_type(shapes[name] - {"NULL"}) for name, _ in pages.most_common()}


def _common_type(shapes: set[str]) -> str | None:
    if shapes and all(shape.startswith("[") for shape in shapes):
        return f"{_common_type({shape[1:-1] for shape in shapes} - {'NULL'}) or 'VARCHAR'}[]"
    if shapes in ({"BIGINT"}, {"BOOLEAN"}):
        return shapes.pop()
    return "DOUBLE" if shapes and shapes <= {"BIGINT", "DOUBLE"} else None


def claim(names: Iterable[str], limit: int, endings: Iterable[str], taken: set[str]) -> list[str]:
    """Give columns to the first `limit` names that are free, however they are spelt."""
    kept: list[str] = []
    refused = []
    for name in names:
        needs = {folded(name + ending) for ending in endings}
        if len(kept) < limit and not needs & taken:
            kept.append(name)
            taken |= needs
        else:
            refused.append(name)
    if refused:
        note(
            f"Left out {len(refused):,} rarely sent names, such as {refused[0]!r}: they clash "
            f"with another column or are past the limit of {limit:,}."
        )
    return sorted(kept)
