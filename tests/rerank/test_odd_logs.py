"""Logs that are odd but legitimate."""

import numpy as np
import pandas as pd
import pytest

import planogram
from planogram.features.batches import make_batch, plan_batches
from planogram.rerank.dataset import build_dataset


def pages_of(sizes, **columns):
    """One page of each size. An item is clicked when its `x` is high."""
    page = np.arange(len(sizes)).repeat(sizes)
    x = np.random.default_rng(len(page)).random(len(page))
    items = [f"i{n}" for size in sizes for n in range(size)]
    return pd.DataFrame(
        {"page_id": page, "item_id": items, "x": x, "click": 1 * (x > 0.7), **columns}
    )


def scores(model, frame):
    return model.predict(frame)["predicted_score"].to_numpy()


def test_one_item_pages_teach_an_order_for_longer_ones():
    model = planogram.train_reranker(pages_of([1] * 400), settings={"epochs": 1})
    longer = pages_of([20])
    assert np.corrcoef(scores(model, longer), longer["click"])[0, 1] > 0.8


def test_a_log_without_outcomes_does_not_count_as_ignored_items(capsys):
    model = planogram.train_reranker(
        planogram.simulate(100, settings={"items": 24}), method="lambdamart"
    )
    later = planogram.simulate(40, seed=1, settings={"items": 24, "visits": 1}).to_pandas()
    bare = later.drop(columns=["click", "purchase", "revenue", "price"])
    last = bare["session_id"] == bare["session_id"].iloc[-1]
    np.testing.assert_array_equal(scores(model, bare)[last], scores(model, bare[last]))
    assert capsys.readouterr().err.count("which the log lacks: price") == 1


@pytest.mark.parametrize("sizes", [[5] * 15 + [2_000] + [5] * 30, [12] * 1_000])
def test_a_huge_page_or_session_makes_no_huge_batch(sizes):
    log = planogram.read_log(pages_of(sizes, session_id="s"))
    shard = build_dataset(log, {"click": 1.0}).shards[0]
    batches = plan_batches(shard.encoded, shard.training, 512, reach=4)
    assert sorted(np.concatenate(batches)) == list(range(len(sizes)))
    assert max(make_batch(shard.encoded, pages, 4)[1].size for pages in batches) <= 2_000


def test_sentinels_are_missing_values_and_absurd_outcomes_are_refused():
    frame = pages_of([5] * 40)
    frame.loc[::7, "x"], frame.loc[1::7, "x"] = 3.4e38, -3.4e38
    model = planogram.train_reranker(frame, method="pisdr", settings={"epochs": 1})
    emptied = frame.assign(x=frame["x"].where(frame["x"].abs() < 2))
    assert np.isfinite(scores(model, frame)).all()
    np.testing.assert_array_equal(scores(model, frame), scores(model, emptied))
    with pytest.raises(planogram.InputError, match="'click' has a value beyond"):
        model.predict(frame.assign(click=frame["click"] * 1e30))


def test_a_feature_named_like_an_arrival_stays_a_feature():
    frame = pages_of([5] * 40, click_first=np.arange(200) % 3)
    counters = build_dataset(planogram.read_log(frame), {"click": 1.0}).remember().counters
    assert counters.latest(99).sums[:, 0, 2].sum() == frame["click"].sum()


def test_a_penalty_alone_puts_its_items_last():
    frame = pages_of([5] * 150)
    frame["reward"] = -frame.pop("click")
    model = planogram.train_reranker(frame, settings={"epochs": 2})
    assert np.corrcoef(scores(model, frame), frame["reward"])[0, 1] > 0.8


def test_only_the_same_log_resumes_and_a_warm_start_remembers_its_past(tmp_path, capsys):
    def crash(line):
        if line["stage"] == "pisdr":
            raise KeyboardInterrupt

    frame, how = pages_of([5] * 40), {"method": "pisdr", "settings": {"epochs": 1}}
    with pytest.raises(KeyboardInterrupt):
        planogram.train_reranker(frame, checkpoints=tmp_path, callback=crash, **how)
    planogram.train_reranker(frame.assign(x=frame["x"] * 2), checkpoints=tmp_path, **how)
    assert "Resuming" not in capsys.readouterr().err
    earlier = planogram.train_reranker(frame, checkpoints=tmp_path, **how)
    assert "Resuming" in capsys.readouterr().err

    warm = planogram.train_reranker(pages_of([4] * 40), warm_start=earlier, **how)
    assert planogram.evaluate(warm, frame).pages_trained_on == 40
