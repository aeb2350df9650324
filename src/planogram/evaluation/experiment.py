"""Reading an A/B test, finished or running."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from planogram.clock import epoch_seconds
from planogram.errors import InputError
from planogram.evaluation.experiment_metrics import PRIMARY, RETURN_DAYS, user_totals
from planogram.evaluation.experiment_statistics import (
    FEWEST_USERS,
    Ratio,
    split_p_value,
)
from planogram.evaluation.result import Interval, Verdict
from planogram.logs.decisions import is_decision_log, planned_splits
from planogram.logs.log import Log
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward, resolve_reward, reward_weights
from planogram.results import Result
from planogram.settings import choose

ALPHA = 0.05
SKEW_ALPHA = 0.001
MAX_VARIANTS = 50
_CONTROL_NAMES = ("control", "baseline", "base", "upstream", "default", "a", "0")
_MAIN_METRICS = (PRIMARY, "click_rate")
_SIDE_METRICS = 1 + len(RETURN_DAYS)  # they share one error budget


class Comparison(msgspec.Struct, frozen=True):
    """One variant against the control on one metric."""

    variant: str
    metric: str
    verdict: Verdict
    lift: Interval | None
    value: float
    control_value: float


class Split(msgspec.Struct, frozen=True):
    """Whether users were dealt to the variants as planned."""

    users: dict[str, int]
    planned: dict[str, float]
    p_value: float
    skewed: bool


class Experiment(Result, kw_only=True):
    control: str
    winner: str | None  # on reward per session
    reason: str
    reward: dict[str, float]
    results: list[Comparison]
    split: Split
    caveats: list[str]


def abtest(
    log: LogSource,
    control: str | None = None,
    *,
    reward: Reward = None,
    shares: Mapping[str, float] | None = None,
) -> Experiment:
    """Compare each variant in `log` with the control, by intervals that allow daily looks.

    `shares` is the planned split of users: a decision log records it, and elsewhere it is equal.
    """
    read = as_log(log, outcomes=reward_weights(reward))
    weights = resolve_reward(read, reward)
    planned = _plan(read, control, shares)
    variants = list(planned)
    control = _control(control, variants)

    ratios: dict[str, Ratio] = defaultdict(lambda: Ratio(len(variants)))
    crossed = 0
    end = epoch_seconds(read.end_time) if read.end_time else None
    for shard in read.shards():
        for metric, top, bottom in user_totals(shard, variants, weights, end):
            ratios[metric].add(top, bottom)
            if metric == "items_per_user":
                crossed += int((bottom.sum(axis=1) > 1).sum())
    users = ratios["items_per_user"].users
    if not read.has("item_id"):
        del ratios["items_per_user"]
    p_value = split_p_value(users, np.array(list(planned.values())))
    counts = dict(zip(variants, map(int, users), strict=True))
    split = Split(counts, planned, p_value, skewed=p_value < SKEW_ALPHA)

    results = [
        comparison
        for variant in variants
        if variant != control
        for metric, ratio in ratios.items()
        if (comparison := _compare(metric, ratio, variant, control, split))
    ]
    winner, reason = _conclude(results, control, split)
    return Experiment(
        control=control,
        winner=winner,
        reason=reason,
        reward=weights,
        results=results,
        split=split,
        caveats=_caveats(read, results, split, crossed),
    )


def _plan(log: Log, control: str | None, shares: Mapping[str, float] | None) -> dict[str, float]:
    """The variants to compare, each with its planned share of users."""
    if not log.has("variant"):
        raise InputError(
            "The log has no `variant` column, so it holds no experiment. "
            "If the arm has another name, pass --column variant=NAME."
        )
    query = f"SELECT DISTINCT variant FROM {log.pages} WHERE variant IS NOT NULL ORDER BY variant"
    planned = logged = {variant: 1.0 for (variant,) in log.contents.database.rows(query)}
    if shares:
        planned = dict(shares)
        for name in sorted(logged.keys() - shares.keys()):
            raise InputError(f"Give a share to every variant or to none: {name!r} has none.")
        for name, share in shares.items():
            choose("variant", name, logged)
            if not 0 < share < np.inf:
                raise InputError(f"The share of {name!r} is {share}. It must be above 0.")
    elif log.source and is_decision_log(log.source) and (splits := planned_splits(log.source)):
        planned = next((split for split in splits if control in split), splits[0])
    if not 2 <= len(planned) <= MAX_VARIANTS:
        raise InputError(
            f"An experiment needs 2 to {MAX_VARIANTS} variants, and this has {len(planned):,}. "
            "Check the `variant` column."
        )
    return {name: share / sum(planned.values()) for name, share in planned.items()}


def _control(asked: str | None, variants: Sequence[str]) -> str:
    if asked is not None:
        return choose("control", asked, {name: name for name in variants})
    by_lower_case = {name.lower(): name for name in variants}
    for usual in _CONTROL_NAMES:
        if usual in by_lower_case:
            return by_lower_case[usual]
    raise InputError(f"Which variant is the control? Pass --control with: {', '.join(variants)}.")


def _compare(
    metric: str, ratio: Ratio, variant: str, control: str, split: Split
) -> Comparison | None:
    variants = list(split.planned)
    arm, base = variants.index(variant), variants.index(control)
    value, control_value = ratio.value(arm), ratio.value(base)
    if value is None or control_value is None:
        return None
    alpha = ALPHA / (len(variants) - 1) / (1 if metric in _MAIN_METRICS else _SIDE_METRICS)
    lift = ratio.lift(arm, base, alpha)
    verdict = lift.verdict() if lift and not split.skewed else "unclear"
    return Comparison(variant, metric, verdict, lift, value, control_value)


def _conclude(results: list[Comparison], control: str, split: Split) -> tuple[str | None, str]:
    if split.skewed:
        total = sum(split.users.values())
        seen = ", ".join(
            f"{name} has {users / total:.1%} of users, not {split.planned[name]:.1%}"
            for name, users in split.users.items()
        )
        return None, (
            f"The split is skewed, so verdicts are withheld: {seen}. Look for a fault in "
            "assignment or logging. If the split was planned so, pass --share NAME=SHARE for each."
        )
    primary = [result for result in results if result.metric == PRIMARY]
    if better := [(r.lift, r.variant) for r in primary if r.lift and r.verdict == "better"]:
        lift, variant = max(better, key=lambda found: found[0].estimate)
        return variant, f"{variant} beats {control} on reward per session: {lift.as_percent()}."
    if sum(result.verdict == "worse" for result in primary) == len(split.planned) - 1:
        return control, f"{control} beats every variant on reward per session."
    return None, f"No variant has yet been shown to beat {control} on reward per session."


def _caveats(log: Log, results: list[Comparison], split: Split, crossed: int) -> list[str]:
    caveats = []
    if min(split.users.values()) < FEWEST_USERS:
        caveats.append(f"A variant needs {FEWEST_USERS} users before it gets an interval.")
    if crossed:
        caveats.append(
            f"{crossed:,} users met more than one variant, so the variants' effects on "
            "sessions and returns are mixed."
        )
    if not log.has("user_id"):
        caveats.append("The log has no user_id: each session counts as a user, and none returns.")
    elif not any(result.metric == f"return_rate_day_{RETURN_DAYS[-1]}" for result in results):
        caveats.append("A day's return rate appears once the log's timestamps cover that day.")
    return caveats
