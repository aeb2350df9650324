"""The rules of a simulated shop's layouts, drawn from a seed, and their exact solution.

A shopper's state is finite, so every table here has the axes
[page, device, member, basket, query, bought, memory, layout], of length 1 where it does not vary.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit

from planogram.arrays import Array
from planogram.settings import choose

LAYOUTS = ("banner", "carousel", "compact", "gallery", "grid", "list")
MAX_PAGES = 10
QUERY_TYPES = ("browse", "category", "keyword", "brand")
BASKET_LEVELS = 12
AXES = ("page", "device", "member", "basket", "query", "bought", "memory", "layout")

# In every family some layouts earn now and drive shoppers away, and devices differ in what suits.
FAMILIES = {
    "fatigue": {"stock"},  # pushy layouts add up, and tired shoppers leave
    "repeat": {"last"},  # the same layout twice is boring, and some pairs jar
    "funnel": {"funnel"},  # layouts change what the shopper searches for next
    "numeric": {"basket"},  # each layout suits a range of basket values
    "wear": {"wear"},  # each layout earns less the more often it has been shown
    "nurture": {"trust"},  # layouts that earn little raise later reward, for a while
    "interaction": {"cells", "buyers"},  # the best layout depends on three columns at once
    "masks": {"masks", "stock"},  # only some layouts are allowed on each page
    "mixed": {"stock", "funnel", "basket", "buyers", "masks"},
}
_N = len(LAYOUTS)


@dataclass(frozen=True)
class Memory:
    """What earlier layouts did to the shopper: an automaton that starts in state 0."""

    following: Array  # [memory, layout] the next state
    earning: Array  # [memory, layout] factor on the chance to buy
    staying: Array  # [memory, layout] added to the log odds of staying


@dataclass(frozen=True)
class Rules:
    buy: Array  # the chance of a purchase
    amount: Array  # its mean value
    stay: Array  # the chance of another page, by the state's axes and then whether they bought
    next_query: Array  # [query, layout, query]
    memory: Memory
    offers: Array  # [offer, layout] the sets of allowed layouts, equally likely on each page

    def optimal_values(self) -> tuple[Array, Array]:
        """Q* and V*, by backward induction. V* is taken before the allowed set is known."""
        shape = np.broadcast_shapes(self.buy.shape, self.stay.shape[:-1], _along(query=4).shape)
        shape = (MAX_PAGES, *shape[1:5], 2, *self.memory.following.shape)
        buy, earned = np.broadcast_to(self.buy, shape), np.broadcast_to(self.amount, shape)
        stay = np.broadcast_to(self.stay, (*shape, 2))
        q, v = np.zeros(shape), np.zeros((MAX_PAGES + 1, *shape[1:-1]))
        for page in reversed(range(MAX_PAGES)):
            reached = v[page + 1][..., self.memory.following]
            ahead = np.einsum("qan,dubnkma->dubqmak", self.next_query, reached)[:, :, :, :, None]
            kept = stay[page] * ahead
            q[page] = buy[page] * (earned[page] + kept[..., 1]) + (1 - buy[page]) * kept[..., 0]
            v[page] = np.mean([q[page][..., offer].max(-1) for offer in self.offers], axis=0)
        return q, v


def draw_rules(family: str, seed: int) -> Rules:
    traits = choose("family", family, FAMILIES)
    rng = np.random.default_rng([seed, *family.encode()])

    def effect(scale: float, **axes: int) -> Array:
        return rng.normal(0, scale, _along(**axes).shape)

    pushy = rng.permutation(np.linspace(-1, 1, _N))
    memory = _draw_memory(traits, pushy, rng)
    earning = 0.3 * pushy + effect(0.05, layout=_N) + effect(0.12, device=2, layout=_N)
    earning = earning + effect(0.25, member=2) + effect(0.2, query=4)
    earning = earning + effect(0.08, member=2, layout=_N) + effect(0.1, query=4, layout=_N)
    staying = rng.uniform(0.9, 1.4) - 0.35 * pushy + effect(0.08, layout=_N)
    staying = staying + effect(0.15, device=2, layout=_N) + effect(0.2, member=2)
    staying = staying - rng.uniform(0, 0.06) * _along(page=MAX_PAGES)
    next_query = np.broadcast_to(0.7 * np.eye(4)[:, None] + 0.3 / 4, (4, _N, 4))
    if "funnel" in traits:
        earning = earning + 0.45 * (_along(query=4) - 1.5) + effect(0.12, query=4, layout=_N)
        onward = rng.permutation(np.linspace(0.05, 0.6, _N))[:, None]
        advanced = np.eye(4)[[1, 2, 3, 3]][:, None]
        next_query = 0.8 * (onward * advanced + (1 - onward) * np.eye(4)[:, None]) + 0.2 / 4
    if "basket" in traits:
        level = _along(basket=BASKET_LEVELS) / (BASKET_LEVELS - 1)
        earning = earning + 0.6 * np.exp(-(((level - rng.random(_N)) / 0.25) ** 2)) - 0.25
        staying = staying + effect(0.6, layout=_N) * (level - 0.5)
    if "cells" in traits:
        earning = earning + effect(0.3, device=2, member=2, query=4, layout=_N)
        staying = staying + effect(0.3, device=2, member=2, layout=_N)
    after_buying = np.zeros(2)
    if "buyers" in traits:
        earning = earning + _along(bought=2) * (0.5 + effect(0.3, layout=_N))
        after_buying[1] = rng.uniform(-1.2, -0.4)
    offers = np.ones((1, _N), bool)
    if "masks" in traits:
        offers = np.array([rng.permutation(_N) < rng.integers(2, _N + 1) for _ in range(12)])
    can_go_on = _along(page=MAX_PAGES) < MAX_PAGES - 1
    return Rules(
        buy=np.minimum(rng.uniform(0.06, 0.12) * np.exp(earning) * memory.earning, 0.9),
        amount=10 * np.exp(effect(0.15, member=2) + effect(0.05, layout=_N)),
        stay=expit((staying + memory.staying)[..., None] + after_buying) * can_go_on[..., None],
        next_query=next_query,
        memory=memory,
        offers=offers,
    )


def _draw_memory(traits: set[str], pushy: Array, rng: np.random.Generator) -> Memory:
    if "stock" in traits:
        stock = np.arange(9)[:, None]
        load = np.digitize(pushy, [0, 0.8])
        tired = np.minimum(stock, rng.integers(4, 9)) + np.zeros(_N)
        wilting = 1 - rng.uniform(0, 0.04) * tired
        return Memory(np.minimum(stock + load, 8), wilting, 0.2 - rng.uniform(0.06, 0.16) * tired)
    if "last" in traits:
        repeated = np.eye(_N + 1, _N, -1)
        jarring = rng.normal(0, 0.2, repeated.shape) - rng.uniform(0.4, 0.9) * repeated
        return Memory(np.tile(np.arange(1, _N + 1), (_N + 1, 1)), 1 - 0.3 * repeated, jarring)
    if "wear" in traits:
        counts = np.array(list(product(range(3), repeat=_N)))
        following = np.arange(len(counts))[:, None] + (counts < 2) * 3 ** np.arange(_N)[::-1]
        return Memory(following, 1.2 * rng.uniform(0.6, 0.9, _N) ** counts, -0.1 * counts)
    if "trust" in traits:
        trust = np.arange(6)[:, None]
        following = np.clip(trust + np.where(pushy < -0.5, 2, -1), 0, 5)
        warmed = 0.7 * (1 + rng.uniform(0.2, 0.4) * trust * (1 + 0.6 * pushy))
        return Memory(following, warmed, np.zeros(following.shape))
    return Memory(np.zeros((1, _N), int), np.ones((1, _N)), np.zeros((1, _N)))


def _along(**sizes: int) -> Array:
    """An array with the named axes; along a single axis it counts from 0."""
    shape = [sizes.get(axis, 1) for axis in AXES]
    return np.arange(np.prod(shape)).reshape(shape)
