"""The layout paper's Table 1 on a simulated shop, with the truth beside each figure."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import pyarrow.compute as pc

from planogram.evaluation.layout.judge import judge_layouts
from planogram.evaluation.result import Interval
from planogram.layout.train import train_layout
from planogram.logs.reading import read_log
from planogram.progress import note
from planogram.results import Result
from planogram.simulation.layout_shop import LayoutShop, played_by
from planogram.simulation.layout_visits import CATEGORIES

RANKERS = ("blr", "uniform")  # the paper's Ranker1 and Ranker2


class PaperCell(Result, kw_only=True):
    platform: str
    logger: str
    logged: float  # reward per request: the paper's "GT"
    replayed: float | None  # reward per matched request: the paper's "Agent"
    replay_improvement: float | None  # the paper's "Improvement"
    true_improvement: float  # per request, when the agent really runs
    lift: Interval | None  # per session, as `evaluate` estimates it
    true_lift: float


class PaperTable(Result, kw_only=True):
    method: str
    family: str
    sessions: int
    cells: list[PaperCell]


def paper_table(
    sessions: int = 50_000,
    *,
    method: str = "dqn",
    family: str = "fatigue",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    rollouts: int = 4_000,
) -> PaperTable:
    """For each platform and logger, train on 80% of its sessions and replay the rest.

    Each logger writes `sessions` sessions, about half of them on each platform. The truth
    comes from playing `rollouts` more.
    """
    shop, cells = LayoutShop(family, seed), []
    for platform, logger in product(CATEGORIES["device"], RANKERS):
        note(f"Training {method} on {platform}, logged by {logger}.")
        log = shop.log(sessions, logger).filter(pc.field("device") == platform)
        train, test = read_log(log, ignore=["device"]).split(0.2)
        policy = train_layout(train, method=method, seed=seed, settings=settings)
        judged = judge_layouts(test, policy, reward=policy.reward)
        before, after = (shop.truth(p, rollouts, platform) for p in (logger, played_by(policy)))
        logged, replay = (
            pc.mean(test.to_arrow()["revenue"]).as_py(),
            judged.estimators.get("replay"),
        )
        cell = PaperCell(
            platform=platform,
            logger=logger,
            logged=logged,
            replayed=replay.estimate if replay else None,
            replay_improvement=replay.estimate / logged - 1 if replay else None,
            true_improvement=after.per_request / before.per_request - 1,
            lift=judged.lift,
            true_lift=after.per_session / before.per_session - 1,
        )
        cells.append(cell)
    return PaperTable(method=method, family=family, sessions=sessions, cells=cells)
