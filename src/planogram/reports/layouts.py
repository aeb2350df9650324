"""The report on a layout policy."""

from itertools import groupby

from planogram.bundle.model import Model
from planogram.evaluation.layout.result import Choices, LayoutEvaluation, Support
from planogram.logs.reading import LogSource
from planogram.reports.learning import importance_section, training_section
from planogram.reports.outline import Chapter, Section, Table
from planogram.reports.row_charts import commonest, shares
from planogram.reports.verdict import estimator_figures, segment_section, verdict_chapter
from planogram.reports.wording import (
    AMOUNT,
    COUNT,
    SHARE,
    reward_formula,
    reward_name,
    segment_name,
)

_PER_PAGE = {
    "replay": "Where both agree (replay)",
    "ips": "Reweighted (IPS)",
    "snips": "Reweighted and scaled (SNIPS)",
    "dm": "Model alone (DM)",
    "dr": "Doubly robust (DR)",
}
_PER_SESSION = {
    "pdis": "Reweighted (PDIS)",
    "weighted_pdis": "Reweighted and scaled",
    "sequential_dr": "Sequential doubly robust",
    "fqe": "Model of the session (FQE)",
}


def chapter(result: LayoutEvaluation, model: Model | None, log: LogSource | None) -> Chapter:
    reward = reward_name(result.reward)
    return verdict_chapter(
        result,
        model,
        subject="Page layouts",
        change="the new layout policy",
        measure=f"{reward} per session",
        facts={"Sessions judged": COUNT(result.sessions), "Reward": reward_formula(result.reward)},
        sections=[
            _estimator_section(result, reward),
            segment_section(result, [*result.segments, *result.by_page]),
            _choice_section(result.choices),
            importance_section(
                result.importances, "Each feature's share in what tells the layouts apart."
            ),
            _support_section(result.support),
            training_section(model),
        ],
    )


def _estimator_section(result: LayoutEvaluation, reward: str) -> Section:
    figures = estimator_figures(
        result, f"Expected {reward} per page", "logged_per_request", _PER_PAGE
    )
    reading = "The verdict rests on the doubly robust one."
    if result.pages > result.sessions:
        title = f"Expected {reward} per session"
        figures += estimator_figures(result, title, "logged_per_session", _PER_SESSION)
        reading = (
            "Those per page miss whether shoppers stay. Those that reweight whole sessions rest on "
            "a handful of them, and are often far off. So the verdict takes the model of the "
            "session and corrects it against the log."
        )
    return Section(
        "Do the estimators agree?",
        f"Each works out what the policy would have earned. {reading}",
        figures,
    )


def _choice_section(choices: list[Choices]) -> Section:
    layouts = commonest([split for group in choices for split in (group.logged, group.chosen)])
    figures = []
    for column, groups in groupby(choices, lambda group: group.column):
        if column:
            rows = [(segment_name(column, group.value), group.chosen) for group in groups]
        else:
            everything = next(groups)
            rows = [("As logged", everything.logged), ("New policy", everything.chosen)]
        figures.append(shares(f"New policy, by {column}" if column else "All pages", rows, layouts))
    return Section(
        "Which layout goes where?", "Each layout's share of the pages in the log.", figures
    )


def _support_section(support: Support | None) -> Section:
    rows = support and [
        ("Pages whose layout would change", SHARE(support.changed_share)),
        ("Pages where the log never tries the choice", SHARE(support.unsupported_share)),
        ("Effective number of pages", COUNT(support.effective_sample_size)),
        ("Mean weight, which should be near 1", AMOUNT(support.mean_weight)),
        ("Largest weight of one page", AMOUNT(support.max_weight)),
        ("Propensities", support.propensities),
    ]
    return Section(
        "Has the log tried these choices?",
        "A log can only judge layouts that it has shown on pages of the same kind.",
        table=Table(["Check", "Value"], rows or []),
    )
