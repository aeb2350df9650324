"""The parts that every `evaluate` report has, whichever decision it judges."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from planogram.bundle.model import Model
from planogram.evaluation.result import Evaluation, Segment
from planogram.reports.outline import Chapter, Figure, Section, Tone, limits
from planogram.reports.row_charts import Estimate, Reference, intervals
from planogram.reports.wording import AMOUNT, LIFT, counted, roughly, segment_name

_NEXT_STEPS = {
    "better": "The whole interval is above zero. Confirm the gain in an A/B test.",
    "worse": "The whole interval is below zero. Keep what runs today.",
    "unclear": "This is not evidence enough to change what runs today.",
}


def verdict_chapter(
    result: Evaluation,
    model: Model | None,
    *,
    subject: str,
    change: str,
    measure: str,
    facts: Mapping[str, str],
    sections: Sequence[Section],
) -> Chapter:
    """`change` names what is judged, and `measure` by what, such as "clicks per page"."""
    lift, verdict = result.lift, result.verdict
    headline, lift_name = f"This log cannot tell whether {change} is better.", "Unproven lift"
    if verdict != "unclear":
        effect = f"would {'raise' if verdict == 'better' else 'lower'} {measure}"
        headline = f"{change.capitalize()} {effect}{f' by {roughly(lift)}' if lift else ''}."
        lift_name = "Lift"
    overall = Section(
        "How large is the change?",
        f"The dot is the best estimate, and the bar is its 95% interval. {_NEXT_STEPS[verdict]}",
        [intervals(f"Change in {measure}", [Estimate("Against the log", lift, verdict)], LIFT)]
        if lift
        else [],
    )
    return Chapter(
        subject=subject,
        tone=verdict,
        badge=verdict.capitalize(),
        headline=headline,
        reason=result.reason,
        facts={
            **({lift_name: LIFT(lift.estimate)} if lift else {}),
            **facts,
            **({"Method": model.manifest.method} if model else {}),
        },
        sections=[overall, *sections, limits(result.caveats)],
    )


def estimator_figures(
    result: Evaluation, title: str, logged: str, names: Mapping[str, str]
) -> list[Figure]:
    """The estimators among `names`, against the log's own figure, which is named `logged`."""
    if not (base := result.estimators.get(logged)):
        return []
    rows = [Estimate("As logged", base, "unclear")]
    rows += [
        Estimate(names[key], found) for key, found in result.estimators.items() if key in names
    ]
    return [intervals(title, rows, AMOUNT, Reference("As logged", base.estimate))]


def segment_section(result: Evaluation, segments: Sequence[Segment]) -> Section:
    is_withheld = result.lift is None or result.lift.verdict() != result.verdict

    def row(segment: Segment) -> Estimate:
        tone: Tone = "unclear" if is_withheld or not segment.lift else segment.lift.verdict()
        name = segment_name(segment.column, segment.value)
        return Estimate(f"{name} ({counted(segment.pages, 'page')})", segment.lift, tone)

    columns = {name: list(group) for name, group in groupby(segments, lambda s: s.column)}
    return Section(
        "Where does it come from?",
        "The lift within each group of pages. Among many groups, a few stand out by chance. "
        "For other groups, run `evaluate` with `--by COLUMN`.",
        [
            intervals(f"Lift by {column}", list(map(row, group)), LIFT)
            for column, group in columns.items()
            if any(segment.lift for segment in group)
        ],
    )
