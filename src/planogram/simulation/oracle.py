"""The ranker to measure others against: it knows the rules, but must infer each shopper."""

import numpy as np

from planogram.arrays import Array
from planogram.simulation.browsing import listed
from planogram.simulation.rules import BUDGETS, Rules


class Oracle:
    """Exact Bayesian beliefs about each user's favourite category, intent today, and budget.

    It knows every item's hidden quality, and the upstream ranker's hunch even where the log does
    not record the score, so no model trained on a log can expect to beat it on the next page.
    """

    def __init__(self, rules: Rules, users: int) -> None:
        self._rules = rules
        loyalty, demand = rules.settings.loyalty, rules.demand
        self._intent_given_favourite = loyalty * np.eye(len(demand)) + (1 - loyalty) * demand
        self._taste = np.tile(demand[:, None], (users, 1, len(BUDGETS)))  # [user, category, budget]
        self._evidence = np.ones_like(self._taste)  # this visit's, by [user, intent, budget]

    def foresee(self, pages: Array) -> None:
        """Fill in the pages' expected clicks and purchases. No two may belong to one user."""
        user = pages["shopper"]["user"]
        self._close_visits(user[pages["number"] == 1])
        belief = self._intent_given_favourite.T @ self._taste[user] * self._evidence[user]
        belief /= belief.sum(axis=(1, 2), keepdims=True)
        click, purchase = self._chances(pages)
        pages["believed_click"] = np.einsum("pib,pcib->pc", belief, click)
        pages["believed_purchase"] = np.einsum("pib,pcib->pc", belief, click * purchase)

    def observe(self, pages: Array) -> None:
        """Learn from the clicks and purchases on pages that have been answered."""
        satisfied, slot = self._rules.settings.satisfied, pages["slot"]
        click, purchase = self._chances(pages)
        click *= (self._rules.attention[slot] * self._rules.layout_attention(pages))[
            ..., None, None
        ]
        last_click = np.where(pages["click"], slot, -1).max(axis=1, keepdims=True)
        clicked, bought, below = (
            flag[..., None, None]
            for flag in (pages["click"], pages["quantity"] > 0, slot > last_click)
        )
        each = np.where(clicked, click * np.where(bought, purchase, 1 - purchase), 1 - click)
        # Below the last click, the shopper may have stopped reading.
        stopped = satisfied * clicked.any(axis=1)
        rest = stopped + (1 - stopped) * each.prod(axis=1, where=below)
        user = pages["shopper"]["user"]
        evidence = self._evidence[user] * each.prod(axis=1, where=~below) * rest
        self._evidence[user] = evidence / evidence.max(axis=(1, 2), keepdims=True)

    def _close_visits(self, user: Array) -> None:
        taste = self._taste[user] * (self._intent_given_favourite @ self._evidence[user])
        self._taste[user] = taste / taste.sum(axis=(1, 2), keepdims=True)
        self._evidence[user] = 1

    def _chances(self, pages: Array) -> tuple[Array, Array]:
        """Of a click in the top slot, then a purchase: [page, candidate, intent, budget]."""
        rules = self._rules
        category = rules.traits(pages["item"], "category")
        wanted = (category[..., None] == np.arange(len(rules.demand)))[..., None]
        either = np.array([True, False])[:, None, None]
        clicks = rules.click_chance(pages, either, BUDGETS[:, None, None, None]) * listed(pages)
        click = np.moveaxis(clicks, 0, -1)[..., None, :]
        purchase = rules.purchase_chance(pages, either)[..., None, None]
        return (
            np.where(wanted, click[0], click[1]),
            np.where(wanted, purchase[0], purchase[1]),
        )
