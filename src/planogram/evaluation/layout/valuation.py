"""What a policy is worth under the session model, and how the data's noise reaches that value."""

from functools import cached_property

import numpy as np

from planogram.arrays import Array
from planogram.bundle.layout_polynomial import Link, action_values, rewards
from planogram.evaluation.layout.design import Design, Inputs
from planogram.evaluation.layout.regression import Regression
from planogram.evaluation.layout.session_model import Head, SessionModel

FOLDS = 5
_MAX_SWEEPS = 200
_TOLERANCE = 4e-3  # of the whole session's value
_WILD = 40  # times the logged pages


class Valuation:
    """Fitted Q evaluation of a policy that is known only by its choices on the logged pages."""

    def __init__(
        self, model: SessionModel, choice: Array, future: Head | None = None, rounds: int = 3
    ) -> None:
        """`future`, from the valuation of a like policy, is taken over and refitted."""
        steps = self._steps = model.steps
        self.heads, self._logged = dict(model.heads), steps.inputs
        chosen = Inputs.of(steps.state, choice, steps.space.groups, len(steps.allowed))
        self._designs = {name: head.regression.design(chosen) for name, head in self.heads.items()}
        self.chosen = {"stays": np.zeros(len(steps)), "future": np.zeros(len(steps))}
        for name, head in self.heads.items():
            self.chosen[name] = head.regression.predict(self._designs[name])
        if "stays" in self.heads:
            self._fit_future(chosen, future or self._new_future(), rounds)

    @property
    def values(self) -> Array:
        """[step] the policy's reward from each logged page to the end of its session."""
        return action_values(self.chosen)

    def logged(self) -> dict[str, Array]:
        """Each head's predictions for the layouts that the log shows."""
        return self.chosen | {
            name: head.regression.predict(head.regression.design(self._logged))
            for name, head in self.heads.items()
        }

    @cached_property
    def out_of_fold(self) -> dict[str, Array]:
        """`chosen`, from fits that leave out each page's user."""
        fold = self._steps.cluster % FOLDS
        return self.chosen | {
            name: head.regression.predict_out_of_fold(self._designs[name], fold, fold[head.steps])
            for name, head in self.heads.items()
        }

    def occupancy(self, start: Array) -> Array:
        """[step] how much of the policy's time each logged page stands for, if it starts so.

        It is the derivative of `start @ values` by each page's value: the sweeps run backwards.
        """
        occupancy = start
        if future := self.heads.get("future"):
            for _ in range(self._sweeps):
                weights = occupancy * self.chosen["stays"]
                pull = future.regression.pull(
                    self._designs["future"], weights, self.chosen["future"]
                )
                occupancy, before = start.copy(), occupancy
                occupancy[np.roll(future.steps, 1)] += pull.by_target
                size = np.abs(occupancy).sum()
                # Far from the data it can grow without end; by then the interval says enough.
                is_wild = size > _WILD * start.sum() * len(start) / self._steps.n_sessions
                if is_wild or np.abs(occupancy - before).sum() < self._tolerance * size:
                    break
        return occupancy

    def error(self, weights: Array, heads: tuple[str, ...] | None = None) -> tuple[Array, float]:
        """The error of `weights @ values` that comes from fitting, with the next values held fixed.

        That is each step's influence on it, and the variance that the priors leave.
        """
        partners = {"earns": "amount", "amount": "earns", "stays": "future", "future": "stays"}
        influence, variance = np.zeros(len(weights)), 0.0
        for name in heads or self.heads:
            regression = self.heads[name].regression
            scaled = weights * self.chosen[partners[name]]
            pull = regression.pull(self._designs[name], scaled, self.chosen[name])
            residual = regression.target - regression.fitted
            influence[self.heads[name].steps] += pull.by_target * residual
            variance += pull.prior_variance
        return influence, variance

    def _new_future(self) -> Head:
        goes_on = self._steps.goes_on
        link: Link = "log" if rewards(self.chosen).min() > 0 else "identity"
        guess = steady_values(self.chosen)[np.roll(goes_on, 1)]
        return Head(Regression(self._logged.where(goes_on), guess, link), goes_on)

    def _fit_future(self, chosen: Inputs, head: Head, rounds: int) -> None:
        self.heads["future"], future = head, head.regression
        self._sweeps = min(2 * int(self._steps.number.max()) + 4, _MAX_SWEEPS)
        self._tolerance = _TOLERANCE * self._steps.n_sessions / len(self._steps)
        for _ in range(rounds):
            design = self._designs["future"] = future.grow(1).design(chosen)
            self._sweep(future, design, np.roll(head.steps, 1))

    def _sweep(self, future: Regression, design: Design, following: Array) -> None:
        for _ in range(self._sweeps):
            before, self.chosen["future"] = self.chosen["future"], future.predict(design)
            moved = np.abs(self.chosen["future"] - before).sum()
            if moved < self._tolerance * np.abs(before).sum():
                return
            future.follow(self.values[following])
        self.chosen["future"] = future.predict(design)


def steady_values(heads: dict[str, Array]) -> Array:
    """A first guess at Q: as if nothing changed from page to page."""
    values: Array = rewards(heads) / (1 - 0.9 * heads.get("stays", 0.0))
    return values
