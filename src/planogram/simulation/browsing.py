"""Shoppers arrive, are offered candidates, and respond to the order that they are shown.

Everything is a NumPy record array with one record for each shopper or page, so that many sessions
advance together. A page's fields of shape [candidate] are in no meaningful order.
"""

from datetime import datetime

import numpy as np
from scipy.special import ndtri

from planogram.arrays import Array, group_of, ranges
from planogram.clock import epoch_seconds
from planogram.features.pages import take_records
from planogram.simulation.chance import happens, uniform
from planogram.simulation.rules import BUDGETS, HOUR, LAYOUTS, MEAN_QUANTITY, Rules

REGIONS = ("north", "south", "east", "west")
_PAGE_GAP = (20_000_000, 120_000_000)
_SHOPPER = np.dtype(
    [(name, "i8") for name in ("traffic", "session", "user", "visit", "start")]
    + [("luck", "u8"), ("intent", "i1"), ("budget", "i1"), ("region", "i1")]
    + [("on_phone", "?"), ("member", "?")],
    align=True,
)
_CANDIDATE_FIELDS = {
    "item": "i8",
    "hunch": "f4",  # the upstream ranker's own opinion
    "exposure": "f4",  # the attention that the item has had earlier in this session
    "score": "f4",
    "click_chance": "f4",  # in the top slot
    "purchase_chance": "f4",  # after a click
    "believed_click": "f4",  # what the oracle expects of the top slot
    "believed_purchase": "f4",
    "upstream_slot": "i2",  # slots count from 0
    "slot": "i2",
    "quantity": "i2",
    "clicked_before": "?",
    "click": "?",
}


def arrive(rules: Rules, sessions: int, seed: int, start: datetime) -> Array:
    """One shopper record for each session. A user's visits are together, in time order."""
    settings, rng = rules.settings, np.random.default_rng([seed, 1])
    visits = rng.geometric(1 / settings.visits, sessions)
    visits = visits[: visits.cumsum().searchsorted(sessions) + 1]
    users, user = len(visits), group_of(visits)[:sessions]
    shoppers = np.zeros(sessions, _SHOPPER)
    shoppers["traffic"], shoppers["session"], shoppers["user"] = seed, np.arange(sessions), user
    shoppers["visit"] = ranges(np.zeros(users, int), visits)[:sessions]
    shoppers["luck"] = rng.integers(2**64, size=sessions, dtype=np.uint64)

    offset = rng.integers(max(1, round(settings.days * 24 * HOUR)), size=sessions)
    first = round(epoch_seconds(start) * 1e6)
    apart = settings.max_pages * _PAGE_GAP[1] + HOUR // 2  # so that a user's visits never overlap
    shoppers["start"] = first + offset[np.lexsort((offset, user))] + shoppers["visit"] * apart

    favourite = rng.choice(settings.categories, users, p=rules.demand)[user]
    whim = rng.choice(settings.categories, sessions, p=rules.demand)
    shoppers["intent"] = np.where(rng.random(sessions) < settings.loyalty, favourite, whim)
    shoppers["budget"] = rng.integers(len(BUDGETS), size=users)[user]
    shoppers["region"] = rng.integers(len(REGIONS), size=users)[user]
    shoppers["member"] = (rng.random(users) < 0.3)[user]
    shoppers["on_phone"] = rng.random(sessions) < 0.6
    return shoppers


class Browsing:
    """Sessions in progress. Call `offer` and `respond` in turn while any shopper is left."""

    def __init__(self, rules: Rules, shoppers: Array) -> None:
        self.rules = rules
        self.shoppers = shoppers
        self._earlier: list[Array] = []  # the pages so far of the shoppers who are left
        self._page = np.dtype(
            [("shopper", _SHOPPER), ("time", "i8"), ("number", "i2"), ("length", "i2")]
            + [("layout", "i1"), ("randomized", "?")]
            + [(name, kind, (rules.width,)) for name, kind in _CANDIDATE_FIELDS.items()],
            align=True,
        )

    def offer(self) -> Array:
        """Each shopper's next page, in the upstream order."""
        rules, settings = self.rules, self.rules.settings
        pages = np.zeros(len(self.shoppers), self._page)
        pages["shopper"], pages["number"] = self.shoppers, len(self._earlier) + 1
        pages["time"] = self.shoppers["start"]
        if self._earlier:
            gap = np.interp(uniform(pages, "gap")[:, 0], (0, 1), _PAGE_GAP)
            pages["time"] = self._earlier[-1]["time"] + gap.astype(np.int64)
        self._retrieve(pages)
        for earlier in self._earlier:
            same = (earlier["item"] == pages["item"]) & listed(earlier)
            pages["exposure"] += same * rules.attention[earlier["slot"]]
            pages["clicked_before"] |= same & earlier["click"]
        pages["score"] = rules.upstream_score(pages)
        pages["slot"] = pages["upstream_slot"] = _slots(pages["score"])
        if settings.layouts:
            pages["layout"] = uniform(pages, "layout")[:, 0] * len(LAYOUTS)
        return pages

    def shuffle_some(self, pages: Array) -> None:
        """Explore as production does: a share of pages show their items in a random order."""
        pages["randomized"] = happens(pages, "randomize", self.rules.settings.randomized)
        chosen = pages[pages["randomized"]]
        reorder(chosen, uniform(chosen, "shuffle", self.rules.width))
        pages[pages["randomized"]] = chosen

    def respond(self, pages: Array) -> None:
        """Fill in what the shoppers do with the pages as they now stand. Some then leave."""
        rules, width, shopper = self.rules, self.rules.width, self.shoppers[:, None]
        wanted = rules.traits(pages["item"], "category") == shopper["intent"]
        chance = rules.click_chance(pages, wanted, BUDGETS[shopper["budget"]])
        pages["click_chance"] = chance * rules.layout_attention(pages) * listed(pages)
        pages["purchase_chance"] = rules.purchase_chance(pages, wanted)

        looked = rules.attention[pages["slot"]]
        clicks = uniform(pages, "click", width) < looked * pages["click_chance"]
        if rules.settings.satisfied:
            stops = clicks & (uniform(pages, "stop", width) < rules.settings.satisfied)
            clicks &= pages["slot"] <= np.where(stops, pages["slot"], width).min(1, keepdims=True)
        pages["click"] = clicks
        # A draw below the chance is a purchase, and how far below gives a geometric quantity.
        depth = np.log(uniform(pages, "buy", width) / pages["purchase_chance"])
        pages["quantity"] = clicks * np.ceil(depth / np.log(1 - 1 / MEAN_QUANTITY)).clip(0)

        stays = np.flatnonzero(happens(pages, "stay", rules.stay_chance(pages)))
        self.shoppers = self.shoppers[stays]
        self._earlier = [take_records(earlier, stays) for earlier in (*self._earlier, pages)]

    def _retrieve(self, pages: Array) -> None:
        """Draw candidates, favouring the popular or the new, and keep some from the last page."""
        rules, settings, width = self.rules, self.rules.settings, self.rules.width
        cohort = (rules.cohorts * uniform(pages, "item", width) ** 2).astype(np.int64)
        if settings.lifetime_hours:
            cohort = pages["time"][:, None] // rules.cohort_interval - cohort
        pages["item"] = cohort * width + np.arange(width)
        pages["hunch"] = ndtri(uniform(pages, "hunch", width))
        some = np.ceil(uniform(pages, "length")[:, 0] * width)
        pages["length"] = np.where(happens(pages, "short", settings.short_pages), some, width)
        if self._earlier:
            last = self._earlier[-1]
            again = happens(pages, "again", settings.repeated_lists)
            kept = again[:, None] | (uniform(pages, "keep", width) < settings.repeated_items)
            for field, where in (("item", kept), ("hunch", kept), ("length", again)):
                np.copyto(pages[field], last[field], where=where)


def listed(pages: Array) -> Array:
    """[page, candidate] false for those that a short page leaves off."""
    on_page: Array = pages["upstream_slot"] < pages["length"][:, None]
    return on_page


def reorder(pages: Array, scores: Array) -> None:
    """Give the best scores [page, candidate] the top slots. Ties keep the upstream order."""
    keys = (pages["upstream_slot"], -scores, ~listed(pages))
    pages["slot"] = np.lexsort(keys, axis=1).argsort(axis=1)


def _slots(scores: Array) -> Array:
    return (-scores).argsort(axis=1).argsort(axis=1)
