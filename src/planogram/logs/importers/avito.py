"""Kaggle's Avito Context Ad Clicks, the PISDR paper's public data: a folder of TSV files.

https://www.kaggle.com/c/avito-context-ad-clicks/data
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from planogram.errors import InputError
from planogram.logs import attribution
from planogram.logs.importers.job import Draft, Importer, Job, columns_of
from planogram.logs.importers.tables import count_rejects, read_table
from planogram.logs.limits import MAX_PAGES_IN_SESSION
from planogram.logs.pages import SESSION_GAP, sessions_by_gap

_ID, _TEXT = "try_cast({} AS BIGINT)", "{}"
_NUMBER, _TIME = "try_cast({} AS DOUBLE)", "try_cast({} AS TIMESTAMP)"
# Parameters look like {83:'Shoes', 175:'Women'}, which is not JSON.
_PARAMETERS = r"regexp_extract_all({}, '\d+:\s*''[^'']*''')"
# For each file: our name -> its column, and how that is read. The first is its key.
_TABLES: dict[str, dict[str, tuple[str, str]]] = {
    "trainSearchStream": {
        "line": ("SearchID", _ID),
        "item_id": ("AdID", _ID),
        "position": ("Position", _ID),
        "object_type": ("ObjectType", _ID),
        "hist_ctr": ("HistCTR", _NUMBER),
        "click": ("IsClick", _NUMBER),
    },
    "SearchInfo": {
        "line": ("SearchID", _ID),
        "timestamp": ("SearchDate", _TIME),
        "user_id": ("UserID", _ID),
        "logged_on": ("IsUserLoggedOn", _ID),
        "query": ("SearchQuery", _TEXT),
        "search_location_id": ("LocationID", _ID),
        "search_category_id": ("CategoryID", _ID),
        "search_params": ("SearchParams", _PARAMETERS),
    },
    "AdsInfo": {
        "item_id": ("AdID", _ID),
        "ad_location_id": ("LocationID", _ID),
        "ad_category_id": ("CategoryID", _ID),
        "ad_params": ("Params", _PARAMETERS),
        "price": ("Price", _NUMBER),
        "title": ("Title", _TEXT),
        "is_context": ("IsContext", _ID),
    },
    "UserInfo": {
        "user_id": ("UserID", _ID),
        "agent_id": ("UserAgentID", _ID),
        "os_id": ("UserAgentOSID", _ID),
        "device_id": ("UserDeviceID", _ID),
        "agent_family_id": ("UserAgentFamilyID", _ID),
    },
    "Category": {
        "id": ("CategoryID", _ID),
        "category_level": ("Level", _ID),
        "parent_category_id": ("ParentCategoryID", _ID),
    },
    "Location": {
        "id": ("LocationID", _ID),
        "location_level": ("Level", _ID),
        "region_id": ("RegionID", _ID),
        "city_id": ("CityID", _ID),
    },
    "VisitsStream": {
        "user_id": ("UserID", _ID),
        "item_id": ("AdID", _ID),
        "timestamp": ("ViewDate", _TIME),
    },
    "PhoneRequestsStream": {
        "user_id": ("UserID", _ID),
        "item_id": ("AdID", _ID),
        "timestamp": ("PhoneRequestDate", _TIME),
    },
}
_STREAMS = {"VisitsStream": "visit", "PhoneRequestsStream": "phone_request"}


class Settings(msgspec.Struct, frozen=True):
    min_clicks: Annotated[int, msgspec.Meta(ge=0)] = 0  # the paper's M, which it does not give
    sessions: Literal["gap", "user"] = "gap"  # the paper takes a user's searches as one session
    user_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0  # a fixed draw of whole users


def convert(job: Job, settings: Settings) -> Draft:
    tables = _load(job)
    searches = _searches(job, tables, settings)
    ads = job.keep(
        f"""(SELECT s.*, timestamp, user_id FROM {tables["trainSearchStream"]} s
            LEFT JOIN {searches} USING (line))""",
        {"ads of searches that are missing or dropped": "timestamp IS NULL"},
    )
    rows = job.rows(f"FROM {job.keep(ads, {'ads with no position': 'position IS NULL'})}")
    draft = Draft(
        f"{rows} r JOIN {searches} s USING (line)",
        {"session_id": "s.session_id", "page_id": "s.line::VARCHAR", "timestamp": "s.timestamp"}
        | {"user_id": "s.user_id::VARCHAR", "item_id": "r.item_id::VARCHAR"}
        | columns_of("r", "position"),
        kinds={"query": "text", "object_type": "category"},
    )
    # Clicks are logged for pay-per-click ads only.
    draft.add_outcome("click", "r.click", empty="unknown")
    _add_visits(job, draft, tables, rows)
    draft.columns |= columns_of("r", "object_type", "hist_ctr")
    draft.columns |= columns_of("s", *list(_TABLES["SearchInfo"])[3:])
    _join(draft, tables, "UserInfo", "s.user_id")
    _join(draft, tables, "AdsInfo", "r.item_id")
    for side in ("search", "ad") if "AdsInfo" in tables else ("search",):
        _join(draft, tables, "Category", draft.columns[f"{side}_category_id"], f"{side}_")
        _join(draft, tables, "Location", draft.columns[f"{side}_location_id"], f"{side}_")
    return draft


def _load(job: Job) -> dict[str, str]:
    files: dict[str, Path] = {file.name.partition(".")[0]: file for file in job.files}
    for name in ("trainSearchStream", "SearchInfo"):
        if name not in files:
            raise InputError(
                f"{job.source} has no {name}.tsv. Give the folder of the competition's files, "
                "unpacked from their .7z archives."
            )
    tables = {}
    for name in filter(files.__contains__, _TABLES):
        columns = _TABLES[name]
        table, _ = read_table(job, files[name], "\t", [header for header, _ in columns.values()])
        chosen = ", ".join(
            f"{form.format(header)} AS {ours}" for ours, (header, form) in columns.items()
        )
        tables[name] = job.load(f"SELECT {chosen} FROM {table}")
        if name not in ("trainSearchStream", *_STREAMS):
            numbered = f"(SELECT rowid AS place, * FROM {tables[name]})"
            tables[name] = job.once(numbered, next(iter(columns)), f"repeats in {name}", "place")
    count_rejects(job)
    return tables


def _searches(job: Job, tables: Mapping[str, str], settings: Settings) -> str:
    stream, info = tables["trainSearchStream"], tables["SearchInfo"]
    users = job.database.table(
        f"""SELECT user_id, count(*) AS searches, coalesce(sum(clicks), 0) AS clicks FROM {info}
        JOIN (SELECT line, sum(click) AS clicks FROM {stream} GROUP BY line) USING (line)
        GROUP BY user_id"""
    )
    searches = job.keep(
        f"(FROM {info} SEMI JOIN {stream} USING (line) LEFT JOIN {users} USING (user_id))",
        {
            "searches with no user or date": "user_id IS NULL OR timestamp IS NULL",
            "searches by users outside the share": "md5_number_lower(user_id::VARCHAR) / 2 ** 64"
            f" > {settings.user_share}",
            f"searches by users with fewer than {settings.min_clicks} clicks": "clicks"
            f" < {settings.min_clicks}",
            f"searches by users with over {MAX_PAGES_IN_SESSION:,}": "searches"
            f" > {MAX_PAGES_IN_SESSION}",
        },
    )
    if settings.sessions == "user":
        return job.database.table(f"SELECT *, user_id::VARCHAR AS session_id FROM {searches}")
    return job.database.table(sessions_by_gap(searches, "session_id"))


def _add_visits(job: Job, draft: Draft, tables: Mapping[str, str], rows: str) -> None:
    """These name no search, so each goes to the user's last one with that ad, if it was recent."""
    streams = [
        f"SELECT *, '{outcome}' AS outcome, NULL::DOUBLE AS amount FROM {tables[name]}"
        for name, outcome in _STREAMS.items()
        if name in tables
    ]
    if streams:
        events, shown = (
            f"({' UNION ALL '.join(streams)})",
            f"(SELECT *, line AS page_id FROM {rows})",
        )
        credited = attribution.by_time(shown, events, ["user_id", "item_id"], within=SESSION_GAP)
        job.credit(draft, credited, "visits and phone requests that follow no search with that ad")


def _join(draft: Draft, tables: Mapping[str, str], name: str, key: str, prefix: str = "") -> None:
    if name in tables:
        own_key, *features = _TABLES[name]
        alias = prefix + name
        draft.joined += f" LEFT JOIN {tables[name]} {alias} ON {alias}.{own_key} = {key}"
        draft.columns |= {prefix + feature: f"{alias}.{feature}" for feature in features}


IMPORTER = Importer(convert, (".tsv",), Settings)
