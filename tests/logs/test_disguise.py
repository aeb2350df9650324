from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from planogram import read_log
from planogram.logs.disguise import unusable_features, usable_features

HILLSTROM = Path(__file__).parents[3] / "shared/data/hillstrom/hillstrom.csv.gz"


def test_outcomes_in_disguise_go_and_honest_columns_stay():
    random, count = np.random.default_rng(0), 20_000
    chance = lambda rate: random.random(count) < rate  # noqa: E731
    quality, in_stock, sale = random.normal(size=count), chance(0.9), chance(0.002)
    click = in_stock & ((quality + 0.3 * random.normal(size=count) > 1.3) | (sale & chance(0.8)))
    page = np.arange(count) // 5
    honest = {"quality": quality, "in_stock": in_stock, "sale": sale, "good": quality > 0.8}
    honest["strong_score"] = 5 * click + random.normal(size=count)
    leaks = {
        "dwell": np.where(click ^ chance(0.001), random.exponential(30, count), 0),
        "sentinel": np.where(click, 12.0, -1),
        "cart": np.where(click & chance(0.2), "yes", "no"),
        "hovered": click | chance(0.2),
        "skipped": ~click,
        "left_at": pd.Series(pd.Timestamp("2024-01-01"), range(count)).where(click),
        "page_clicks": np.bincount(page, click)[page],
    }
    useless = {"shop": "ours", "trace": [f"t{n}" for n in page], "line": np.arange(count)}
    base = {"page_id": page, "item_id": np.arange(count) % 5, "click": click}
    frame = pd.DataFrame(base | honest | leaks | useless)
    assert set(usable_features(read_log(frame), ["click"])) == set(honest)
    assert "dwell" in usable_features(read_log(frame, features=["dwell"]), ["click"])


def test_what_a_random_layout_changes_goes_and_what_chose_the_layout_stays():
    random, count = np.random.default_rng(0), 20_000
    phone, region = random.random(count) < 0.5, random.integers(0, 5, count)
    grid_chance = np.where(region == 0, 1, np.where(phone, 0.9, 0.2))
    grid = random.random(count) < grid_chance
    frame = pd.DataFrame(
        {
            "phone": phone,
            "region": region.astype(str).astype(object) + "r",
            "scroll_depth": random.normal(size=count) + 0.5 * grid,
            "layout": np.where(grid, "grid", "list"),
            "propensity": np.where(grid, grid_chance, 1 - grid_chance),
            "reward": random.random(count) < 0.1,
        }
    )
    assert set(unusable_features(read_log(frame), ["reward"])) == {"scroll_depth"}


@pytest.mark.skipif(not HILLSTROM.exists(), reason="the Hillstrom data is not beside the project")
@pytest.mark.parametrize("reward", ["visit", "spend"])
def test_hillstrom(reward):
    log = read_log(HILLSTROM, columns={"layout": "segment"}, outcomes=[reward])
    assert set(unusable_features(log, [reward])) == {"visit", "conversion", "spend"} - {reward}
