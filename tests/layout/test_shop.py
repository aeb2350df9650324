import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from pytest import approx

from planogram.layout.environments import ReplayEnv, ShopEnv
from planogram.layout.paper_table import paper_table
from planogram.simulation.layout_rules import FAMILIES
from planogram.simulation.layout_shop import LayoutShop


@pytest.mark.parametrize("family", FAMILIES)
def test_the_exact_values_are_what_sessions_earn(family):
    shop = LayoutShop(family, seed=1)
    for policy, value in ((shop.optimal, shop.optimum), ("blr", shop.value("blr", 1000))):
        log = shop.log(12_000, policy).select(["session_id", "revenue"]).to_pandas()
        earned = log.groupby("session_id")["revenue"].sum()
        assert earned.mean() == approx(value, abs=3.5 * earned.sem())
    assert shop.optimum > 1.1 * value


def test_propensities_are_how_often_layouts_are_shown():
    log = LayoutShop("masks").log(20_000, "blr").to_pandas()
    offered = log["allowed_layouts"].explode().value_counts().sort_index()
    weighed = (1 / log["propensity"]).groupby(log["layout"]).sum()
    assert weighed.tolist() == approx(offered.tolist(), rel=0.06)


@pytest.mark.filterwarnings("ignore:.*Not able to test alternative render modes")
def test_the_environments_pass_gymnasiums_checks(shop):
    check_env(ShopEnv("masks"))
    check_env(ReplayEnv(shop.log(50)))


def test_replay_gives_the_papers_state_and_tells_cut_off_from_ended():
    log = pd.DataFrame(
        {
            "session_id": ["ended"] * 3 + ["open"] * 3,
            "timestamp": 10**9 + np.array([0, 60, 120, 86_000, 86_060, 86_120]),
            "device": ["desk", "phone", "phone", "phone", "desk", "desk"],
            "layout": ["a", "b", "a", "a", "a", "b"],
            "reward": [1.0, 0.0, 2.0, 5.0, 0.0, 0.0],
        }
    )
    env, played = ReplayEnv(log), {}
    for seed in range(8):
        env.reset(seed=seed)
        first, second, last = (env.step(0) for _ in range(3))
        played[first[1]] = second[0], last[1:4]
    assert played[1.0][1] == (2.0, True, False)
    assert played[5.0][1] == (0.0, False, True)
    # After three clock numbers come the devices' running means, then those of earlier layouts.
    assert sorted(played[1.0][0][3:5]) == approx([1 / 3, 2 / 3])
    assert played[1.0][0][5:7] == approx([0.5, 0.5])
    assert played[5.0][0][5:7] == approx([1, 0])


def test_the_papers_table_has_a_cell_for_each_platform_and_logger():
    cells = paper_table(1500, method="random", rollouts=300).cells
    assert [(cell.platform, cell.logger) for cell in cells] == [
        ("desktop", "blr"),
        ("desktop", "uniform"),
        ("mobile", "blr"),
        ("mobile", "uniform"),
    ]
    assert [cell.true_lift for cell in cells[1::2]] == approx([0, 0], abs=0.05)
