"""`planogram abtest`."""

from typing import Annotated

import typer

from planogram.cli.options import (
    JsonOption,
    LogArgument,
    Reading,
    RewardOption,
    parse_pairs,
    parse_reward,
    reads_log,
)
from planogram.cli.reporting import ReportOption, report_to
from planogram.errors import InputError


def register(app: typer.Typer) -> None:
    app.command()(abtest)


@reads_log
def abtest(
    log: LogArgument,
    reading: Reading,
    control: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variant to compare the others with.")
    ] = None,
    reward: RewardOption = None,
    share: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SHARE", help="The planned split, if not equal. Repeatable."),
    ] = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read an A/B test, finished or running. The intervals allow a look every day."""
    from planogram.cli.output import Block, percent, show, table
    from planogram.evaluation import experiment

    weights = parse_reward(reward)
    result = experiment.abtest(
        reading.read(log, outcomes=weights),
        control,
        reward=weights,
        shares=parse_shares(share),
    )
    report_to(report, result)
    split = result.split
    blocks: list[Block] = [
        result.reason,
        table(
            ["Variant", "Metric", "Value", result.control, "Lift (95% interval)", "Verdict"],
            [
                (r.variant, r.metric, r.value, r.control_value, percent(r.lift), r.verdict)
                for r in result.results
            ],
        ),
        table(
            ["Variant", "Users", "Planned share"],
            [(name, users, f"{split.planned[name]:.1%}") for name, users in split.users.items()],
        ),
    ]
    if result.caveats:
        blocks.append("\n".join(["Keep in mind:", *(f"- {line}" for line in result.caveats)]))
    show(result, as_json, *blocks)


def parse_shares(values: list[str] | None) -> dict[str, float]:
    pairs = parse_pairs("--share", values)
    try:
        return {name: float(text) for name, text in pairs.items()}
    except ValueError as error:
        raise InputError("In --share NAME=SHARE, the share is a number, such as 0.1.") from error
