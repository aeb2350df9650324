"""Would a model, or a table of any model's predictions, beat what a log shows?"""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from planogram.bundle.archive import MANIFEST, is_bundle
from planogram.bundle.layout_policy import LayoutPolicy
from planogram.bundle.loading import load
from planogram.bundle.model import Model
from planogram.errors import InputError
from planogram.evaluation.ranking import ScoredShard, judge_rankings
from planogram.evaluation.ranking_table import ORDER_COLUMNS, scored_shards
from planogram.evaluation.result import Evaluation
from planogram.features.columns import NO_COLUMNS
from planogram.features.pages import Pages
from planogram.logs.log import Log
from planogram.logs.names import find
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward, resolve_reward, reward_weights
from planogram.logs.sources import Source, open_source

Task = Literal["rerank", "layout"]
_PREDICTED = {"rerank": ORDER_COLUMNS, "layout": ("predicted_layout",)}


def evaluate(
    model: Model | LogSource,
    log: LogSource,
    *,
    reward: Reward = None,
    by: str | Sequence[str] = (),
    task: Task | None = None,
    curve_log: Log | None = None,
) -> Evaluation:
    """Judge `model` against the choices that `log` records.

    `model` is a trained model, the path of a saved one, or a table like `predict`'s. `reward`
    defaults to the model's own, or the log's. `by` names columns to break the lift down by. `task`
    says which decision to judge when a table predicts both. `curve_log` is more of the same shop's
    pages, such as the training split, used only to measure the position curve more exactly.
    """
    model, by = open_model(model), [by] if isinstance(by, str) else list(by)
    if isinstance(model, Model):
        if task not in (None, model.manifest.task):
            raise InputError(
                f"This is a {model.manifest.task} model, so the task cannot be {task}."
            )
        outcomes = reward_weights(reward)
        read = as_log(log, model.manifest.options, outcomes=outcomes, **model.side_tables)
        weights = resolve_reward(read, reward or model.reward)
        if isinstance(model, LayoutPolicy):
            return _judge_layouts(read, model, weights, by)
        shards: Iterable[ScoredShard] = (
            ScoredShard(shard, predicted, model.trained_on(Pages.from_shard(shard, NO_COLUMNS)))
            for shard, predicted in model.predict_shards(read)
        )
    else:
        read = as_log(log, outcomes=reward_weights(reward))
        weights, origin = resolve_reward(read, reward), read.contents.source
        table = open_source(model, origin.format, origin.database, "table of predictions")
        if _task_of(table, task) == "layout":
            return _judge_layouts(read, table, weights, by)
        shards = scored_shards(read, table)
    return judge_rankings(shards, weights, by, curve_log.shards() if curve_log else ())


def open_model(model: Model | LogSource) -> Model | LogSource:
    """Load `model` if it is the path of a saved one."""
    if isinstance(model, str | os.PathLike) and is_bundle(Path(model)):
        return load(Path(model))
    return model


def _judge_layouts(
    log: Log, policy: LayoutPolicy | Source, weights: dict[str, float], by: list[str]
) -> Evaluation:
    # Its regressions are slow to import, and rankings need none of them.
    from planogram.evaluation.layout.judge import judge_layouts

    return judge_layouts(log, policy, reward=weights, by=by)


def _task_of(table: Source, task: Task | None) -> str:
    wanted = {name: columns for name, columns in _PREDICTED.items() if task in (None, name)}
    found = [
        name for name, columns in wanted.items() if any(find(c, table.fields) for c in columns)
    ]
    if not found:
        columns = " or ".join(column for columns in wanted.values() for column in columns)
        raise InputError(
            f"{table.label} is neither a saved model (it has no {MANIFEST}) nor a table of "
            f"predictions (it has no {columns} column). The model comes first, then the log."
        )
    if len(found) > 1:
        raise InputError(
            f"{table.label} predicts both an order and a layout, and a verdict holds one of them "
            "fixed. Choose with --task rerank or --task layout."
        )
    return found[0]
