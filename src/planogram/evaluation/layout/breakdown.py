"""Where a policy's gain comes from, and which layouts it chooses where."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array
from planogram.evaluation.layout.lift import Lift
from planogram.evaluation.layout.result import Choices
from planogram.evaluation.layout.steps import Steps
from planogram.evaluation.result import Segment
from planogram.evaluation.segments import page_number_segments, segments_of

PAGE_NUMBER = "page number"


def segments(steps: Steps, lift: Lift, columns: Iterable[str]) -> list[Segment]:
    """Each group's lift: what choices on its pages add, over what those pages earned."""
    found = []
    for column, value, at in _groups(steps, columns):
        logged = lift.logged[at].sum()
        interval = lift.part(at).over(logged) if logged and lift.is_relative else None
        found.append(Segment(column, value, len(at), interval))
    return found


def choices(steps: Steps, chosen: pa.Array, columns: Iterable[str]) -> list[Choices]:
    groups = [("", "all pages", np.arange(len(steps))), *_groups(steps, columns)]
    return [
        Choices(column, value, len(at), _shares(steps.table["layout"], at), _shares(chosen, at))
        for column, value, at in groups
    ]


def _groups(steps: Steps, columns: Iterable[str]) -> Iterator[tuple[str, str, Array]]:
    for column in dict.fromkeys(columns):
        is_own = column in steps.table.column_names
        parts = (
            segments_of(steps.table[column]) if is_own else page_number_segments(steps.number + 1)
        )
        yield from ((column, value, at) for value, at in parts)


def _shares(layouts: pa.Array | pa.ChunkedArray, at: Array) -> dict[str, float]:
    counted = pc.value_counts(layouts.take(at).drop_null()).to_pylist()
    return dict(sorted((entry["values"], entry["counts"] / len(at)) for entry in counted))
