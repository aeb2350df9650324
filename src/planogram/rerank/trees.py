"""What tree models share: the table of rows, and boosting with early stopping."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from planogram.arrays import Array, offsets_of
from planogram.features.tables import TreeTable
from planogram.progress import progress
from planogram.rerank.dataset import Shard
from planogram.rerank.task import Task
from planogram.threads import usable_cores

MAX_ROWS = 2_000_000  # trees train on a sample of pages beyond this
_MAX_TABLE_BYTES = 600 << 20
_PAGES_AT_ONCE = 2_000


@dataclass(frozen=True)
class Rows:
    """The rows with a known label of some pages, flat."""

    features: Array  # [row, feature]
    engaged: Array
    reward: Array
    attention: Array
    owners: Array
    sizes: Array  # [page]
    names: list[str]
    n_categories: int

    @classmethod
    def of(cls, task: Task, pages: Sequence[Array]) -> "Rows":
        """`pages` has the indexes of some pages for each shard."""
        table, shards = TreeTable(task.data.schema), task.data.shards
        names = table.names(shards[0].encoded)
        pieces = [
            (shard, chosen[start : start + _PAGES_AT_ONCE])
            for shard, chosen in zip(shards, pages, strict=True)
            for start in range(0, len(chosen) + 1, _PAGES_AT_ONCE)
        ]
        labels = [_labels(task, shard, piece) for shard, piece in pieces]
        offsets = offsets_of(np.array([len(piece[0]) for piece in labels]))
        features = np.empty((offsets[-1], len(names)), "f4")
        for (shard, piece), start, stop in zip(pieces, offsets, offsets[1:], strict=False):
            features[start:stop] = table(shard.encoded, piece)[
                shard.labels.known[shard.rows_of(piece)]
            ]
        engaged, reward, attention, owners, sizes = map(np.concatenate, zip(*labels, strict=True))
        return cls(features, engaged, reward, attention, owners, sizes, names, table.n_categories)

    @classmethod
    def training(cls, task: Task) -> "Rows":
        shards = task.data.shards
        width = len(TreeTable(task.data.schema).names(shards[0].encoded))
        rows = sum(shard.encoded.sizes[shard.training].sum() for shard in shards)
        share = min(MAX_ROWS, _MAX_TABLE_BYTES // (4 * width)) / rows
        rng = np.random.default_rng(task.run.seed)
        return cls.of(task, [s.training[rng.random(len(s.training)) < share] for s in shards])

    @classmethod
    def validation(cls, task: Task) -> "Rows":
        return cls.of(task, [shard.validation for shard in task.data.shards])

    def dataset(self, rows: Array | slice = slice(None), **fields: Any) -> lightgbm.Dataset:
        categories = list(range(self.n_categories))
        return lightgbm.Dataset(self.features[rows], categorical_feature=categories, **fields)

    def importances(self, booster: lightgbm.Booster) -> dict[str, float]:
        gains = booster.feature_importance("gain")
        return {
            self.names[at]: gains[at] / gains.sum() for at in np.argsort(-gains) if gains[at] > 0
        }


def boost(
    task: Task,
    stage: str,
    parameters: dict[str, Any],
    training: lightgbm.Dataset,
    validation: lightgbm.Dataset | None,
    rounds: int,
    metric: Callable[[Array, lightgbm.Dataset], tuple[str, float, bool]] | None = None,
) -> lightgbm.Booster:
    """Add up to `rounds` trees, and keep as many as validate best."""
    shared = {
        "num_threads": usable_cores(),
        "seed": task.run.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
        "max_bin": 63,
        "bin_construct_sample_cnt": 50_000,
    }
    history: dict[str, dict[str, list[Any]]] = {}
    with progress(f"Training {stage}", rounds) as advance:
        callbacks: list[Callable[..., Any]] = [lambda _: advance()]
        if validation is not None:
            validation.set_reference(training)
            callbacks += [
                lightgbm.early_stopping(30, verbose=False),
                lightgbm.record_evaluation(history),
            ]
        booster = lightgbm.train(
            shared | parameters,
            training,
            rounds if validation is not None else min(rounds, 50),
            valid_sets=None if validation is None else [validation],
            feval=metric,
            callbacks=callbacks,
        )
    for name, scores in history.get("valid_0", {}).items():
        sign = 1 if name.startswith("ndcg") else -1  # records read higher for better
        for step in range(0, len(scores), 10):
            task.run.record(stage, step=step + 1, validation=sign * float(scores[step]))
    return booster


def _labels(task: Task, shard: Shard, pages: Array) -> tuple[Array, ...]:
    labels, rows = shard.labels, shard.rows_of(pages)
    known = labels.known[rows]
    page = np.arange(len(pages)).repeat(shard.encoded.sizes[pages])[known]
    rows = rows[known]
    attention = task.attention(labels.slot[rows])
    sizes = np.bincount(page, minlength=len(pages))
    return labels.engaged[rows], labels.reward[rows], attention, shard.owners[pages][page], sizes
