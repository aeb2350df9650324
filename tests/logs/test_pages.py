"""Pages, sessions, owners, shards and splits."""

import gc
import re
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from planogram import InputError, read_log
from planogram.logs import limits, sorted_rows, sources
from planogram.logs.options import ReadOptions
from planogram.logs.reading import as_log
from planogram.logs.rewards import resolve_reward


def test_slots_and_upstream_order(contents):
    read = contents(
        pd.DataFrame(
            [
                ("gaps", "a", 8, None, False, True),
                ("gaps", "b", 0, None, False, True),
                ("gaps", "c", -1, None, False, False),
                ("ranked", "a", 1, 30, True, True),
                ("ranked", None, None, None, True, True),
                ("ranked", "b", 2, 10, True, True),
                ("shuffled", "b", 1, None, True, True),
                ("shuffled", "a", 2, None, True, True),
            ],
            columns=["page_id", "item_id", "position", "initial_position", "randomized", "shown"],
        )
    )
    assert "".join(read.item_id.fillna("-")) == "bac" + "ba-" + "ab"
    assert list(read.position) == [1, 2, 0, 2, 1, 0, 2, 1]
    assert list(read.initial_position) == [1, 2, 0, 1, 2, 0, 0, 0]
    assert list(np.flatnonzero(read._first)) == [0, 3, 6]


def test_a_pause_of_over_half_an_hour_ends_a_session(contents):
    minutes = np.array([0, 30, 61, 62, 5, 6])
    users = ["a", "a", "a", "a", None, "null"]
    read = contents(
        pd.DataFrame({"user_id": users, "timestamp": 1.7e9 + 60 * minutes, "layout": "x"})
    )
    assert list(pd.factorize(read.sort_values("_row").session_id)[0]) == [0, 0, 1, 1, 2, 3]


def test_a_later_login_does_not_change_a_sessions_owner(contents):
    frame = pd.DataFrame({"session_id": "s", "user_id": [None, "ann"], "timestamp": [1, 2]})
    assert set(contents(frame)._owner) == {"s:s"}
    assert set(contents(frame.assign(timestamp=[2, 1]))._owner) == {"u:ann"}


def test_ids_need_only_be_unique_within_a_user_or_session(items):
    session = items.session_id.str[1:].astype(int)
    counted = items.assign(session_id=session // 25, page_id=items.page_id.str[-1])
    log = read_log(counted)
    assert (log.n_sessions, log.n_pages) == (40, 80)


def test_pages_of_one_instant_go_by_number(contents):
    frame = pd.DataFrame({"session_id": "s", "page_id": [10, 2, 1], "timestamp": 1_700_000_000})
    assert list(contents(frame).page_id) == ["1", "2", "10"]


@pytest.mark.parametrize("large", [False, True])
def test_shards_partition_the_log_by_owner(items, contents, large, monkeypatch, tmp_path):
    expected = contents(items)
    if large:
        monkeypatch.setattr(sources, "_LARGE_BYTES", 0)
    items[:100].to_parquet(tmp_path / "part-2.parquet")
    items[100:].to_parquet(tmp_path / "part-10.parquet")
    log = read_log(tmp_path)
    ranks = [list(log.shards(100, part=(rank, 2))) for rank in (0, 1)]
    shards = [shard for pair in zip(*ranks, strict=True) for shard in pair]
    assert sum(len(shard["_owner"].unique()) for shard in shards) == 25
    pd.testing.assert_frame_equal(pa.concat_tables(shards).to_pandas(), expected)


@pytest.fixture
def scanned(items, monkeypatch, tmp_path):
    """A Parquet file that is read as one of many rows is: in place, its row group in two halves."""
    monkeypatch.setattr("planogram.logs.parts._STAGED_ROWS", 0)
    monkeypatch.setattr("planogram.logs.database.usable_cores", lambda: 2)
    items.to_parquet(tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def test_a_log_keeps_its_order_and_outlives_its_file(items, contents, scanned):
    log = read_log(scanned)
    scanned.write_bytes(b"")
    pd.testing.assert_frame_equal(contents(log), contents(items))
    assert log.to_arrow()["price"].to_pylist() == list(items.price)


@pytest.mark.parametrize("column", ["page_id", "price"])
def test_damage_inside_a_file_is_blamed_on_it(scanned, column):
    chunk = (
        pq.read_metadata(scanned).row_group(0).column(pq.read_schema(scanned).names.index(column))
    )
    with scanned.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * 40)
    with pytest.raises(InputError, match=r"Cannot read .*log\.parquet"):
        next(read_log(scanned).shards())


def test_a_part_reads_the_same_before_and_after_the_whole_is_sorted(items):
    log = read_log(items)
    before = pa.concat_tables(log.split()[1].shards(20))
    assert len(next(log.shards())) == len(items)
    assert pa.concat_tables(log.split()[1].shards(20)).equals(before)


def test_a_split_is_by_time_when_there_is_enough(items):
    train, test = read_log(items).split(test=0.25)
    assert set(test.to_arrow()["session_id"].to_pylist()) == {f"s{n}" for n in range(30, 40)}
    assert (train.n_rows, train.observed_until) == (240, test.end_time)


def test_otherwise_it_is_a_seeded_draw(items):
    log = read_log(items.assign(timestamp=0))
    drawn = [
        set(log.split(seed=seed)[1].to_arrow()["session_id"].to_pylist()) for seed in (0, 0, 1)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert len(drawn[2]) == 8


def test_a_sample_holds_whole_owners(items, contents):
    sample = contents(read_log(items).sample(100))
    assert 100 <= len(sample) < 116
    assert len(sample) == items.user_id.isin(sample.user_id).sum()


@pytest.mark.parametrize("large_bytes", [0, 1 << 30])
def test_shards_merge_pages_that_lie_in_many_runs(items, monkeypatch, large_bytes):
    monkeypatch.setattr(sorted_rows, "STREAMED_ROWS", 7)
    monkeypatch.setattr(sources, "_LARGE_BYTES", large_bytes)
    upstream = np.random.default_rng(0).choice([0.5, 1, 2, np.nan], len(items))
    items = items.assign(initial_position=upstream)
    items.loc[items.position == 1, "initial_position"] = 1
    items = items.sample(frac=1, random_state=0, ignore_index=True)
    log = read_log(items)
    for part in (log, *log.split()):
        rows = pa.concat_tables(part.shards(50)).to_pandas()
        expected = items[items.session_id.isin(rows.session_id)].sort_values(
            ["user_id", "timestamp", "initial_position", "item_id"]
        )
        assert len(rows) == part.n_rows
        assert list(rows["_row"]) == list(expected.index)


def test_attached_columns_follow_their_rows(items):
    shuffled = items.sample(frac=1, random_state=0)
    test = read_log(shuffled).split()[1]
    doubled = (
        pa.table({"_row": shard["_row"], "twice": 2 * shard["price"].to_numpy()})
        for shard in test.shards(20)
    )
    result = test.attach(doubled).read_all().to_pandas()
    assert list(result.twice) == list(
        2 * shuffled[shuffled.session_id.isin(result.session_id)].price
    )


def test_scratch_files_go_with_the_log(items, monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "_LARGE_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    log = read_log(items)
    assert list(tmp_path.rglob("*.duckdb"))
    del log
    gc.collect()
    assert not list(tmp_path.iterdir())


def changed(frame, row, **values):
    frame = frame.astype(dict.fromkeys(values, object))
    frame.loc[row, list(values)] = list(values.values())
    return frame


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: pd.concat([f, f[5:6]]), "more than once (rows 6, 321; 1 duplicate"),
        (lambda f: changed(f, 1, position=1), "several items at position 1 (rows 1, 2)"),
        (lambda f: changed(f, 2, page_id=None), "'page_id' is empty on row 3"),
        (lambda f: changed(f, 2, timestamp=None), "'timestamp' is empty on row 3"),
        (lambda f: changed(f, 2, click=np.inf), "infinite on row 3"),
        (lambda f: f.assign(layout=f.position), "disagree on 'layout'"),
        (lambda f: f.rename(columns={"page_id": "request_id"}), "--column page_id=request_id"),
        (lambda f: f.drop(columns="position").sort_values("click"), "sorts each page by 'click'"),
        (lambda f: f.assign(click=f.position <= 2), "'position' just sorts each page"),
    ],
)
def test_a_fault_is_refused_by_name(items, spoil, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_log(spoil(items))


def test_a_layout_that_was_not_allowed_is_refused(layouts):
    with pytest.raises(InputError, match="not in 'allowed_layouts' on row 8"):
        read_log(changed(layouts, 7, layout="hero"))


def test_the_loggers_faults_do_not_stop_a_prediction(layouts):
    log = as_log(changed(layouts, 7, propensity=0), ReadOptions())
    with pytest.raises(InputError, match="outside that range on row 8"):
        resolve_reward(log)


def test_the_last_page_may_be_undecided(layouts):
    log = read_log(changed(layouts, 299, layout=None, propensity=None, reward=None))
    assert log.layouts == ("grid", "list")


@pytest.mark.parametrize(
    ("limit", "build"),
    [
        (limits.MAX_ITEMS_IN_PAGE, lambda n: {"page_id": [1] * n, "item_id": range(n)}),
        (limits.MAX_PAGES_IN_SESSION, lambda n: {"session_id": [1] * n}),
        (limits.MAX_LAYOUTS, lambda n: {"layout": range(n)}),
    ],
)
def test_limits_are_exact(limit, build):
    assert read_log(pd.DataFrame(build(limit))).n_rows == limit
    with pytest.raises(InputError, match=f"the limit is {limit:,}"):
        read_log(pd.DataFrame(build(limit + 1)))


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="the limit is 2,000"):
        read_log(pa.table({f"x{n}": [1] for n in range(limits.MAX_COLUMNS + 1)}))
