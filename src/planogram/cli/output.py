"""Printing a result: one JSON object, or text for a person."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from planogram.evaluation.result import Evaluation, Interval
from planogram.results import Result

Block = str | Table


def show(result: Result | Mapping[str, Any], as_json: bool, *blocks: Block) -> None:
    """Print `result` as JSON if asked, else the paragraphs and tables that describe it."""
    if as_json:
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(result))))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for index, block in enumerate(blocks):
        if index:
            console.line()
        console.print(block, soft_wrap=isinstance(block, str))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A plain table. Cells may be text, numbers, intervals or None."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        grid.add_column(Text(name), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_cell(value)) for value in row))
    return grid


def percent(lift: Interval | None) -> str:
    """A lift, short enough for a table's cell."""
    return f"{lift.estimate:+.1%} ({lift.low:+.1%} to {lift.high:+.1%})" if lift else "-"


def describe_evaluation(result: Evaluation) -> list[Block]:
    """The verdict first, then the evidence, then what the log cannot tell."""
    blocks: list[Block] = [f"Verdict: {result.verdict}. {result.reason}"]
    if result.estimators:
        blocks.append(table(["Estimator", "Reward (95% interval)"], result.estimators.items()))
    if result.estimators and result.task == "layout":
        blocks.append(
            "Estimators by page miss whether shoppers stay, and those that reweight whole sessions "
            "are often far off.\nThe verdict takes fqe and corrects it against the log."
        )
    if result.metrics:
        logged = getattr(result, "logged_metrics", {})
        rows = [(name, value, logged.get(name)) for name, value in result.metrics.items()]
        blocks.append(table(["Metric", "Model", "Logged order"], rows))
    if any(segment.lift for segment in result.segments):
        parts = [(s.column, s.value, s.pages, percent(s.lift)) for s in result.segments]
        blocks.append(table(["Column", "Value", "Pages", "Lift (95% interval)"], parts))
    if result.caveats:
        blocks.append("\n".join(["Keep in mind:", *(f"- {line}" for line in result.caveats)]))
    return blocks


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case Interval():
            return f"{_cell(value.estimate)} ({_cell(value.low)} to {_cell(value.high)})"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.4f}" if abs(value) < 10 else f"{value:,.1f}"
        case _:
            return str(value)
