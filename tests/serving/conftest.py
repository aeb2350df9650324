import shutil

import pytest

import planogram
from benchmarks import serving_harness
from planogram.simulation.shop import Shop


@pytest.fixture(scope="session")
def shop():
    return Shop("returning_users", settings={"layouts": True, "page_size": 8, "items": 120})


@pytest.fixture(scope="session")
def shop_log(shop):
    return shop.play(600, seed=1).log


@pytest.fixture(scope="session")
def reranker(shop_log):
    # Unlike a few trees, a network answers to every feature, so any difference in state shows.
    return planogram.train_reranker(shop_log, method="pisdr", settings={"epochs": 1})


@pytest.fixture(scope="session")
def policy(shop_log):
    # This method reads all of the state, so a difference in history shows in its choices.
    return planogram.train_layout(shop_log, method="dqn", settings={"epochs": 1})


@pytest.fixture(scope="session")
def model_paths(tmp_path_factory, reranker, policy):
    folder = tmp_path_factory.mktemp("models")
    reranker.save(folder / "reranker")
    policy.save(folder / "policy")
    return folder / "reranker", folder / "policy"


@pytest.fixture
def redis():
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with serving_harness.redis_server() as process:
        yield process


@pytest.fixture(params=["embedded", "redis"])
def store(request, tmp_path):
    """Where a Decider may keep its state."""
    return request.getfixturevalue("redis").url if request.param == "redis" else tmp_path / "state"
