"""CMR, controllable multi-objective re-ranking (Chen et al., 2023).

A DeepSet encoder and a pointer decoder build the list. A hypernetwork writes the encoder's last
layer from a preference w, and REINFORCE trains it on w * utility + (1 - w) * diversity for every w
at once. So one model serves any trade-off, chosen when it predicts.
"""

from functools import partial
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.progress import note
from planogram.rerank.diversity import Categories, err_ia, find_categories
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
from planogram.rerank.neural import Trainer
from planogram.rerank.parts import mlp, pool
from planogram.rerank.pointer import POINTER_WIDTH, Offer
from planogram.rerank.task import Fitted, Method, Task

_KNOTS = 3  # preferences, evenly spaced, between whose weights the hypernetwork interpolates


class CmrSettings(GeneratorSettings, frozen=True, kw_only=True):
    preference: Annotated[float, Meta(ge=0, le=1)] = 1.0  # 1 is all utility, 0 all diversity
    diversify: str | None = None  # the item column whose values should vary down the page


class Cmr(Generator):
    def __init__(self, categories: Categories, settings: CmrSettings) -> None:
        super().__init__()
        width = settings.width
        self.categories, self.samples = categories, settings.samples
        self.alone = nn.Sequential(nn.LayerNorm(width), mlp(width, width, POINTER_WIDTH))
        self.in_set = mlp(2 * POINTER_WIDTH, width, POINTER_WIDTH)
        self.hypernetwork = nn.Linear(_KNOTS, (POINTER_WIDTH + 1) * (POINTER_WIDTH + 2), bias=False)
        nn.init.zeros_(self.hypernetwork.weight)

    def forward(self, batch: Batch[Tensor], rated: Rated, preference: Tensor) -> Offer:
        alone, start = self.alone(rated.hidden), starting_prior(rated)
        whole = pool(alone, rated.present[:, None])
        items = self.in_set(torch.cat([alone, whole.expand_as(alone)], -1))

        knots = torch.arange(_KNOTS, device=preference.device)
        nearness = (1 - (preference[:, None] * (_KNOTS - 1) - knots).abs()).clamp(min=0)
        weights = self.hypernetwork(nearness).reshape(-1, POINTER_WIDTH + 1, POINTER_WIDTH + 2)
        choice = torch.cat([items, start[..., None]], -1) @ weights
        keys, prior, aversion = choice[..., :-2], choice[..., -2], choice[..., -1]
        crowding = -aversion[:, None] * self.categories.likeness(batch)
        return Offer(whole[:, 0], items, keys, start + prior, crowding).masked(rated.present)

    def loss(self, evaluator: ListEvaluator, example: Example) -> Tensor:
        batch, rated = example.batch, evaluator.rate(example.batch)
        preference = torch.rand_like(rated.present[:, 0])
        offer = self(batch, rated, preference)
        orders, _ = self.pointer.decode(offer, self.samples)
        advantage = advantages(self._gains(evaluator, batch, rated, preference, orders))
        log_chances = self.pointer.log_chances(offer, orders) * rated.present[:, None]
        return -(advantage * log_chances.sum(-1)).mean()

    def greedy_loss(self, evaluator: ListEvaluator, example: Example) -> Tensor:
        batch, rated = example.batch, evaluator.rate(example.batch)
        preference = torch.linspace(0, 1, len(batch.targets), device=batch.targets.device)
        orders, _ = self.pointer.decode(self(batch, rated, preference))
        return -self._gains(evaluator, batch, rated, preference, orders).mean()

    def _gains(
        self,
        evaluator: ListEvaluator,
        batch: Batch[Tensor],
        rated: Rated,
        preference: Tensor,
        orders: Tensor,
    ) -> Tensor:
        """[target, list]. Each objective counts by its relative gain over the initial lists."""
        initial = torch.arange(orders.shape[-1], device=orders.device).expand(len(orders), 1, -1)
        orders = torch.cat([initial, orders], 1)
        diversity = err_ia(self.categories.likeness(batch), orders, rated.present)
        diversity, utility = (
            (values[:, 1:] - values[:, :1]) / (values[:, 0].abs().mean() + 1e-12)
            for values in (diversity, evaluator.utility(rated, orders))
        )
        return torch.lerp(diversity, utility, preference[:, None])


def fit(task: Task, settings: CmrSettings) -> Fitted:
    trainer = Trainer(task, settings)
    categories = find_categories(task.data.schema, trainer.feeder.sample, settings.diversify)
    if settings.diversify is None and task.run.team.leads:
        note(f"cmr measures diversity by {categories.name!r}. Change it with --set diversify=NAME.")
    evaluator, cmr = fit_evaluator(trainer), Cmr(categories, settings)
    loss, greedy_loss = partial(cmr.loss, evaluator), partial(cmr.greedy_loss, evaluator)
    train_generator(trainer, cmr, settings.policy_steps, loss, greedy_loss)
    return save_generator(trainer, evaluator, cmr, settings.preference)


METHOD = Method(CmrSettings, fit)
