"""What every layout method must do."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import planogram
from planogram.features.pages import KEPT_PAGES, Pages
from planogram.layout.train import METHODS
from planogram.simulation.layout_shop import LayoutShop

QUICK = {
    "fqi": {"rounds": 2, "trees": 10},
    **{name: {"steps": 30, "width": 16} for name in ("dqn", "cql", "bcq")},
}


def with_users(table):
    frame = table.to_pandas()
    return frame.assign(user_id=frame["session_id"].astype(int) % 7)


@pytest.fixture(scope="module")
def policies():
    log = planogram.read_log(with_users(LayoutShop("mixed").log(500, "blr")))
    return {m: planogram.train_layout(log, method=m, settings=QUICK.get(m)) for m in METHODS}


@pytest.fixture(scope="module")
def fresh():
    return with_users(LayoutShop("mixed").log(150, "uniform", seed=1))


@pytest.fixture(scope="module")
def read(policies):
    """Reads a frame once, and gives every method's choices on it, a column each."""

    def choices(frame):
        log = policies["auto"].read(frame)
        columns = {m: p.predict(log)["predicted_layout"].to_numpy() for m, p in policies.items()}
        return pd.DataFrame(columns, index=frame.index)

    return choices


@pytest.fixture(scope="module")
def chosen(read, fresh):
    return read(fresh)


def test_a_page_sees_neither_its_own_layout_and_outcomes_nor_later_pages(read, fresh, chosen):
    latest = fresh.groupby("user_id").nth(25)
    known = fresh[
        fresh["timestamp"] <= fresh["user_id"].map(latest.set_index("user_id")["timestamp"])
    ]
    changed = known.copy()
    changed.loc[latest.index, ["layout", "propensity", "revenue"]] = [None, None, 500.0]
    assert read(changed).equals(chosen.loc[known.index])


def test_earlier_layouts_matter_to_the_methods_that_plan(read, fresh, chosen):
    changed = fresh.assign(layout=fresh["allowed_layouts"].str[0])
    moved = (read(changed) != chosen).any()
    assert set(moved.index[moved]) == set(METHODS) - {"blr", "random"}


def test_row_and_column_order_do_not_matter(read, fresh, chosen):
    shuffled = fresh.sample(frac=1, random_state=0)[fresh.columns[::-1]]
    assert read(shuffled).sort_index().equals(chosen)


def test_only_allowed_layouts_are_chosen(fresh, chosen):
    for allowed, picks in zip(fresh["allowed_layouts"], chosen.to_numpy(), strict=True):
        assert set(picks) <= set(allowed)


def test_unseen_and_missing_values_are_scored(read, fresh):
    odd = fresh.head(3).drop(columns=["device", "revenue"])
    odd = odd.assign(location="Mars", basket_value=[np.nan, np.inf, 1e30], layout="new")
    odd["allowed_layouts"] = [["new", "grid"], ["new", "newer"], ["new", "grid", "list"]]
    picks = read(odd)
    assert set(picks.iloc[0]) == {"grid"}
    assert set(picks.iloc[1]) == {"new"}
    assert set(picks.iloc[2]) <= {"grid", "list"}


def test_the_kept_pages_of_one_owner_give_the_same_choice(policies, fresh, chosen):
    (shard,) = policies["auto"].read(fresh).shards()
    pages = Pages.from_shard(shard, policies["auto"].columns)
    rows, owner = shard["_row"].to_numpy(), pages.pages["owner"]
    assert np.count_nonzero(owner == owner[0]) > KEPT_PAGES
    for at in range(0, 140, 3):
        kept = pages.take(np.flatnonzero(owner[: at + 1] == owner[at])[-KEPT_PAGES:])
        allowed = list(fresh["allowed_layouts"][rows[at]])
        served = {m: policy.choose_last(kept, allowed) for m, policy in policies.items()}
        assert served == chosen.loc[rows[at]].to_dict()


def test_a_new_process_predicts_the_same_without_torch(policies, fresh, chosen, tmp_path):
    fresh.to_parquet(tmp_path / "log.parquet")
    for method, policy in policies.items():
        policy.save(tmp_path / method)
    script = """
import sys, planogram
for method in sys.argv[1:]:
    print(*planogram.load(method).predict("log.parquet")["predicted_layout"].to_pylist())
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script, *METHODS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [" ".join(chosen[method]) for method in METHODS]


@pytest.mark.parametrize("method", ["auto", "dqn", "fqi"])
def test_training_does_not_depend_on_row_order(policies, method):
    shuffled = with_users(LayoutShop("mixed").log(500, "blr")).sample(frac=1, random_state=0)
    again = planogram.train_layout(shuffled, method=method, settings=QUICK.get(method))
    assert again.files == policies[method].files


@pytest.mark.parametrize("method", METHODS)
def test_a_tiny_log_trains(method):
    log = pa.table({"layout": [0, 2, 3, 0], "click": [1, 0, 0, 0]})
    policy = planogram.train_layout(log, method=method, settings=QUICK.get(method))
    assert set(policy.predict(log)["predicted_layout"].to_pylist()) <= {"0", "2", "3"}
