"""A simulated log together with what no real log tells: the exact worth of any order of a page."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from planogram.arrays import Array, changes
from planogram.settings import choose
from planogram.simulation.browsing import reorder
from planogram.simulation.rules import MEAN_QUANTITY, Rules
from planogram.simulation.tables import log_rows, log_table

Reward = str | Mapping[str, float]
Scores: TypeAlias = Array | pa.Table  # as from `predict`, on a log that ends with these pages


@dataclass(frozen=True)
class Sample:
    """Pages that were played, session by session in the order that they began."""

    rules: Rules
    pages: Array

    @cached_property
    def log(self) -> pa.Table:
        return log_table(self.rules, self.pages)

    def split(self, test: float = 0.2) -> tuple["Sample", "Sample"]:
        """The earlier sessions, and the latest share."""
        starts = np.flatnonzero(changes(self.pages["shopper"]["session"]))
        cut = starts[int(len(starts) * (1 - test))]
        return Sample(self.rules, self.pages[:cut]), Sample(self.rules, self.pages[cut:])

    def page_rewards(self, scores: Scores | None = None, reward: Reward = "click") -> Array:
        """Each page's exact expected reward as shown, or if it alone were sorted by `scores`."""
        pages = self.pages
        if scores is not None:
            pages = pages.copy()
            reorder(pages, by_candidate(pages, scores))
        by_slot = pages["slot"].argsort(axis=1)
        clicks = np.take_along_axis(pages["click_chance"], by_slot, 1) * self.rules.attention
        clicks[:, 1:] *= (1 - self.rules.settings.satisfied * clicks[:, :-1]).cumprod(axis=1)
        per_click = worth(self.rules, pages, np.ones(1), pages["purchase_chance"], reward)
        expected: Array = (clicks * np.take_along_axis(per_click, by_slot, 1)).sum(axis=1)
        return expected

    def session_rewards(self, reward: Reward = "click") -> Array:
        """Each session's expected page rewards, summed. Paired across rankers on one seed."""
        return np.bincount(self.pages["shopper"]["session"], self.page_rewards(reward=reward))

    def lift(self, scores: Scores, reward: Reward = "click") -> float:
        """The true value of the lift that `evaluate` estimates."""
        new, logged = self.page_rewards(scores, reward), self.page_rewards(reward=reward)
        return float(new.sum() / logged.sum() - 1)

    def oracle_scores(self, reward: Reward = "click") -> Array:
        """For each row, the reward in the top slot that the Bayesian oracle expects."""
        scores: Array = believed_worth(self.rules, self.pages, reward)[log_rows(self.pages)]
        return scores

    def true_scores(self, reward: Reward = "click") -> Array:
        """For each row, the reward in the top slot, knowing even the shopper's mind."""
        click = self.pages["click_chance"]
        values = worth(self.rules, self.pages, click, click * self.pages["purchase_chance"], reward)
        scores: Array = values[log_rows(self.pages)]
        return scores


def worth(rules: Rules, pages: Array, click: Array, purchase: Array, reward: Reward) -> Array:
    """[page, candidate] expected reward, from the chances of a click and of a purchase."""
    revenue = purchase * rules.traits(pages["item"], "price") * MEAN_QUANTITY
    outcomes = {"click": click, "purchase": purchase, "revenue": revenue}
    total = np.zeros(revenue.shape)
    for name, weight in ({reward: 1.0} if isinstance(reward, str) else reward).items():
        total += weight * choose("outcome", name, outcomes)
    return total


def believed_worth(rules: Rules, pages: Array, reward: Reward) -> Array:
    return worth(rules, pages, pages["believed_click"], pages["believed_purchase"], reward)


def by_candidate(pages: Array, scores: Scores) -> Array:
    """[page, candidate] scores from those of a log that ends with these pages' rows."""
    flat = np.asarray(scores["predicted_score"] if isinstance(scores, pa.Table) else scores)
    rows = log_rows(pages)
    spread = np.zeros(pages["slot"].shape)
    spread[rows] = flat[-len(rows[0]) :]
    return spread
