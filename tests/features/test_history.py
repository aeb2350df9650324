"""The vectorised features against plain loops over the same log."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import planogram
from planogram.features import encoding
from planogram.features.cells import hash_id
from planogram.features.columns import Columns
from planogram.features.counters import HALF_LIVES, Counters, Counts, horizon_of, tick_of
from planogram.features.memory import Memory, last_pages
from planogram.features.pages import HISTORY_PAGES, KEPT_PAGES, Pages
from planogram.features.schema import Schema, with_item_id
from planogram.scratch import Scratch

START = 1_750_000_000


@pytest.fixture(scope="module")
def frame():
    """Two long-lived users, with clicks and "never shown" reports that come pages late."""
    rng, rows = np.random.default_rng(0), []
    for user in "ab":
        time, session = START, 0
        for page in range(70):
            time += int(rng.integers(20, 200))
            if rng.random() < 0.15:
                session, time = session + 1, time + 9_000
            for slot, item in enumerate(rng.choice(12, rng.integers(1, 6), replace=False), start=1):
                shown = rng.random() < 0.8
                click = int(shown and rng.random() < 0.3)
                late = time + int(rng.integers(1, 500))
                rows.append(
                    {
                        "user_id": user,
                        "session_id": f"{user}{session}",
                        "page_id": f"{user}{page}",
                        "timestamp": time,
                        "item_id": f"i{item}",
                        "position": slot,
                        "shown": shown,
                        "hidden_at": None if shown else late,
                        "click": click,
                        "click_at": late if click else None,
                        "price": float(item),
                        "tags": [f"t{item % 2}", f"u{item % 3}"],
                    }
                )
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def parts(frame):
    times = {
        name: pd.to_datetime(frame[name], unit="s")
        for name in ("timestamp", "click_at", "hidden_at")
    }
    log = planogram.read_log(frame.assign(**times))
    shard = next(log.shards())
    assert shard["_row"].to_pylist() == list(range(len(frame)))
    columns = with_item_id(Columns.infer(shard, log.features, ["click"]))
    pages = Pages.from_shard(shard, columns)
    counters = Counters.build([Counts.of_pages(pages)], Scratch())
    read = partial(Memory(counters, pages).read, live=Counters.empty(1), spans_time=True)
    return pages, Schema.fit(pages, columns, {"click": 1.0}, spans_time=True), counters, read


def seen(row):
    return round(1024 / np.log2(1 + row.position)) / 1024


def test_affinities_count_only_what_had_arrived(frame, parts):
    pages, schema, _, read = parts
    encoded = encoding.encode(pages, schema, read)
    signals = pd.DataFrame(encoded.signals, columns=encoded.names["signals"])
    rows = list(frame.assign(number=pages.page_of_row).itertuples())
    for row in rows:
        past = [
            r
            for r in rows
            if r.user_id == row.user_id and 0 < row.number - r.number <= HISTORY_PAGES
        ]
        shown = [r for r in past if r.shown or r.hidden_at > row.timestamp]
        clicked = [r for r in past if r.click and r.click_at <= row.timestamp]
        in_session = [r for r in shown if r.session_id == row.session_id]
        expected = {
            "item_id: shown in session": sum(
                seen(r) for r in in_session if r.item_id == row.item_id
            ),
            "item_id: shown across visits": sum(seen(r) for r in shown if r.item_id == row.item_id),
            "item_id: clicked across visits": sum(r.item_id == row.item_id for r in clicked),
            "tags: clicked in session": np.mean(
                [
                    sum(t in r.tags for r in clicked if r.session_id == row.session_id)
                    for t in row.tags
                ]
            ),
            "price: against clicked items": (
                row.price - np.mean([r.price for r in clicked]) if clicked else np.nan
            ),
        }
        found = signals.loc[row.Index, list(expected)]
        np.testing.assert_allclose(found, list(expected.values()), atol=1e-5)


def test_counters_are_decayed_sums_of_closed_ticks(frame, parts):
    counters = parts[2]
    for row in frame.iloc[::7].itertuples():
        horizon, same = horizon_of(row.timestamp), frame[frame["item_id"] == row.item_id]
        sums = counters.at(np.array([hash_id(row.item_id)], "u8"), horizon[None]).sums[0]
        for (shown, _, clicks), half_life in zip(sums, HALF_LIVES.values(), strict=True):

            def total(times, horizon=horizon, half_life=half_life):
                age = horizon - tick_of(times.dropna().to_numpy())
                return (0.5 ** (age[age > 0] / half_life)).sum()

            assert shown == pytest.approx(
                total(same["timestamp"]) - total(same["hidden_at"]), abs=1e-9
            )
            assert clicks == pytest.approx(total(same["click_at"]), abs=1e-9)


@pytest.mark.parametrize("way", ["advanced", "thinned", "latest", "in ranges"])
def test_later_pages_see_the_same_counters_however_they_were_built(parts, way, monkeypatch):
    pages, _, whole, _ = parts
    halves = [Counts.of_pages(pages.between(*span)) for span in ((0, 70), (70, 140))]
    monkeypatch.setattr("planogram.features.counters._CELLS_AT_ONCE", 50)
    monkeypatch.setattr("planogram.features.counters._CELLS_A_PART", 1)
    other = {
        "advanced": lambda: Counters.empty(1).advanced(halves[0]).advanced(halves[1]),
        "thinned": lambda: whole.thinned(max_cells=40, max_items=99),
        "latest": lambda: whole.latest(99),
        "in ranges": lambda: Counters.build(halves, Scratch()),
    }[way]()
    after = np.full(len(whole.items), horizon_of(pages.pages["time"].max() + 900))
    np.testing.assert_allclose(
        other.at(whole.items, after).sums, whole.at(whole.items, after).sums, atol=1e-9
    )
    np.testing.assert_array_equal(other.since, whole.since)
    assert len(other.keys) <= (40 if way == "thinned" else len(whole.keys))


def test_pieces_on_disk_and_one_request_match_the_whole(parts, monkeypatch):
    pages, schema, _, read = parts
    whole = encoding.encode(pages, schema, read)
    monkeypatch.setattr(encoding, "_VALUES_AT_ONCE", 500)
    monkeypatch.setattr("planogram.scratch.MEMORY_BUDGET", 0)
    pieces = encoding.encode_shard(pages, schema, read, Scratch())
    for name in ("signals", "context", "clicked", "is_new", "exposure", "arrived", "codes"):
        np.testing.assert_array_equal(getattr(pieces, name), getattr(whole, name))
    request = encoding.encode(pages.between(69 - KEPT_PAGES, 70), schema, read, first=KEPT_PAGES)
    np.testing.assert_array_equal(
        request.signals, whole.signals[pages.offsets[69] : pages.offsets[70]]
    )
    np.testing.assert_array_equal(request.context[-16:], whole.context[54:70])


def test_remembered_pages_come_before_new_ones_and_only_once(parts):
    pages, _, counters, _ = parts
    memory = Memory(counters, pages.between(0, 40))
    merged, own = memory.recall(pages.between(35, 50))
    assert merged.pages["key"].tolist() == pages.pages["key"][:50].tolist()
    assert own.tolist() == list(range(35, 50))


def test_a_full_memory_keeps_the_last_pages_of_whoever_was_seen_last(parts, monkeypatch):
    pages = parts[0]
    users = [pages.between(0, 70), pages.between(70, 140)]
    tails = [user.between(70 - KEPT_PAGES, 70) for user in users]
    both = Pages.concat(sorted(tails, key=lambda tail: tail.pages["owner"][0]))
    assert last_pages(users, None).rows.tobytes() == both.rows.tobytes()
    latest = max(tails, key=lambda tail: tail.pages["time"][-1])
    room = latest.rows.nbytes + latest.pages.nbytes
    monkeypatch.setattr("planogram.features.memory.MAX_PAGE_BYTES", room)
    assert last_pages(users, None).rows.tobytes() == latest.rows.tobytes()
