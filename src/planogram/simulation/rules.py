"""The shop's truth: its catalogue, and the chances that a shopper looks, clicks, buys and stays."""

import numpy as np
from scipy.special import expit

from planogram.arrays import Array
from planogram.simulation.settings import ShopSettings

HOUR = 3_600_000_000  # times are microseconds since 1970
BRANDS = 40
TAGS = ("free_shipping", "eco", "bestseller")
BUDGETS = np.array([-1.0, 0.0, 1.0])  # seeks bargains, does not care, seeks the dear ones
LAYOUTS = ("grid", "list", "promo")
MEAN_QUANTITY = 1.3

# Items beyond this many reuse traits under new ids, so a catalogue can be endless. It is a prime.
_DISTINCT_ITEMS = 131_071
_ATTENTION = np.array([[0.9, 0.75], [0.75, 0.9], [1.0, 1.0]])  # [layout, on a phone]
_PATIENCE = np.array([1.0, 1.0, 0.75])  # [layout]
_STAY_AFTER_CLICK, _STAY_AFTER_NONE, _STAY_AFTER_BAIT = 0.88, 0.62, 0.1
_BAIT_APPEAL, _FRESH_APPEAL, _STALE_APPEAL = 1.2, 0.8, -2.0


class Rules:
    """One shop. Methods take the page records of `browsing` and answer by [page, candidate]."""

    def __init__(self, settings: ShopSettings, seed: int) -> None:
        rng = np.random.default_rng([seed, 0])
        self.settings = settings
        self.width = settings.page_size + settings.unshown
        # Items come in cohorts, one item for each column of candidates, so none is listed twice.
        self.cohorts = max(1, settings.items // self.width)
        self.cohort_interval = max(1, round(settings.lifetime_hours * HOUR / self.cohorts))
        self.demand = rng.dirichlet(np.full(settings.categories, 12.0))
        self.catalogue = _draw_catalogue(settings, rng)
        self.attention = np.append(_position_curve(settings), np.zeros(settings.unshown))

    def traits(self, items: Array, name: str) -> Array:
        values: Array = self.catalogue[name][items % _DISTINCT_ITEMS]
        return values

    def published(self, items: Array) -> Array:
        times: Array = items // self.width * self.cohort_interval
        return times

    def upstream_score(self, pages: Array) -> Array:
        """Production's ranker: what the columns say of an item, and a hunch that may be noise."""
        hunch: Array = max(0.6, self.settings.upstream_insight) * pages["hunch"]
        return self.traits(pages["item"], "evident_appeal") + self._freshness(pages) / 2 + hunch

    def click_chance(self, pages: Array, wanted: Array | bool, budget: Array | float) -> Array:
        """The chance of a click in the top slot, if the item is in the category `wanted` or not."""
        settings, items, shopper = self.settings, pages["item"], pages["shopper"]
        ships_free = self.traits(items, "tags") & 1
        log_odds = (
            settings.interest
            + self.traits(items, "appeal")
            + self._freshness(pages)
            + settings.upstream_insight * pages["hunch"]
            + 0.5 * (ships_free * ~shopper["member"][:, None])
            + 1.5 * (self.traits(items, "discount") * shopper["on_phone"][:, None])
            - settings.boredom * np.tanh(pages["exposure"])
            + settings.revisit * pages["clicked_before"]
            + settings.budget * budget * self.traits(items, "dearness")
            + settings.intent * wanted
        )
        chance: Array = expit(log_odds)
        return chance

    def purchase_chance(self, pages: Array, wanted: Array | bool) -> Array:
        """The chance that a click leads to a purchase."""
        member = pages["shopper"]["member"][:, None]
        chance: Array = expit(self.traits(pages["item"], "closing") + 1.2 * wanted + 0.4 * member)
        return chance

    def layout_attention(self, pages: Array) -> Array:
        """[page, 1] how much of the usual attention the page's layout wins."""
        if not self.settings.layouts:
            return np.ones((len(pages), 1))
        return _ATTENTION[pages["layout"], pages["shopper"]["on_phone"].astype(int), None]

    def stay_chance(self, pages: Array) -> Array:
        """[page] the chance of another page, given this one's clicks."""
        clicks = pages["click"]
        chance = np.where(clicks.any(axis=1), _STAY_AFTER_CLICK, _STAY_AFTER_NONE)
        chance[(clicks & self.traits(pages["item"], "bait")).any(axis=1)] = _STAY_AFTER_BAIT
        if self.settings.layouts:
            chance *= _PATIENCE[pages["layout"]]
        chance[pages["number"] >= self.settings.max_pages] = 0
        return chance

    def _freshness(self, pages: Array) -> Array:
        if not self.settings.lifetime_hours:
            return np.zeros(1)
        age = (pages["time"][:, None] - self.published(pages["item"])) / HOUR
        spent: Array = np.minimum(age / self.settings.lifetime_hours, 1)
        return _FRESH_APPEAL + (_STALE_APPEAL - _FRESH_APPEAL) * spent


def _position_curve(settings: ShopSettings) -> Array:
    """The chance that each slot is looked at. Every shape ends where the power law does."""
    slots = np.arange(1.0, settings.page_size + 1)
    along = (slots - 1) / max(1, settings.page_size - 1)
    fold = expit((slots - 4.5) * 2) - expit(-7)
    fallen = {
        "power": np.log(slots) / np.log(max(2, settings.page_size)),
        "exponential": along,
        "fold": 0.6 * fold + 0.4 * along,
    }[settings.curve]
    curve: Array = settings.page_size ** (-settings.position_bias * fallen)
    return curve


def _draw_catalogue(settings: ShopSettings, rng: np.random.Generator) -> dict[str, Array]:
    count = _DISTINCT_ITEMS
    category = rng.integers(settings.categories, size=count)
    brand = (BRANDS * rng.random(count) ** 2).astype(int)
    dearness = rng.normal(size=count)  # against others of its category
    price = np.exp(rng.normal(3.3, 0.4, settings.categories)[category] + 0.6 * dearness)
    merit = rng.normal(size=count)
    rating = np.clip(4 + 0.45 * merit, 1, 5).round(1)
    rating[rng.random(count) < 0.06] = np.nan
    discount = rng.choice([0, 0.1, 0.2, 0.3, 0.5], count, p=[0.6, 0.15, 0.12, 0.08, 0.05])
    tags = (rng.random((count, len(TAGS))) < 0.3) @ (1 << np.arange(len(TAGS)))
    bait = rng.random(count) < settings.bait
    hidden = settings.hidden_quality * rng.normal(size=count)

    of_rating, of_discount, of_price, of_bestseller = rng.uniform(0.6, 1.4, 4)
    evident = (
        0.7 * of_rating * np.nan_to_num(rating - 4, nan=-0.3)
        + 0.8 * of_discount * discount
        - 0.15 * of_price * dearness
        + 0.25 * of_bestseller * (tags >> 2)
    )
    subtle = rng.normal(0, 0.25, BRANDS)[brand] - 0.1 * dearness**2 + _BAIT_APPEAL * bait
    return {
        "category": category,
        "brand": brand,
        "price": price.round(2),
        "dearness": dearness,
        "rating": rating,
        "discount": discount,
        "tags": tags,
        "bait": bait,
        "evident_appeal": evident,
        "appeal": evident + subtle + hidden,
        "closing": -3 + 0.35 * merit - 0.4 * dearness + 0.5 * hidden - 3 * bait,
    }
