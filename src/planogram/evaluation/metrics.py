"""Ranking metrics of a table with a score and a label on each row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import planogram
from planogram.arrays import Array, offsets_of
from planogram.errors import InputError
from planogram.evaluation.ranking_scores import CUTOFFS, Convention, mean_metrics, page_metrics


def ranking_metrics(
    frame: Any,
    score: str = "predicted_score",
    label: str = "click",
    k: int | Sequence[int] = CUTOFFS,
    *,
    page: str | Sequence[str] | None = None,
    convention: Convention = "trec",
) -> dict[str, float]:
    """Mean `ndcg@K`, `map@K` and within-page `auc`, with `pages` and `pages_without_click`.

    `frame` is a pandas, Polars or Arrow table, or a log's path. `page` names the columns that tell
    pages apart: by default `page_id`, and `session_id` if there is one. Rows whose `shown` is false
    are left out, an empty label is 0, and row order never matters. See `page_metrics` for the
    conventions.
    """
    cutoffs = [k] if isinstance(k, int) else list(k)
    if any(cutoff < 1 for cutoff in cutoffs):
        raise InputError(f"Each k must be at least 1, but k is {k}.")
    table, keys = _needed_columns(frame, score, label, page)
    scores, labels = _numbers(table, score).astype(float, copy=False), _numbers(table, label)
    if unscored := np.count_nonzero(np.isnan(scores)):
        raise InputError(f"Column {score!r} is empty on {unscored:,} rows. Score every item.")
    order, offsets = _group_rows(table.select(keys))
    scores, labels = scores[order], labels[order]
    clicked = np.logical_or.reduceat(labels > 0, offsets[:-1])
    return {
        **mean_metrics(page_metrics(scores, labels, offsets, cutoffs, convention)),
        "pages": len(clicked),
        "pages_without_click": int((~clicked).sum()),
    }


def _needed_columns(
    frame: Any, score: str, label: str, page: str | Sequence[str] | None
) -> tuple[pa.Table, list[str]]:
    """The shown items' rows, and the names of the columns that identify a page."""
    if isinstance(frame, str | Path):
        frame = planogram.read_log(frame)
    if hasattr(frame, "shards"):
        frame = frame.to_arrow()
    if isinstance(frame, dict):
        frame = pa.table(frame)
    names = list(frame.column_names if isinstance(frame, pa.Table) else frame.columns)
    if page is None:
        page = ["session_id", "page_id"] if "session_id" in names else ["page_id"]
    keys = [page] if isinstance(page, str) else list(page)
    for name in (score, label, *keys):
        if name not in names:
            raise InputError(
                f"There is no column {name!r}. Name the columns with score=, label= and page=, "
                f"from: {', '.join(map(str, names))}."
            )
    table = _select(frame, [name for name in names if name in {score, label, *keys, "shown"}])
    if "item_id" in names and table[score].null_count:
        # A row with no item stands for its page, and has no score.
        table = table.filter(_select(frame, ["item_id"])["item_id"].is_valid())
    if "shown" in names:
        table = table.filter(_numbers(table, "shown") != 0)
    if not len(table):
        raise InputError("The table has no shown items to score.")
    return table, keys


def _select(frame: Any, names: list[str]) -> pa.Table:
    return frame.select(names) if isinstance(frame, pa.Table) else pa.table(frame[names])


def _numbers(table: pa.Table, name: str) -> Array:
    column = table[name]
    try:
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            column = column.cast(pa.float64())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"Column {name!r} must hold numbers: {error}.") from error
    values: Array = column.to_numpy()
    return values


def _group_rows(keys: pa.Table) -> tuple[Array | slice, Array]:
    """An order of rows that keeps each page together, and the pages' offsets in it."""
    # Polars hands over string views, which Arrow cannot filter.
    types = [pa.large_string() if kind == pa.string_view() else kind for kind in keys.schema.types]
    keys = keys.cast(pa.schema(zip(keys.column_names, types, strict=True)))
    # Most tables keep a page's rows together, so only the first row of each run is hashed.
    begins = np.zeros(len(keys), bool)
    begins[0] = True
    for column in keys.columns:
        begins[1:] |= pc.not_equal(column[1:], column[:-1]).fill_null(True).to_numpy()
    starts = np.flatnonzero(begins)
    page_of_run, *others = (_codes(column) for column in keys.filter(begins).columns)
    for codes in others:
        page_of_run = _codes(pa.chunked_array([page_of_run << 32 | codes]))
    offsets = np.append(starts, len(keys))
    if page_of_run.max() + 1 == len(starts):
        return slice(None), offsets
    page_of_row = page_of_run.repeat(np.diff(offsets))
    # Sorting the pages with the row numbers packed in beats argsort several times over.
    order = np.sort(page_of_row << 32 | np.arange(len(keys))) & 0xFFFFFFFF
    return order, offsets_of(np.bincount(page_of_row))


def _codes(column: pa.ChunkedArray) -> Array:
    """Number the distinct values from 0."""
    values = column.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = values.indices
    codes: Array = values.dictionary_encode(null_encoding="encode").indices.to_numpy()
    return codes.astype(np.int64)
