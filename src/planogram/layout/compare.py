"""Several layout methods trained on one split and judged on the same sessions, side by side."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planogram.contenders import deal_settings, method_names
from planogram.errors import InputError
from planogram.evaluation.layout.judge import LayoutJudge, choices_of, unseen_steps
from planogram.evaluation.layout.result import LayoutEvaluation
from planogram.evaluation.layout.steps import read_steps, require_layouts
from planogram.evaluation.result import Interval, Verdict
from planogram.layout.train import METHODS, find_method, fit_layout, training_steps
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward, resolve_reward, reward_weights
from planogram.progress import note
from planogram.results import Result
from planogram.training.run import Run

TEST_SHARE = 0.2


class LayoutStanding(Result, kw_only=True):
    method: str
    verdict: Verdict  # "unclear" unless every seed's agrees
    reason: str
    lift: Interval | None  # the mean over seeds, in an interval that spans all of theirs
    estimators: dict[str, Interval]
    seconds: float  # for one training, with the log already read


class LayoutComparison(Result, kw_only=True):
    reward: dict[str, float]
    seeds: int
    training_pages: int
    test_pages: int
    results: list[LayoutStanding]  # best first
    caveats: list[str]


def compare_layouts(
    log: LogSource,
    *,
    methods: str | Sequence[str] | None = None,
    reward: Reward = None,
    seeds: int = 1,
    test: LogSource | None = None,
    settings: Mapping[str, Any] | None = None,
) -> LayoutComparison:
    """Train `methods`, by default all, `seeds` times each, and judge them against the log.

    They are judged on `test`, or else on a fifth of `log`'s sessions. Each of `settings` goes to
    the methods that have it.
    """
    if seeds < 1:
        raise InputError(f"Ask for 1 seed or more, not {seeds}.")
    names = method_names(methods, METHODS)
    chosen = deal_settings(names, lambda name: find_method(name).settings, settings or {})
    read = as_log(log, outcomes=reward_weights(reward))
    if test is None:
        train, held = read.split(TEST_SHARE)
    else:
        train, held = read, as_log(test, read.options, outcomes=read.outcomes, **read.side_tables)
    steps = training_steps(train, reward)
    require_layouts(held)
    kinds = {name: kind for name, kind in held.features.items() if name in steps.columns.kinds}
    tested = read_steps(held, kinds, resolve_reward(held, steps.reward_weights))

    judge, standings = None, []
    for method, own in chosen.items():
        results, seconds = [], 0.0
        for seed in range(seeds):
            note(f"Training {method}, seed {seed + 1} of {seeds}.")
            began = time.perf_counter()
            policy = fit_layout(train, steps, method, own, Run(seed))
            seconds += (time.perf_counter() - began) / seeds
            if judge is None:
                if not (unseen := unseen_steps(policy, tested)).any():
                    raise InputError("Every test session is in the training log. Test on others.")
                judge = LayoutJudge(tested.only(unseen))
            results.append(judge.judge(choices_of(policy, judge.steps)))
        standings.append(_standing(method, results, seconds))
    assert judge is not None
    return LayoutComparison(
        reward=steps.reward_weights,
        seeds=seeds,
        training_pages=len(steps),
        test_pages=len(judge.steps),
        results=sorted(standings, key=lambda row: -row.lift.estimate if row.lift else np.inf),
        caveats=[
            *judge.caveats(),
            "The best of many methods looks a little better on these sessions than it is.",
        ],
    )


def _standing(method: str, results: list[LayoutEvaluation], seconds: float) -> LayoutStanding:
    verdicts = {result.verdict for result in results}
    lifts = [result.lift for result in results if result.lift]
    shared = [name for name in results[0].estimators if all(name in r.estimators for r in results)]
    return LayoutStanding(
        method=method,
        verdict=results[0].verdict if len(verdicts) == 1 else "unclear",
        reason=results[0].reason if len(verdicts) == 1 else "The seeds' verdicts differ.",
        lift=_spanning(lifts) if len(lifts) == len(results) else None,
        estimators={name: _spanning([r.estimators[name] for r in results]) for name in shared},
        seconds=seconds,
    )


def _spanning(intervals: list[Interval]) -> Interval:
    mean = sum(interval.estimate for interval in intervals) / len(intervals)
    return Interval(mean, min(i.low for i in intervals), max(i.high for i in intervals))
