"""The report on a log: what it can support, what looks wrong, and what it holds."""

from collections import Counter

from planogram.logs.inspection import ColumnReading, Inspection
from planogram.reports.line_charts import curves
from planogram.reports.outline import Chapter, Note, Section, Table, Tone
from planogram.reports.row_charts import bars
from planogram.reports.wording import AMOUNT, COUNT, SHARE, counted

_MODELS = {"re-ranking": "a re-ranker", "layouts": "a layout policy"}
_LAYOUTS_CHARTED = 12
_LONGEST_SESSION_CHARTED = 10


def chapter(found: Inspection) -> Chapter:
    severities = Counter(finding.severity for finding in found.findings)
    models = [_MODELS[s.task] for s in found.supports if s.supported and s.task in _MODELS]
    tone: Tone
    if severities["error"]:
        tone, badge = "worse", "Needs fixing"
        headline = f"This log has {counted(severities['error'], 'error')} to fix before training."
    elif models:
        tone, badge, headline = "better", "Ready", f"This log can train {' and '.join(models)}."
    else:
        tone, badge, headline = "unclear", "Not enough", "This log cannot train a model yet."
    period = ""
    if found.start and found.end:
        period = f", from {found.start:%Y-%m-%d %H:%M} to {found.end:%Y-%m-%d %H:%M} UTC"
    warnings = f" It has {counted(severities['warning'], 'warning')}." * bool(severities["warning"])
    sizes = {name: getattr(found, name) for name in ("rows", "pages", "sessions", "users", "items")}
    return Chapter(
        subject="Log inspection",
        tone=tone,
        badge=badge,
        headline=headline,
        reason=f"Read from {found.source}{period}.{warnings}",
        facts={name.capitalize(): COUNT(size) for name, size in sizes.items() if size is not None},
        sections=[
            *_advice(found),
            _outcome_section(found),
            _position_section(found),
            _layout_section(found),
            _session_section(found),
            _column_section(found),
        ],
    )


def _advice(found: Inspection) -> list[Section]:
    findings = [
        Note(f.message, f.severity.capitalize(), "worse" if f.severity == "error" else "warning")
        for f in found.findings
    ]
    supports = [
        Note(
            f"{support.task.capitalize()}: {support.reason}",
            "Yes" if support.supported else "No",
            "better" if support.supported else "unclear",
        )
        for support in found.supports
    ]
    return [
        Section(
            "What looks wrong?",
            "An error stops training. A warning does not, but may weaken the result.",
            notes=findings or [Note("Nothing looks wrong.")],
        ),
        Section("What can it support?", "Where it falls short, what to log.", notes=supports),
    ]


def _outcome_section(found: Inspection) -> Section:
    rows = [
        (o.name, COUNT(o.rows), AMOUNT(o.rate), AMOUNT(o.per_session), COUNT(o.unknown))
        for o in found.outcomes
    ]
    return Section(
        "What came of the pages?",
        "Check these against a figure that you trust. A broken join shows here first.",
        table=Table(["Outcome", "Rows with it", "Per row", "Per session", "Unknown"], rows),
    )


def _position_section(found: Inspection) -> Section:
    rates = {
        "All pages": {p.position: p.rate for p in found.positions},
        "Shuffled pages": {p.position: p.randomized_rate for p in found.positions},
    }
    lines = {
        name: known
        for name, line in rates.items()
        if len(known := {slot: rate for slot, rate in line.items() if rate is not None}) > 1
    }
    return Section(
        "How much does the slot matter?",
        "On shuffled pages the fall is the slot's own effect. On the others it also holds what "
        "today's ranker knows.",
        [curves(f"Mean {found.rate_of} by slot", "Slot", lines, AMOUNT)] if lines else [],
    )


def _layout_section(found: Inspection) -> Section:
    common = sorted(found.layouts, key=lambda tally: -tally.pages)[:_LAYOUTS_CHARTED]
    charts = [
        ("Share of pages", {t.layout: t.share for t in common}, SHARE),
        (
            f"Mean {found.rate_of} per page",
            {t.layout: t.per_page for t in common if t.per_page is not None},
            AMOUNT,
        ),
    ]
    which = f"The {len(common)} commonest of {len(found.layouts)}. " * (
        len(found.layouts) > len(common)
    )
    return Section(
        "Which layouts were shown?",
        f"{which}The means are not effects: a layout may have gone to keener shoppers.",
        [bars(title, values, unit) for title, values, unit in charts if values],
    )


def _session_section(found: Inspection) -> Section:
    shares: dict[str, float] = {}
    for pages, sessions in sorted(found.session_lengths.items()):
        name = counted(min(pages, _LONGEST_SESSION_CHARTED), "page")
        name += " or more" * (pages >= _LONGEST_SESSION_CHARTED)
        shares[name] = shares.get(name, 0.0) + sessions / found.sessions
    return Section(
        "How long are the sessions?",
        "Sessions of several pages let the models learn from what came before.",
        [bars("Share of sessions", shares, SHARE)] if len(shares) > 1 else [],
    )


def _column_section(found: Inspection) -> Section:
    rows = [(column.column, _reading(column), SHARE(column.missing)) for column in found.columns]
    return Section(
        "How was each column read?",
        "Give a column its role with `--column ROLE=NAME`, or leave it out with `--ignore NAME`.",
        table=Table(["Column", "Read as", "Empty"], rows, text_columns=2),
    )


def _reading(column: ColumnReading) -> str:
    role = f"feature ({column.kind})" if column.role == "feature" else column.role
    return f"{role}: {column.note}" if column.note else role
