import numpy as np
import pandas as pd
import pytest

from planogram.simulation.layout_shop import LayoutShop


@pytest.fixture(scope="session")
def shop():
    return LayoutShop("repeat", seed=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def bandit(rng):
    """One-page sessions: "a" suits phones, "b" suits desks, and "c" nobody."""

    def make(pages=3000, chances=(1 / 3, 1 / 3, 1 / 3)):
        device = rng.choice(["phone", "desk"], pages)
        shown = rng.choice(3, pages, p=chances)
        layout = np.array(["a", "b", "c"])[shown]
        suits = layout == np.where(device == "phone", "a", "b")
        return pd.DataFrame(
            {
                "page_id": [f"p{n}" for n in rng.choice(10**12, pages)],
                "device": device,
                "layout": layout,
                "propensity": np.array(chances)[shown],
                "click": (rng.random(pages) < np.where(suits, 0.5, 0.2)).astype(int),
            }
        )

    return make


@pytest.fixture
def two_steps(rng):
    """On page 1 "grab" pays 1 and half then leave, and "wait" pays 0. On page 2 they pay 4 and 1.

    So waiting and then grabbing earns 4, and the uniform logger earns 0.5 + 0.75 * 2.5 = 2.375.
    """

    def make(sessions=1200):
        rows = []
        for session in rng.choice(10**12, sessions):
            first, second = rng.choice(["grab", "wait"], 2)
            rows.append((str(session), 1, first, float(first == "grab")))
            if first == "wait" or rng.random() < 0.5:
                rows.append((str(session), 2, second, 4.0 if second == "grab" else 1.0))
        return pd.DataFrame(rows, columns=["session_id", "page_id", "layout", "reward"]).assign(
            propensity=0.5
        )

    return make
