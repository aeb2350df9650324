"""EGRerank (Huzhang et al., 2020): an evaluator, and a generator trained against it.

The evaluator learns what an order earns, and is frozen. A recurrent generator then draws orders
item by item, and PPO moves it toward those that the evaluator values most. It never sees a label.
"""

import copy
from functools import partial

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.evaluator import ListEvaluator, Rated, fit_evaluator
from planogram.rerank.feeding import Example
from planogram.rerank.generation import (
    Generator,
    GeneratorSettings,
    advantages,
    save_generator,
    starting_prior,
    train_generator,
)
from planogram.rerank.neural import Count, Positive, Trainer
from planogram.rerank.parts import mlp
from planogram.rerank.pointer import POINTER_WIDTH, Offer
from planogram.rerank.task import Fitted, Method, Task


class EgRerankSettings(GeneratorSettings, frozen=True, kw_only=True):
    clip: Positive = 0.2  # how far a choice's chance may move from the policy that drew it
    refresh_every: Count = 4  # steps for which one policy draws the lists


class RecurrentGenerator(Generator):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.opening = nn.Parameter(torch.zeros(POINTER_WIDTH))
        self.items = nn.Sequential(nn.LayerNorm(width), mlp(width, width, POINTER_WIDTH))
        self.choice = nn.Linear(POINTER_WIDTH, POINTER_WIDTH + 1, bias=False)
        nn.init.zeros_(self.choice.weight)

    def forward(
        self, batch: Batch[Tensor], rated: Rated, preference: Tensor | None = None
    ) -> Offer:
        items, present = self.items(rated.hidden), rated.present
        keys, prior = self.choice(items).split(POINTER_WIDTH, -1)
        opening = self.opening.expand(items.shape[0], -1)
        crowding = torch.zeros_like(present[:, None] * present[..., None])
        offer = Offer(opening, items, keys, starting_prior(rated) + prior[..., 0], crowding)
        return offer.masked(present)


class Ppo(nn.Module):
    """The generator, and the slightly older copy of it that draws the lists."""

    def __init__(self, settings: EgRerankSettings) -> None:
        super().__init__()
        self.settings, self.generator = settings, RecurrentGenerator(settings.width)
        self.drawing = copy.deepcopy(self.generator).requires_grad_(False)

    def loss(self, evaluator: ListEvaluator, example: Example) -> Tensor:
        batch, rated, clip = example.batch, evaluator.rate(example.batch), self.settings.clip
        orders, drawn = self.drawing.pointer.decode(
            self.drawing(batch, rated), self.settings.samples
        )
        advantage = advantages(evaluator.utility(rated, orders))[..., None]
        now = self.generator.pointer.log_chances(self.generator(batch, rated), orders)
        ratio = ((now - drawn) * rated.present[:, None]).exp()  # [target, list, place]
        gain = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        return -gain.sum(-1).mean()

    def greedy_loss(self, evaluator: ListEvaluator, example: Example) -> Tensor:
        rated = evaluator.rate(example.batch)
        orders, _ = self.generator.pointer.decode(self.generator(example.batch, rated))
        return -evaluator.utility(rated, orders).mean()

    def refresh(self, step: int) -> None:
        if step % self.settings.refresh_every == 0:
            self.drawing.load_state_dict(self.generator.state_dict())


def fit_generator(
    trainer: Trainer, evaluator: ListEvaluator, settings: EgRerankSettings
) -> Generator:
    ppo = Ppo(settings)
    loss, greedy_loss = partial(ppo.loss, evaluator), partial(ppo.greedy_loss, evaluator)
    train_generator(trainer, ppo, settings.policy_steps, loss, greedy_loss, ppo.refresh)
    return ppo.generator


def fit(task: Task, settings: EgRerankSettings) -> Fitted:
    trainer = Trainer(task, settings)
    evaluator = fit_evaluator(trainer)
    return save_generator(trainer, evaluator, fit_generator(trainer, evaluator, settings))


METHOD = Method(EgRerankSettings, fit)
