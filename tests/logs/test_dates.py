"""A date feature that was saved as a number."""

import pandas as pd
import pyarrow as pa
import pytest

import planogram
from planogram import read_log
from planogram.logs.writing import write_table

DAY = pd.Timestamp(2024, 1, 31)
SPELLINGS = [45322, 45322.0, 20240131, 20240131000000, 1706659200, 1706659200.0, 1706659200000]


def saved(folder, suffix, **columns):
    rows = len(next(iter(columns.values())))
    write_table(pa.table({"layout": ["a"] * rows, **columns}), folder / f"log{suffix}")
    return folder / f"log{suffix}"


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("day", SPELLINGS)
def test_a_dates_name_settles_it(day, suffix, contents, tmp_path):
    assert contents(saved(tmp_path, suffix, releaseDate=[day])).releaseDate[0] == DAY


@pytest.mark.parametrize("name", ["sales_to_date", "days_listed", "mileage"])
def test_an_amount_of_a_dates_size_stays_an_amount(name, contents, tmp_path):
    assert contents(saved(tmp_path, ".parquet", **{name: range(45322, 45330)}))[name][0] == 45322


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_births_in_milliseconds_may_be_near_1970_or_before(suffix, contents, tmp_path):
    births = pd.to_datetime(["1950-06-01", "1967-06-01", "1972-01-01", "1999-01-01"])
    path = saved(tmp_path, suffix, dob=births.as_unit("ms").asi8)
    assert list(contents(path).dob) == list(births)


def test_a_stand_in_spoils_no_other_date(contents, tmp_path):
    path = saved(tmp_path, ".csv", end_date=[20240131, 0, 99991231])
    assert read_log(path).features["end_date"] == "number"
    dates = contents(path, kinds={"end_date": "date"}).end_date
    assert (dates[0], pd.isna(dates[1]), dates[2].year) == (DAY, True, 9999)


def test_a_request_may_spell_it_as_the_log_did():
    log = planogram.simulate(60).to_pandas()
    log["release_date"] = 45000 + log.index % 700
    model = planogram.train_reranker(log, method="pisdr", settings={"epochs": 1})

    def score(day):
        with planogram.Decider(model, explore=0, clock=lambda: 1.8e9) as decider:
            request = {"session_id": "s", "items": [{"item_id": "i", "release_date": day}]}
            return decider.decide(request).items[0].score

    assert {score(day) for day in [*SPELLINGS, "45322"]} == {score(DAY.isoformat())}
    assert score(0) == score(None) != score(45322)


def test_numbers_beside_events_and_renamed_columns_can_be_answered_for(items, tmp_path):
    clicks = items[items.click > 0][["session_id", "page_id", "item_id"]]
    clicks.assign(order_number=range(41_001, 41_001 + len(clicks))).to_csv(tmp_path / "clicks.csv")
    ids = items.item_id.unique()
    table = pd.DataFrame({"item_id": ids, "revenue": range(41_001, 41_001 + len(ids))})
    table.to_csv(tmp_path / "items.csv")
    log = read_log(
        items.drop(columns="click"),
        events=tmp_path / "clicks.csv",
        items=tmp_path / "items.csv",
        kinds={"revenue": "number"},
    )
    assert log.features["revenue_column"] == "number"
    assert pa.concat_tables(log.shards()).to_pandas().click.sum() == len(clicks)
