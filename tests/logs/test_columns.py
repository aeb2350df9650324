"""Roles, kinds and names."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from planogram import InputError, read_log
from planogram.logs.options import ReadOptions
from planogram.logs.reading import as_log
from planogram.logs.rewards import resolve_reward


def test_kinds_are_the_same_from_text_as_from_a_frame(layouts, as_csv, tmp_path):
    at = np.arange(len(layouts))
    frame = layouts.assign(
        store_id=at % 7,
        area=[f"{n % 30:03}" for n in at],
        joined=pd.Timestamp("2020-01-01") + pd.to_timedelta(at, "D"),
        member=at % 2 == 0,
        query=["shoes", "hat"] * 150,
        blurb=[f"one of {n} nice things" for n in at],
        taste=[[n / 7, 1.0] for n in at.tolist()],
        seen=[[n, 3] for n in at.tolist()],
    )
    (tmp_path / "log.csv").write_text(as_csv(frame))
    kinds = {"area": "category", "basket": "number", "blurb": "text", "joined": "date"}
    kinds |= {"member": "number", "platform": "category", "query": "text", "seen": "list"}
    kinds |= {"store_id": "category", "taste": "vector"}
    for source in (frame, pl.from_pandas(frame), tmp_path / "log.csv"):
        assert read_log(source).features == kinds


def test_a_few_odd_cells_leave_a_number_a_number_and_are_named(layouts, contents, capsys):
    basket = layouts.basket.astype(object)
    basket[[4, 8]] = ["call us", "n/a"]
    read = contents(layouts.assign(basket=basket))
    assert read.basket.isna().sum() == 2
    assert read.basket.sum() == pytest.approx(layouts.basket.drop([4, 8]).sum())
    assert "'call us' where a number should be (row 5)" in capsys.readouterr().err


def test_ids_stay_text(contents, tmp_path):
    (tmp_path / "log.csv").write_text("page_id,item_id,country\n5,007,NA\n5,7,None\n5,7.0,\n")
    read = contents(tmp_path / "log.csv")
    assert list(read.item_id) == ["007", "7", "7.0"]
    assert list(read.country.fillna("missing")) == ["NA", "None", "missing"]


def test_ids_that_pandas_made_floats_are_whole_again(contents, tmp_path):
    frame = pd.DataFrame({"user_id": [7, None, 12], "layout": [0, 2, None]})
    frame.to_csv(tmp_path / "log.csv")
    for source in (frame, tmp_path / "log.csv"):
        assert set(contents(source).user_id.dropna()) == {"7", "12"}
        assert read_log(source).layouts == ("0", "2")
    assert list(contents(frame.assign(allowed_layouts=[[0.0, 2.0]] * 3)).allowed_layouts[0]) == [
        "0",
        "2",
    ]
    with pytest.raises(InputError, match="digits are lost"):
        read_log(frame.assign(user_id=2.0**60))


def test_names_are_data(layouts, contents):
    names = [
        "_row",
        "_first",
        "rowid",
        "f0",
        "Basket",
        'x"; DROP TABLE t0; --',
        "it's {0}",
        "_page",
    ]
    frame = layouts.assign(**{name: np.arange(300.0) + at for at, name in enumerate(names)})
    read = contents(frame).sort_values("_row")
    for name in names:
        renamed = f"{name}_column" if name in ("_row", "_first") else name
        assert list(read[renamed]) == list(frame[name])
    assert list(read.basket) == list(layouts.basket)
    assert read_log(frame).to_arrow().column_names == list(frame)


def test_hundreds_of_features_are_read(contents):
    frame = pd.DataFrame({f"x{n}": [n, 0.5] for n in range(400)})
    assert contents(frame).x399.tolist() == [399, 0.5]


def test_a_mapped_role_displaces_the_column_of_its_name(layouts):
    log = read_log(layouts.drop(columns="allowed_layouts"), columns={"layout": "platform"})
    assert log.layouts == ("ios", "web")
    assert "layout_column" in log.features


def test_a_model_reads_later_logs_as_it_read_its_own(layouts):
    remembered = ReadOptions(
        columns={"layout": "segment", "user_id": "gone"},
        kinds={"basket": "category", "absent": "number"},
    )
    later = layouts.rename(columns={"layout": "segment", "basket": "BASKET"})
    test = read_log(later).split()[1]
    log = as_log(test, remembered)
    assert log.features == {"basket": "category", "platform": "category"}
    assert log.has("layout")
    assert log.to_arrow()["session_id"] == test.to_arrow()["session_id"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"layout": "platfrom"}}, "Did you mean 'platform'"),
        ({"columns": {"lay": "platform"}}, "Unknown role 'lay'"),
        ({"ignore": ["nothing"]}, "no column 'nothing'"),
        ({"outcomes": ["propensity"]}, "another role"),
        ({"empty": {"reward": "nil"}}, "zero or unknown"),
    ],
)
def test_a_wrong_option_is_refused(layouts, options, message):
    with pytest.raises(InputError, match=message):
        read_log(layouts, **options)


def test_empty_outcomes(items, contents):
    left_joined = items.assign(click=items.click.replace(0, np.nan))
    assert resolve_reward(read_log(left_joined)) == {"click": 1}
    assert not contents(left_joined).click.isna().any()
    mixed = items.assign(click=items.click.mask(items.position == 4))
    with pytest.raises(InputError, match="--empty click=zero"):
        resolve_reward(read_log(mixed))
    unknown = read_log(mixed, empty={"click": "unknown"})
    assert next(unknown.shards())["click"].null_count == 80
    assert contents(unknown.to_arrow()).click.isna().sum() == 80


def test_rewards(items):
    log = read_log(items.assign(revenue=2.0, purchase=0, bought=1), outcomes=["bought"])
    assert resolve_reward(log) == {"click": 1}
    assert resolve_reward(log, {"Revenue": 2, "bought": 1}) == {"revenue": 2, "bought": 1}
    with pytest.raises(InputError, match="no purchase at all"):
        resolve_reward(log, "purchase")
    with pytest.raises(InputError, match="--column click=clicked"):
        resolve_reward(read_log(items.rename(columns={"click": "clicked"})))


def test_side_tables_fill_what_the_log_lacks(items, contents):
    catalogue = items[["item_id", "price", "brand", "tags"]]
    users = pa.table({"id": ["u0"], "age": [33]})
    bare = items.drop(columns=["brand", "tags"]).assign(price=items.price.mask(items.position > 1))
    joined = contents(bare, items=catalogue, users=users)
    pd.testing.assert_frame_equal(joined.drop(columns="age"), contents(items))
    assert set(joined[joined.age == 33].user_id) == {"u0"}
    assert read_log(bare, users=users).side_tables["users"].to_pylist() == [
        {"user_id": "u0", "age": 33}
    ]
    with pytest.raises(InputError, match="several different rows for item_id '000'"):
        read_log(bare, items=items[["item_id", "page_id"]])


@pytest.mark.parametrize("keys", [["page_id"], ["session_id", "timestamp"]])
def test_clicks_may_come_in_a_table_of_their_own(items, contents, keys):
    clicks = items.loc[items.click == 1, ["item_id", *keys]]
    events = pd.concat([clicks, clicks.head(3), clicks.head(2).assign(item_id="never shown")])
    log = read_log(items.drop(columns="click"), events=events)
    assert list(contents(log).click) == list(contents(items).click)
    assert log.findings[0].message.startswith(f"2 of the {len(events)} events")


def test_events_have_types_amounts_and_ids(items):
    page = {"page_id": "p0-0", "item_id": items.item_id[0], "timestamp": "2024-03-11 00:00:09"}
    events = pd.DataFrame(
        [
            page | {"event_id": "a", "event": "Click"},
            page | {"event_id": "b", "event": "purchase", "revenue": 5.0},
            page | {"event_id": "b", "event": "purchase", "revenue": 5.0},
            page | {"event_id": "c", "event": "purchase", "revenue": 2.5},
        ]
    )
    first = read_log(items.drop(columns="click"), events=events).to_arrow().to_pylist()[0]
    assert (first["click"], first["purchase"], first["revenue"]) == (1, 1, 7.5)
    assert first["click_at"].second == 9
