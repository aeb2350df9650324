"""From a log to a trained re-ranker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from planogram.arrays import Array
from planogram.bundle.archive import Manifest
from planogram.bundle.loading import load
from planogram.bundle.model import Model, common_files
from planogram.bundle.rerank_files import pack_memory, pack_schema
from planogram.bundle.reranker import Details, Reranker, end_seconds
from planogram.bundle.scorers import Trees
from planogram.errors import InputError
from planogram.evaluation.position import count_slots, estimate_curve
from planogram.features.schema import Schema
from planogram.logs.log import Log
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward, resolve_reward, reward_weights
from planogram.rerank.dataset import Dataset, build_dataset
from planogram.rerank.lambdamart import rank_initially
from planogram.rerank.methods import METHODS
from planogram.rerank.task import Settings, Task
from planogram.settings import choose, parse_settings
from planogram.team import join_team
from planogram.training.run import Metrics, Run


def train_reranker(
    log: LogSource,
    *,
    method: str = "auto",
    reward: Reward = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    callback: Callable[[Metrics], None] | None = None,
    checkpoints: str | Path | None = None,
    warm_start: Model | str | Path | None = None,
) -> Reranker:
    """Learn to order a page's items for `reward`, an outcome or a weighted sum of several.

    `callback` hears each line of training metrics. With a `checkpoints` folder, the same call
    resumes after a crash. `warm_start` is an earlier model whose networks are the starting point.
    """
    chosen = parse_settings(choose("re-rank method", method, METHODS).settings, settings)
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    earlier = load(warm_start) if isinstance(warm_start, str | Path) else warm_start
    if earlier:
        log, reward = earlier.read(log), reward or earlier.reward
    read, weights = read_for_training(log, reward)
    run = Run(seed, callback, team=join_team())
    schema = _schema_to_keep(earlier, method, read, weights) if earlier else None
    data = build_dataset(read, weights, run.team, schema)
    if earlier and schema:
        run.warm_weights = _carried_over(earlier.weights, schema, data.schema)
    job = [method, chosen, run.team.gather(_digest(data, run) if checkpoints else None)]
    with run.resumable(checkpoints, job):
        model = fit_reranker(read, data, method, chosen, run)
    return Reranker(model.manifest, {**model.files, **earlier.bequest()}) if earlier else model


def read_for_training(log: LogSource, reward: Reward) -> tuple[Log, dict[str, float]]:
    """The log with the reward's columns read as outcomes, and the reward as weights."""
    read = as_log(log, outcomes=reward_weights(reward))
    if not read.has("item_id"):
        raise InputError(
            "A re-ranker needs a row for each item, but the log has no item_id column. Name it "
            "with --column item_id=NAME, or use `train layout`."
        )
    return read, resolve_reward(read, reward)


@dataclass(frozen=True)
class Start:
    """What methods share when they are compared: the position curve and the initial lists."""

    task: Task
    initial_ranker: Trees | None = None
    files: dict[str, bytes] = field(default_factory=dict)


def starting_point(data: Dataset, settings: Settings, run: Run) -> Start:
    task = Task(data, run, _position_curve(data, run) if settings.debias else np.zeros(0))
    if settings.initial_ranker == "log":
        return Start(task)
    task, ranker, saved = rank_initially(task)
    return Start(task, ranker, {ranker.file: saved})


def fit_reranker(
    log: Log, data: Dataset, method: str, settings: Settings, run: Run, start: Start | None = None
) -> Reranker:
    """Fit one method on a log that is already encoded."""
    start = start or starting_point(data, settings, run)
    task = replace(start.task, run=run)
    fitted = METHODS[method].fit(task, settings)
    # Only the leader's trees are kept, so all of a team return its model.
    fitted, files = run.team.gather((fitted, start.files | fitted.files))[0]
    details = Details(
        facts=data.schema.facts,
        recipe=fitted.recipe,
        initial_ranker=start.initial_ranker,
        remembered_since=data.remembered_since,
        counted_until=end_seconds(log),
        position_curve=task.curve.tolist(),
        importances={name: float(share) for name, share in fitted.importances.items()},
    )
    features = {
        name: kind for name, kind in data.schema.columns.kinds.items() if name in log.features
    }
    manifest = Manifest(
        task="rerank",
        method=method,
        settings=msgspec.to_builtins(settings),
        seed=run.seed,
        reward=dict(data.schema.reward),
        options=msgspec.structs.replace(log.options, kinds=log.options.kinds | features),
        columns=data.schema.columns,
        details=msgspec.to_builtins(details),
    )
    files |= pack_schema(data.schema) | pack_memory(data.remember())
    return Reranker(
        manifest, files | common_files(log, data.fingerprints, run.history, run.weights)
    )


def _digest(data: Dataset, run: Run) -> str:
    """Changes with anything that training reads, so that only the same job resumes."""
    digest = xxhash.xxh3_64(msgspec.json.encode(data.schema.columns))
    parts = [part for shard in data.shards for part in (shard.encoded, shard.labels)]
    held = [getattr(part, name) for part in parts for name in part.__dataclass_fields__]
    for array in [*held, *(run.warm_weights[name] for name in sorted(run.warm_weights))]:
        if isinstance(array, np.ndarray):
            digest.update(array.tobytes())
    return digest.hexdigest()


def _position_curve(data: Dataset, run: Run) -> Array:
    """The attention that each slot gets, if randomized pages measure it.

    Otherwise nothing separates it from what the upstream ranker knew, and taking out a guessed
    curve can lose clicks. So position then stays in the prediction.
    """
    counts = sum(
        count_slots(
            shard.encoded.sizes,
            shard.labels.randomized,
            shard.labels.slot,
            np.nan_to_num(shard.encoded.signals[:, 0]),
            np.where(shard.labels.known, shard.labels.engaged, np.nan),
        )
        for shard in data.shards
    )
    curve = estimate_curve(np.array(run.team.gather(counts)).sum(axis=0))
    slots = max(
        run.team.gather(max(int(shard.labels.slot.max(initial=1)) for shard in data.shards))
    )
    return curve.attention(slots) if curve.measured else np.zeros(0)


def _schema_to_keep(earlier: Model, method: str, log: Log, reward: Mapping[str, float]) -> Schema:
    if not isinstance(earlier, Reranker) or earlier.manifest.method != method:
        raise InputError(
            f"A warm start needs a re-ranker trained with {method}, but that model is a "
            f"{earlier.manifest.task} model trained with {earlier.manifest.method}."
        )
    if earlier.reward != reward:
        raise InputError(
            f"A warm start keeps the model's reward, {earlier.reward}. Train afresh to change it."
        )
    if earlier.schema.facts.spans_time and not log.has("timestamp"):
        raise InputError("That model reads timestamps, and this log has none. Train afresh.")
    return earlier.schema


def _carried_over(weights: Mapping[str, Array], old: Schema, new: Schema) -> dict[str, Array]:
    """The weights, with each embedding at its value's new code. New values start as unseen."""
    moves = {
        "item_tokens.table.weight": new.item_vocabulary.codes_in(old.item_vocabulary),
        "context_tokens.table.weight": new.context_vocabulary.codes_in(old.context_vocabulary),
    }
    moved = {
        name: weights[name][codes]
        for end, codes in moves.items()
        for name in weights
        if name.endswith(end)
    }
    return {**weights, **moved}
