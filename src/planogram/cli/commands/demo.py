"""`planogram demo`."""

from pathlib import Path
from typing import Annotated

import typer

from planogram.cli import options, output


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    folder: Annotated[
        Path, typer.Option("-o", "--output", help="Where its logs, models and report go.")
    ] = Path("planogram-demo"),
    sessions: Annotated[
        int,
        typer.Option(
            min=100, max=200_000, help="Sessions of items; layouts get six times as many."
        ),
    ] = 14_000,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Draws another shop.")] = 0,
    as_json: options.JsonOption = False,
) -> None:
    """Train and judge both models on a simulated shop, and set them beside the truth."""
    from planogram.demo import run_demo

    result = run_demo(folder, sessions, seed)
    rows = [
        (
            trial.decision,
            trial.verdict,
            output.percent(trial.lift),
            f"{trial.true_lift:+.1%}",
            f"{trial.best_possible_lift:+.1%}",
        )
        for trial in (result.rerank, result.layout)
    ]
    output.show(
        result,
        as_json,
        f"\nThe lift in {result.rerank.measure} and in {result.layout.measure}, estimated from the "
        "log alone,\nbeside the truth that only the simulator knows:",
        output.table(["Decision", "Verdict", "Estimate (95% interval)", "Truth", "Ceiling"], rows),
        f"Open {result.report} for the full report. The logs and models are beside it.",
        "\n  ".join(["To do the same on your own log:", *result.next_steps]),
    )
