"""`planogram train rerank` and `planogram train layout`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from planogram.cli.options import (
    JsonOption,
    LogArgument,
    Reading,
    RewardOption,
    SetOption,
    parse_pairs,
    parse_reward,
    reads_log,
)
from planogram.cli.reporting import ReportOption, report_to
from planogram.progress import note

_HELP = {
    "rerank": "Learn the order of a page's items. Methods: auto, pisdr, lambdamart, dlcm, prm, "
    "setrank, mir, egrerank, cmr, prs.",
    "layout": "Learn which layout to show. Methods: auto, dqn, cql, bcq, fqi, blr, random.",
}


def register(app: typer.Typer) -> None:
    train = typer.Typer(
        help="Train a model, and judge it on sessions set aside.", no_args_is_help=True
    )
    for task, summary in _HELP.items():
        train.command(task, help=summary)(_command(task))
    app.add_typer(train, name="train")


def _command(task: str) -> Callable[..., None]:
    @reads_log
    def train(
        log: LogArgument,
        output: Annotated[Path, typer.Option("-o", "--output", help="The model's folder.")],
        reading: Reading,
        method: Annotated[str, typer.Option(help="How to learn.")] = "auto",
        reward: RewardOption = None,
        seed: Annotated[int, typer.Option(min=0)] = 0,
        settings: SetOption = None,
        holdout: Annotated[
            float | None,
            typer.Option(
                help="The share of sessions set aside for the verdict; 0 for none. "
                "[default: 0.1 for re-rankers, 0.2 for layouts, less of a huge log]",
            ),
        ] = None,
        warm_start: Annotated[
            Path | None, typer.Option(metavar="MODEL", help="An earlier model to start from.")
        ] = None,
        report: ReportOption = None,
        as_json: JsonOption = False,
    ) -> None:
        from planogram.bundle.archive import check_target
        from planogram.bundle.loading import load
        from planogram.cli.output import describe_evaluation, show
        from planogram.workflow import train_and_judge

        check_target(output)
        weights, earlier = parse_reward(reward), warm_start and load(warm_start)
        read = reading.read(log, earlier.manifest.options if earlier else None, outcomes=weights)
        trained = train_and_judge(
            task,
            read,
            output,
            holdout=holdout,
            method=method,
            reward=weights,
            seed=seed,
            settings=parse_pairs("--set", settings),
            warm_start=earlier,
        )
        if trained is None:
            return
        if judged := trained.evaluation:
            report_to(report, judged, trained.model, read)
        elif report:
            note(f"There is no verdict to report, so {report} was not written.")
        summary = {"model": str(output), "method": method, **(judged.to_dict() if judged else {})}
        heading = f"Saved the {method} model in {output}."
        if judged:
            heading += f" On the {trained.held_out_sessions:,} sessions that it did not train on:"
        show(summary, as_json, heading, *(describe_evaluation(judged) if judged else []))

    return train
