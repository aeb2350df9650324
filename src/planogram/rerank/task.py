"""What a re-ranking method is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import msgspec
import numpy as np

from planogram.arrays import Array
from planogram.bundle.reranker import AnyRecipe
from planogram.rerank.dataset import Dataset
from planogram.training.run import Run


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What every method has."""

    initial_ranker: Literal["log", "lambdamart"] = "log"  # the paper's protocol is the second
    debias: bool = True  # learn the position curve from randomized pages, if there are enough


@dataclass(frozen=True)
class Task:
    data: Dataset
    run: Run
    curve: Array  # the chance that each slot is looked at, from the first; empty if unknown

    def attention(self, slots: Array) -> Array:
        """The chance that a row was looked at. With no curve, position stays in the prediction."""
        if not len(self.curve):
            return np.ones(slots.shape, "f4")
        return self.curve.take(slots - 1, mode="clip").astype("f4")

    @cached_property
    def value_scale(self) -> tuple[float, float]:
        """The floor and the unit that make an engaged row's reward positive, and 1 on average."""
        rewards = [shard.labels.reward[shard.labels.engaged] for shard in self.data.shards]
        mine = [(r.min(initial=0), r.sum(dtype="f8"), len(r)) for r in rewards]
        lows, sums, counts = np.array(list(self.run.team.exchange(mine))).T
        return float(lows.min()), float(sums.sum() / counts.sum() - lows.min()) or 1.0

    def value(self, rewards: Array) -> Array:
        floor, unit = self.value_scale
        return ((rewards - floor) / unit).astype("f4")


@dataclass(frozen=True)
class Fitted:
    recipe: AnyRecipe
    files: dict[str, bytes]
    importances: dict[str, float] = field(default_factory=dict)


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Method(Generic[S]):
    settings: type[S]
    fit: Callable[[Task, S], Fitted]


AnyMethod = Method[Any]
