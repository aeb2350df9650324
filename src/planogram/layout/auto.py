"""The default method: policy iteration on the factored session model, with due caution."""

from typing import Annotated

import msgspec
import numpy as np
import safetensors.numpy

from planogram.arrays import Array
from planogram.bundle.layout_logger import Logger
from planogram.bundle.layout_polynomial import Polynomial, action_values
from planogram.bundle.layout_scorers import HABIT, POLYNOMIALS, Habit
from planogram.evaluation.layout.lift import Gain, Lift
from planogram.evaluation.layout.logger import fit_logger, logger_chances
from planogram.evaluation.layout.session_model import Head, SessionModel
from planogram.evaluation.layout.steps import Steps
from planogram.evaluation.layout.valuation import Valuation, steady_values
from planogram.layout.method import Count, Fitted, Method, Settings
from planogram.progress import note, progress
from planogram.training.run import Run

_CHUNK = 2048
_FEW_REWARDS = 1000
_SURE = 2.0  # standard errors of gain, from which the policy no longer leans on the logger
_ABLATED_PAGES = 4096


class AutoSettings(Settings, frozen=True):
    improvements: Count = 4  # rounds of policy iteration
    caution: Annotated[float, msgspec.Meta(ge=0)] = 1.0  # 0 always takes the best guess


def fit_auto(steps: Steps, settings: AutoSettings, run: Run) -> Fitted:
    with progress("Training auto", settings.improvements + 2) as advance:
        logger = fit_logger(steps)
        propensity, tried = _habits(logger, steps)
        advance()
        model = SessionModel(steps)
        heads = _polynomials(model.heads)
        predicted = {name: _predict(head, steps.state) for name, head in heads.items()}
        choice, future = _best(steady_values(predicted), tried), None
        for number in range(1, settings.improvements + 1):
            advance()
            valuation = Valuation(model, choice, future, rounds=1)
            run.record("auto", step=number, value=float(valuation.values[steps.is_first].mean()))
            if number == settings.improvements or not (future := valuation.heads.get("future")):
                break
            predicted["future"] = _predict(future.regression.polynomial(), steps.state)
            choice = _best(action_values(predicted), tried)
    heads = _polynomials(valuation.heads)
    arrays = {key: x for name, head in heads.items() for key, x in head.arrays(name).items()}
    files = {POLYNOMIALS: safetensors.numpy.save(arrays)}

    gain = Lift(steps, valuation, (choice == steps.layout) / propensity).whole()
    temperature = settings.caution * _temperature(gain, steps)
    run.record("caution", gain=gain.estimate / steps.n_sessions, temperature=temperature)
    if temperature:
        note("The log is too thin to be sure of a gain, so the policy stays near what the log did.")
    if temperature or (tried != steps.allowed).mean() > 1e-3:
        mixes = steps.has_ids or steps.log.has("timestamp") or bool(steps.space.context.ramps)
        files[HABIT] = msgspec.json.encode(Habit(logger.details, temperature, mixes))
    return Fitted("factored", files, _importances(heads, steps))


def _habits(logger: Logger, steps: Steps) -> tuple[Array, Array]:
    """The chance of each logged layout, and [layout, step] those that the logger tries."""
    propensity, tried = steps.propensity.copy(), steps.allowed.copy()
    for at, chances in logger_chances(logger, steps, np.arange(len(steps))):
        estimated = logger.chance_of(chances, steps.layout[at])
        propensity[at] = np.where(np.isnan(propensity[at]), estimated, propensity[at])
        tried[:, at] &= logger.has_tried(chances)
    return propensity, tried


def _temperature(gain: Gain, steps: Steps) -> float:
    """The doubt about one page's gain, fading to 0 as the whole gain becomes sure.

    The gain was measured on the pages that chose the policy, which flatters it most on thin logs.
    """
    error, rewarded = gain.variance**0.5, np.count_nonzero(np.nan_to_num(steps.reward))
    sure = _SURE * (1 + _FEW_REWARDS / (_FEW_REWARDS + rewarded))
    return float(np.clip(sure * error - gain.estimate, 0, sure * error) / len(steps))


def _importances(heads: dict[str, Polynomial], steps: Steps) -> dict[str, float]:
    """Each feature's share of the value that is lost when the policy is not told it."""
    at = np.random.default_rng(0).permutation(len(steps))[:_ABLATED_PAGES]
    state, allowed = np.ascontiguousarray(steps.state[:, at]), steps.allowed[:, at]

    def values(known: Array) -> Array:
        return action_values({name: head(known) for name, head in heads.items()})

    informed, losses = values(state), {}
    best = np.where(allowed, informed, -np.inf).max(0)
    used = np.concatenate([head.factors.ravel() for head in heads.values()])
    for name in dict.fromkeys(group.name for group in steps.space.groups):
        hidden = np.concatenate([g.columns.ravel() for g in steps.space.groups if g.name == name])
        if np.isin(hidden, used).any():
            blind = state.copy()
            blind[hidden] = 0
            chosen = informed[_best(values(blind), allowed), np.arange(len(at))]
            losses[name] = float((best - chosen).sum())
    ranked = sorted(losses.items(), key=lambda entry: -entry[1])
    return {name: loss / sum(losses.values()) for name, loss in ranked if loss > 0}


def _polynomials(heads: dict[str, Head]) -> dict[str, Polynomial]:
    return {name: head.regression.polynomial() for name, head in heads.items()}


def _predict(head: Polynomial, state: Array) -> Array:
    """[layout, step]"""
    chunks = np.array_split(state, state.shape[1] // _CHUNK + 1, axis=1)
    return np.hstack([head(np.ascontiguousarray(chunk)) for chunk in chunks])


def _best(values: Array, allowed: Array) -> Array:
    best: Array = np.where(allowed, values, -np.inf).argmax(0)
    return best


AUTO = Method(AutoSettings, fit_auto)
