import json
from datetime import datetime

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from planogram import InputError, simulate
from planogram.cli import app
from planogram.simulation.settings import PRESETS
from planogram.simulation.shop import Shop

EVERYTHING = {"short_pages": 0.3, "unshown": 2, "satisfied": 0.3, "layouts": True, "visits": 3}


def upstream(log):
    return -log["initial_position"].to_numpy()


@pytest.fixture(scope="module")
def sample():
    return Shop(settings=EVERYTHING).play(8_000)


@pytest.mark.parametrize("reward", ["click", "purchase", "revenue"])
def test_expected_rewards_match_what_shoppers_do(sample, reward):
    earned = sample.log.to_pandas().groupby("page_id", sort=False)[reward].sum()
    surprise = earned.to_numpy() - sample.page_rewards(reward=reward)
    assert abs(surprise.mean()) < 3 * surprise.std() / np.sqrt(len(surprise))


def test_the_worth_of_another_order_is_what_playing_it_earns():
    shop = Shop(settings={**EVERYTHING, "max_pages": 1})
    logged = shop.play(300)
    played = shop.play(300, lambda log: log["price"].to_numpy())
    np.testing.assert_allclose(
        logged.page_rewards(logged.log["price"].to_numpy()), played.page_rewards()
    )


def test_the_oracles_beliefs_are_calibrated_and_sharpen_with_history(sample):
    believed, true = sample.oracle_scores(), sample.true_scores()
    attention = sample.rules.layout_attention(sample.pages)[:, 0].repeat(sample.pages["length"])
    true = true / attention
    for fifth in np.array_split(believed.argsort(), 5):
        assert believed[fifth].mean() == pytest.approx(true[fifth].mean(), rel=0.02)

    number = sample.pages["number"].repeat(sample.pages["length"])
    visit = sample.pages["shopper"]["visit"].repeat(sample.pages["length"])
    error = np.log(believed / true) ** 2
    stranger = error[(number == 1) & (visit == 0)].mean()
    assert error[number > 5].mean() < 0.8 * stranger
    assert error[(number == 1) & (visit > 2)].mean() < 0.9 * stranger
    assert 0 < sample.lift(believed) < sample.lift(true)


def test_a_ranker_sees_only_the_past_and_meets_the_same_luck():
    def ranker(log):
        waiting = log.to_pandas().groupby("user_id").tail(1)
        assert "click" not in waiting or waiting.click.isna().all()
        return upstream(log)

    shop = Shop(settings=EVERYTHING)
    assert shop.play(40, ranker).log == shop.play(40, "upstream").log


def test_a_session_is_the_same_alone_as_in_a_batch():
    shop = Shop("stale_items", settings={"short_pages": 0.3})
    clicks, rewards = [], []
    for visit in shop.visits(10):
        while not visit.over:
            request = json.loads(json.dumps(visit.request()))
            assert not {"click", "position"} & request["items"][0].keys()
            clicks += visit.respond([item["item_id"] for item in request["items"]][::-1])
        rewards += visit.sample().page_rewards().tolist()
    batch = shop.play(10, lambda log: -upstream(log))
    assert rewards == batch.page_rewards().tolist()
    expected = batch.log.to_pandas().query("click == 1").item_id
    assert [click["item_id"] for click in clicks] == expected.tolist()


def test_bait_wins_the_page_and_loses_the_visit():
    shop = Shop("bait")
    plain = shop.play(3_000, "upstream")
    wary = shop.play(3_000, lambda log: upstream(log) - 99 * (log["seller"].to_numpy() != "shop"))
    assert wary.page_rewards().mean() < plain.page_rewards().mean()
    assert wary.session_rewards().mean() > 1.05 * plain.session_rewards().mean()


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_writes_whole_pages(preset):
    log = simulate(200, preset=preset).to_pandas()
    assert log.session_id.nunique() == 200
    assert not log.duplicated(["page_id", "item_id"]).any()
    assert (log.position == log.groupby("page_id").cumcount() + 1).all()
    assert (log.position == log.initial_position)[~log.randomized].all()
    assert (log.purchase <= log.click).all()


def test_other_traffic_visits_the_same_shop_under_new_ids():
    first = simulate(100).to_pandas()
    later = simulate(100, seed=1, start=datetime(2026, 1, 1)).to_pandas()
    for name in ("session_id", "page_id", "user_id"):
        assert not first[name].isin(later[name]).any()
    assert later.timestamp.min() > first.timestamp.max()
    both = first.merge(later, on="item_id")
    assert len(both) and (both.price_x == both.price_y).all()


def test_the_command_writes_the_log_and_a_refusal_keeps_it(tmp_path):
    path = tmp_path / "log.parquet"
    command = ["simulate", "-o", str(path), "--sessions", "30", "--kind", "rerank", "--json"]
    written = CliRunner().invoke(app, [*command, "--set", "page_size=5"])
    expected = simulate(30, settings={"page_size": 5})
    assert json.loads(written.stdout)["rows"] == len(expected)

    for bad in (["--set", "randomized=2"], ["--preset", "nowhere"], ["--sessions", "0"]):
        assert isinstance(CliRunner().invoke(app, [*command, *bad]).exception, InputError)
    assert pq.read_table(path).to_pylist() == expected.to_pylist()
