"""Learning which layouts production shows where."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from planogram.arrays import Array
from planogram.bundle.layout_logger import Logger, LoggerDetails, logger_features
from planogram.evaluation.layout.steps import Steps
from planogram.threads import usable_cores

_MAX_CELLS = 240_000  # pages times layouts: the cost of one round
_LEAST_PAGES = 200
_STRAYS = 2  # showings of a layout that may be faults of the log
_ROUNDS = 60
_CHUNK = 16_384


def fit_logger(steps: Steps, usable: Array | None = None) -> Logger:
    """Boosted trees that predict the logged layout, from the `usable` steps or from all."""
    at = np.arange(len(steps)) if usable is None else np.flatnonzero(usable)
    shown = np.bincount(steps.layout[at], minlength=len(steps.allowed)) + 0.5
    offered = (steps.allowed[:, at] / steps.allowed[:, at].sum(0)).sum(1) + 0.5
    at = np.sort(np.random.default_rng(0).permutation(at)[: max(_MAX_CELLS // len(shown), 10_000)])
    logger = Logger(LoggerDetails(np.log(shown / offered).tolist(), []))
    if len(at) >= _LEAST_PAGES:
        logger = Logger(replace(logger.details, trees=_boost(steps, at, logger)))
    return Logger(replace(logger.details, least_chances=_least_chances(logger, steps, at)))


def cross_fitted_chances(steps: Steps, folds: int) -> tuple[Array, Array]:
    """The estimated chance of each logged layout, and [layout, step] those that are tried."""
    propensity, tried = np.empty(len(steps)), np.empty_like(steps.allowed)
    for fold in np.unique(steps.cluster % folds):
        held_out = steps.cluster % folds == fold
        logger = fit_logger(steps, ~held_out)
        for at, chances in logger_chances(logger, steps, np.flatnonzero(held_out)):
            propensity[at] = logger.chance_of(chances, steps.layout[at])
            tried[:, at] = logger.has_tried(chances)
    return propensity, tried


def logger_chances(logger: Logger, steps: Steps, at: Array) -> Iterator[tuple[Array, Array]]:
    """Some of the steps at `at`, with the [layout, step] chances there."""
    for part in np.array_split(at, len(at) // _CHUNK + 1):
        yield part, logger.chances(steps.state[:, part], steps.allowed[:, part])


def _least_chances(logger: Logger, steps: Steps, at: Array) -> list[float]:
    """For each layout, half the lowest estimated chance at which it was shown.

    Boosting never drives a chance to 0, so "never shown" has to be read from the data.
    """
    parts = logger_chances(logger, steps, at)
    chance = np.concatenate([c[steps.layout[part], np.arange(len(part))] for part, c in parts])
    by_layout = (np.sort(chance[steps.layout[at] == n]) for n in range(len(steps.allowed)))
    return [float(seen[_STRAYS] / 2) if len(seen) > _STRAYS else 1.0 for seen in by_layout]


def _boost(steps: Steps, at: Array, base: Logger) -> str | None:
    import lightgbm  # slow to import, and a log with propensities is judged without it

    def dataset(part: Array, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        features = logger_features(steps.state[:, part], steps.allowed[:, part])
        odds = base.base_odds(steps.allowed[:, part]).T
        return lightgbm.Dataset(features, steps.layout[part], reference=reference, init_score=odds)

    checks = np.arange(len(at)) % 5 == 0
    training = dataset(at[~checks])
    parameters = {
        "objective": "multiclass",
        "num_class": len(steps.allowed),
        "learning_rate": 0.4,
        "num_leaves": 24,
        "max_bin": 31,
        "lambda_l2": 3.0,
        "min_gain_to_split": 8.0,  # a chi-square, so that idle columns seldom split
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": usable_cores(),
        "verbosity": -1,
    }
    trees = lightgbm.train(
        parameters,
        training,
        _ROUNDS,
        valid_sets=[dataset(at[checks], training)],
        callbacks=[lightgbm.early_stopping(2, verbose=False, min_delta=1e-3)],
    )
    chances = base.chances(steps.state[:, :0], steps.allowed[:, at[checks]])
    untrained = -np.log(chances[steps.layout[at[checks]], np.arange(checks.sum())]).mean()
    helped = trees.best_score["valid_0"]["multi_logloss"] < untrained - 1e-3
    return trees.model_to_string() if helped else None
