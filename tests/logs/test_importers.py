"""Each format: a sample written to its spec, with counts kept as it is written."""

import gzip
import json
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.json
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import planogram
from planogram import InputError, import_log
from planogram.cli import app

START = 1_700_000_000
PAGES, SIZE = 400, 5


class Page(NamedTuple):
    id: str
    user: int
    time: int
    items: list[int]
    clicked: list[int]


@pytest.fixture(scope="module")
def pages():
    """200 users with two pages each. Items with even ids are clicked far more."""
    random, pages = np.random.default_rng(0), []
    for page in range(PAGES):
        items = random.choice(20, SIZE, replace=False).tolist()
        clicked = [item for item in items if random.random() < (0.05 if item % 2 else 0.5)]
        time = START + page // 2 * 3600 + page % 2 * 60
        pages.append(Page(str(page + 1), page // 2, time, items, clicked))
    return pages


def iso(seconds, form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def write_lines(path, records):
    lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
    text = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def imported(format, source, **settings):
    output = source.parent / "log.parquet"
    done = import_log(format, source, output, **settings)
    return done, pd.read_parquet(output)


def assert_ranks_well(done, frame, pages):
    """The rows are the pages that were written, and a model learns from them."""
    clicks = sum(len(page.clicked) for page in pages)
    assert (done.rows, done.pages, done.sessions) == (PAGES * SIZE, PAGES, PAGES // 2)
    assert done.outcomes["click"] == clicks
    in_order = frame.sort_values(["timestamp", "position"])
    assert list(in_order.item_id) == [str(item) for page in pages for item in page.items]
    assert list(in_order.click == 1) == [i in page.clicked for page in pages for i in page.items]
    train, test = planogram.read_log(done.output).split()
    model = planogram.train_reranker(train, method="lambdamart")
    assert planogram.evaluate(model, test).metrics["auc"] > 0.65


def fields(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_metarank(pages, tmp_path):
    def item(number, seconds, **values):
        return {
            "event": "item",
            "item": str(number),
            "timestamp": iso(seconds),
            "fields": fields(**values),
        }

    events = [item(n, START - 1, price=n, tags=["a", "b"], variant="x") for n in range(20)]
    change = pages[200].time
    events += [item(0, change, price=99) | {"event": "metadata"}]
    events += [{"event": "user", "user": "0", "timestamp": 0, "fields": fields(price=True)}]
    for page in pages:
        who = {"user": str(page.user), "timestamp": str(page.time * 1000)}
        listed = [{"id": str(n), "relevancy": -at} for at, n in enumerate(page.items)]
        events.append(
            {
                "event": "ranking",
                "id": page.id,
                "items": listed,
                "fields": fields(query="hat"),
                **who,
            }
        )
        click = {"event": "interaction", "ranking": page.id, "type": "click", **who}
        events += [
            click | {"item": str(n), "timestamp": page.time * 1000 + 5} for n in page.clicked
        ]
    last_click = next(event for event in reversed(events) if event["event"] == "interaction")
    events += [last_click, last_click | {"ranking": "lost"}, last_click | {"ranking": None}]
    events += [events[22], "{torn", {"event": "ranking", "id": "x", "timestamp": "never"}]
    done, frame = imported("metarank", write_lines(tmp_path / "events.jsonl.gz", events[::-1]))
    assert done.records == len(events)
    assert done.dropped == {
        "lines that are not Metarank events": 1,
        "events with no readable timestamp": 1,
        "repeated rankings": 1,
        "interactions that name no ranking": 1,
        "repeats of an event on one item": 1,
        "interactions whose ranking is missing or lacks their item": 1,
    }
    changed = frame[frame.item_id == "0"]
    assert list(changed.price) == [99 * (time.timestamp() >= change) for time in changed.timestamp]
    assert {tuple(tags) for tags in changed.tags} == {("a", "b")}
    assert set(frame.item_variant) == {"x"}
    assert frame.user_price.count() == 2 * SIZE
    assert list(frame.initial_score) == list(1 - frame.position)
    assert_ranks_well(done, frame, pages)


def test_ubi(pages, tmp_path):
    queries, events = [], []
    for page in pages:
        hits = "query_response_object_ids" if page.user % 2 else "query_response_hit_ids"
        ids = {"query_id": page.id, "client_id": f"c{page.user}"}
        query = {"user_query": "hat", "timestamp": iso(page.time), hits: list(map(str, page.items))}
        queries.append({"_source": ids | query | {"query_attributes": {"filter": {"size": 3}}}})
        ids |= {"session_id": f"s{page.user}", "timestamp": iso(page.time + 5, "%Y-%m-%dT%H:%M:%S")}
        actions = [("click", n) for n in page.clicked]
        actions += [("impression", n) for n in page.items[:2] if page is pages[0]]
        for action, n in actions:
            attributes = {"object": {"object_id": n}, "position": {"ordinal": 0}}
            events += [{"index": {}}, ids | {"action_name": action, "event_attributes": attributes}]
    events += [events[-1] | {"query_id": "lost"}, events[-1] | {"query_id": None}]
    (folder := tmp_path / "ubi").mkdir()
    (folder / "ubi_queries.json").write_text(
        json.dumps([*queries, {"user_query": "no id"}], indent=1)
    )
    write_lines(folder / "ubi_events.ndjson", events)
    done, frame = imported("ubi", folder)
    assert done.dropped == {
        "events that name no query": 1,
        "queries with no query_id": 1,
        "events whose query is missing or lacks their object": 1,
    }
    assert (~frame.shown).sum() == SIZE - len({*pages[0].items[:2], *pages[0].clicked})
    assert set(frame["filter.size"]) == {3}
    assert_ranks_well(done, frame, pages)


@pytest.mark.parametrize("as_parquet", [False, True])
def test_ga4(pages, as_parquet, tmp_path):
    def event(name, page, delay, items, list_id="home"):
        parameters = [
            {"key": "ga_session_id", "value": {"int_value": "7"}},
            {"key": "page_type", "value": {"string_value": "front"}},
            {"key": "engagement_time_msec", "value": {"int_value": "5"}},
        ]
        common = {"item_list_id": list_id, "item_brand": "(not set)", "price": 2.5, "quantity": "2"}
        entries = [
            common | {"item_id": str(n), "item_list_index": str(page.items.index(n) + 8)}
            for n in items
        ]
        return {
            "event_name": name,
            "event_timestamp": str((page.time + delay) * 10**6),
            "user_pseudo_id": f"{page.user}.1",
            "stream_id": "1",
            "event_params": parameters,
            "device": {"category": "mobile", "language": "en"},
            "items": entries,
        }

    events = [event("view_item_list", page, 0, page.items[::-1]) for page in pages]
    events += [event("select_item", page, 5, [n]) for page in pages for n in page.clicked]
    first = pages[0]
    events += [event("purchase", first, 9, first.items[:1], None), event("scroll", first, 1, [])]
    events += [event("select_item", first, 5, first.items[:1], "elsewhere")]
    events += [events[0], events[0] | {"user_pseudo_id": None}]
    (folder := tmp_path / "ga4").mkdir()
    daily = write_lines(folder / "events_20231114.json", events)
    write_lines(
        folder / "events_intraday_20231114.json", [event("view_item_list", first, 1, first.items)]
    )
    if as_parquet:
        pq.write_table(pyarrow.json.read_json(daily), daily.with_suffix(".parquet"))
        daily.unlink()
    done, frame = imported("ga4", folder)
    assert done.dropped == {
        "intraday files of days that have a daily file": 1,
        "events of other kinds": 1,
        "events with no user_pseudo_id (consent denied)": 1,
        "repeated events": 1,
        "item events that follow no list with that item": 1,
    }
    assert (done.outcomes["purchase"], done.outcomes["revenue"]) == (1, 5)
    assert frame.item_brand.isna().all()
    assert set(frame.page_type) == {"front"}
    assert "engagement_time_msec" not in frame
    assert_ranks_well(done, frame, pages)


@pytest.fixture
def avito(pages, tmp_path):
    date, slots = "%Y-%m-%d %H:%M:%S.0", [1, 2, 6, 7, 8]
    stream = [
        (page.id, n, slot, 3, 0.01, int(n in page.clicked))
        if n != 1 or n in page.clicked
        else (page.id, n, slot, 1)
        for page in pages
        for n, slot in zip(page.items, slots, strict=True)
    ]
    first = pages[0]
    tables = {
        "trainSearchStream": [
            "SearchID AdID Position ObjectType HistCTR IsClick",
            *stream,
            (9999, 1, 1, 1, "", ""),
        ],
        "SearchInfo": [
            "SearchID SearchDate IPID UserID IsUserLoggedOn SearchQuery LocationID CategoryID "
            "SearchParams",
            *(
                (p.id, iso(p.time, date), 1, p.user, 0, "шляпа", 5, 4, "{83:'Обувь, новая', 5:'x'}")
                for p in pages
            ),
        ],
        "AdsInfo": [
            "AdID LocationID CategoryID Params Price Title IsContext",
            *((n, "", 4, "", 100 + n % 2, f'"Стол {n}', 1) for n in range(20)),
        ],
        "UserInfo": [
            "UserID UserAgentID UserAgentOSID UserDeviceID UserAgentFamilyID",
            (0, 1, 2, 3, 4),
        ],
        "Category": ["CategoryID Level ParentCategoryID SubcategoryID", (4, 3, 11, 45)],
        "Location": ["LocationID Level RegionID CityID", (5, 3, 70, 5)],
        "VisitsStream": [
            "UserID IPID AdID ViewDate",
            *((0, 1, first.items[0], iso(first.time + delay, date)) for delay in (-5, 5, 9000)),
        ],
        "PhoneRequestsStream": [
            "UserID IPID AdID PhoneRequestDate",
            (0, 1, first.items[0], iso(first.time + 9, date)),
        ],
    }
    (folder := tmp_path / "avito").mkdir()
    for name, (header, *rows) in tables.items():
        write_lines(
            folder / f"{name}.tsv", ["\t".join(map(str, row)) for row in [header.split(), *rows]]
        )
    return folder


def test_avito(avito, pages):
    done, frame = imported("avito", avito)
    assert done.dropped == {
        "ads of searches that are missing or dropped": 1,
        "visits and phone requests that follow no search with that ad": 2,
    }
    assert (done.outcomes["visit"], done.outcomes["phone_request"]) == (1, 1)
    unknown = sum(1 in page.items and 1 not in page.clicked for page in pages)
    assert next(planogram.read_log(done.output).shards())["click"].null_count == unknown
    row = frame[frame.user_id == "0"].iloc[0]
    assert (row.title, row.device_id) == (f'"Стол {row.item_id}', 3)
    assert (row.search_region_id, row.ad_parent_category_id) == (70, 11)
    assert list(row.search_params) == ["83:'Обувь, новая'", "5:'x'"]
    assert_ranks_well(done, frame, pages)


def test_avito_drops_users_with_few_clicks(avito, pages, tmp_path):
    clicks = np.bincount([page.user for page in pages for _ in page.clicked])
    command = ["import", "avito", str(avito), "-o", str(tmp_path / "log.parquet"), "--json"]
    result = CliRunner().invoke(app, [*command, "--min-clicks", "4", "--set", "sessions=user"])
    assert json.loads(result.stdout)["outcomes"]["click"] == clicks[clicks >= 4].sum()
    sessions = pd.read_parquet(tmp_path / "log.parquet").session_id
    assert set(sessions) == set(map(str, np.flatnonzero(clicks >= 4)))


def assert_finds_the_best_layout(done, best):
    train, test = planogram.read_log(done.output).split(test=0.4)
    policy = planogram.train_layout(train, method="blr")
    assert set(policy.predict(test)["predicted_layout"].to_pylist()) == {best}
    assert planogram.evaluate(policy, test).verdict == "better"


def test_dsjson(tmp_path):
    random, lines, expected = np.random.default_rng(0), [], []
    chances = {"news": 0.5, "sport": 0.3, "art": 0.2}
    for line in range(1000):
        names = random.permutation(list(chances)).tolist()
        ranked = random.choice(3, 3, replace=False, p=[chances[n] for n in names]).tolist()
        chosen = names[ranked[0]]
        reward = float(random.random() < (0.7 if chosen == "sport" else 0.1))
        context = {"User": [{"tier": "pro"}, {"age": line % 9}], "_ignored": 1}
        lines.append(
            {
                "_label_cost": -reward,
                "_label_probability": chances[chosen],
                "_label_Action": ranked[0] + 1,
                "Timestamp": iso(START + line * 60, "%Y-%m-%dT%H:%M:%S.0000000Z"),
                "EventId": f"e{line}",
                "a": [at + 1 for at in ranked],
                "p": [chances[names[at]] for at in ranked],
                "c": context | {"_multi": [{"Action": {"topic": name}} for name in names]},
            }
        )
        expected.append((chosen, chances[chosen], reward, line % 9))
    unlabelled = {key: value for key, value in lines[0].items() if not key.startswith("_label")}
    lines += [unlabelled | {"EventId": "open"}, lines[0], lines[1] | {"_skipLearn": True}]
    lines += [lines[1] | {"pdrop": 1}, {"RewardValue": 1, "EventId": "e1"}]
    done, frame = imported("dsjson", write_lines(tmp_path / "vw.dsjson", lines))
    assert done.dropped == {
        "lines that are not decisions": 1,
        "decisions marked _skipLearn": 1,
        "decisions with pdrop of 1": 1,
        "repeated decisions": 1,
    }
    rows = frame[["layout", "propensity", "reward", "User.age"]]
    assert list(rows[:-1].itertuples(index=False)) == expected
    assert (frame.layout[1000], np.isnan(frame.reward[1000])) == (expected[0][0], True)
    assert "_ignored" not in frame
    assert_finds_the_best_layout(done, "sport")


def test_dsjson_slots_count_from_zero(tmp_path):
    actions = [{"id": name, "size": at} for at, name in enumerate("abcd")]
    outcomes = [
        {"_label_cost": -2, "_a": [1, 0], "_p": [0.8, 0.2]},
        {"_label_cost": 0, "_a": 0, "_p": 0.5},
    ]
    line = {"c": {"_multi": actions, "_slots": [{}, {}]}, "_outcomes": outcomes}
    _, frame = imported("dsjson", write_lines(tmp_path / "conditional.json", [line]))
    shown = frame[frame.shown].sort_values("position")
    assert (list(shown.item_id), list(shown.reward), list(shown["size"])) == (
        ["b", "a"],
        [2, 0],
        [1, 0],
    )
    assert len(frame) == 4
    for at, action in enumerate(actions):
        action["_slot_id"] = at // 2
    _, frame = imported(
        "dsjson", write_lines(tmp_path / "slates.json", [line | {"_label_cost": -3}])
    )
    assert frame[["layout", "propensity", "reward"]].values.tolist() == [["b + c", 0.4, 3]]


def test_open_bandit(tmp_path):
    random, count = np.random.default_rng(0), 1500
    item = random.integers(0, 3, count)
    source = pd.DataFrame(
        {
            "timestamp": pd.date_range("2019-11-24", periods=count, freq="61001ms", tz="UTC"),
            "item_id": item,
            "position": random.integers(1, 4, count),
            "click": (random.random(count) < np.where(item == 2, 0.6, 0.1)).astype(int),
            "propensity_score": 1 / 3,
            "user_feature_0": random.choice(["1e5", "cef33"], count),
            "user-item_affinity_0": 0.0,
        }
    )
    (folder := tmp_path / "men").mkdir()
    source.to_csv(folder / "men.csv")
    pd.DataFrame({"item_id": range(3), "item_feature_0": [0.5, 1.5, 2.5]}).to_csv(
        folder / "item_context.csv"
    )
    done, frame = imported("open-bandit", folder)
    assert (done.rows, done.outcomes, done.dropped) == (count, {"click": source.click.sum()}, {})
    frame = frame.sort_values("timestamp")
    assert list(frame.item_feature_0) == list(item + 0.5)
    assert list(frame.user_feature_0) == list(source.user_feature_0)
    assert "item_feature_0" not in planogram.read_log(done.output).features
    assert_finds_the_best_layout(done, "2")


@pytest.mark.parametrize("format", ["metarank", "avito", "ubi", "ga4", "dsjson", "open-bandit"])
@pytest.mark.parametrize("text", ["", '{"something": "else"}\n'])
def test_the_wrong_file_is_refused_and_harms_no_earlier_output(format, text, tmp_path):
    (tmp_path / "other.json").write_text(text)
    (tmp_path / "log.parquet").write_text("earlier")
    with pytest.raises(InputError, match=r"other\.json"):
        imported(format, tmp_path / "other.json")
    assert (tmp_path / "log.parquet").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 2
