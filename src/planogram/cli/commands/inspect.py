"""`planogram inspect`."""

from typing import TYPE_CHECKING

import typer

from planogram.cli.options import (
    JsonOption,
    LogArgument,
    Reading,
    RewardOption,
    parse_reward,
    reads_log,
)
from planogram.cli.reporting import ReportOption, report_to

if TYPE_CHECKING:
    from planogram.cli.output import Block
    from planogram.logs.inspection import Inspection

_POSITIONS_PRINTED = 12


def register(app: typer.Typer) -> None:
    app.command()(inspect)


@reads_log
def inspect(
    log: LogArgument,
    reading: Reading,
    reward: RewardOption = None,
    report: ReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a log is read, what it can support, and what looks wrong."""
    from planogram.cli.output import show
    from planogram.logs import inspection

    found = inspection.inspect(log, **reading.arguments(parse_reward(reward) or ()))
    report_to(report, found)
    show(found, as_json, _summary(found), *_tables(found), *_advice(found))


def _summary(found: "Inspection") -> str:
    sizes = {name: getattr(found, name) for name in ("rows", "pages", "sessions", "users", "items")}
    counts = ", ".join(f"{size:,} {name}" for name, size in sizes.items() if size is not None)
    if found.start and found.end:
        counts += f", from {found.start:%Y-%m-%d %H:%M} to {found.end:%Y-%m-%d %H:%M} UTC"
    return f"{found.source}: {counts}."


def _tables(found: "Inspection") -> list["Block"]:
    from planogram.cli.output import table

    rate = found.rate_of or "outcome"
    contents: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("Column", "Role", "Type", "Empty", "Note"): [
            (c.column, c.role, c.kind, None if c.missing is None else f"{c.missing:.0%}", c.note)
            for c in found.columns
        ],
        ("Outcome", "Rows", "Mean", "Per session", "Unknown"): [
            (o.name, o.rows, o.rate, o.per_session, o.unknown) for o in found.outcomes
        ],
        ("Position", "Shown", f"{rate} rate", "When randomized"): [
            (p.position, p.shown, p.rate, p.randomized_rate)
            for p in found.positions[:_POSITIONS_PRINTED]
        ],
        ("Layout", "Pages", "Share", f"{rate} per page", "Mean propensity"): [
            (t.layout, t.pages, f"{t.share:.1%}", t.per_page, t.mean_propensity)
            for t in found.layouts
        ],
    }
    return [table(header, rows) for header, rows in contents.items() if rows]


def _advice(found: "Inspection") -> list[str]:
    supports = [f"- {s.task}: {'yes' if s.supported else 'no'}. {s.reason}" for s in found.supports]
    findings = [f"- {finding.severity}: {finding.message}" for finding in found.findings]
    return [
        "\n".join(["This log supports:", *supports]),
        "\n".join(["Findings:", *findings]) if findings else "Nothing looks wrong.",
    ]
