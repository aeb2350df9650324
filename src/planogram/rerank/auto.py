"""The default re-ranker: PISDR and boosted trees, each given the share that validates best."""

from collections.abc import Callable

import lightgbm
import numpy as np
from scipy.special import expit

from planogram.arrays import Array
from planogram.bundle.reranker import score_pages
from planogram.bundle.scorers import Expectation, Scorer, Trees
from planogram.rerank.neural import Count
from planogram.rerank.pisdr import PisdrSettings, fit_network
from planogram.rerank.task import Fitted, Method, Task
from planogram.rerank.trees import Rows, boost

_SHARES = np.linspace(0, 1, 21)


class AutoSettings(PisdrSettings, frozen=True, kw_only=True):
    trees: Count = 400  # at most; validation sessions decide when to stop


def fit(task: Task, settings: AutoSettings) -> Fitted:
    network, graph = fit_network(task, settings)
    files, (floor, unit) = {network.file: graph}, task.value_scale
    if not task.run.team.leads:
        return Fitted(Expectation(network, unit, floor), files)

    training, held = Rows.training(task), Rows.validation(task)
    parts = network.open(files, task.data.schema)
    chance = _fit_chance(task, settings, training, held)
    chance_trees = Trees("chance-trees.txt")
    files[chance_trees.file] = chance.model_to_string().encode()
    chance_share = _best_share(
        lambda logits: _click_losses(logits, held),
        _on_validation(task, parts, 0),
        _predict(chance, held.features),
    )
    value_trees, value_share = None, 0.0
    rewards = training.reward[training.engaged]
    if len(rewards) > 100 and np.ptp(rewards):
        value, value_trees = _fit_value(task, settings, training, held), Trees("value-trees.txt")
        files[value_trees.file] = value.model_to_string().encode()
        amounts = task.value(held.reward[held.engaged])
        value_share = _best_share(
            lambda logs: np.exp(logs) - amounts * logs,
            _on_validation(task, parts, 1)[held.engaged],
            _predict(value, held.features[held.engaged]),
        )
    task.run.record("blend", chance_share=chance_share, value_share=value_share)
    recipe = Expectation(network, unit, floor, chance_trees, chance_share, value_trees, value_share)
    return Fitted(recipe, files, training.importances(chance))


def _fit_chance(task: Task, settings: AutoSettings, training: Rows, held: Rows) -> lightgbm.Booster:
    """Trees for the logit of engagement, under the same likelihood as the network's."""
    parameters = _tree_shape(int(training.engaged.sum())) | {"objective": "binary"}
    fitting = training.dataset(label=training.engaged)
    checking = held.dataset(label=held.engaged) if held.engaged.any() else None
    if not len(task.curve):
        return boost(task, "trees", parameters, fitting, checking, settings.trees)

    rate = np.clip(training.engaged.sum() / training.attention.sum(), 1e-6, 0.9)
    start, engaged = float(np.log(rate / (1 - rate))), training.engaged.astype("f4")

    def objective(raw: Array, _: lightgbm.Dataset) -> tuple[Array, Array]:
        appeal = expit(raw.astype("f4") + start)
        chance = appeal * training.attention
        slope = (1 - appeal) / (1 - chance + 1e-6)
        return slope * (chance - engaged), slope * chance * (1 - appeal)

    def metric(raw: Array, _: lightgbm.Dataset) -> tuple[str, float, bool]:
        return "loss", float(_click_losses(raw + start, held).mean()), False

    parameters |= {"objective": objective, "metric": "None"}
    booster = boost(task, "trees", parameters, fitting, checking, settings.trees, metric)
    for leaf in range(booster.dump_model(1)["tree_info"][0]["num_leaves"]):
        booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + start)
    return booster


def _fit_value(task: Task, settings: AutoSettings, training: Rows, held: Rows) -> lightgbm.Booster:
    """Trees for the log of an engaged row's mean reward."""
    fitting, checking = (
        rows.dataset(rows.engaged, label=task.value(rows.reward[rows.engaged]).clip(0))
        for rows in (training, held)
    )
    parameters = _tree_shape(int(training.engaged.sum()) // 10) | {"objective": "poisson"}
    validation = checking if held.engaged.any() else None
    return boost(task, "value trees", parameters, fitting, validation, settings.trees)


def _tree_shape(evidence: int) -> dict[str, object]:
    """Larger trees for more clicks."""
    return {
        "num_leaves": int(np.clip(np.sqrt(evidence) / 10, 4, 63)),
        "learning_rate": 0.05 if evidence < 10_000 else 0.08,
        "min_data_in_leaf": int(np.clip(evidence // 50, 10, 200)),
        "feature_fraction": 0.4,
        "lambda_l2": 20.0,
        "cat_smooth": 50.0,
        "cat_l2": 50.0,
    }


def _click_losses(logits: Array, rows: Rows) -> Array:
    chance = (expit(logits) * rows.attention).clip(1e-9, 1 - 1e-9)
    return np.asarray(-np.log(np.where(rows.engaged, chance, 1 - chance)))


def _best_share(losses: Callable[[Array], Array], network: Array, trees: Array) -> float:
    """The trees' posterior mean share, which stays near a half when validation says little."""
    totals = np.array([losses(network + share * (trees - network)).sum() for share in _SHARES])
    belief = np.exp((totals.min() - totals) / 4)  # tempered: a session's rows are not independent
    return float(belief @ _SHARES / belief.sum())


def _predict(booster: lightgbm.Booster, features: Array) -> Array:
    return np.asarray(booster.predict(features, raw_score=True) if len(features) else [])


def _on_validation(task: Task, parts: Scorer, part: int) -> Array:
    """One of the network's outputs, for the rows of `Rows.validation`."""
    outputs = []
    for shard in task.data.shards:
        scores = score_pages(lambda *pages: parts(*pages)[:, part], shard.encoded, shard.validation)
        rows = shard.rows_of(shard.validation)
        outputs.append(scores[rows[shard.labels.known[rows]]])
    return np.concatenate(outputs)


METHOD = Method(AutoSettings, fit)
