"""Matching column names as people spell them."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_SEPARATORS = re.compile(r"(?<=[^_])[\s_\-.]+")
_ID_NAME = re.compile(r"(?i:(^|[\s_\-.])(id|sku|zip|zipcode|postcode|code))$|[a-z]I[dD]$")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DATE_WORDS = {"date", "datetime", "timestamp", "dob", "birthday", "birthdate"}
_LAST_DATE_WORDS = "at on born joined created updated modified published released registered listed"
_AMOUNT_WORDS = {"to", "since", "days", "hours", "minutes", "seconds", "count", "total", "num", "n"}


def folded(name: str) -> str:
    """What `Session ID`, `sessionId` and `session_id` have in common."""
    return _SEPARATORS.sub("", name.strip()).casefold()


def find(name: str, among: Iterable[str]) -> str | None:
    """The name in `among` that is `name`, or else another spelling of it."""
    wanted = folded(name)
    alike = [other for other in among if folded(other) == wanted]
    return name if name in alike else min(alike, default=None)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_date_name(name: str) -> bool:
    """As in `release_date` and `joined`, but not `sales_to_date` or `days_listed`."""
    words = [word.lower() for word in _WORD.findall(name)] or [""]
    is_dated = not _DATE_WORDS.isdisjoint(words) or words[-1] in _LAST_DATE_WORDS.split()
    return is_dated and _AMOUNT_WORDS.isdisjoint(words)


def listing(names: Iterable[object], most: int = 30) -> str:
    """Names for a message, cut short if they are many."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def alternatives(name: str, among: Iterable[str]) -> str:
    """A sentence that helps someone who asked for `name` in vain."""
    names = list(among)
    close = get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Its columns are: {listing(names)}."


_USUAL_NAMES = {
    "session_id": "session visit_id sid session_key sess_id",
    "page_id": "request_id search_id srch_id query_id impression_id ranking_id list_id slate_id "
    "page request qid pageview_id page_view_id req_id",
    "timestamp": "time ts datetime date_time event_time event_timestamp created_at date "
    "search_date shown_time",
    "user_id": "user customer_id customer visitor_id client_id uid member_id shopper_id",
    "item_id": "item product_id product sku ad_id doc_id article_id prop_id listing_id hotel_id "
    "movie_id",
    "position": "rank slot pos display_position item_position",
    "layout": "template segment action treatment arm page_layout layout_id design",
    "propensity": "pscore propensity_score probability prob action_prob",
    "randomized": "random random_bool shuffled is_random",
    "variant": "ab_group bucket experiment_group test_group ab_variant",
    "click": "clicked clicks is_click click_bool is_clicked label",
    "purchase": "purchased bought conversion converted booking_bool ordered",
    "revenue": "spend sales gmv order_value",
}


def suggest(role: str, among: Iterable[str]) -> str | None:
    """The column that most likely plays `role` under another name."""
    names = list(among)
    usual = (find(name, names) for name in _USUAL_NAMES.get(role, "").split())
    return next(filter(None, usual), None)


def how_to_name(role: str, among: Iterable[str]) -> str:
    """The option that would supply a missing role."""
    return f"--column {role}={suggest(role, among) or 'NAME'}"
