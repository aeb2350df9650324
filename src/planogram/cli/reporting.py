"""The `--report` option."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from planogram.progress import note
from planogram.reports.paths import check_report_path
from planogram.results import Result

if TYPE_CHECKING:
    from planogram.bundle.model import Model
    from planogram.logs.log import Log


def _checked(path: Path | None) -> Path | None:
    if path:
        check_report_path(path)
    return path


ReportOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Also write the result as a page.", callback=_checked),
]


def report_to(
    path: Path | None, result: Result, model: "Model | None" = None, log: "Log | None" = None
) -> None:
    """Write the report, if one was asked for."""
    if path:
        result.write_report(path, model=model, log=log)
        note(f"Wrote the report to {path}.")
