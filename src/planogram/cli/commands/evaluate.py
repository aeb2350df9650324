"""`planogram evaluate`: would a model beat what the log shows?"""

from typing import Annotated, Literal

import typer

from planogram.cli import options, output
from planogram.cli.reporting import ReportOption, report_to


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
    report: ReportOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Say whether a model would beat what the log shows."""
    from planogram.bundle.model import Model
    from planogram.evaluation import judge
    from planogram.evaluation.usual_segments import usual_segments

    weights, opened = options.parse_reward(reward), judge.open_model(model)
    trained = opened if isinstance(opened, Model) else None
    read = reading.read(log, trained.manifest.options if trained else None, outcomes=weights)
    if report and trained and not by:
        by = usual_segments(trained, read)
    result = judge.evaluate(opened, read, reward=weights, by=by or (), task=task)
    report_to(report, result, trained, read)
    output.show(result, as_json, *output.describe_evaluation(result))
