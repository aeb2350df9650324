"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planogram.errors import InputError

if TYPE_CHECKING:
    from planogram.logs.log import Log
    from planogram.logs.options import ReadOptions
    from planogram.logs.reading import ReadArguments


def _repeatable(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{help} Repeatable.", show_default=False)


LogArgument = Annotated[
    str,
    typer.Argument(metavar="LOG", help="A CSV, TSV, Parquet or JSON Lines file, folder or glob."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
RewardOption = Annotated[
    list[str] | None, _repeatable("--reward", "NAME[=WEIGHT]", "An outcome to earn.")
]
SetOption = Annotated[list[str] | None, _repeatable("--set", "KEY=VALUE", "Change a setting.")]


@dataclass(frozen=True)
class Reading:
    """How the user wants a log read. A command under `reads_log` gets one as `reading`."""

    column: Annotated[
        list[str] | None,
        _repeatable("--column", "ROLE=NAME", "The column that plays a role, as in layout=segment."),
    ] = None
    ignore: Annotated[list[str] | None, _repeatable("--ignore", "NAME", "Leave a column out.")] = (
        None
    )
    feature: Annotated[
        list[str] | None,
        _repeatable("--feature", "NAME", "Keep a column as a feature, whatever it looks like."),
    ] = None
    outcome: Annotated[
        list[str] | None, _repeatable("--outcome", "NAME", "Read a column as an outcome.")
    ] = None
    empty: Annotated[
        list[str] | None,
        _repeatable("--empty", "NAME=zero|unknown", "What an outcome's empty cell means."),
    ] = None
    kind: Annotated[
        list[str] | None,
        _repeatable(
            "--kind", "NAME=KIND", "Read a feature as number, category, list, date, text or vector."
        ),
    ] = None
    items: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of features by item_id.")
    ] = None
    users: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of features by user_id.")
    ] = None
    events: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of clicks and other outcomes.")
    ] = None
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="A CSV's, if not utf-8: utf-16 or latin-1.")
    ] = None
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, if a file leaves it open.")
    ] = None
    date_order: Annotated[
        str | None, typer.Option(metavar="dmy|mdy", help="How to read 01/02/2024.")
    ] = None

    def arguments(self, outcomes: Iterable[str] = ()) -> "ReadArguments":
        """The keywords of `read_log`."""
        return {
            "columns": parse_pairs("--column", self.column),
            "ignore": self.ignore or (),
            "features": self.feature or (),
            "outcomes": [*(self.outcome or ()), *outcomes],
            "empty": parse_pairs("--empty", self.empty),
            "kinds": parse_pairs("--kind", self.kind),
            "items": self.items,
            "users": self.users,
            "events": self.events,
            "encoding": self.encoding,
            "decimal": self.decimal,
            "date_order": self.date_order,
        }

    def read(
        self,
        source: str | Path,
        remembered: "ReadOptions | None" = None,
        outcomes: Iterable[str] | None = None,
    ) -> "Log":
        """Read `source`. Pass a model's options as `remembered`, and a reward as `outcomes`."""
        from planogram.logs.reading import read_log

        return read_log(source, remembered=remembered, **self.arguments(outcomes or ()))


def reads_log(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's `reading: Reading` parameter to Typer as the options that it stands for."""
    shared = inspect.signature(Reading).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        reading = Reading(**{name: arguments.pop(name) for name in shared})
        command(reading=reading, **arguments)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapper


def parse_pairs(flag: str, values: Iterable[str] | None) -> dict[str, str]:
    """A repeated `KEY=VALUE` option as a mapping."""
    pairs = {}
    for text in values or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes two parts joined by '=', and {text!r} has one.")
        pairs[key.strip()] = value.strip()
    return pairs


def parse_reward(values: Iterable[str] | None) -> dict[str, float] | None:
    """`--reward click --reward purchase=5` as weights; None when there is none."""
    weights = {}
    for text in values or ():
        name, equals, weight = text.rpartition("=")
        try:
            weights[name if equals else text] = float(weight) if equals else 1.0
        except ValueError:
            raise InputError(f"In --reward {text}, the weight must be a number.") from None
    return weights or None
