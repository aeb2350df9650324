"""An estimate of the policy that wrote a log."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from scipy.special import softmax

from planogram.arrays import Array
from planogram.bundle.runtimes import load_trees

if TYPE_CHECKING:
    import lightgbm

FORBIDDEN = -30.0  # the log odds of a layout that is not allowed


class LoggerDetails(msgspec.Struct, frozen=True):
    log_odds: list[float]  # of each layout, before any state is known
    least_chances: list[float]  # each layout was never shown where its chance is lower
    trees: str | None = None  # LightGBM's text; None where the state told nothing


@dataclass(frozen=True)
class Logger:
    details: LoggerDetails

    def chances(self, state: Array, allowed: Array) -> Array:
        """[layout, page], from [column, page] states and [layout, page] masks."""
        odds = self.base_odds(allowed)
        if self.details.trees:
            features = logger_features(state, allowed)
            odds += np.asarray(self._trees.predict(features, raw_score=True, num_threads=1)).T
        chances: Array = softmax(odds, axis=0)
        return chances

    def base_odds(self, allowed: Array) -> Array:
        return np.where(allowed, np.array(self.details.log_odds)[:, None], FORBIDDEN)

    def chance_of(self, chances: Array, shown: Array) -> Array:
        """Of each page's `shown` layout, which cannot have been impossible."""
        least = np.minimum(self._least_chances[shown, 0], 0.1 / len(chances))
        chance: Array = np.maximum(chances[shown, np.arange(len(shown))], least)
        return chance

    def has_tried(self, chances: Array) -> Array:
        """[layout, page] whether the log has seen the layout on pages like this one."""
        tried: Array = chances >= np.minimum(self._least_chances, chances.max(0))
        return tried

    @cached_property
    def _least_chances(self) -> Array:
        return np.array(self.details.least_chances)[:, None]

    @cached_property
    def _trees(self) -> "lightgbm.Booster":
        return load_trees((self.details.trees or "").encode())


def logger_features(state: Array, allowed: Array) -> Array:
    return np.concatenate([state, allowed], dtype=np.float32).T
