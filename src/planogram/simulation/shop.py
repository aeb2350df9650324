"""A shop whose truth is known: draw its logs, or let a ranker run it."""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from planogram.arrays import Array
from planogram.errors import InputError
from planogram.features.pages import take_records
from planogram.simulation.browsing import Browsing, arrive, reorder
from planogram.simulation.oracle import Oracle
from planogram.simulation.rules import Rules
from planogram.simulation.settings import shop_settings
from planogram.simulation.tables import OUTCOMES, log_table
from planogram.simulation.truth import Reward, Sample, Scores, believed_worth, by_candidate
from planogram.simulation.visit import Visit

Ranker = Callable[[pa.Table], Scores] | Literal["logger", "upstream", "oracle"]
OPENING_DAY = datetime(2025, 3, 3, tzinfo=UTC)
MAX_SESSIONS = 20_000_000
_CANDIDATES_PER_STEP = 120_000


class Shop:
    """The catalogue and rules come from `seed`; each method's own `seed` draws the traffic.

    Session, page and user ids never collide between traffic seeds.
    """

    def __init__(
        self, preset: str = "default", *, seed: int = 0, settings: Mapping[str, Any] | None = None
    ) -> None:
        self.settings = shop_settings(preset, settings)
        self.rules = Rules(self.settings, _checked_seed(seed))

    def chunks(
        self, sessions: int, *, seed: int = 0, start: datetime = OPENING_DAY
    ) -> Iterator[pa.Table]:
        """Production's log, a few thousand whole sessions at a time."""
        shoppers = self._arrive(sessions, seed, start)
        step = _CANDIDATES_PER_STEP // self.rules.width
        for first in range(0, sessions, step):
            browsing, played = Browsing(self.rules, shoppers[first : first + step]), []
            while len(browsing.shoppers):
                played.append(browsing.offer())
                browsing.shuffle_some(played[-1])
                browsing.respond(played[-1])
            yield log_table(self.rules, _by_session(played))

    def play(
        self,
        sessions: int,
        ranker: Ranker = "logger",
        *,
        seed: int = 0,
        start: datetime = OPENING_DAY,
        reward: Reward = "click",
    ) -> Sample:
        """Let a ranker order every page, and return the log with its truth.

        "logger" is production: the upstream order, with some pages shuffled. "oracle" sorts each
        page by the `reward` that it expects. A callable, such as a model's `predict`, is given the
        log so far of the users who are waiting for a page, those pages last and with empty
        outcomes, and scores every row. Rankers on one traffic seed meet the same luck.
        """
        shoppers = self._arrive(sessions, seed, start)
        oracle = Oracle(self.rules, shoppers["user"][-1] + 1)
        played: list[Array] = []
        for visit in range(shoppers["visit"].max() + 1):
            browsing = Browsing(self.rules, shoppers[shoppers["visit"] == visit])
            while len(browsing.shoppers):
                pages = browsing.offer()
                oracle.foresee(pages)
                if callable(ranker):
                    reorder(pages, by_candidate(pages, ranker(self._log_so_far(played, pages))))
                elif ranker == "oracle":
                    reorder(pages, believed_worth(self.rules, pages, reward))
                elif ranker == "logger":
                    browsing.shuffle_some(pages)
                elif ranker != "upstream":
                    raise InputError(f"Unknown ranker {ranker!r}: use logger, upstream or oracle.")
                browsing.respond(pages)
                oracle.observe(pages)
                played.append(pages)
        return Sample(self.rules, _by_session(played))

    def visits(self, sessions: int, *, seed: int = 0, start: datetime = OPENING_DAY) -> list[Visit]:
        """Sessions to drive one by one, as against a server, in the order that they begin."""
        shoppers = self._arrive(sessions, seed, start)
        return [Visit(self.rules, shoppers[[index]]) for index in shoppers["start"].argsort()]

    def _arrive(self, sessions: int, seed: int, start: datetime) -> Array:
        if not 1 <= sessions <= MAX_SESSIONS:
            raise InputError(f"Ask for 1 to {MAX_SESSIONS:,} sessions, not {sessions:,}.")
        return arrive(self.rules, sessions, _checked_seed(seed), start)

    def _log_so_far(self, played: list[Array], waiting: Array) -> pa.Table:
        users = waiting["shopper"]["user"]
        pending = log_table(self.rules, waiting).drop_columns(list(OUTCOMES))
        if not played:
            return pending
        theirs = [pages[np.isin(pages["shopper"]["user"], users)] for pages in played]
        earlier = log_table(self.rules, _by_session(theirs))
        return pa.concat_tables([earlier, pending], promote_options="default")


def simulate(
    sessions: int = 10_000,
    *,
    seed: int = 0,
    shop_seed: int = 0,
    preset: str = "default",
    settings: Mapping[str, Any] | None = None,
    start: datetime = OPENING_DAY,
) -> pa.Table:
    """A log of the simulated shop. Another `seed` brings other shoppers to the same shop."""
    shop = Shop(preset, seed=shop_seed, settings=settings)
    return pa.concat_tables(shop.chunks(sessions, seed=seed, start=start))


def _by_session(played: list[Array]) -> Array:
    pages = np.concatenate(played)
    shopper = pages["shopper"]
    return take_records(pages, np.lexsort((pages["number"], shopper["session"], shopper["start"])))


def _checked_seed(seed: int) -> int:
    if not 0 <= seed < 2**63:
        raise InputError(f"A seed must be between 0 and 2**63 - 1, not {seed}.")
    return seed
