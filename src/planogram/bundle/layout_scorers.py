"""How each kind of saved policy scores layouts. The best score among those allowed wins."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import safetensors.numpy

from planogram.arrays import Array
from planogram.bundle.layout_logger import Logger, LoggerDetails
from planogram.bundle.layout_polynomial import Polynomial, action_values
from planogram.bundle.runtimes import Graph, load_trees
from planogram.features.layout_history import Window
from planogram.features.layout_state import StateSpace
from planogram.features.pages import Pages

if TYPE_CHECKING:
    import lightgbm

POLYNOMIALS = "polynomials.safetensors"
HABIT = "habit.json"
GRAPH = "network.onnx"
TREES = "trees.txt"
_NEVER = -1e30  # yet above a layout that is not allowed
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Question:
    """Which layouts for the pages at `at`?"""

    space: StateSpace
    pages: Pages
    at: Array
    allowed: Array  # [layout, page]
    seed: int
    has_ids: bool  # if not, session ids are made up and may follow the order of rows

    @cached_property
    def state(self) -> Array:
        return self.space.encode(self.pages, self.at)

    def luck(self) -> Array:
        """[layout, page] Gumbel noise that is the same whenever this page is asked about."""
        asked = self.pages.pages[self.at]
        mixed = asked["tokens"].sum(1, dtype="u8") + np.uint64(self.seed % 2**32)
        mixed += np.nan_to_num(asked["numbers"]).view("u4").sum(1, dtype="u8")
        mixed += np.nan_to_num(asked["time"]).astype("i8").view("u8") << np.uint64(8)
        mixed = _scramble(mixed) + Window.before(self.pages, self.at).page_number.astype("u8")
        if self.has_ids:
            mixed += asked["session"]
        layouts = np.arange(1, len(self.allowed) + 1, dtype="u8")[:, None]
        bits = _scramble(_scramble(mixed) + layouts * _GOLDEN) >> np.uint64(12)
        noise: Array = -np.log(-np.log((bits + 0.5) / 2**52))
        return noise


Scorer = Callable[[Question], Array]  # [layout, page]


class Habit(msgspec.Struct, frozen=True):
    """How a policy leans on the logger where evidence is thin."""

    logger: LoggerDetails
    temperature: float  # in units of reward. At 0 the logger only rules out what it never tried
    mixes: bool  # whether pages differ enough to be shared out by luck; if not, the likeliest wins


class FactoredScorer:
    """The session model's Q, tilting the logger: a layout's odds grow by exp(Q / temperature)."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        arrays = safetensors.numpy.load(files[POLYNOMIALS])
        names = {key.partition(".")[0] for key in arrays}
        self._heads = {name: Polynomial.from_arrays(arrays, name) for name in names}
        self._habit = msgspec.json.decode(files[HABIT], type=Habit) if HABIT in files else None
        self._logger = Logger(self._habit.logger) if self._habit else None

    def __call__(self, question: Question) -> Array:
        scores = action_values({name: head(question.state) for name, head in self._heads.items()})
        if not self._habit or not self._logger:
            return scores
        chances = self._logger.chances(question.state, question.allowed)
        if self._habit.temperature:
            luck = question.luck() if self._habit.mixes else 0
            scores = scores + self._habit.temperature * (np.log(chances) + luck)
        return np.where(self._logger.has_tried(chances), scores, _NEVER)


class LinearScorer:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._reward = Polynomial.from_arrays(safetensors.numpy.load(files[POLYNOMIALS]), "reward")

    def __call__(self, question: Question) -> Array:
        return self._reward(question.state)


class NetworkScorer:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._graph = Graph(files[GRAPH])

    def __call__(self, question: Question) -> Array:
        state = question.space.encode_as_paper(question.pages, question.at)
        inputs = {"state": state.T, "allowed": question.allowed.T}
        return self._graph({name: np.ascontiguousarray(x) for name, x in inputs.items()})[0].T


class TreeScorer:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._trees = load_trees(files[TREES])

    def __call__(self, question: Question) -> Array:
        return tree_values(self._trees, question.state, len(question.allowed), threads=1)


SCORERS: dict[str, Callable[[Mapping[str, bytes]], Scorer]] = {
    "factored": FactoredScorer,
    "linear": LinearScorer,
    "network": NetworkScorer,
    "trees": TreeScorer,
    "random": lambda files: Question.luck,
}


def tree_values(trees: "lightgbm.Booster", state: Array, layouts: int, threads: int) -> Array:
    """[layout, page] from trees that read the layout in place of the state's constant column."""
    features, values = np.array(state.T, order="C"), []
    for layout in range(layouts):
        features[:, 0] = layout
        values.append(trees.predict(features, num_threads=threads))
    return np.array(values)


def _scramble(bits: Array) -> Array:
    """SplitMix64's finalizer."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    scrambled: Array = bits ^ bits >> np.uint64(31)
    return scrambled
