"""The report on an A/B test."""

from itertools import groupby

from planogram.evaluation.experiment import Comparison, Experiment, Split
from planogram.evaluation.experiment_metrics import PRIMARY
from planogram.evaluation.result import Verdict
from planogram.reports.outline import Chapter, Note, Section, Table, limits
from planogram.reports.row_charts import Estimate, intervals
from planogram.reports.wording import (
    AMOUNT,
    COUNT,
    LIFT,
    SHARE,
    reward_formula,
    reward_name,
    roughly,
)


def chapter(result: Experiment) -> Chapter:
    measure, control = f"{reward_name(result.reward)} per session", result.control
    primary = [row for row in result.results if row.metric == PRIMARY]
    lift = next((row.lift for row in primary if row.variant == result.winner), None)
    tone: Verdict = "unclear" if result.winner is None else "better"
    if result.split.skewed:
        headline = "This test cannot be trusted: users were not split as planned."
    elif result.winner is None:
        headline = f"So far, no variant is clearly better than “{control}”."
    elif lift:
        headline = f"“{result.winner}” raises {measure} by {roughly(lift)}."
    else:
        tone, headline = "worse", f"Keep “{control}”: every variant lowers {measure}."

    rows = [Estimate(row.variant, row.lift, row.verdict) for row in primary]
    overall = Section(
        "How large is the change?",
        f"Each variant against “{control}”. The intervals stay valid however often you look.",
        [intervals(f"Change in {measure}", rows, LIFT)] if rows else [],
    )
    return Chapter(
        subject="A/B test",
        tone=tone,
        badge=tone.capitalize(),
        headline=headline,
        reason=result.reason,
        facts={
            **({"Lift": LIFT(lift.estimate)} if lift else {}),
            "Users": COUNT(sum(result.split.users.values())),
            "Control": control,
            "Reward": reward_formula(result.reward),
        },
        sections=[
            overall,
            _side_section([row for row in result.results if row.metric != PRIMARY]),
            _split_section(result.split),
            _value_section(result.results),
            limits(result.caveats),
        ],
    )


def _side_section(results: list[Comparison]) -> Section:
    return Section(
        "What else changed?",
        "A gain that costs clicks or return visits shows here. The intervals are widened for the "
        "number of comparisons.",
        [
            intervals(title, [Estimate(_name(r.metric), r.lift, r.verdict) for r in rows], LIFT)
            for title, rows in groupby(results, _chart_of)
        ],
    )


def _chart_of(row: Comparison) -> str:
    """Return rates are far less certain, and would squeeze the others if they shared a scale."""
    return f"{row.variant}: {'return visits' if row.metric.startswith('return') else 'browsing'}"


def _split_section(split: Split) -> Section:
    total = sum(split.users.values()) or 1
    rows = [
        (name, COUNT(users), SHARE(users / total), SHARE(split.planned[name]))
        for name, users in split.users.items()
    ]
    finding = (
        Note("The split is further from the plan than chance allows.", "Skewed", "worse")
        if split.skewed
        else Note("The split is as near the plan as chance allows.", "As planned", "better")
    )
    return Section(
        "Were users split fairly?",
        "A skewed split means that users were lost or misassigned, which can fake any result.",
        table=Table(["Variant", "Users", "Share", "Planned"], rows),
        notes=[finding],
    )


def _value_section(results: list[Comparison]) -> Section:
    rows = [
        (r.variant, _name(r.metric), r.verdict, AMOUNT(r.value), AMOUNT(r.control_value))
        for r in results
    ]
    return Section(
        "The values themselves",
        "Each metric in each variant, beside the control's.",
        table=Table(["Variant", "Metric", "Verdict", "Value", "Control"], rows, text_columns=3),
    )


def _name(metric: str) -> str:
    return metric.replace("_day_", ", day ").replace("_", " ").capitalize()
