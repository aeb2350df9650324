"""The reports of `compare`: several methods, side by side."""

import math
from typing import TYPE_CHECKING

from planogram.reports.outline import Chapter, Note, Section, Table, limits
from planogram.reports.row_charts import Estimate, Reference, intervals
from planogram.reports.wording import (
    AMOUNT,
    COUNT,
    GAP,
    LIFT,
    SCORE,
    reward_formula,
    reward_name,
    roughly,
)

if TYPE_CHECKING:  # these import torch
    from planogram.layout.compare import LayoutComparison
    from planogram.layout.paper_table import PaperTable
    from planogram.rerank.compare import RerankerComparison

_HEADLINE = "ndcg@5"


def rerankers(result: "RerankerComparison") -> Chapter:
    """The headline goes by lift, since NDCG favours the logged order unless that was random."""
    measure, (best, *others) = f"{reward_name(result.reward)} per page", result.results
    trained = [row for row in result.results if row.seconds is not None]
    trained.sort(key=lambda row: -row.lift.estimate if row.lift else math.inf)
    gains = {row.method: row.lift for row in trained if row.lift and row.lift.verdict() == "better"}
    headline = f"This log does not show that any method would raise {measure}."
    if leader := next(iter(gains), None):
        headline = (
            f"“{leader}” has the highest estimated lift in {measure}: {roughly(gains[leader])}."
        )

    gaps = {row.method: row.against_best[_HEADLINE] for row in others}
    level = [method for method, gap in gaps.items() if gap.verdict() == "unclear"]
    lead = f"but not clearly ahead of {', '.join(level)}" if level else "clearly ahead of the rest"
    behind = [Estimate(method, gap, gap.verdict()) for method, gap in gaps.items()]
    lifts = [Estimate(row.method, row.lift) for row in trained]
    names = list(best.metrics)
    cells = [
        (row.method, *(SCORE(row.metrics[name].estimate) for name in names), AMOUNT(row.seconds))
        for row in result.results
    ]
    return Chapter(
        subject="Re-rankers compared",
        tone="plain" if leader else "unclear",
        badge="Estimate" if leader else "Unclear",
        headline=headline,
        reason="All trained on the same pages with the same features, and were scored on others. "
        f"By NDCG@5, “{best.method}” comes first, {lead}.",
        facts=_sizes(result),
        sections=[
            Section(
                "What would each earn?",
                "The lift over the logged order, corrected for position. Run `evaluate` on the "
                "method that you choose: its verdict also checks that the log can bear it out.",
                [intervals(f"Change in {measure}", lifts, LIFT)],
            ),
            Section(
                "Which ranks best?",
                "NDCG@5 says how well the top five slots hold the rewarded items. A method whose "
                "bar reaches the line may be as good as the first.",
                [intervals("Difference in NDCG@5", behind, GAP, Reference(best.method, 0.0))],
            ),
            Section(
                "Every metric",
                f"Means over the seeds. Convention: {result.convention}. Initial lists: "
                f"{result.initial_ranker}. Seconds are for one training.",
                table=Table(["Method", *map(str.upper, names), "Seconds"], cells),
                full_width=True,
            ),
            limits(result.caveats),
        ],
    )


def layouts(result: "LayoutComparison") -> Chapter:
    measure, rows = f"{reward_name(result.reward)} per session", result.results
    best = next((row for row in rows if row.verdict == "better"), None)
    headline = "This log does not show that any method beats today's layouts."
    if best:
        gain = f" by {roughly(best.lift)}" if best.lift else ""
        headline = f"“{best.method}” leads: it would raise {measure}{gain}."
    lifts = [Estimate(row.method, row.lift, row.verdict) for row in rows]
    notes = [Note(f"{r.method}: {r.reason}", r.verdict.capitalize(), r.verdict) for r in rows]
    return Chapter(
        subject="Layout methods compared",
        tone="better" if best else "unclear",
        badge="Better" if best else "Unclear",
        headline=headline,
        reason="All trained on the same sessions, and were judged against the log on others.",
        facts=_sizes(result),
        sections=[
            Section(
                "What would each earn?",
                "Each bar is a 95% interval against the log. Methods whose bars overlap much may "
                "be equally good.",
                [intervals(f"Change in {measure}", lifts, LIFT)],
            ),
            Section("Each method's verdict", "As `evaluate` would give it.", notes=notes),
            Section(
                "How long does each train?",
                "For one training, with the log already read.",
                table=Table(["Method", "Seconds"], [(r.method, AMOUNT(r.seconds)) for r in rows]),
            ),
            limits(result.caveats),
        ],
    )


def paper(result: "PaperTable") -> Chapter:
    cells = {f"{cell.platform}, logged by {cell.logger}": cell for cell in result.cells}
    gains = sum(cell.true_lift > 0 for cell in result.cells)
    lifts = [Estimate(name, cell.lift, truth=cell.true_lift) for name, cell in cells.items()]
    rows = [
        (
            name,
            *map(AMOUNT, (cell.logged, cell.replayed)),
            *map(LIFT, (cell.replay_improvement, cell.true_improvement)),
        )
        for name, cell in cells.items()
    ]
    return Chapter(
        subject="The layout paper's table",
        tone="plain",
        badge="Simulated",
        headline=f"“{result.method}” truly beats the logger in {gains} of {len(cells)} cases.",
        reason="The shop is simulated, so each estimate can be set beside the truth.",
        facts={"Sessions from each logger": COUNT(result.sessions), "Shop": result.family},
        sections=[
            Section(
                "Per page, as in the paper",
                "Replay averages the reward where policy and log agree. The truth is what the "
                "policy earns when it really runs.",
                table=Table(["Case", "Logged", "Replayed", "Replay's lift", "True lift"], rows),
            ),
            Section(
                "Per session",
                "What `evaluate` estimates from the same log.",
                [intervals("Change in revenue per session", lifts, LIFT)],
            ),
        ],
    )


def _sizes(result: "RerankerComparison | LayoutComparison") -> dict[str, str]:
    return {
        "Training pages": COUNT(result.training_pages),
        "Test pages": COUNT(result.test_pages),
        "Seeds": COUNT(result.seeds),
        "Reward": reward_formula(result.reward),
    }
