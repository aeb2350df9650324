"""Page records as the log that the shop would have written."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array
from planogram.simulation.browsing import REGIONS
from planogram.simulation.rules import BRANDS, LAYOUTS, TAGS, Rules

OUTCOMES = ("click", "purchase", "revenue")
CONTEXT = ("device", "member", "region")
_TIME = pa.timestamp("us", "UTC")
_TAG_LISTS = pa.array(
    [[tag for bit, tag in enumerate(TAGS) if code >> bit & 1] for code in range(1 << len(TAGS))]
)


def log_rows(pages: Array) -> tuple[Array, Array]:
    """The page and the candidate behind each row of the log: page by page, top slot first."""
    page, slot = np.nonzero(np.arange(pages["slot"].shape[1]) < pages["length"][:, None])
    return page, pages["slot"].argsort(axis=1)[page, slot]


def log_table(rules: Rules, pages: Array) -> pa.Table:
    rows = log_rows(pages)
    settings, items, slot = rules.settings, pages["item"][rows], pages["slot"][rows]
    quantity = pages["quantity"][rows]
    columns = {
        **{name: column.take(rows[0]) for name, column in _page_columns(rules, pages).items()},
        "item_id": _join("i", items),
        "position": slot + 1,
        "initial_position": pages["upstream_slot"][rows] + 1,
        **({"initial_score": pages["score"][rows]} if settings.log_score else {}),
        **({"shown": slot < settings.page_size} if settings.unshown else {}),
        **_item_columns(rules, items),
        "click": pages["click"][rows].astype(np.int8),
        "purchase": (quantity > 0).astype(np.int8),
        "revenue": quantity * rules.traits(items, "price"),
    }
    return pa.table(columns)


def _page_columns(rules: Rules, pages: Array) -> dict[str, pa.Array]:
    shopper = pages["shopper"]
    session = _join("s", shopper["traffic"], "-", shopper["session"])
    columns = {
        "session_id": session,
        "page_id": _join(session, "-", pages["number"]),
        "user_id": _join("u", shopper["traffic"], "-", shopper["user"]),
        "timestamp": pa.array(pages["time"], _TIME),
        "randomized": pa.array(pages["randomized"]),
        "device": pa.array(["desktop", "phone"]).take(shopper["on_phone"].astype(np.int8)),
    }
    if not rules.settings.few_features:
        columns["member"] = pa.array(shopper["member"])
        columns["region"] = pa.array(REGIONS).take(shopper["region"])
    if rules.settings.layouts:
        columns["layout"] = pa.array(LAYOUTS).take(pages["layout"])
        columns["propensity"] = pa.repeat(1 / len(LAYOUTS), len(pages))
    return columns


def _item_columns(rules: Rules, items: Array) -> dict[str, pa.Array]:
    def named(trait: str, count: int) -> pa.Array:
        return _join(f"{trait}-", np.arange(count)).take(rules.traits(items, trait))

    settings = rules.settings
    columns = {
        "category": named("category", settings.categories),
        "price": pa.array(rules.traits(items, "price")),
    }
    if not settings.few_features:
        columns["brand"] = named("brand", BRANDS)
        columns["rating"] = pa.array(rules.traits(items, "rating"), from_pandas=True)
        columns["discount"] = pa.array(rules.traits(items, "discount"))
        columns["tags"] = _TAG_LISTS.take(rules.traits(items, "tags"))
    if settings.bait:
        elsewhere = rules.traits(items, "bait").astype(np.int8)
        columns["seller"] = pa.array(["shop", "other-site"]).take(elsewhere)
    if settings.lifetime_hours:
        columns["published"] = pa.array(rules.published(items), _TIME)
    return columns


def _join(*parts: str | Array | pa.Array) -> pa.Array:
    texts = [pa.array(p).cast(pa.string()) if isinstance(p, np.ndarray) else p for p in parts]
    return pc.binary_join_element_wise(*texts, "")
