"""What every re-ranking method promises. A new method joins by being in METHODS."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import planogram
from planogram.features.counters import Counters
from planogram.features.pages import Pages
from planogram.rerank.methods import METHODS

SHOP = {"short_pages": 0.3, "unshown": 2, "visits": 2, "randomized": 0.3, "items": 60}
VARIANTS = {name: (name, {}) for name in METHODS} | {
    "pisdr, two layers": ("pisdr", {"layers": 2, "window": 3}),
    "pisdr, the paper's protocol": ("pisdr", {"initial_ranker": "lambdamart"}),
}


def shop_log(sessions, seed):
    return planogram.simulate(sessions, seed=seed, settings=SHOP).to_pandas()


def scores(model, frame):
    return model.predict(frame)["predicted_score"].to_numpy()


@pytest.fixture(scope="module")
def training():
    return shop_log(120, seed=1)


@pytest.fixture(scope="module")
def models(training):
    log, trained = planogram.read_log(training), {}
    for name, (method, settings) in VARIANTS.items():
        brief = {"epochs": 1} if "epochs" in METHODS[method].settings.__struct_fields__ else {}
        reward = {"click": 1, "purchase": 3}
        trained[name] = planogram.train_reranker(
            log, method=method, reward=reward, settings=brief | settings
        )
    return trained


@pytest.fixture(params=VARIANTS)
def model(request, models):
    return models[request.param]


@pytest.fixture(scope="module")
def frame():
    return shop_log(25, seed=2)


@pytest.fixture(scope="module")
def cut(frame):
    """The time of a page that has earlier and later ones in its session."""
    pages = frame.drop_duplicates("page_id").sort_values("timestamp")
    sessions = pages.groupby("session_id")
    inner = pages[(sessions.cumcount() >= 2) & (sessions.cumcount(ascending=False) >= 1)]
    return inner["timestamp"].iloc[len(inner) // 2]


def flipped(frame, rows):
    frame = frame.copy()
    frame.loc[rows, "click"] = 1 - frame.loc[rows, "click"].fillna(0)
    frame.loc[rows, "purchase"] = frame.loc[rows, "click"]
    return frame


def test_a_page_sees_neither_its_own_outcomes_and_slots_nor_later_pages(model, frame, cut):
    changed = flipped(frame, frame["timestamp"] >= cut)
    own, later = frame["timestamp"] == cut, frame["timestamp"] > cut
    changed.loc[own, "position"] = changed.loc[own, "position"].to_numpy()[::-1]
    changed.loc[own, "shown"] = changed.loc[own, "shown"].to_numpy()[::-1]
    changed.loc[later, "price"] *= 3
    changed.loc[later, "item_id"] += "x"
    before, after = scores(model, frame), scores(model, changed)
    np.testing.assert_allclose(after[~later], before[~later], atol=1e-5)
    np.testing.assert_allclose(scores(model, frame[~later]), before[~later], atol=1e-5)
    assert not np.allclose(after[later], before[later])


def test_earlier_clicks_move_the_scores(model, frame, cut):
    earlier = frame["timestamp"] < cut
    changed = scores(model, flipped(frame, earlier))
    assert not np.allclose(changed[~earlier], scores(model, frame)[~earlier], atol=1e-7)


def test_row_and_column_order_change_nothing(model, frame):
    shuffled = frame.sample(frac=1, random_state=0)[frame.columns[::-1]]
    np.testing.assert_array_equal(scores(model, shuffled), scores(model, frame)[shuffled.index])


def test_any_page_size_scores_the_same_alone_as_among_others(model, frame):
    rows = frame.drop(columns=["timestamp", "user_id", "position", "initial_position"])
    sizes = (1, 2, 50, 300)
    pages = [
        rows.sample(size, replace=True, random_state=size).assign(
            session_id="one", page_id=str(size), item_id=[f"i{n}" for n in range(size)],
            randomized=False, shown=True,
        )
        for size in sizes
    ]  # fmt: skip
    log = model.read(pd.concat(pages))
    together = model.predict(log).to_pandas()
    session = Pages.from_shard(next(log.shards()), model.columns)
    for count, size in enumerate(sizes, start=1):
        page = together[together["page_id"] == str(size)]
        assert sorted(page["predicted_position"]) == list(range(1, size + 1))
        assert page.sort_values("predicted_position")["predicted_score"].is_monotonic_decreasing
        alone = model.score_last(
            session.between(0, count), Counters.empty(len(model.columns.outcomes))
        )
        np.testing.assert_allclose(alone, page["predicted_score"], atol=1e-5)


def test_missing_columns_and_unseen_values_are_scored(model, frame):
    bare = frame[["session_id", "page_id", "item_id"]].assign(category="never seen", price=np.nan)
    assert np.isfinite(scores(model, bare)).all()


def test_the_training_pages_are_not_counted_twice(model, training, frame):
    both = scores(model, pd.concat([training, frame]))
    np.testing.assert_allclose(both[len(training) :], scores(model, frame), atol=1e-5)


def test_a_new_process_gives_the_same_scores_without_torch(models, frame, tmp_path):
    frame.to_parquet(tmp_path / "log.parquet")
    for name, model in models.items():
        model.save(tmp_path / name)
    program = """
import json, sys, planogram
scores = [planogram.load(name).predict("log.parquet")["predicted_score"] for name in sys.argv[1:]]
assert "torch" not in sys.modules
print(json.dumps([column.to_pylist() for column in scores]))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, *models], cwd=tmp_path)
    for model, loaded in zip(models.values(), json.loads(printed), strict=True):
        np.testing.assert_array_equal(loaded, scores(model, frame))
