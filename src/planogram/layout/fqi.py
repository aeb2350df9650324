"""Fitted Q iteration on boosted trees."""

from typing import Annotated

import lightgbm
import msgspec
import numpy as np

from planogram.bundle.layout_scorers import TREES, tree_values
from planogram.evaluation.layout.steps import Steps
from planogram.layout.method import Count, Fitted, Method, Settings, Share, learnable
from planogram.progress import progress
from planogram.threads import usable_cores
from planogram.training.run import Run

_TREE_PAGES = 200_000


class FqiSettings(Settings, frozen=True):
    rounds: Count = 6  # how many pages ahead it looks; 1 is a bandit on the page's own reward
    discount: Share = 1.0
    trees: Count = 50
    leaves: Annotated[int, msgspec.Meta(ge=2, le=4096)] = 15
    learning_rate: Annotated[float, msgspec.Meta(gt=0)] = 0.1


def fit_fqi(steps: Steps, settings: FqiSettings, run: Run) -> Fitted:
    at = np.sort(np.random.default_rng(run.seed).permutation(learnable(steps))[:_TREE_PAGES])
    features = np.array(steps.state[:, at].T, order="C")
    features[:, 0] = steps.layout[at]
    parameters = {
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": int(np.clip(len(at) // 400, 10, 400)),
        "max_bin": 31,
        "min_data_per_group": 10,
        "max_cat_to_onehot": 8,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": usable_cores(),
        "seed": run.seed,
        "verbosity": -1,
    }
    goes_on, target = steps.goes_on[at], steps.reward[at]
    following = at[goes_on] + 1
    data = lightgbm.Dataset(features, target, categorical_feature=[0], params=parameters)
    rounds = min(settings.rounds, steps.number.max() + 1)
    with progress("Training fqi", rounds) as advance:
        for number in range(1, rounds + 1):
            trees = lightgbm.train(parameters, data.set_label(target), settings.trees)
            run.record("fqi", step=number, mean_target=float(target.mean()))
            advance()
            if number < rounds and len(following):
                q = tree_values(
                    trees, steps.state[:, following], len(steps.allowed), usable_cores()
                )
                target = steps.reward[at]
                best = np.where(steps.allowed[:, following], q, -np.inf).max(0)
                target[goes_on] += settings.discount * best
    return Fitted("trees", {TREES: trees.model_to_string().encode()})


FQI = Method(FqiSettings, fit_fqi)
