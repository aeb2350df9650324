"""LambdaMART (Burges, 2010): boosted trees on pairwise gradients weighted by the change in NDCG."""

from dataclasses import replace

import lightgbm
import numpy as np

from planogram.arrays import Array, offsets_of
from planogram.bundle.reranker import score_pages
from planogram.bundle.scorers import Trees
from planogram.rerank.neural import Count, Positive
from planogram.rerank.task import Fitted, Method, Settings, Task
from planogram.rerank.trees import Rows, boost

_MAX_GRADES = 30
_FOLDS = 3


class LambdaMartSettings(Settings, frozen=True, kw_only=True):
    trees: Count = 500  # at most; validation sessions decide when to stop
    leaves: Count = 31
    learning_rate: Positive = 0.05


def fit(task: Task, settings: LambdaMartSettings) -> Fitted:
    training = Rows.training(task)
    booster = _boost(task, "lambdamart", settings, training, Rows.validation(task))
    files = {"lambdamart.txt": booster.model_to_string().encode()}
    return Fitted(Trees("lambdamart.txt"), files, training.importances(booster))


def rank_initially(task: Task) -> tuple[Task, Trees, bytes]:
    """The task with LambdaMART's order in place of the log's, and the ranker for new pages.

    Each training page is ordered by trees that never saw its owner; else the re-ranker would learn
    to trust the order more than it deserves on new pages.
    """
    settings, recipe = LambdaMartSettings(), Trees("initial-ranker.txt")
    shards, training, validation = task.data.shards, Rows.training(task), Rows.validation(task)
    scores = [np.zeros(len(shard.encoded.signals)) for shard in shards]
    for fold in [*range(_FOLDS), None]:
        kept = None if fold is None else training.owners % _FOLDS != fold
        booster = _boost(task, "initial ranker", settings, training, validation, kept)
        saved = booster.model_to_string().encode()
        scorer = recipe.open({recipe.file: saved}, task.data.schema)
        for shard, into in zip(shards, scores, strict=True):
            in_fold = shard.training[shard.owners[shard.training] % _FOLDS == fold]
            into += score_pages(
                scorer, shard.encoded, shard.validation if fold is None else in_fold
            )
    ordered = [
        replace(shard, encoded=shard.encoded.with_initial_order(score))
        for shard, score in zip(shards, scores, strict=True)
    ]
    return replace(task, data=replace(task.data, shards=ordered)), recipe, saved


def _boost(
    task: Task,
    stage: str,
    settings: LambdaMartSettings,
    training: Rows,
    validation: Rows,
    kept: Array | None = None,
) -> lightgbm.Booster:
    # LightGBM takes whole grades, each with its gain.
    rewards = np.unique(training.reward[training.reward > 0])
    gains = np.append(
        0,
        rewards[np.unique(np.linspace(0, len(rewards) - 1, _MAX_GRADES).astype(int))]
        if len(rewards)
        else 1,
    )

    def dataset(rows: Rows, kept: Array | None) -> lightgbm.Dataset:
        grades = (gains.searchsorted(rows.reward, "right") - 1).clip(0)
        # Weighting a clicked row by its inverse attention is as near as lambdarank comes to IPS.
        weights = np.where(rows.engaged, 1 / rows.attention.clip(0.1), 1)
        if kept is None or not kept.any():
            return rows.dataset(label=grades, weight=weights, group=rows.sizes)
        sizes = rows.sizes[kept[offsets_of(rows.sizes)[:-1]]]
        return rows.dataset(kept, label=grades[kept], weight=weights[kept], group=sizes)

    parameters = {
        "objective": "lambdarank",
        "label_gain": gains.tolist(),
        "eval_at": [10],
        "num_leaves": max(settings.leaves, 2),
        "learning_rate": settings.learning_rate,
        "min_data_in_leaf": int(np.clip(len(training.reward) // 200, 5, 100)),
        "feature_fraction": 0.6,
    }
    held_out = dataset(validation, None) if validation.engaged.any() else None
    return boost(task, stage, parameters, dataset(training, kept), held_out, settings.trees)


METHOD = Method(LambdaMartSettings, fit)
