import gzip
from datetime import datetime, timedelta

import duckdb
import pytest

from planogram.errors import InputError
from planogram.logs.decisions import (
    decision_outcomes,
    decision_relation,
    is_decision_log,
    planned_splits,
)
from planogram.logs.events import DecisionEvent, FeedbackEvent, ForgetEvent
from planogram.serving.journal import Journal

SECOND = 1_000_000


def page(at, page_id="p", items="ab", **fields):
    if items is not None:
        listed = [{"item_id": item} if isinstance(item, str) else item for item in items]
        fields = {"items": listed, "positions": list(range(len(items), 0, -1)), **fields}
    fields = {"version": 1, "session_id": "s", **fields}
    return DecisionEvent(time=at * SECOND, page_id=page_id, **fields)


def feedback(at, item_id=None, page_id="p", event_id=None, shown=None, **outcomes):
    return FeedbackEvent(
        version=1,
        time=at * SECOND,
        session_id="s",
        page_id=page_id,
        item_id=item_id,
        event_id=event_id,
        outcomes=outcomes,
        shown=shown,
    )


def moment(seconds):
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


def write(folder, *events, **options):
    journal = Journal(folder, **options)
    for event in events:
        journal.write(event)
    journal.close()
    return folder


def table(folder):
    return decision_relation(duckdb.connect(), folder).to_arrow_table().to_pydict()


def test_a_page_becomes_rows_in_the_order_shown(tmp_path):
    items = [{"item_id": "007", "price": 3}, {"item_id": "7", "price": 1.5, "tags": ["x"]}]
    layouts = {"layout": "grid", "allowed_layouts": ["grid", "list"], "propensity": 0.9}
    event = page(5, items=items, user_id="u", context={"device": "phone"}, **layouts)
    assert table(write(tmp_path, event)) == {
        "session_id": ["s", "s"],
        "page_id": ["p", "p"],
        "timestamp": [moment(5)] * 2,
        "user_id": ["u", "u"],
        "item_id": ["7", "007"],
        "position": [1, 2],
        "initial_position": [2, 1],
        "randomized": [False, False],
        "layout": ["grid", "grid"],
        "allowed_layouts": [["grid", "list"]] * 2,
        "propensity": [0.9, 0.9],
        "device": ["phone", "phone"],
        "price": [1.5, 3.0],
        "tags": [["x"], None],
    }


def test_feedback_adds_up_across_writers_and_repeats_count_once(tmp_path):
    write(tmp_path, page(0), feedback(9, "a", event_id="2", spend=5), page(900, "later"))
    write(
        tmp_path,
        feedback(1, "a", spend=0),
        feedback(3, "a", event_id="1", spend=20),
        feedback(7, "a", event_id="1", spend=20),
    )
    rows = table(tmp_path)
    assert rows["spend"][:2] == [0, 25]
    assert rows["spend_first"][:2] == [None, 20]
    assert rows["spend_at"][:2] == [None, moment(3)]
    assert decision_outcomes(decision_relation(duckdb.connect(), tmp_path)) == ("spend",)


def test_feedback_with_no_item_counts_once_for_its_page(tmp_path):
    rows = table(write(tmp_path, page(0), feedback(1, revenue=30)))
    assert list(zip(rows["item_id"], rows["revenue"], strict=True)) == [
        ("b", 0),
        ("a", 0),
        (None, 30),
    ]


def test_a_log_without_items_has_a_row_for_each_page(tmp_path):
    events = page(0, items=None, layout="a"), feedback(1, "x", click=1), feedback(2, "y", click=1)
    rows = table(write(tmp_path, *events))
    assert "item_id" not in rows
    assert rows["click"] == [2]


def test_pages_too_young_for_their_feedback_are_unknown(tmp_path):
    events = [page(0), feedback(2, "a", click=1), feedback(60, "a", purchase=1)]
    rows = table(write(tmp_path, *events, page(970, "young", "a"), page(1000, "new", "a")))
    assert rows["click"] == [0, 1, 0, None]
    assert rows["purchase"] == [0, 1, None, None]
    assert rows["purchase_pending"] == [False, False, True, True]


def test_an_item_is_shown_if_any_report_or_outcome_says_so(tmp_path):
    reports = feedback(1, shown=["a"]), feedback(2, shown=["b"]), feedback(3, "c", click=1)
    rows = table(write(tmp_path, page(0, items="dcba"), *reports, page(4, "unreported", "a")))
    assert rows["shown"] == [True, True, True, False, True]
    assert rows["hidden_at"] == [None, moment(1), moment(1), moment(1), None]


def test_orphan_feedback_is_counted_and_the_rest_is_read(tmp_path, capsys):
    events = feedback(1, "a", "gone", click=1), feedback(1, "z", click=1), feedback(2, "b", click=1)
    assert table(write(tmp_path, page(0), *events))["click"] == [1, 0]
    assert "Left out 2 feedback events" in capsys.readouterr().err


def test_a_torn_last_line_is_ignored_wherever_it_tears(tmp_path):
    (file,) = write(tmp_path / "log", page(0, "é", "a", context={"q": "é"})).iterdir()
    line = file.read_bytes()
    for end in range(1, len(line) - 1):
        file.with_name(f"{end}.planogram.jsonl").write_bytes(line[:end].replace(b'"s"', b'"t"'))
    assert table(tmp_path)["session_id"] == ["s"]


def test_a_retried_decision_is_one_page(tmp_path):
    assert table(write(tmp_path, page(0), page(0)))["item_id"] == ["b", "a"]


def test_files_rotate_and_may_be_compressed(tmp_path):
    folder = tmp_path / "day=1 [it's]"
    write(folder, *(page(at, str(at), "a") for at in range(6)), rotate_bytes=200)
    files = list(folder.iterdir())
    assert len(files) == 3
    files[0].with_suffix(".jsonl.gz").write_bytes(gzip.compress(files[0].read_bytes()))
    files[0].unlink()
    assert table(folder)["page_id"] == list("012345")
    assert is_decision_log(f"{tmp_path}/*/*.gz")
    assert not is_decision_log(tmp_path / "elsewhere")


def test_names_and_values_from_requests_stay_text(tmp_path):
    context = {"a\"b'; DROP": "it's", "x/y~z": True, "$.*": 1, "0": [1.5], "mixed": 1}
    events = page(0, items="a", context=context), page(1, "q", "a", context={"mixed": "one"})
    rows = table(write(tmp_path, *events, feedback(2, "a", **{'it\'s "x"': 1})))
    assert {name: rows[name][0] for name in context} == {**context, "mixed": "1"}
    assert rows['it\'s "x"'][0] == 1


def test_of_names_that_differ_in_case_the_commoner_is_kept(tmp_path, capsys):
    events = [page(at, str(at), "a", context={n: at}) for at, n in enumerate(["AGE", "age", "age"])]
    assert table(write(tmp_path, *events))["age"] == [None, 1, 2]
    assert "'AGE'" in capsys.readouterr().err


def test_a_deleted_users_earlier_pages_are_a_strangers(tmp_path):
    forget = ForgetEvent(version=1, time=SECOND, user_id="u")
    events = page(0, items="a", user_id="u"), forget, page(2, "q", "a", user_id="u")
    assert table(write(tmp_path, *events))["user_id"] == [None, "u"]


def test_experiments_in_one_log_are_kept_apart(tmp_path):
    write(
        tmp_path,
        page(0, "1", "a", experiment="old", split={"a": 0.9, "b": 0.1}, variant="a"),
        page(1, "2", "a", experiment="new", split={"a": 0.5, "b": 0.5}, variant="a"),
        page(2, "3", "a"),
    )
    assert table(tmp_path)["variant"] == ["old/a", "a", None]
    assert planned_splits(tmp_path) == [{"a": 0.5, "b": 0.5}, {"old/a": 0.9, "old/b": 0.1}]


@pytest.mark.parametrize(
    ("events", "message"), [([], "no pages yet"), ([page(0, version=2)], "Upgrade")]
)
def test_logs_that_cannot_be_read_are_refused(tmp_path, events, message):
    with pytest.raises(InputError, match=message):
        table(write(tmp_path, *events))
