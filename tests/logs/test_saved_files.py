"""Files as people, Windows and spreadsheets save them read as the clean table does."""

import gzip
import re

import pandas as pd
import pytest

from planogram import InputError, read_log
from planogram.logs.writing import write_table

SERIALS = range(45322, 45330)


def times(form):
    return lambda frame: frame.assign(timestamp=frame.timestamp.dt.strftime(form))


def epoch(unit):
    ticks = pd.Timedelta(1, unit)
    return lambda frame: frame.assign(timestamp=(frame.timestamp - pd.Timestamp(0)) // ticks)


def zoned(frame):
    local = frame.timestamp.dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    return frame.assign(timestamp=local.dt.strftime("%Y-%m-%d %H:%M:%S %z"))


def zoned_by_name(frame):
    local = frame.timestamp - pd.Timedelta("7h")
    return frame.assign(timestamp=local.dt.strftime("%Y-%m-%d %H:%M:%S America/Los_Angeles"))


def numbers(form):
    def convert(frame):
        name = "price" if "price" in frame else "basket"
        return frame.assign(**{name: frame[name].map(form)})

    return convert


def unchanged(value):
    return value


# name -> (change to the frame, options of to_csv, change to the text)
WAYS = {
    "semicolons and decimal commas": (unchanged, {"sep": ";", "decimal": ","}, unchanged),
    "tabs": (unchanged, {"sep": "\t", "na_rep": "NULL"}, unchanged),
    "windows": (unchanged, {"lineterminator": "\r\n"}, lambda text: "\ufeff" + text),
    "mixed line ends": (unchanged, {}, lambda text: text.replace("\n", "\r\n", 5)),
    "all quoted": (unchanged, {"quoting": 1, "na_rep": "n/a"}, unchanged),
    "with the index": (unchanged, {"index": True}, unchanged),
    "title": (unchanged, {}, lambda text: "Export,2024-03-20,,\n\n" + text),
    "title as wide as the table": (unchanged, {}, lambda text: "a,b,c,d,e,f,g,h,i,j\n" + text),
    "units": (
        unchanged,
        {},
        lambda text: text.replace("\n", "\n,,UTC\n" if "page_id" in text else "\n,UTC\n", 1),
    ),
    "zone named": (zoned_by_name, {}, unchanged),
    "blank rows": (unchanged, {}, lambda text: text.replace("\n", "\n\n  \n", 3) + ",,,\n"),
    "joined files": (unchanged, {}, lambda text: text + text.partition("\n")[0] + "\n"),
    "header as words": (
        lambda f: f.rename(columns=lambda n: f" {n.replace('_', ' ').title()}"),
        {},
        unchanged,
    ),
    "thousands": (numbers("{:,}".format), {}, unchanged),
    "currency": (numbers("${:,.2f}".format), {}, unchanged),
    "epoch seconds": (epoch("s"), {}, unchanged),
    "epoch milliseconds": (epoch("ms"), {}, unchanged),
    "epoch nanoseconds": (epoch("ns"), {}, unchanged),
    "zone": (zoned, {}, unchanged),
    "day first": (times("%d.%m.%Y %H:%M:%S"), {}, unchanged),
    "month first": (times("%m/%d/%y %I:%M:%S %p"), {}, unchanged),
    "month named": (times("%a, %d %b %Y %H:%M:%S GMT"), {}, unchanged),
    "compact": (times("%Y%m%d%H%M%S"), {}, unchanged),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["items", "layouts"])
def test_a_saved_file_reads_as_the_frame(kind, way, request, contents, as_csv, tmp_path):
    frame, (reshape, options, retype) = request.getfixturevalue(kind), WAYS[way]
    path = tmp_path / "log [copy 2].CSV"
    path.write_bytes(retype(as_csv(reshape(frame), **options)).encode())
    pd.testing.assert_frame_equal(contents(path).rename(columns=str.lower), contents(frame))


def test_every_format_reads_as_the_frame(items, contents, as_csv, tmp_path):
    (tmp_path / "log.tsv.gz").write_bytes(gzip.compress(as_csv(items, sep="\t").encode()))
    items.to_json(tmp_path / "log.jsonl", orient="records", lines=True, date_format="iso")
    items.to_json(tmp_path / "log.json", orient="records", date_format="iso")
    items.to_parquet(tmp_path / "log.parquet")
    for name in ("ours.csv", "ours.jsonl.gz"):
        write_table(read_log(items).to_arrow(), tmp_path / name)
    expected = contents(items)
    for path in tmp_path.iterdir():
        pd.testing.assert_frame_equal(contents(path), expected, obj=path.name)


def test_files_may_disagree_on_types(items, contents, tmp_path):
    items = items.assign(
        user_id=items.user_id.str[1:], tags=items.tags.mask(items.index < 100, None)
    )
    epoch("ms")(items[:100]).astype({"user_id": float}).to_parquet(tmp_path / "1.parquet")
    later = items[100:].timestamp.dt.as_unit("ns").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    items[100:].assign(timestamp=later).to_parquet(tmp_path / "2.parquet")
    pd.testing.assert_frame_equal(contents(tmp_path), contents(items))
    assert list(contents(tmp_path / "2.parquet").timestamp) == list(contents(items[100:]).timestamp)


def test_a_partitioned_folder_keeps_the_columns_in_its_paths(layouts, tmp_path):
    layouts.to_parquet(tmp_path, partition_cols=["layout"])
    (tmp_path / "_SUCCESS").touch()
    log = read_log(tmp_path)
    assert (log.n_rows, log.layouts) == (300, ("grid", "list"))


def test_true_and_false_are_outcomes(items, contents, as_csv, tmp_path):
    words = items.assign(click=items.click.map({1: "TRUE", 0: "False"}))
    (tmp_path / "log.csv").write_text(as_csv(words))
    assert contents(tmp_path / "log.csv").click.sum() == items.click.sum()


@pytest.mark.parametrize(
    ("cells", "message", "answer", "expected"),
    [
        (['"1,234"', '"2,500"'], "--decimal", {"decimal": "."}, 1234),
        (['"1,234"', '"2,500"'], "--decimal", {"decimal": ","}, 1.234),
        (
            ["01/02/2024", "03/02/2024"],
            "--date-order",
            {"date_order": "dmy"},
            pd.Timestamp(2024, 2, 1),
        ),
        (SERIALS, "--kind x=date", {"kinds": {"x": "date"}}, pd.Timestamp(2024, 1, 31)),
        (SERIALS, "--kind x=number", {"kinds": {"x": "number"}}, 45322),
        (["Café", "Thé"], "--encoding", {"encoding": "latin-1"}, "Café"),
        (["Café", "Thé"], "--encoding", {"encoding": "utf-16"}, "Café"),
    ],
)
def test_an_ambiguous_file_asks_and_takes_the_answer(
    cells, message, answer, expected, contents, tmp_path
):
    path = tmp_path / "log.csv"
    path.write_text("layout,x\n" + "".join(f"a,{cell}\n" for cell in cells), answer.get("encoding"))
    with pytest.raises(InputError, match=message):
        read_log(path)
    assert contents(path, **answer).x[0] == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.csv", "", "is empty"),
        ("log.csv", "layout,click\n", "no rows"),
        ("log.jsonl", "", "is empty"),
        ("log.csv", "layout,x,click\na,1,0\nb,2", "row 2 does not have the header's 3 cells"),
        ("log.csv", "layout,x,click\na,1,0\nb,2,5,1\na,1,0\n", "row 2 does not have"),
        ("log.csv", "layout,click,click\na,1,0\n", "more than one column named 'click'"),
        ("log.csv", "layout,click\na,1\nb,maybe\n", "'maybe' where a number should be (row 2)"),
        ("log.csv", "layout,timestamp\na,soon\n", "'soon' where a time"),
        ("log.csv", "session_id,layout\n1.23457E+15,a\n", "digits are lost"),
        ("log.jsonl", '{"layout": "a"}\n{"layout"\n', "Cannot read"),
        ("log.csv", "layout,timestamp\na,1.70001E+12\n", "were rounded"),
        ("log.parquet", "layout\na\n", "Cannot read"),
        ("log.xlsx", "PK", "Save it as CSV"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        read_log(tmp_path / name)
    assert name in str(refusal.value)


def test_a_formula_is_written_as_text_and_read_back(layouts, tmp_path):
    named = layouts.drop(columns="allowed_layouts").replace({"grid": "=1+1", "list": "-1"})
    write_table(read_log(named).to_arrow(), tmp_path / "log.csv")
    assert set(pd.read_csv(tmp_path / "log.csv").layout) == {"'=1+1", "-1"}
    assert read_log(tmp_path / "log.csv").layouts == ("-1", "=1+1")
