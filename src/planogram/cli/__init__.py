"""The command line: thin commands over the Python API, each importing its work when it runs."""

import signal
import sys

import typer

from planogram.cli.commands import (
    abtest,
    compare,
    demo,
    evaluate,
    import_log,
    inspect,
    predict,
    serve,
    simulate,
    train,
)
from planogram.errors import InputError

app = typer.Typer(
    help="Learn page layouts and item order from logs, judge them, and serve them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo,
    simulate,
    import_log,
    inspect,
    train,
    predict,
    evaluate,
    compare,
    serve,
    abtest,
):
    command.register(app)


def main() -> None:
    # Leaving by an exception lets scratch folders and half-written output be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="planogram")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
