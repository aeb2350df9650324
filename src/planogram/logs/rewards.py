"""Which outcomes a model should earn, and whether the log can teach that."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from planogram.errors import InputError
from planogram.logs.log import Log
from planogram.logs.names import find, listing, suggest
from planogram.logs.options import STANDARD_OUTCOMES

Reward: TypeAlias = str | Iterable[str] | Mapping[str, float] | None


def reward_weights(reward: Reward) -> dict[str, float]:
    """A name, names or weights, as weights. Its keys are what `as_log` takes as `outcomes`."""
    if reward is None:
        return {}
    if not isinstance(reward, Mapping):
        return dict.fromkeys([reward] if isinstance(reward, str) else reward, 1.0)
    return {name: _weight(name, weight) for name, weight in reward.items()}


def resolve_reward(log: Log, reward: Reward = None) -> dict[str, float]:
    """The weight of each rewarded outcome, by its name in `log`."""
    for finding in log.findings:
        if finding.severity == "error":
            raise InputError(finding.message)
    weights = reward_weights(reward) or {_default(log): 1.0}
    resolved = {_outcome(log, name): weight for name, weight in weights.items()}
    if not any(resolved.values()):
        raise InputError("Every reward has weight 0, so nothing can be learned. Give one a weight.")
    for name in ambiguous_outcomes(log):
        raise InputError(ambiguity(name))
    earned = " OR ".join(
        f"{log.outcome_sql(name)} <> 0" for name, weight in resolved.items() if weight
    )
    if not log.database.rows(f"SELECT 1 FROM {log.rows} WHERE {earned} LIMIT 1"):
        raise InputError(
            f"{log.contents.source.label} has no {' or '.join(resolved)} at all: it is 0 or empty "
            "on every row, so there is nothing to learn or judge. Check the join that adds "
            "outcomes, or choose another with --reward NAME."
        )
    return resolved


def ambiguous_outcomes(log: Log) -> list[str]:
    """Outcomes with both zeros and empty cells, of which nobody has said what empty means."""
    return [name for name in log.contents.gaps if name not in log.options.empty]


def ambiguity(name: str) -> str:
    return (
        f"Outcome {name!r} has both zeros and empty cells, so an empty one is ambiguous. Pass "
        f"--empty {name}=zero if it means that nothing happened, or --empty {name}=unknown if it "
        "was not measured."
    )


def no_outcome(log: Log) -> str:
    spare = log.contents.plan.spare_headers
    guesses = ((name, suggest(name, spare)) for name in STANDARD_OUTCOMES)
    options = [f"--column {name}={header}" for name, header in guesses if header]
    remedy = " or ".join([*options[:1], "--reward NAME"])
    return (
        f"{log.contents.source.label} has no outcome column ({listing(STANDARD_OUTCOMES)}). "
        f"Name one with {remedy}, or give a table of clicks with --events FILE."
        + f" Its other columns are: {listing(spare)}."
        * bool(spare)
    )


def _default(log: Log) -> str:
    if not log.outcomes:
        raise InputError(no_outcome(log))
    return log.outcomes[0]  # the standard ones come first, in their order


def _outcome(log: Log, name: str) -> str:
    outcomes = log.contents.plan.of("outcome")
    names = {column.header: column.name for column in outcomes} | {n: n for n in log.outcomes}
    if found := find(name, names):
        return names[found]
    raise InputError(
        f"{log.contents.source.label} has no outcome {name!r}. "
        f"Its outcomes are: {listing(log.outcomes) or 'none'}. Name others with --outcome NAME."
    )


def _weight(name: str, weight: float) -> float:
    try:
        if math.isfinite(float(weight)):
            return float(weight)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The weight of reward {name!r} must be a finite number, not {weight!r}.")
