"""`planogram import`."""

from pathlib import Path
from typing import Annotated

import typer

from planogram.cli.options import JsonOption, SetOption, parse_pairs


def register(app: typer.Typer) -> None:
    app.command("import")(import_log)


def import_log(
    format: Annotated[
        str, typer.Argument(help="metarank, avito, ubi, ga4, dsjson or open-bandit.")
    ],
    source: Annotated[str, typer.Argument(help="A file, folder or glob in that format.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="LOG.parquet")],
    min_clicks: Annotated[
        int | None, typer.Option(help="avito: drop users with fewer clicks than this.")
    ] = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Convert another system's log, and count what could not be used."""
    from planogram.cli.output import Block, show, table
    from planogram.logs import importers

    given = {} if min_clicks is None else {"min_clicks": min_clicks}
    done = importers.import_log(format, source, output, **given | parse_pairs("--set", settings))
    blocks: list[Block] = [
        f"Read {done.records:,} records, and wrote {done.rows:,} rows in {done.pages:,} pages and "
        f"{done.sessions:,} sessions to {done.output}.",
        table(["Outcome", "Total"], [(name, f"{n:,.10g}") for name, n in done.outcomes.items()]),
    ]
    if done.dropped:
        blocks.append(table(["Dropped", "Count"], done.dropped.items()))
    show(done, as_json, *blocks)
