"""The command line: thin commands over the Python API, each importing its work when it runs."""

import pkgutil
import sys
from importlib import import_module

import typer

from planogram.cli import commands
from planogram.errors import InputError

app = typer.Typer(
    help="Learn page layouts and item order from logs, judge them, and serve them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    import_module(f"{commands.__name__}.{module.name}").register(app)


def main() -> None:
    try:
        app(prog_name="planogram")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
