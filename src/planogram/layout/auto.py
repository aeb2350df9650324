"""The default method: policy iteration on the factored session model, with due caution."""

import msgspec
import numpy as np
import safetensors.numpy

from planogram.arrays import Array
from planogram.bundle.layout_polynomial import Polynomial, action_values
from planogram.bundle.layout_scorers import HABIT, POLYNOMIALS, Habit
from planogram.evaluation.layout.logger import fit_logger
from planogram.evaluation.layout.session_model import SessionModel, Valuation, steady_values
from planogram.evaluation.layout.steps import Steps
from planogram.layout.method import Count, Fitted, Method, Settings
from planogram.training.run import Run

_CHUNK = 2048


class AutoSettings(Settings, frozen=True):
    improvements: Count = 3
    temperature: float = 0.0


def fit_auto(steps: Steps, settings: AutoSettings, run: Run) -> Fitted:
    model = SessionModel(steps)
    heads = {name: head.regression.polynomial() for name, head in model.heads.items()}
    choice = np.where(steps.allowed, steady_values(_predict(heads, steps.state)), -np.inf).argmax(0)
    future = None
    for number in range(settings.improvements):
        valuation = Valuation(model, choice, future, 1)
        future = valuation.heads.get("future")
        heads = {name: head.regression.polynomial() for name, head in valuation.heads.items()}
        choice = np.where(
            steps.allowed, action_values(_predict(heads, steps.state)), -np.inf
        ).argmax(0)
    arrays = {key: x for name, head in heads.items() for key, x in head.arrays(name).items()}
    files = {POLYNOMIALS: safetensors.numpy.save(arrays)}
    return Fitted("factored", files)


def _predict(heads: dict[str, Polynomial], state: Array) -> dict[str, Array]:
    """[layout, step]"""
    chunks = np.array_split(state, state.shape[1] // _CHUNK + 1, axis=1)
    return {name: np.hstack([head(part) for part in chunks]) for name, head in heads.items()}


AUTO = Method(AutoSettings, fit_auto)
