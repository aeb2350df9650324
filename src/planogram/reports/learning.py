"""What a report shows of the model itself: the features that it uses, and how it trained."""

from collections import defaultdict
from collections.abc import Mapping

from planogram.bundle.model import Model
from planogram.bundle.reranker import Reranker
from planogram.logs.reading import LogSource
from planogram.reports.line_charts import curves
from planogram.reports.outline import Section
from planogram.reports.permutation import permutation_importances
from planogram.reports.row_charts import bars
from planogram.reports.wording import SCORE, SHARE

_FEATURES_CHARTED = 10
_STAGES_CHARTED = 9
_MOST_POINTS = 100
# Of the metrics that a stage records, the first of these is drawn.
_CURVES = {
    "validation": "validation score (higher is better)",
    "value": "expected reward",
    "mean_target": "expected reward",
    "loss": "training loss",
}


def feature_section(model: Model | None, log: LogSource | None) -> Section:
    """A re-ranker's features. One that has no trees is probed on a sample of `log`."""
    if not isinstance(model, Reranker):
        return importance_section({}, "")
    if model.details.importances or log is None:
        meaning = "Each feature's share in what the model's trees gained as they trained."
        return importance_section(model.details.importances, meaning)
    meaning = "Each feature's share in how far items move when features are shuffled one by one."
    return importance_section(permutation_importances(model, log), meaning)


def importance_section(importances: Mapping[str, float], meaning: str) -> Section:
    top = dict(sorted(importances.items(), key=lambda entry: -entry[1])[:_FEATURES_CHARTED])
    title = f"The top {len(top)} of {len(importances)}" if top != importances else "All in use"
    return Section(
        "Which features matter?",
        f"{meaning} It shows what the model leans on, not what makes shoppers buy.",
        [bars(title, top, SHARE)] if top else [],
    )


def training_section(model: Model | None) -> Section:
    lines: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for record in model.training_metrics if model else ():
        metric = next((name for name in _CURVES if record.get(name) is not None), None)
        if metric and "step" in record:
            lines[record["stage"], _CURVES[metric]][int(record["step"])] = record[metric]
    drawn = [(names, line) for names, line in lines.items() if len(line) > 1][:_STAGES_CHARTED]
    return Section(
        "How did training go?",
        "One curve for each stage of training. A curve that has levelled off has learned what it "
        "can from this log.",
        [
            curves(f"{stage}: {metric}", "Step", {metric: _thinned(line)}, SCORE, small=True)
            for (stage, metric), line in drawn
        ],
        full_width=True,
    )


def _thinned(line: dict[int, float]) -> dict[int, float]:
    return dict(list(line.items())[:: -(len(line) // _MOST_POINTS + 1)])
