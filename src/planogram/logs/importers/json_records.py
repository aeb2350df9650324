"""JSON records as tables, and their free-form fields as typed columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from planogram.logs.database import literal
from planogram.logs.importers.job import Job, paths
from planogram.logs.parts import is_json_array

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PAIRS = "STRUCT(name VARCHAR, value JSON)[]"
MAX_FIELDS = 500  # the most frequent are kept
_MAX_SHAPES = 10_000
_NUMBERS = {"UBIGINT", "BIGINT", "DOUBLE"}


def read_records(files: list[Path], columns: Mapping[str, str]) -> str:
    """A query for those keys of each record. A line that is not JSON gives a row of nulls."""
    typed = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in columns.items())
    forms = defaultdict(list)
    for file in files:
        forms[is_json_array(file)].append(file)
    return " UNION ALL ".join(
        f"""SELECT * FROM read_json({paths(group)}, columns = {{{typed}}}, records = true,
            hive_partitioning = false, format = {"'array'" if is_array else "'newline_delimited'"},
            ignore_errors = {not is_array})"""
        for is_array, group in forms.items()
    )


def numbered(job: Job, query: str) -> str:
    """Load records, with their place in the source as `line`."""
    return job.database.view(f"SELECT rowid AS line, * FROM {job.load(query)}")


def pair_columns(job: Job, relation: str, column: str, alias: str) -> dict[str, str]:
    """SQL, over `relation` as `alias`, for each name in a column of PAIRS."""
    shapes = job.database.rows(
        f"""SELECT pair.name, json_structure(pair.value) AS shape, count(*) AS count
        FROM (SELECT unnest({column}) AS pair FROM {relation}) WHERE pair.name IS NOT NULL
        GROUP BY ALL ORDER BY count DESC, 1, 2 LIMIT {_MAX_SHAPES}"""
    )
    seen = [(name, _type(msgspec.json.decode(shape or '"NULL"')), n) for name, shape, n in shapes]
    return {
        name: _typed(
            f"list_filter({alias}.{column}, lambda pair: pair.name = {literal(name)})[1].value",
            kind,
        )
        for name, kind in _merged(job, seen).items()
    }


def object_columns(job: Job, relation: str, column: str, alias: str) -> dict[str, str]:
    """SQL for each leaf of a column of JSON objects, named by its path, as in `user.age`.

    Keys that start with an underscore are the source's own bookkeeping, and are passed over.
    """
    shapes = job.database.rows(
        f"""SELECT json_structure({column}) AS shape, count(*) AS count FROM {relation}
        WHERE {column} IS NOT NULL GROUP BY shape ORDER BY count DESC, shape LIMIT {_MAX_SHAPES}"""
    )
    seen = [
        (path, kind, count)
        for shape, count in shapes
        for path, kind in _leaves(msgspec.json.decode(shape), ())
    ]
    columns = {}
    for path, kind in _merged(job, seen).items():
        columns[".".join(filter(None, path))] = _typed(_extract(f"{alias}.{column}", path), kind)
    return columns


def _extract(value: str, path: tuple[str, ...]) -> str:
    """SQL for what lies at `path`, where an empty key stands for whichever element has the rest."""
    if "" not in path:
        pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)
        return f"json_extract({value}, {literal(pointer)})"
    at = path.index("")
    elements = f"json_extract({_extract(value, path[:at])}, '$[*]')"
    inner = _extract(f"element{len(path)}", path[at + 1 :])
    return f"list_any_value([{inner} FOR element{len(path)} IN {elements}])"


def _leaves(shape: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str | None]]:
    if isinstance(shape, dict):
        for key, inner in shape.items():
            if (key and not key.startswith("_")) or key == "_text":
                yield from _leaves(inner, (*path, key))
    elif path and isinstance(shape, list) and shape and isinstance(shape[0], dict):
        yield from _leaves(shape[0], (*path, ""))
    elif path:
        yield path, _type(shape)


def _type(shape: Any) -> str | None:
    """The SQL type for what `json_structure` says; None if it says nothing, or nests."""
    if isinstance(shape, list):
        inner = _type(shape[0]) if shape else None
        return f"{inner}[]" if inner and not inner.endswith("]") else None
    if isinstance(shape, dict) or shape == "NULL":
        return None
    return "DOUBLE" if shape in _NUMBERS else "BOOLEAN" if shape == "BOOLEAN" else "VARCHAR"


def _merged(job: Job, seen: list[tuple[Any, str | None, int]]) -> dict[Any, str]:
    """One type for each field: its only one, or else text."""
    counts: Counter[Any] = Counter()
    kinds = defaultdict(set)
    for name, kind, count in seen:
        if kind:
            counts[name] += count
            kinds[name].add(kind)
    job.dropped[f"fields beyond the {MAX_FIELDS} most frequent"] += max(len(counts) - MAX_FIELDS, 0)
    merged = {}
    for name in sorted(name for name, _ in counts.most_common(MAX_FIELDS)):
        listed = any(kind.endswith("]") for kind in kinds[name])
        merged[name] = min(kinds[name]) if len(kinds[name]) == 1 else "VARCHAR" + "[]" * listed
    return merged


def _typed(value: str, kind: str) -> str:
    text = f"json_extract_string({value}, '$')"
    if kind == "VARCHAR[]":
        return f"""CASE WHEN json_type({value}) = 'ARRAY' THEN json_extract_string({value}, '$[*]')
            WHEN {text} IS NOT NULL THEN [{text}] END"""
    return text if kind == "VARCHAR" else f"try_cast({value} AS {kind})"
