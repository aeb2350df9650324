"""What can be set about the simulated shop, and named shops with the traits of real logs."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from planogram.settings import choose, parse_settings

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Effect = Annotated[float, msgspec.Meta(ge=-10, le=10)]  # on the log-odds of a click
Size = Annotated[float, msgspec.Meta(ge=0, le=10)]


class ShopSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The shop's rules. docs/simulator.md explains each one."""

    # The catalogue
    items: Annotated[int, msgspec.Meta(ge=1, le=10**9)] = 1_200  # on sale at any one time
    categories: Annotated[int, msgspec.Meta(ge=1, le=50)] = 6
    hidden_quality: Size = 0.4  # the spread of an item's appeal that no column explains
    lifetime_hours: Annotated[float, msgspec.Meta(ge=0, le=10**6)] = 0  # 0: items never age
    bait: Share = 0.0  # items that win a click and then end the visit

    # Pages
    page_size: Annotated[int, msgspec.Meta(ge=1, le=300)] = 12
    short_pages: Share = 0.0
    unshown: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0  # candidates beyond the last slot
    repeated_items: Share = 0.2
    repeated_lists: Share = 0.0
    randomized: Share = 0.05
    layouts: bool = False

    # The upstream ranker, and what the log records
    upstream_insight: Size = 0.3  # how much it knows that no feature shows
    log_score: bool = True
    few_features: bool = False

    # Shoppers
    days: Annotated[float, msgspec.Meta(gt=0, le=3_650)] = 14
    visits: Annotated[float, msgspec.Meta(ge=1, le=100)] = 1.3  # a user's sessions, on average
    loyalty: Share = 0.5  # the chance that a visit is for the user's favourite category
    max_pages: Annotated[int, msgspec.Meta(ge=1, le=1_000)] = 10
    interest: Effect = -2.4
    intent: Effect = 1.6
    budget: Size = 0.5
    boredom: Effect = 1.2
    revisit: Effect = -0.7  # of having clicked the item earlier in the visit
    curve: Literal["power", "exponential", "fold"] = "power"
    position_bias: Annotated[float, msgspec.Meta(ge=0, le=3)] = 0.7
    satisfied: Share = 0.0  # the chance of reading no further down a page after a click


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "blind_upstream": {"upstream_insight": 0.0, "log_score": False},
    "informed_upstream": {"upstream_insight": 0.9, "log_score": False},
    "strong_upstream": {
        "upstream_insight": 1.3,
        "log_score": False,
        "few_features": True,
        "items": 30_000,
        "page_size": 25,
        "short_pages": 0.3,
        "intent": 0.9,
        "interest": -3.6,
        "max_pages": 5,
        "randomized": 0.0,
    },
    "repeated_lists": {"repeated_lists": 0.6, "revisit": 1.8, "boredom": 0.6, "items": 12_000},
    "unseen_items": {"items": 20_000_000},
    "stale_items": {"items": 240, "lifetime_hours": 24, "hidden_quality": 0.9, "days": 7},
    "returning_users": {"visits": 6, "loyalty": 0.8, "max_pages": 3},
    "bait": {"bait": 0.15},
}


def shop_settings(preset: str, overrides: Mapping[str, Any] | None) -> ShopSettings:
    return parse_settings(ShopSettings, {**choose("preset", preset, PRESETS), **(overrides or {})})
