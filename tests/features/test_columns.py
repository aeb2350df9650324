from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

import planogram
from planogram.features.columns import Columns
from planogram.features.pages import Pages
from planogram.features.vocabulary import PADDING, Vocabulary

ITEMS = [
    {
        "item_id": "007",
        "price": 3.5,
        "brand": "acme",
        "tags": ["a", "b"],
        "title": "Red Running shoes",
        "added": datetime(2025, 1, 2, 3),
        "look": [0.5, 1.0],
    },
    {
        "item_id": "7",
        "price": None,
        "brand": None,
        "tags": [],
        "title": None,
        "added": None,
        "look": None,
    },
]
KINDS = {
    "price": "number",
    "brand": "category",
    "tags": "list",
    "title": "text",
    "added": "date",
    "look": "vector",
    "query": "text",
}


def test_a_request_and_a_log_make_the_same_records():
    rows = [
        {"page_id": "p", "session_id": "s", "click": 0, "query": "red shoes", **item}
        for item in ITEMS
    ]
    shard = next(planogram.read_log(pa.Table.from_pylist(rows), kinds=KINDS).shards())
    columns = Columns.infer(shard, KINDS, ["click"])
    assert [column.name for column in columns.context.columns] == ["query"]
    logged = Pages.from_shard(shard, columns)
    asked = Pages.from_request(
        columns,
        owner="s:s",
        session_id="s",
        page_id="p",
        time=0,
        context={"query": "red shoes"},
        items=[{**ITEMS[0], "added": "2025-01-02T04:00:00+01:00"}, {"item_id": "7"}],
    ).candidates()
    for field in ("item", "numbers", "tokens", "vectors", "initial"):
        np.testing.assert_array_equal(asked.rows[field], logged.rows[field])
    for field in ("owner", "session", "key", "tokens"):
        np.testing.assert_array_equal(asked.pages[field], logged.pages[field])


def records(path_or_table, item):
    """One item's record from a log, and from a request."""
    log = planogram.read_log(path_or_table)
    shard = next(log.shards())
    columns = Columns.infer(shard, log.features, ["click"], of_items=log.features)
    names = {"owner": "s", "session_id": "s", "page_id": "p"}
    asked = Pages.from_request(columns, **names, time=0, context={}, items=[item])
    return Pages.from_shard(shard, columns).rows[0], asked.rows[0]


def test_an_accent_is_the_same_in_one_character_or_two():
    def item(accented):
        return {"item_id": "a", "brand": accented, "title": f"{accented}s noirs"}

    log = pa.Table.from_pylist([{"page_id": "p", "click": 1, **item("cafe\u0301")}])
    logged, asked = records(log, item("caf\u00e9"))
    assert list(logged["tokens"]) == list(asked["tokens"])


def test_rare_and_unseen_values_share_their_columns_code():
    columns = np.array([0, 1])
    vocabulary = Vocabulary.fit(np.array([[5, 5]] * 3 + [[6, 0]], "u4"), columns)
    codes = vocabulary.encode(np.array([[5, 5], [6, 9], [0, 0]], "u4"), columns)
    assert codes.tolist() == [[2, 4], [1, 3], [PADDING, PADDING]]
    later = Vocabulary.fit(np.array([[4, 5], [5, 5]] * 3, "u4"), columns)
    assert later.codes_in(vocabulary).tolist() == [PADDING, 1, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["text", "vector"])
def test_a_match_with_the_query_is_learned_on_items_never_seen(kind):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(5_000, 8))

    def log(pages, prefix):
        asked = rng.integers(len(topics), size=pages).repeat(6)
        click = rng.random(len(asked)) < 0.25
        offered = np.where(click, asked, rng.integers(len(topics), size=len(asked)))
        describe = {
            "text": lambda ids: [f"Buy w{n} now" for n in ids],
            "vector": lambda ids: topics[ids].tolist(),
        }
        return pa.table(
            {
                "page_id": [f"{prefix}{row // 6}" for row in range(len(asked))],
                "item_id": [f"{prefix}{row}" for row in range(len(asked))],
                "query": describe[kind](asked),
                "title": describe[kind](offered),
                "click": click,
            }
        )

    model = planogram.train_reranker(log(300, "a"), method="lambdamart")
    metrics = planogram.ranking_metrics(
        model.predict(log(100, "b")), score="predicted_score", label="click"
    )
    assert metrics["auc"] > 0.95
