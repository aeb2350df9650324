from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import pytrec_eval

from planogram import InputError, ranking_metrics
from planogram.evaluation.ranking_scores import page_metrics


def ragged_frame(seed, pages=300):
    rng = np.random.default_rng(seed)
    page = np.arange(pages).repeat(rng.integers(1, 25, pages))
    return pd.DataFrame(
        {
            "page_id": [f"p{number}" for number in page],
            "item_id": [f"i{number}" for number in range(len(page))],
            "predicted_score": rng.permutation(len(page)) / 8,
            "click": rng.choice(4, len(page), p=[0.8, 0.12, 0.05, 0.03]),
        }
    )


def test_agrees_with_trec_eval_on_graded_ragged_shuffled_pages():
    frame = ragged_frame(0)
    clicked = [(key, rows) for key, rows in frame.groupby("page_id") if rows.click.any()]
    judged, run = (
        {key: rows.set_index("item_id")[column].to_dict() for key, rows in clicked}
        for column in ("click", "predicted_score")
    )
    oracle = pytrec_eval.RelevanceEvaluator(judged, {"ndcg_cut.1,5,30", "map_cut.1,5,30"})
    expected = pd.DataFrame(oracle.evaluate(run)).mean(axis=1)

    found = ranking_metrics(frame.sample(frac=1, random_state=0), k=(1, 5, 30))

    for name, value in expected.items():
        assert found[name.replace("_cut_", "@")] == pytest.approx(value, abs=1e-9)
    assert found["pages_without_click"] == 300 - len(clicked) > 0


@pytest.mark.parametrize(("convention", "precision"), [("trec", 1 / 6), ("librerank", 0.5)])
def test_known_answer_in_each_convention(convention, precision):
    page = {"page_id": [1] * 5, "predicted_score": [5, 4, 3, 2, 1], "click": [0, 1, 0, 1, 1]}
    found = ranking_metrics(pa.table(page), k=3, convention=convention)
    assert found["map@3"] == pytest.approx(precision)
    assert found["ndcg@3"] == pytest.approx(0.296082, abs=1e-6)
    assert found["auc"] == pytest.approx(1 / 6)


def test_a_clickless_page_is_left_out_or_zero_but_never_one():
    pages = {"page_id": [1, 1, 2, 2], "predicted_score": [2, 1, 2, 1], "click": [1, 0, 0, None]}
    assert ranking_metrics(pa.table(pages))["ndcg@3"] == 1
    assert ranking_metrics(pa.table(pages), convention="librerank")["ndcg@3"] == 0.5


@pytest.mark.parametrize("convention", ["trec", "librerank"])
@pytest.mark.parametrize("seed", range(12))
def test_ties_score_the_mean_over_every_way_to_break_them(seed, convention):
    rng = np.random.default_rng(seed)
    scores, labels = rng.integers(0, 3, 6).astype(float), rng.choice([0, 0, 1, 2], 6)
    nudges = np.array(list(permutations(range(6)))) / 10
    broken = page_metrics(
        (scores + nudges).ravel(), np.tile(labels, 720), np.arange(721) * 6, (2, 3, 5), convention
    )
    tied = page_metrics(scores, labels, np.array([0, 6]), (2, 3, 5), convention)
    for name, values in broken.items():
        np.testing.assert_allclose(tied[name], values.mean(), atol=1e-12)


def test_empty_and_one_item_pages_do_not_disturb_their_neighbours():
    found = page_metrics(np.array([1.0, 1, 2]), np.array([1, 1, 0]), np.array([0, 0, 1, 3, 3]))
    np.testing.assert_allclose(found["map@3"], [np.nan, 1, 0.5, np.nan])


def test_every_kind_of_frame_gives_the_same_answer():
    frame = ragged_frame(1)
    expected = ranking_metrics(frame)
    others = pl.from_pandas(frame), pa.table(frame), frame.astype({"page_id": "category"})
    assert [ranking_metrics(other) for other in others] == [expected] * 3


def test_pages_of_different_sessions_stay_apart_and_unshown_items_are_no_misses():
    rows = {
        "session_id": ["a", "a", "b", "b"],
        "page_id": [1, 1, 1, 1],
        "predicted_score": [4, 3, 2, 1],
        "click": [1, 0, 0, 1],
        "shown": [True, True, False, True],
    }
    found = ranking_metrics(pa.table(rows))
    assert (found["pages"], found["ndcg@3"]) == (2, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "missing"}, "no column 'missing'"),
        ({"label": "item_id"}, "must hold numbers"),
        ({"score": "gaps"}, "empty on 1 rows"),
        ({"k": 0}, "at least 1"),
        ({"convention": "other"}, "Unknown convention"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    frame = ragged_frame(2, pages=3)
    frame["gaps"] = frame.predicted_score.shift()
    with pytest.raises(InputError, match=message):
        ranking_metrics(frame, **options)
