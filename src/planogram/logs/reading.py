"""From a path or a frame to a checked Log."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias, TypedDict, Unpack

from msgspec.structs import replace

from planogram.errors import InputError
from planogram.logs.columns import refuse_unknown_names
from planogram.logs.contents import Contents, Recipe
from planogram.logs.database import blaming
from planogram.logs.event_table import join_events
from planogram.logs.findings import LOGGER_FAULTS
from planogram.logs.log import Log
from planogram.logs.options import FileFormat, ReadOptions
from planogram.logs.sources import Source, open_source
from planogram.progress import note
from planogram.settings import parse_settings


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableSource: TypeAlias = str | os.PathLike[str] | Frame
LogSource: TypeAlias = Log | TableSource


class ReadArguments(TypedDict, total=False):
    """What `read_log` and `inspect` take beside the log."""

    columns: Mapping[str, str] | None  # role -> the log's name for it
    ignore: Iterable[str]
    features: Iterable[str]  # kept as features, whatever they look like
    outcomes: Iterable[str]  # beyond click, purchase, revenue and reward
    empty: Mapping[str, str] | None  # outcome -> "zero" or "unknown"
    kinds: Mapping[str, str] | None  # feature -> number, category, list, date, text or vector
    items: TableSource | None  # features by item_id
    users: TableSource | None  # features by user_id
    events: TableSource | None  # clicks and other outcomes, one to a row
    encoding: str | None
    decimal: str | None  # "." or ",", for a file that does not show which
    date_order: str | None  # "dmy" or "mdy", likewise


def read_log(
    source: LogSource, *, remembered: ReadOptions | None = None, **arguments: Unpack[ReadArguments]
) -> Log:
    """Read and check a log: a frame, or a file, folder or glob of CSV, Parquet or JSON Lines.

    `remembered` is how a model's training log was read; it fills the gaps in `arguments`.
    """
    return _checked(open_log(source, remembered, arguments), source, remembered)


def as_log(
    source: LogSource,
    remembered: ReadOptions | None = None,
    *,
    outcomes: Iterable[str] = (),
    items: TableSource | None = None,
    users: TableSource | None = None,
) -> Log:
    """`source` as a Log, read as a model remembers; its side tables serve if the Log has none."""
    sides = {"items": items, "users": users}
    return _checked(open_log(source, remembered, {"outcomes": outcomes}, sides), source, remembered)


def open_log(
    source: LogSource,
    remembered: ReadOptions | None,
    arguments: ReadArguments,
    spare_sides: Mapping[str, TableSource | None] | None = None,
) -> Log:
    """Read a log, leaving its faults in `findings` for the caller to refuse or report."""
    given, file_format = _parse(arguments)
    earlier = source if isinstance(source, Log) else None
    main = earlier.recipe.source if earlier else open_source(source, file_format)
    sides = dict(earlier.recipe.side_sources) if earlier else {}

    def beside(table: TableSource, what: str) -> Source:
        return open_source(table, file_format, main.database, f"{what} table")

    named_sides = {"items": arguments.get("items"), "users": arguments.get("users")}
    sides |= {name: beside(table, name) for name, table in named_sides.items() if table is not None}
    own_sides = dict(sides)
    for name, table in (spare_sides or {}).items():
        if table is not None and name not in sides:
            sides[name] = beside(table, name)

    def options_for(main: Source) -> ReadOptions:
        inherited = earlier.recipe.options if earlier else main.recorded
        options = replace(given.over(inherited), kinds=inherited.kinds | given.kinds)
        return options.over(remembered) if remembered else options

    if (events := arguments.get("events")) is not None:
        if earlier:
            raise InputError(
                "Give the events when the log is first read, beside its path or frame."
            )
        main = join_events(main, beside(events, "events"), options_for(main))
    recipe = Recipe(main, sides, options_for(main))
    refuse_unknown_names(given, [main, *sides.values()], recipe.options.columns)
    with blaming(main.label):  # damage inside a Parquet file shows only when it is scanned
        if any(table is not None for table in named_sides.values()):
            Recipe(main, own_sides, recipe.options).require_keys()
        return earlier.read_as(recipe) if earlier else Log(recipe, Contents(recipe))


def _parse(arguments: ReadArguments) -> tuple[ReadOptions, FileFormat]:
    for name in arguments.keys() - ReadArguments.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {name!r}.")
    options: dict[str, Any] = {}
    file_format: dict[str, Any] = {}
    given: Mapping[str, Any] = arguments
    for name, value in given.items():
        if value is None:
            continue
        if name in FileFormat.__struct_fields__:
            file_format[name] = value
        elif name in ("ignore", "features", "outcomes"):
            options[name] = [value] if isinstance(value, str) else list(value)
        elif name in ReadOptions.__struct_fields__:
            options[name] = value
    for name, meaning in options.get("empty", {}).items():
        if meaning not in ("zero", "unknown"):
            raise InputError(f"An empty {name} means zero or unknown, not {meaning!r}.")
    return parse_settings(ReadOptions, options), parse_settings(FileFormat, file_format)


def _checked(log: Log, known: LogSource, remembered: ReadOptions | None) -> Log:
    """Refuse a faulty log, and pass on what is worth knowing, once.

    A model may only be predicting, so there `resolve_reward` refuses the logger's faults.
    """
    told = known.findings if isinstance(known, Log) else []
    for finding in log.findings:
        if finding.severity == "error" and not (remembered and finding.code in LOGGER_FAULTS):
            raise InputError(finding.message)
    for finding in log.findings:
        if finding.severity == "warning" and finding not in told:
            note(finding.message)
    return log
