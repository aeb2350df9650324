import numpy as np
import pytest
import torch

import planogram
from planogram.rerank.critic import soft_exposure
from planogram.rerank.dataset import build_dataset
from planogram.rerank.neural import Trainer
from planogram.rerank.pisdr import ActorCritic, Pisdr, PisdrSettings
from planogram.rerank.task import Task
from planogram.training.run import Run


@pytest.fixture(scope="module")
def task():
    log = planogram.read_log(planogram.simulate(60))
    return Task(build_dataset(log, {"click": 1.0}), Run(), np.zeros(0))


def learner_and_example(task, **settings):
    chosen = PisdrSettings(**settings)
    trainer = Trainer(task, chosen, chosen.reach)
    learner = ActorCritic(Pisdr(trainer.encoder(), chosen), task, chosen).to(trainer.device)
    return learner.eval(), next(trainer.feeder.batches(0))


def test_the_critics_gradient_reaches_the_actor_and_spares_the_critic(task):
    learner, example = learner_and_example(task)
    torch.nn.init.normal_(learner.critic.surplus.weight)
    views = learner.network.views(example.batch)
    parts = learner.network.actor(views)
    judged = learner.critic(*views, parts)
    # With no tilt yet, the pull toward the clicks has no gradient: any that there is comes from Q.
    learner.policy_loss(parts, judged, torch.tensor(0.0), views.present).backward()
    assert learner.network.actor.output.weight.grad[2].abs().sum() > 1e-4
    assert all(parameter.grad is None for parameter in learner.critic.parameters())


def test_there_is_a_tower_for_each_outcome_and_for_the_upstream_score(task):
    learner, _ = learner_and_example(task)
    assert learner.critic.surplus.out_features == len(task.data.schema.columns.outcomes) + 1


def test_targets_follow_softly(task):
    learner, _ = learner_and_example(task, target_decay=0.9)
    before = learner.target_actor.output.bias.clone(), learner.target_critic.item.bias.clone()
    learner.network.actor.output.bias.data += 1
    learner.critic.item.bias.data += 2
    learner.move_targets(1)
    torch.testing.assert_close(learner.target_actor.output.bias, before[0] + 0.1)
    torch.testing.assert_close(learner.target_critic.item.bias, before[1] + 0.2)


@pytest.mark.parametrize(("page_transformer", "pages_moved"), [(True, 2), (False, 0)])
def test_a_reward_moves_just_the_pages_in_its_window(task, page_transformer, pages_moved):
    learner, example = learner_and_example(task, page_transformer=page_transformer, window=2)
    batch = example.batch
    page = int((batch.depth == 4).nonzero()[0]) - 3
    arrived = batch.arrived.clone()
    arrived[page] += 1
    change = learner.network(batch._replace(arrived=arrived)) - learner.network(batch)
    moved = batch.targets[change.abs().amax(dim=(1, 2)) > 0]
    assert moved.tolist() == list(range(page, page + pages_moved))


def test_soft_exposure_is_the_discount_of_a_clear_order():
    exposure = soft_exposure(
        torch.tensor([[0.0, 90.0, 40.0, 99.0]]), torch.tensor([[1.0, 1, 1, 0]])
    )
    torch.testing.assert_close(exposure, torch.tensor([[0.5, 1.0, 1 / np.log2(3), 0.0]]).float())
