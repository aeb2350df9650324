"""A shop where layouts matter and the truth is known: its logs, and what any policy earns."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array
from planogram.errors import InputError
from planogram.settings import choose
from planogram.simulation.layout_rules import LAYOUTS, draw_rules
from planogram.simulation.layout_visits import CATEGORIES, Visits, draw

Policy = Callable[[Visits], Array]  # the chance of each layout, [shopper, layout]

# The share of pages on which each logger picks at random, and not its linear ranker's favourite.
LOGGERS = {"uniform": 1.0, "blr": 0.3, "nearly-deterministic": 0.05}
_PILOT_SESSIONS = 4_000


class Truth(NamedTuple):
    per_session: float
    per_request: float


class Predictor(Protocol):
    def predict(self, log: pa.Table, /) -> pa.Table: ...


class LayoutShop:
    """One shop of a family. The same family and seed always give the same shop."""

    def __init__(self, family: str = "fatigue", seed: int = 0) -> None:
        self.rules = draw_rules(family, seed)
        self._seed = seed

    def visits(self, sessions: int, seed: int = 0) -> Visits:
        return Visits(self.rules, sessions, np.random.default_rng([self._seed, seed, 0]))

    def log(self, sessions: int, logger: str | Policy = "uniform", seed: int = 0) -> pa.Table:
        """The log that `logger` writes, in time order."""
        if sessions < 1:
            raise InputError(f"Cannot simulate {sessions} sessions. Ask for one or more.")
        policy = self.logger(logger) if isinstance(logger, str) else logger
        visits, rng = self.visits(sessions, seed), np.random.default_rng([self._seed, seed, 1])
        while len(visits):
            chances = policy(visits)
            layout = draw(chances, rng)
            visits.show(layout, chances[np.arange(len(visits)), layout])
        return visits.log().sort_by("timestamp")

    def logger(self, name: str) -> Policy:
        exploring = choose("logger", name, LOGGERS)

        def policy(visits: Visits) -> Array:
            favourite = greedy(visits.one_hot() @ self._ranker, visits.allowed)
            chances: Array = (1 - exploring) * favourite + exploring * uniform(visits)
            return chances

        return uniform if exploring == 1 else policy

    def optimal(self, visits: Visits) -> Array:
        """The best policy there is."""
        return greedy(visits.look_up(self.optimal_values[0]), visits.allowed)

    @cached_property
    def optimal_values(self) -> tuple[Array, Array]:
        return self.rules.optimal_values()

    @property
    def optimum(self) -> float:
        """The best policy's revenue a session, exactly."""
        return float(self.optimal_values[1][0, ..., 0, 0].mean())

    def value(self, policy: str | Policy, sessions: int = 4_000) -> float:
        """A policy's true revenue a session."""
        return self.truth(policy, sessions).per_session

    def truth(
        self, policy: str | Policy, sessions: int = 4_000, device: str | None = None
    ) -> Truth:
        """What a policy earns: the optimum, less what each of its choices gives up.

        Only the states are sampled. Purchases and leaving enter by their expected values, so
        4,000 sessions put the shortfall within about 2% of itself.
        """
        policy = self.logger(policy) if isinstance(policy, str) else policy
        visits, rng = self.visits(sessions, seed=2**31), np.random.default_rng(self._seed)
        devices = np.array([device in (None, name) for name in CATEGORIES["device"]])
        value, pages = self.optimal_values[1][0, devices, ..., 0, 0].mean(), 0.0
        present = devices[visits["device"]] / devices[visits["device"]].sum()
        while len(visits):
            q, chances = visits.look_up(self.optimal_values[0]), policy(visits)
            best = np.where(visits.allowed, q, -np.inf).max(1)
            value, pages = value - present @ (best - (chances * q).sum(1)), pages + present.sum()
            layout = draw(chances, rng)
            visits.show(layout, chances[np.arange(sessions), layout], nobody_leaves=True)
            present = present * visits.staying
        return Truth(float(value), float(value / pages))

    def regret(self, policy: Policy, logger: str, sessions: int = 4_000) -> float:
        """0 at the optimum and 1 at the logger."""
        return (self.optimum - self.value(policy, sessions)) / (self.optimum - self.value(logger))

    @cached_property
    def _ranker(self) -> Array:
        """Bayesian linear regression of a page's revenue on its context, from a random pilot."""
        visits, rng = self.visits(_PILOT_SESSIONS, 2**31 + 1), np.random.default_rng(self._seed)
        pages = []
        while len(visits):
            context, layout = visits.one_hot(), draw(uniform(visits), rng)
            pages.append((context, layout, visits.show(layout, np.ones(len(visits)))))
        context, layout, revenue = map(np.concatenate, zip(*pages, strict=True))
        prior = 300 * np.eye(context.shape[1])
        parts = [(context[layout == n], revenue[layout == n]) for n in range(len(LAYOUTS))]
        return np.stack([np.linalg.solve(x.T @ x + prior, x.T @ y) for x, y in parts], axis=1)


def uniform(visits: Visits) -> Array:
    chances: Array = visits.allowed / visits.allowed.sum(1, keepdims=True)
    return chances


def greedy(scores: Array, allowed: Array) -> Array:
    """All the chance on each row's best allowed layout."""
    chances: Array = np.eye(len(LAYOUTS))[np.where(allowed, scores, -np.inf).argmax(1)]
    return chances


def played_by(model: Predictor) -> Policy:
    """Let a trained model choose, through its public `predict`."""

    def policy(visits: Visits) -> Array:
        chosen = model.predict(visits.log_and_requests())["predicted_layout"][-len(visits) :]
        chances: Array = np.eye(len(LAYOUTS))[pc.index_in(chosen, pa.array(LAYOUTS)).to_numpy()]
        return chances

    return policy
