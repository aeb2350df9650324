"""A factored model of the session: Q(s, a) = reward(s, a) + stay(s, a) * future(s, a).

`future` is what the next page is worth, given that there is one. Whether a shopper stays is a clean
yes or no, and `future` is fitted to the model's own values, so neither feels revenue's noise.
The reward is factored too, into whether there is one and how large it is.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from planogram.arrays import Array
from planogram.bundle.layout_polynomial import Link
from planogram.evaluation.layout.regression import Regression
from planogram.evaluation.layout.steps import Steps

_ROUNDS = 4  # of the search for terms
_CHANCE = 1e-4  # of finding confounding where there is none
_MOST_EMPHASIS = 30.0


@dataclass(frozen=True)
class Head:
    """A regression, and the steps that it was fitted on."""

    regression: Regression
    steps: Array  # [step] bool


class SessionModel:
    """What a page earns and whether another follows. It holds for every policy."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        known, reward = ~np.isnan(steps.reward), np.nan_to_num(steps.reward)
        amounts: Link = "log" if (reward >= 0).all() else "identity"
        self.heads = {
            "earns": _fit_head(steps, known, reward != 0, "logit"),
            "amount": _fit_head(steps, reward != 0, reward, amounts),
        }
        if steps.goes_on.any():
            self.heads["stays"] = _fit_head(steps, ~steps.is_open, steps.goes_on, "logit")


def _fit_head(steps: Steps, rows: Array, target: Array, link: Link) -> Head:
    """Pages count equally, unless the logger knew something that the log does not show.

    Then the propensities predict what the model missed, and weighing by them undoes the bias.
    """
    inputs, target = steps.inputs.where(rows), target[rows].astype(float)
    regression = Regression(inputs, target, link).grow(_ROUNDS, all_pairs=True)
    layout, propensity = steps.layout[rows], steps.propensity[rows]
    if not np.isnan(propensity).any() and _is_confounded(regression, layout, propensity):
        emphasis = (np.bincount(layout)[layout] / len(layout) / propensity).clip(max=_MOST_EMPHASIS)
        emphasis *= emphasis.sum() / (emphasis @ emphasis)  # so that they sum to their worth
        regression = Regression(inputs, target, link, emphasis).grow(_ROUNDS, all_pairs=True)
    return Head(regression, rows)


def _is_confounded(regression: Regression, layout: Array, propensity: Array) -> bool:
    score, weight = regression.score_and_weight()
    odd = np.log(propensity)
    odd -= np.bincount(layout, odd)[layout] / np.bincount(layout)[layout]
    variance = np.bincount(layout, odd**2 * (weight + score**2) / 2) + 1e-6
    surprise = (np.bincount(layout, odd * score) ** 2 / variance).sum()
    return bool(chdtrc(len(variance), surprise) < _CHANCE)
