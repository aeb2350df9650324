"""The layout paper's two rankers: Bayesian linear regression, and chance."""

from typing import Annotated

import msgspec
import numpy as np
import safetensors.numpy

from planogram.bundle.layout_polynomial import Polynomial
from planogram.bundle.layout_scorers import POLYNOMIALS
from planogram.evaluation.layout.steps import Steps
from planogram.layout.method import Fitted, Method, Settings
from planogram.training.run import Run


class BlrSettings(Settings, frozen=True):
    prior_precision: Annotated[float, msgspec.Meta(gt=0)] = 300.0  # in pages' worth of evidence


def fit_blr(steps: Steps, settings: BlrSettings, run: Run) -> Fitted:
    """For each layout, the posterior mean of a page's own reward, linear in its context."""
    columns, known = np.append(0, steps.space.context_columns), ~np.isnan(steps.reward)
    prior = settings.prior_precision * np.eye(len(columns))
    centred, context = steps.reward - steps.reward[known].mean(), steps.state[columns]
    weights = np.zeros((len(steps.allowed), len(columns)), np.float32)
    for layout in range(len(weights)):
        shown = known & (steps.layout == layout)
        x = context[:, shown].astype(np.float64)
        weights[layout] = np.linalg.solve(x @ x.T + prior, x @ centred[shown])
    model = Polynomial(columns[None], weights, np.array([-np.inf, np.inf]), "identity")
    return Fitted("linear", {POLYNOMIALS: safetensors.numpy.save(model.arrays("reward"))})


BLR = Method(BlrSettings, fit_blr)
RANDOM = Method(Settings, lambda steps, settings, run: Fitted("random"))
