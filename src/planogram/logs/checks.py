"""Faults that would make results wrong. `read_log` refuses the first; `inspect` lists them all."""

from collections import defaultdict
from collections.abc import Iterator
from unicodedata import normalize

from planogram.errors import InputError
from planogram.logs import limits
from planogram.logs.columns import Plan
from planogram.logs.findings import Finding
from planogram.logs.names import how_to_name
from planogram.logs.pages import Grouping
from planogram.logs.repeats import find_repeats
from planogram.logs.sources import Source

_PAGE_ID_ADVICE = (
    "page_id should name one request; if another column does, say so with --column page_id=NAME."
)
_SORTED_SHARE = 0.99
_SORTED_EVIDENCE = 30  # pages


def check_limits(source: Source, plan: Plan, grouping: Grouping) -> None:
    database, pages = source.database, grouping.pages
    page, size = database.row(f"SELECT arg_max(page_id, _size), max(_size) FROM {pages}")
    if size > limits.MAX_ITEMS_IN_PAGE:
        raise InputError(
            f"{source.label}: page {page!r} has {size:,} rows; the limit is "
            f"{limits.MAX_ITEMS_IN_PAGE:,} items in a page. {_PAGE_ID_ADVICE}"
        )
    if source.from_server:  # it cannot be edited, so one bot must not spoil it for good
        return
    for session, size in database.rows(
        f"""SELECT session_id, count(*) AS size FROM {pages} GROUP BY session_id
        HAVING size > {limits.MAX_PAGES_IN_SESSION} ORDER BY size DESC LIMIT 1"""
    ):
        raise InputError(
            f"{source.label}: session {session!r} has {size:,} pages; the limit is "
            f"{limits.MAX_PAGES_IN_SESSION:,} pages in a session. Remove it if it is a bot's, "
            "or empty the id if it stands for no session."
        )
    for user, size in database.rows(
        f"""SELECT _owner[3:], sum(_size) AS size FROM {pages} GROUP BY _owner
        HAVING size > {limits.MAX_ROWS_OF_USER} ORDER BY size DESC LIMIT 1"""
    ):
        raise InputError(
            f"{source.label}: user {user!r} has {size:,} rows; the limit is "
            f"{limits.MAX_ROWS_OF_USER:,}. Empty the id if it stands for everyone not signed in."
        )
    if "layout" in plan.roles:
        count = database.value(f"SELECT count(DISTINCT layout) FROM {pages}")
        if count > limits.MAX_LAYOUTS:
            raise InputError(
                f"{source.label}: column {plan.roles['layout'].header!r} has {count:,} different "
                f"values; the limit is {limits.MAX_LAYOUTS} layouts. If it is an id, name the "
                "layout's column with --column layout=NAME; otherwise group the rare layouts."
            )


def find_faults(source: Source, plan: Plan, grouping: Grouping) -> Iterator[Finding]:
    if "item_id" in plan.roles and "page_id" not in plan.roles:
        yield Finding(
            "no_page_id",
            "error",
            f"{source.label} has item_id but no page_id, which says which items were shown "
            f"together. Name that column with {how_to_name('page_id', plan.spare_headers)}.",
        )
        return
    for check in (_bad_values, _merged_pages, _disputes, _order_by_outcome):
        for code, message in check(source, plan, grouping):
            yield Finding(code, "error", f"{source.label}: {message}")


def find_layouts_alike(source: Source, plan: Plan, grouping: Grouping) -> Iterator[Finding]:
    """Names that differ only as a typo would."""
    if "layout" not in plan.roles:
        return
    spellings = defaultdict(list)
    query = f"SELECT DISTINCT layout FROM {grouping.pages} WHERE layout IS NOT NULL ORDER BY layout"
    for (layout,) in source.database.rows(query):
        spellings[normalize("NFKC", layout).casefold().strip(". ")].append(repr(layout))
    for alike in spellings.values():
        if len(alike) > 1:
            message = f"{' and '.join(alike)} are read as different layouts. If they are one, "
            yield Finding("layouts_alike", "warning", f"{message}spell it one way.")


def _bad_values(source: Source, plan: Plan, grouping: Grouping) -> Iterator[tuple[str, str]]:
    rules = list(_value_rules(plan, source.from_server))
    if not rules:
        return
    broken = ", ".join(f"bool_or({condition})" for _, condition, _ in rules)
    results = source.database.row(f"SELECT {broken} FROM {grouping.rows}")
    for (code, condition, message), is_broken in zip(rules, results, strict=True):
        if is_broken and (found := source.rows_where(condition, grouping.rows)):
            yield code, message.replace("\0", found[0])


def _value_rules(plan: Plan, from_server: bool) -> Iterator[tuple[str, str, str]]:
    """Each rule's code, the SQL that is true on a bad row, and its message; \\0 marks the rows."""
    named = {role: repr(column.header) for role, column in plan.roles.items()}
    for role in ("page_id", "timestamp"):
        if role in named:
            yield (
                f"empty_{role}",
                f"{role} IS NULL",
                f"column {named[role]} is empty on \0. Fill it in, or remove those rows.",
            )
    for role in ("shown", "randomized"):
        if role in named:
            yield (
                "bad_flag",
                f"{role} NOT IN (0, 1)",
                f"column {named[role]} must be true or false, and is neither on \0. "
                f"If it means something else, pass --feature {role}.",
            )
    for outcome in plan.of("outcome"):
        yield (
            "infinite_outcome",
            f"isinf({outcome.field})",
            f"outcome {outcome.header!r} is infinite on \0. Correct or empty those cells.",
        )
    if "propensity" in named:
        needed = "layout IS NOT NULL" if "layout" in named else "false"
        empty = "false" if from_server else f"{needed} AND propensity IS NULL"
        yield (
            "bad_propensity",
            f"({empty}) OR (propensity <= 0 OR propensity > 1)"
            + f" AND {needed}" * ("layout" in named),
            f"a propensity is the chance that the shown layout had, above 0 and at most 1, but "
            f"column {named['propensity']} is empty or outside that range on \0. Correct those "
            f"rows, or pass --ignore {plan.roles['propensity'].header} to have it estimated.",
        )
    if {"layout", "allowed_layouts"} <= named.keys():
        yield (
            "layout_not_allowed",
            "len(allowed_layouts) > 0 AND NOT list_contains(allowed_layouts, layout)",
            f"the layout shown is not in {named['allowed_layouts']} on \0. That column must list "
            "every layout that the page could have had, the one shown included.",
        )


def _merged_pages(source: Source, plan: Plan, grouping: Grouping) -> Iterator[tuple[str, str]]:
    """Signs that one page id stands for several requests, or that rows were logged twice."""
    database, roles = source.database, plan.roles
    if "page_id" not in roles:
        return
    lowest, highest, count = database.row(
        f"SELECT min(page_id), max(page_id), count(*) FROM {grouping.pages}"
    )
    # A page number is the same on every row too, when each session has one page.
    constant = lowest is not None and lowest == highest
    if constant and count > 1 and lowest not in ("0", "1") and not source.from_server:
        yield "one_page_id", f"every row has the page id {lowest!r}. {_PAGE_ID_ADVICE}"
        return
    cause = f"Every row has that page id. {_PAGE_ID_ADVICE}" if constant else _PAGE_ID_ADVICE
    item = "item_id" if "item_id" in roles else "NULL"
    once_a_page = {item: "true"}
    if {"item_id", "position"} <= roles.keys():
        once_a_page["position"] = f"position >= 0 AND {plan.shown}"
    repeats = find_repeats(source, grouping, once_a_page)
    if repeat := repeats.get(item):
        page, item_id, where, count = repeat
        what = f"item {item_id!r} more than once" if item_id else "more than one row with no item"
        yield (
            "duplicates",
            f"page {page!r} has {what} ({where}; {count:,} duplicate rows in all). "
            f"Remove rows that were logged twice. {cause}"
            + f" If rows are items, pass {how_to_name('item_id', plan.spare_headers)}."
            * ("item_id" not in roles),
        )
    elif repeat := repeats.get("position"):
        yield (
            "shared_position",
            f"page {repeat.page!r} has several items at position {repeat.value:g} "
            f"({repeat.rows}). Give each slot its own number. {cause}",
        )


def _disputes(source: Source, plan: Plan, grouping: Grouping) -> Iterator[tuple[str, str]]:
    for page, role, row in source.database.rows(
        f"""SELECT page_id, _disputed, _first_row FROM {grouping.pages}
        WHERE _disputed IS NOT NULL AND page_id IS NOT NULL ORDER BY _first_row LIMIT 1"""
    ):
        yield (
            "inconsistent_page",
            f"the rows of page {page!r} (from {source.name_rows([row], 1)}) disagree on "
            f"{plan.roles[role].header!r}, of which a page has only one. {_PAGE_ID_ADVICE} "
            f"If the column describes items, pass --feature {plan.roles[role].header}.",
        )


def _order_by_outcome(source: Source, plan: Plan, grouping: Grouping) -> Iterator[tuple[str, str]]:
    """The shown order stands in for the upstream order, so it must not give the answer away."""
    roles = plan.roles
    if "item_id" not in roles or "initial_position" in roles or not plan.of("outcome"):
        return
    place = "position" if "position" in roles else "_row"
    condition = plan.shown + " AND randomized IS DISTINCT FROM 1" * ("randomized" in roles)
    spans, counts = [], []
    for outcome in plan.of("outcome"):
        field = outcome.field
        hit, miss = (
            f"CASE WHEN {test}coalesce({field} > 0, false) THEN {place} END"
            for test in ("", "NOT ")
        )
        spans.append(
            f"max({hit}) < min({miss}) AS {field}_top, min({hit}) > max({miss}) AS {field}_end"
        )
        counts.append(f"[count({field}_top), count_if({field}_top), count_if({field}_end)]")
    results = source.database.row(
        f"""SELECT {", ".join(counts)} FROM (SELECT {", ".join(spans)} FROM {grouping.rows}
        WHERE {condition} GROUP BY _scope, page_id)"""
    )
    for outcome, (mixed, first, last) in zip(plan.of("outcome"), results, strict=True):
        if mixed >= _SORTED_EVIDENCE and max(first, last) >= _SORTED_SHARE * mixed:
            order = f"column {roles[place].header!r}" if place in roles else "the order of rows"
            yield (
                "sorted_by_outcome",
                f"{order} just sorts each page by {outcome.header!r} ({max(first, last):,} of "
                f"{mixed:,} pages), so a model would read the answer from it. Log the slot that "
                "each item really had as position, or its upstream rank as initial_position. "
                "If neither is known, add a column randomized that is true on every row.",
            )
            return
