"""The report on a new order of items."""

from planogram.bundle.model import Model
from planogram.evaluation.ranking_result import RankingEvaluation
from planogram.logs.reading import LogSource
from planogram.reports.learning import feature_section, training_section
from planogram.reports.line_charts import curves, moves
from planogram.reports.outline import Chapter, Section, Table
from planogram.reports.row_charts import Estimate, intervals
from planogram.reports.verdict import estimator_figures, segment_section, verdict_chapter
from planogram.reports.wording import COUNT, GAP, LIFT, SCORE, SHARE, reward_formula, reward_name

_ESTIMATORS = {"ips": "Reweighted by slot (IPS)", "dr": "Doubly robust (DR)"}
_METRICS = ("ndcg@5", "map@5", "auc")
_SLOTS_CHARTED = 50


def chapter(result: RankingEvaluation, model: Model | None, log: LogSource | None) -> Chapter:
    measure = f"{reward_name(result.reward)} per page"
    estimators = Section(
        "Do the estimators agree?",
        "Each works out what the new order would have earned on the logged pages. The verdict "
        "rests on the doubly robust one. These bars can overlap when the lift is clear, because "
        "the lift compares the same pages with each other.",
        estimator_figures(result, f"Expected {measure}", "logged", _ESTIMATORS),
    )
    samples = Section(
        "Pages before and after",
        "Some pages that earned a reward, chosen without regard to how the model did. Rewarded "
        "items often move down, since many were noticed only because they were on top. A line "
        "that leaves the list is an item further down, or one that was not shown.",
        [moves(f"Page {page.page_id}", page.items) for page in result.samples],
        full_width=True,
    )
    return verdict_chapter(
        result,
        model,
        subject="Order of items",
        change="the new order",
        measure=measure,
        facts={"Pages judged": COUNT(result.pages), "Reward": reward_formula(result.reward)},
        sections=[
            estimators,
            segment_section(result, result.segments),
            _position_section(result),
            feature_section(model, log),
            samples,
            training_section(model),
            _metric_section(result),
        ],
    )


def _position_section(result: RankingEvaluation) -> Section:
    slots = dict(enumerate(result.position_curve[:_SLOTS_CHARTED], start=1))
    attention = {"Attention": {slot: found.estimate for slot, found in slots.items()}}
    band = {slot: (found.low, found.high) for slot, found in slots.items()}
    figures = [curves("Attention, against the top slot", "Slot", attention, SHARE, band)]
    if result.scenarios:
        rows = [
            Estimate(f"Position explains {scenario.share:.0%} of the fall", scenario.lift)
            for scenario in result.scenarios
        ]
        figures.append(intervals("The lift under each assumption", rows, LIFT))
    source = (
        "This curve was measured on pages that were shuffled at random; the band is its interval."
        if result.curve_measured
        else "Too few pages were shuffled to measure this curve, so the band and the lift span "
        "every plausible one."
    )
    return Section(
        "What is a slot worth?",
        f"Shoppers look less at each slot down the page, whatever is in it. {source}",
        figures if len(slots) > 1 else [],
    )


def _metric_section(result: RankingEvaluation) -> Section:
    rows = [
        (name.upper(), SCORE(value), SCORE(logged), GAP(value - logged))
        for name, value in result.metrics.items()
        if name in _METRICS and (logged := result.logged_metrics.get(name)) is not None
    ]
    return Section(
        "Ranking metrics",
        "How near the top each order puts the rewarded items, from 0 to 1. They favour the logged "
        "order unless it was random, so the verdict does not use them.",
        table=Table(["Metric", "New order", "As logged", "Difference"], rows),
    )
