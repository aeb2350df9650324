"""What a log is enough for, and what logging would make it enough for the rest."""

import msgspec

from planogram.logs.findings import Finding
from planogram.logs.limits import MIN_RANDOMIZED_HITS
from planogram.logs.log import Log
from planogram.logs.names import how_to_name
from planogram.logs.tallies import LayoutTally

# Below these, intervals are too wide to tell any likely gain from none.
_EVENTS_FOR_VERDICT = 100
_SESSIONS_FOR_VERDICT = 100
_NO_EXPLORATION = 0.999  # as a mean propensity


class Support(msgspec.Struct, frozen=True):
    """`reason` holds the remedy when the log falls short."""

    task: str
    supported: bool
    reason: str


def find_support(log: Log, layouts: list[LayoutTally], findings: list[Finding]) -> list[Support]:
    faulty = any(finding.severity == "error" for finding in findings)
    fault = "Correct the errors among the findings first." if faulty else None
    events, shuffled_events = _pages_with_outcome(log)
    thin = None
    if events < _EVENTS_FOR_VERDICT or log.n_sessions < _SESSIONS_FOR_VERDICT:
        thin = (
            f"{log.n_sessions:,} sessions and {events:,} pages with an outcome are too few. Log at "
            f"least {_SESSIONS_FOR_VERDICT} of each, and thousands to see a small gain."
        )
    no_ranking = _lacks_ranking(log) or fault
    no_layouts = _lacks_layouts(log, layouts) or fault
    no_curve = _lacks_curve(log, shuffled_events)
    chances = "logged" if log.has("propensity") else "estimated; log propensity to make it exact"
    curve = "assumed, so only large gains will show" if no_curve else "measured"
    tasks = {
        "re-ranking": (no_ranking, "Pages list several items, with outcomes."),
        "position curve": (
            no_ranking or no_curve,
            f"Randomized pages have {shuffled_events:,} outcomes.",
        ),
        "ranking verdict": (no_ranking or thin, f"The position curve is {curve}."),
        "layouts": (no_layouts, f"{len(layouts)} layouts were shown."),
        "layout verdict": (
            no_layouts or thin or _lacks_exploration(layouts),
            f"Propensities are {chances}.",
        ),
        "experiment": (_lacks_variants(log) or fault, "Pages belong to several variants."),
    }
    return [Support(task, not lack, lack or why) for task, (lack, why) in tasks.items()]


def _pages_with_outcome(log: Log) -> tuple[int, int]:
    """How many there are, and the outcomes on those that were randomized."""
    if not log.outcomes:
        return 0, 0
    shuffled = "randomized = 1" if log.has("randomized") else "false"
    pages = f"""SELECT count(*) FILTER ({shuffled}) AS shuffled FROM {log.rows}
        WHERE {log.outcome_sql(log.outcomes[0])} <> 0 GROUP BY _scope, page_id"""
    total, randomized = log.database.row(
        f"SELECT count(*), coalesce(sum(shuffled), 0) FROM ({pages})"
    )
    return total, randomized


def _lacks_ranking(log: Log) -> str | None:
    for role in ("item_id", "page_id"):
        if not log.has(role):
            return (
                f"There is no {role}. Log a row for each item shown, or pass {_naming(log, role)}."
            )
    if log.n_rows == log.n_pages:
        return "Every page has one item. Log all the items of a page, not only those clicked."
    return None


def _lacks_layouts(log: Log, layouts: list[LayoutTally]) -> str | None:
    if not layouts:
        return f"There is no layout. Log which one each page had, or pass {_naming(log, 'layout')}."
    if len(layouts) == 1:
        return f"Only {layouts[0].layout!r} was shown. Show others on a random share of pages."
    return None


def _lacks_exploration(layouts: list[LayoutTally]) -> str | None:
    if all((layout.mean_propensity or 0) > _NO_EXPLORATION for layout in layouts):
        return (
            "Every layout was shown with certainty, so nothing says what another would have done. "
            "Draw the layout at random on some pages, as planogram serve --explore does."
        )
    return None


def _lacks_curve(log: Log, shuffled_events: int) -> str | None:
    if shuffled_events >= MIN_RANDOMIZED_HITS:
        return None
    return (
        f"Randomized pages have {shuffled_events:,} outcomes; {MIN_RANDOMIZED_HITS} are needed. "
        "Shuffle a few percent of pages and mark them randomized, as planogram serve does"
        + f", or pass {_naming(log, 'randomized')}" * (not log.has("randomized"))
        + "."
    )


def _lacks_variants(log: Log) -> str | None:
    if not log.has("variant"):
        return f"There is no variant. Log each user's arm, or pass {_naming(log, 'variant')}."
    if log.database.value(f"SELECT min(variant) = max(variant) FROM {log.pages}"):
        return "There is one variant. Log the control's pages too."
    return None


def _naming(log: Log, role: str) -> str:
    return how_to_name(role, log.contents.plan.spare_headers)
