"""Training a layout policy."""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from planogram.bundle.archive import Manifest
from planogram.bundle.layout_policy import LayoutDetails, LayoutPolicy, marks
from planogram.bundle.loading import load
from planogram.bundle.model import Model, common_files
from planogram.errors import InputError
from planogram.evaluation.layout.steps import Steps, read_steps, require_layouts
from planogram.layout.method import Method, Settings
from planogram.logs.disguise import usable_features
from planogram.logs.log import Log
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward, resolve_reward, reward_weights
from planogram.progress import note
from planogram.settings import choose, parse_settings
from planogram.training.run import Metrics, Run

# Each method's module, imported only when it is used: most of them need no torch.
METHODS = {
    "auto": "auto",
    "dqn": "dqn",
    "cql": "dqn",
    "bcq": "dqn",
    "fqi": "fqi",
    "blr": "baselines",
    "random": "baselines",
}


def find_method(name: str) -> Method[Any]:
    module = import_module(f"planogram.layout.{choose('layout method', name, METHODS)}")
    method: Method[Any] = getattr(module, name.upper())
    return method


def train_layout(
    log: LogSource,
    *,
    method: str = "auto",
    reward: Reward = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    callback: Callable[[Metrics], None] | None = None,
    checkpoints: str | Path | None = None,
    warm_start: Model | str | Path | None = None,
) -> LayoutPolicy:
    """Learn to choose layouts for a session's `reward`, an outcome or a weighted sum of several.

    `callback` hears each line of training metrics. With a `checkpoints` folder, a network's
    training resumes after a crash. `warm_start` lends its way of reading a log and its reward;
    the policy is fitted afresh, which takes seconds.
    """
    chosen = parse_settings(find_method(method).settings, settings)
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    if earlier := load(warm_start) if isinstance(warm_start, str | Path) else warm_start:
        note("A layout policy is fitted afresh; the warm start lends only its columns and reward.")
        log, reward = earlier.read(log), reward or earlier.reward
    read = as_log(log, outcomes=reward_weights(reward))
    steps, run = training_steps(read, reward), Run(seed, callback)
    job = [method, chosen, int(marks(steps.pages).sum()), float(np.nansum(steps.reward))]
    with run.resumable(checkpoints, job):
        return fit_layout(read, steps, method, chosen, run)


def training_steps(log: Log, reward: Reward) -> Steps:
    require_layouts(log)
    weights = resolve_reward(log, reward)
    steps = read_steps(log, usable_features(log, weights), weights)
    if not np.nan_to_num(steps.reward).any():
        raise InputError(
            "No page with a layout has a reward, so there is nothing to learn. Check the join "
            "that adds layouts to the log."
        )
    if steps.sample_note:
        note(steps.sample_note)
    return steps


def fit_layout(log: Log, steps: Steps, method: str, settings: Settings, run: Run) -> LayoutPolicy:
    """Fit one method on a log that is already read."""
    fitted = find_method(method).fit(steps, settings, run)
    details = LayoutDetails(steps.space, fitted.scorer, steps.has_ids, fitted.importances)
    manifest = Manifest(
        task="layout",
        method=method,
        settings=msgspec.to_builtins(settings),
        seed=run.seed,
        reward=steps.reward_weights,
        options=msgspec.structs.replace(log.options, kinds=log.options.kinds | steps.columns.kinds),
        columns=steps.columns,
        details=msgspec.to_builtins(details),
    )
    files = common_files(log, [marks(steps.pages)], run.history, run.weights)
    return LayoutPolicy(manifest, {**files, **fitted.files})
