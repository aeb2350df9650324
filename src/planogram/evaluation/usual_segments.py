"""Which columns to break a lift down by when the user names none."""

from typing import Any

import pyarrow.compute as pc

from planogram.bundle.model import Model
from planogram.features.columns import Columns
from planogram.logs.log import Log

_COLUMNS = 2
_MOST_VALUES = 8


def usual_segments(model: Model, log: Log) -> list[str]:
    """The features that the model leans on most, of those that split pages into a few groups."""
    read = model.read(log)
    values: dict[str, set[Any]] = {
        column.name: set()
        for column in model.columns.context.columns
        if column.kind in ("category", "number") and column.name in read.features
    }
    for shard in read.shards():
        kinds = {name: read.features[name] for name in values}
        values = {
            column.name: seen
            for column in Columns.infer(shard, kinds, ()).context.columns
            if len(found := pc.unique(shard[column.name])) <= _MOST_VALUES
            and len(seen := values[column.name].union(found.to_pylist())) <= _MOST_VALUES
        }
        if not values:
            break
    importances = model.manifest.details.get("importances", {})
    varied = [name for name, seen in values.items() if len(seen) > 1]
    return sorted(varied, key=lambda name: -importances.get(name, 0))[:_COLUMNS]
