"""`planogram evaluate`: would a model beat what the log shows?"""

from typing import Annotated, Literal

import typer

from planogram.cli import options, output


def register(app: typer.Typer) -> None:
    app.command()(evaluate)


@options.reads_log
def evaluate(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A saved model, or a table like predict's.")
    ],
    log: options.LogArgument,
    reading: options.Reading,
    reward: options.RewardOption = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Break the lift down by a column. Repeatable."),
    ] = None,
    task: Annotated[
        Literal["rerank", "layout"] | None,
        typer.Option(help="Which decision to judge, when a table predicts both."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Say whether a model would beat what the log shows."""
    from planogram.bundle.model import Model
    from planogram.evaluation import judge

    weights, opened = options.parse_reward(reward), judge.open_model(model)
    remembered = opened.manifest.options if isinstance(opened, Model) else None
    read = reading.read(log, remembered, outcomes=weights)
    result = judge.evaluate(opened, read, reward=weights, by=by or (), task=task)
    output.show(result, as_json, *output.describe_evaluation(result))
