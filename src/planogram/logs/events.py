"""The decision log's format: what the server writes, one JSON object to a line."""

from typing import Any

import msgspec

from planogram.logs.names import folded
from planogram.logs.options import ROLES

FORMAT_VERSION = 1
SUFFIX = ".planogram.jsonl"
OUTCOME_SUFFIXES = ("_at", "_first", "_pending")
# Columns of the joined table that the server fills, so no feature or outcome may take their names.
RESERVED = frozenset(folded(role) for role in ROLES if role != "initial_score")


class Event(msgspec.Struct, kw_only=True, tag_field="event", omit_defaults=True):
    version: int
    time: int  # microseconds since 1970; they strictly increase within one owner's history


class DecisionEvent(Event, kw_only=True, tag="decision"):
    session_id: str
    page_id: str
    user_id: str | None = None
    context: dict[str, Any] = {}
    items: list[dict[str, Any]] | None = None  # as they came, in the upstream order
    positions: list[int] | None = None  # each item's slot in the answer, from 1
    scores: list[float] | None = None
    randomized: bool = False
    layout: str | None = None
    allowed_layouts: list[str] | None = None
    propensity: float | None = None
    release: str | None = None
    experiment: str | None = None
    split: dict[str, float] | None = None  # each variant's planned share of users
    variant: str | None = None
    degraded: list[str] = []


class FeedbackEvent(Event, kw_only=True, tag="feedback"):
    session_id: str
    page_id: str
    item_id: str | None = None
    event_id: str | None = None
    outcomes: dict[str, float] = {}
    shown: list[str] | None = None


class ForgetEvent(Event, kw_only=True, tag="forget"):
    user_id: str
