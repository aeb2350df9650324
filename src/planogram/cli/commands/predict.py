"""`planogram predict`."""

from pathlib import Path
from typing import Annotated

import typer

from planogram.cli.options import JsonOption, LogArgument, Reading, reads_log
from planogram.errors import InputError


def register(app: typer.Typer) -> None:
    app.command()(predict)


@reads_log
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `train` wrote.")],
    log: LogArgument,
    output: Annotated[Path, typer.Option("-o", "--output", help="The table to write.")],
    reading: Reading,
    preference: Annotated[
        float | None, typer.Option(help="For a cmr model: 1 for reward alone, 0 for diversity.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write every row of a log, in its order, with the model's predictions."""
    from planogram.bundle.loading import load
    from planogram.bundle.reranker import Reranker
    from planogram.cli.output import show
    from planogram.logs.writing import check_output, write_table
    from planogram.team import join_team

    check_output(output)
    loaded, team = load(model), join_team()
    if preference is not None:
        if not isinstance(loaded, Reranker):
            raise InputError("--preference is for a cmr re-ranker, and this is a layout policy.")
        loaded = loaded.with_preference(preference)
    read = loaded.read(reading.read(log, loaded.manifest.options))
    mine = (predicted for _, predicted in loaded.predict_shards(read, (team.rank, team.size)))
    everyone = team.exchange(mine)
    if not team.leads:
        for _ in everyone:
            pass
        return
    write_table(read.attach(everyone), output)
    summary = {"output": str(output), "rows": read.n_rows, "pages": read.n_pages}
    show(summary, as_json, f"Wrote {read.n_rows:,} rows of {read.n_pages:,} pages to {output}.")
