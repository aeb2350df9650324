"""Results as HTML: one file that needs no network and runs no script, or a notebook's cell."""

from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

import jinja2

from planogram.bundle.loading import load
from planogram.bundle.model import Model
from planogram.errors import InputError
from planogram.evaluation.result import Evaluation
from planogram.files import replacing
from planogram.logs.reading import LogSource
from planogram.reports.outline import Chapter
from planogram.reports.paths import check_report_path
from planogram.results import Result

# By name, because importing a comparison's class would import torch.
_CHAPTERS = {
    "RankingEvaluation": "ranking:chapter",
    "LayoutEvaluation": "layouts:chapter",
    "RerankerComparison": "comparison:rerankers",
    "LayoutComparison": "comparison:layouts",
    "PaperTable": "comparison:paper",
    "Experiment": "experiment:chapter",
    "Inspection": "inspection:chapter",
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("planogram.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def chapter_of(
    result: Result, model: Model | str | Path | None = None, log: LogSource | None = None
) -> Chapter:
    if (name := type(result).__name__) not in _CHAPTERS:
        raise InputError(f"Only evaluate, compare, abtest and inspect have reports, not {name}.")
    describe = resolve_name(f"planogram.reports.{_CHAPTERS[name]}")
    if isinstance(model, str | Path):
        model = load(model)
    chapter: Chapter = (
        describe(result, model, log) if isinstance(result, Evaluation) else describe(result)
    )
    return chapter


def write_report(
    result: Result, path: str | Path, model: Model | str | Path | None, log: LogSource | None
) -> None:
    write_chapters([chapter_of(result, model, log)], path)


def write_chapters(chapters: Sequence[Chapter], path: str | Path) -> None:
    check_report_path(path)
    page = _render("document.html", chapters)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def notebook_html(result: Result) -> str | None:
    """The report without its outer document; None for a result that has no report."""
    has_report = type(result).__name__ in _CHAPTERS
    return _render("report.html", [chapter_of(result)]) if has_report else None


def _render(template: str, chapters: Sequence[Chapter]) -> str:
    return _TEMPLATES.get_template(template).render(
        chapters=chapters, version=version("planogram"), now=datetime.now(UTC)
    )
