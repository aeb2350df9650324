"""Rows grouped into pages, pages into sessions, and sessions under owners."""

import math
from dataclasses import dataclass

from planogram.clock import SESSION_GAP_SECONDS
from planogram.logs.columns import Plan
from planogram.logs.database import Database
from planogram.logs.limits import SHARD_ROWS

SESSION_GAP = f"INTERVAL {SESSION_GAP_SECONDS} SECOND"
PAGE_ROLES = ("user_id", "layout", "allowed_layouts", "propensity", "variant", "randomized")
_MAX_USERS_IN_SESSION = 3  # a visitor may log in, and someone else after them


@dataclass(frozen=True)
class Grouping:
    """`rows` and `pages` join on (`_scope`, `page_id`): a page id need only be unique in its scope.

    `pages` has `_page` (its place in shard order), `_owner`, `session_id`, `timestamp`, `_size`,
    `_first_row`, `_ranked` (it has an upstream order), each of PAGE_ROLES that the log has, and
    `_disputed`, which names a role on which the page's rows disagree.
    """

    rows: str
    pages: str
    sessions_by_user: bool


def group_pages(database: Database, typed: str, plan: Plan, n_rows: int, exact: bool) -> Grouping:
    """`exact` says that session ids are known to be unique across users."""
    rows = _with_keys(database, typed, plan, by_user=False)
    pages = _pages(database, rows, plan)
    by_user = not exact and _sessions_repeat_across_users(database, rows, pages, plan)
    if by_user:
        rows = _with_keys(database, typed, plan, by_user)
        pages = _pages(database, rows, plan)
    pages = _with_sessions(database, pages, plan)
    order = page_order(plan)
    # In a large log, neighbouring owners should be strangers, even if ids rise with time.
    buckets = math.ceil(n_rows / SHARD_ROWS)
    mixed = f"hash(_owner) % {buckets}, " if buckets > 1 else ""
    table = database.table(f"{_with_owners(database, pages, plan)} ORDER BY {mixed}_owner, {order}")
    return Grouping(rows, database.view(f"SELECT rowid AS _page, * FROM {table}"), by_user)


def page_order(plan: Plan) -> str:
    """Time order. Ties go by page id, with page 2 before page 10, and never by the file's order."""
    if "timestamp" not in plan.roles:
        return "_first_row"
    return "timestamp, strlen(page_id), page_id, _scope"


def _sessions_repeat_across_users(database: Database, rows: str, pages: str, plan: Plan) -> bool:
    """Whether session ids only count each user's visits: 1, 2, 3."""
    if not {"session_id", "user_id"} <= plan.roles.keys():
        return False
    # Pages are far fewer than rows, and say the same unless one holds several users.
    is_disputed = database.rows(f"SELECT 1 FROM {pages} WHERE _disputed IS NOT NULL LIMIT 1")
    most = database.value(
        f"""SELECT max(users) FROM (SELECT count(*) AS users FROM (
            SELECT DISTINCT hash(_session) AS session, hash(user_id)
            FROM {rows if is_disputed else pages}
            WHERE _session IS NOT NULL AND user_id IS NOT NULL) GROUP BY session)"""
    )
    return bool(most and most > _MAX_USERS_IN_SESSION)


def _with_keys(database: Database, typed: str, plan: Plan, by_user: bool) -> str:
    session = "session_id" if "session_id" in plan.roles else "NULL::VARCHAR"
    user = "user_id" if "user_id" in plan.roles else "NULL::VARCHAR"
    if by_user:
        session = "coalesce(user_id || '/' || session_id, session_id)"
    keyed = f"""SELECT *, {session} AS _session,
        coalesce(_session, chr(31) || {user}, '') AS _scope FROM {typed}"""
    if "page_id" in plan.roles:
        return database.view(keyed)
    if "timestamp" not in plan.roles:
        return database.view(f"SELECT *, (_row + 1)::VARCHAR AS page_id FROM ({keyed})")
    # Rows of one instant go by what was known beforehand; the rest only orders exact twins.
    known = ", ".join(["0", *(column.field for column in plan.of("feature"))])
    rest = ", ".join(column.field for column in plan.of("role", "outcome"))
    return database.table(
        f"""SELECT *, (row_number() OVER (PARTITION BY _scope
            ORDER BY timestamp, hash({known}), hash({rest})))::VARCHAR AS page_id FROM ({keyed})"""
    )


def _pages(database: Database, rows: str, plan: Plan) -> str:
    roles = [role for role in PAGE_ROLES if role in plan.roles]
    time = "timestamp" if "timestamp" in plan.roles else "NULL::TIMESTAMP"
    if "item_id" not in plan.roles:
        return database.view(
            f"""SELECT _scope, page_id, _session, 1 AS _size, _row AS _first_row,
                {time} AS timestamp, NULL::VARCHAR AS _disputed, false AS _ranked
                {"".join(f", {role}" for role in roles)} FROM {rows}"""
        )
    disputes = "".join(
        f"WHEN min({role}) <> max({role}) THEN '{role}' "
        for role in roles
        if role in ("layout", "variant", "randomized", "user_id")
        or (role == "propensity" and "layout" in roles)
    )
    ranked = "max(initial_position) >= 0" if "initial_position" in plan.roles else "false"
    return database.table(
        f"""SELECT _scope, page_id, any_value(_session) AS _session, count(*)::INTEGER AS _size,
            min(_row) AS _first_row, min({time}) AS timestamp, {ranked} AS _ranked,
            {f"CASE {disputes} END" if disputes else "NULL::VARCHAR"} AS _disputed
            {"".join(f", max({role}) AS {role}" for role in roles)}
        FROM {rows} GROUP BY _scope, page_id"""
    )


def _with_sessions(database: Database, pages: str, plan: Plan) -> str:
    """Give a session to each page that names none: its user's run of pages, or its own."""
    own = "coalesce(_session, page_id)"
    if "user_id" in plan.roles:
        own = "coalesce(_session, user_id || '/' || page_id, page_id)"
    named = f"SELECT *, {own} AS session_id FROM {pages}"
    unnamed = "_session IS NULL AND user_id IS NOT NULL"
    timed = {"user_id", "timestamp"} <= plan.roles.keys()
    if not (timed and database.rows(f"SELECT 1 FROM {pages} WHERE {unnamed} LIMIT 1")):
        return database.view(named)
    by_gap = sessions_by_gap(f"(FROM {pages} WHERE {unnamed})", "session_id")
    return database.table(f"{named} WHERE NOT ({unnamed}) UNION ALL {by_gap}")


def _with_owners(database: Database, pages: str, plan: Plan) -> str:
    """A session belongs to the user on its first page, so that a later login changes nothing."""
    chosen = "SELECT p.* EXCLUDE (_session)"
    if "user_id" not in plan.roles:
        return f"{chosen}, 's:' || session_id AS _owner FROM {pages} p"
    changing = f"""SELECT hash(session_id) AS session FROM {pages} GROUP BY session
        HAVING min(hash(user_id)) <> max(hash(user_id))"""
    firsts = database.table(
        f"""SELECT session_id, arg_min_null(user_id, ({page_order(plan)})) AS first_user
        FROM {pages} WHERE hash(session_id) IN ({changing}) GROUP BY session_id"""
    )
    user = "CASE WHEN f.session_id IS NULL THEN user_id ELSE first_user END"
    return f"""{chosen}, coalesce('u:' || {user}, 's:' || p.session_id) AS _owner
        FROM {pages} p LEFT JOIN {firsts} f ON f.session_id = p.session_id"""


def sessions_by_gap(pages: str, column: str) -> str:
    """`pages`, with a `column` that names each user's run of pages with no long pause in it."""
    by_user = "OVER (PARTITION BY user_id ORDER BY timestamp)"
    began = f"""SELECT *, CASE WHEN timestamp - lag(timestamp) {by_user} <= {SESSION_GAP}
        THEN NULL ELSE timestamp END AS _began FROM {pages}"""
    return f"""SELECT * EXCLUDE (_began),
        user_id || '@' || strftime(max(_began) {by_user}, '%Y-%m-%dT%H:%M:%S') AS {column}
        FROM ({began})"""
