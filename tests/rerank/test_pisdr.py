import numpy as np
import pandas as pd
import pytest
import torch

import planogram
from planogram.rerank.actor_critic import ActorCritic, Aims
from planogram.rerank.critic import soft_exposure
from planogram.rerank.dataset import build_dataset
from planogram.rerank.neural import Trainer
from planogram.rerank.pisdr import Pisdr, PisdrSettings
from planogram.rerank.task import Task
from planogram.training.run import Run


@pytest.fixture(scope="module")
def task():
    log = planogram.read_log(planogram.simulate(60))
    return Task(build_dataset(log, {"click": 1.0}), Run(), np.zeros(0))


def network_and_example(task, **settings):
    chosen = PisdrSettings(**settings)
    trainer = Trainer(task, chosen, chosen.reach, with_clicks=True)
    return Pisdr(trainer.encoder(), chosen).to(trainer.device).eval(), next(
        trainer.feeder.batches(0)
    )


@pytest.fixture
def learner(task):
    network, example = network_and_example(task)
    aims = Aims(critic_weight=1, score_weight=0.5, discount=0.9, target_decay=0.9, pages=1e6)
    return ActorCritic(network.views, network.tilt, task, aims).to(example.known.device)


@pytest.mark.parametrize("critic_has_learned", [True, False])
def test_the_critics_gradient_reaches_the_actor(task, learner, critic_has_learned):
    if critic_has_learned:
        torch.nn.init.normal_(learner.critic.surplus.direct.weight)
    views = learner.look(network_and_example(task)[1].batch)
    with torch.no_grad():
        judged = learner.critic(views)
    learner.policy_loss(views, judged, torch.ones_like(judged.surplus), doubt=0).backward()
    assert bool(learner.tilt.direct.weight.grad.abs().sum() > 1e-6) == critic_has_learned


@pytest.mark.parametrize(("ends_visit", "best"), [(True, "plain"), (False, "flashy")])
def test_the_critic_demotes_an_item_only_if_its_click_ends_the_visit(ends_visit, best):
    rng, shape = np.random.default_rng(0), (500, 6, 4)  # session, page, slot
    flashy = rng.random(shape) < 0.2
    click = rng.random(shape) < np.where(flashy, 0.45, 0.3)
    leaves = (click & flashy).any(axis=2) & ends_visit
    reached = np.broadcast_to((leaves.cumsum(axis=1) - leaves == 0)[..., None], shape)
    session, page, slot = np.indices(shape)
    columns = {"session_id": session, "page_id": page, "item_id": 4 * page + slot, "click": click}
    columns["kind"] = np.where(flashy, "flashy", "plain")
    log = pd.DataFrame({name: values[reached] for name, values in columns.items()})
    model = planogram.train_reranker(log, method="pisdr", settings={"epochs": 20})
    predicted = model.predict(log[log["page_id"] == 0]).to_pandas()
    assert predicted.groupby("kind")["predicted_score"].mean().idxmax() == best


def test_there_is_a_tower_for_each_outcome_and_for_the_upstream_score(task, learner):
    assert task.data.schema.columns.outcomes == ("click", "purchase", "revenue")
    assert learner.weights.tolist() == [1, 0, 0, 0.5]
    assert learner.critic.usual.out_features == 4


def test_targets_follow_softly(learner):
    before = learner.target_tilt.item.bias.clone(), learner.target_critic.usual.weight.clone()
    learner.tilt.item.bias.data += 1
    learner.critic.usual.weight.data += 2
    learner.move_targets(1)
    torch.testing.assert_close(learner.target_tilt.item.bias, before[0] + 0.1)
    torch.testing.assert_close(learner.target_critic.usual.weight, before[1] + 0.2)


@pytest.mark.parametrize(("page_transformer", "pages_moved"), [(True, 2), (False, 0)])
def test_a_reward_moves_just_the_pages_in_its_window(task, page_transformer, pages_moved):
    network, example = network_and_example(task, page_transformer=page_transformer, window=2)
    batch = example.batch
    page = int((batch.depth == 4).nonzero()[0]) - 3
    arrived = batch.arrived.clone()
    arrived[page] += 1
    change = network(batch._replace(arrived=arrived)) - network(batch)
    moved = batch.targets[change.abs().amax(dim=(1, 2)) > 0]
    assert moved.tolist() == list(range(page, page + pages_moved))


def test_soft_exposure_is_the_discount_of_a_clear_order():
    exposure = soft_exposure(
        torch.tensor([[0.0, 90.0, 40.0, 99.0]]), torch.tensor([[1.0, 1, 1, 0]])
    )
    torch.testing.assert_close(exposure, torch.tensor([[0.5, 1.0, 1 / np.log2(3), 0.0]]).float())
