"""What every layout method is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Generic, TypeVar

import msgspec
import numpy as np

from planogram.arrays import Array
from planogram.evaluation.layout.steps import Steps
from planogram.training.run import Run

Count = Annotated[int, msgspec.Meta(ge=1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A method's settings. This base has none."""


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Fitted:
    scorer: str  # a key of bundle.layout_scorers.SCORERS
    files: Mapping[str, bytes] = field(default_factory=dict)
    importances: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Method(Generic[S]):
    settings: type[S]
    fit: Callable[[Steps, S, Run], Fitted]


def learnable(steps: Steps) -> Array:
    """The steps that give a Bellman target: the reward is known, and so is what came next."""
    return np.flatnonzero(~np.isnan(steps.reward) & ~steps.is_open)
