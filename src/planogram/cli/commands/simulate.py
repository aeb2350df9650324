"""`planogram simulate`: a log from a shop whose truth is known."""

from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from planogram.cli import options, output
from planogram.errors import InputError
from planogram.settings import parse_settings


class _LayoutSettings(msgspec.Struct):
    logger: str = "uniform"


def register(app: typer.Typer) -> None:
    app.command()(simulate)


def simulate(
    out: Annotated[Path, typer.Option("--output", "-o", help="A .parquet, .csv or .jsonl file.")],
    sessions: Annotated[int, typer.Option(help="How many visits.")] = 10_000,
    kind: Annotated[
        Literal["both", "rerank", "layout"],
        typer.Option(help="Log items and layouts, items only, or layouts only."),
    ] = "both",
    preset: Annotated[
        str | None, typer.Option(help="A named shop, such as stale_items or bait.")
    ] = None,
    settings: options.SetOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the shoppers.")] = 0,
    shop_seed: Annotated[int, typer.Option(min=0, help="Draws the catalogue and rules.")] = 0,
    start: Annotated[
        datetime | None, typer.Option(help="When a log with items begins, in UTC.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a log from the simulated shop."""
    import pyarrow as pa

    from planogram.logs.writing import write_table
    from planogram.simulation.layout_shop import LayoutShop
    from planogram.simulation.shop import OPENING_DAY, Shop

    overrides = options.parse_pairs("--set", settings)
    if kind == "layout":
        if start:
            raise InputError("--start applies to logs with items. Leave it out with --kind layout.")
        logger = parse_settings(_LayoutSettings, overrides).logger
        chunks = iter([LayoutShop(preset or "fatigue", shop_seed).log(sessions, logger, seed)])
    else:
        chosen = {"layouts": kind == "both", **overrides}
        shop = Shop(preset or "default", seed=shop_seed, settings=chosen)
        chunks = shop.chunks(sessions, seed=seed, start=start or OPENING_DAY)
    first = next(chunks)
    batches = (batch for chunk in chain([first], chunks) for batch in chunk.to_batches())
    rows = write_table(pa.RecordBatchReader.from_batches(first.schema, batches), out)
    summary = {"path": str(out), "sessions": sessions, "rows": rows}
    output.show(summary, as_json, f"Wrote {rows:,} rows of {sessions:,} sessions to {out}.")
