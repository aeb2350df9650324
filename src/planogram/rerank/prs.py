"""PRS, the permutation retrieval system (Feng et al., 2021).

Pointwise models of clicking and of browsing on drive a beam search over orders. A BiLSTM evaluator
then picks the beam's best. Both steps run when predicting: see `bundle.list_scorers.Searched`.
"""

import numpy as np
import torch
from torch import Tensor, nn

from planogram.arrays import group_of
from planogram.bundle.list_scorers import Searched
from planogram.features.batches import Batch
from planogram.rerank.evaluator import ListEvaluator, Rated, fit_evaluator
from planogram.rerank.feeding import Example
from planogram.rerank.neural import Count, NeuralSettings, NotNegative, Trainer
from planogram.rerank.parts import Encoder, masked_mean, mlp, pick
from planogram.rerank.task import Fitted, Method, Task
from planogram.training.export import to_onnx

_MIN_STOPS = 50  # pages that were left before their end; fewer teach nothing


class PrsSettings(NeuralSettings, frozen=True, kw_only=True):
    beam: Count = 8
    view_weight: NotNegative = 0.0  # what the search gives an item for being seen, in clicks


class Browsing(nn.Module):
    """The logit that a shopper who has reached an item goes on to the next.

    It is not given the initial rank, or it would blame items for their slots.
    """

    def __init__(self, encoder: Encoder, width: int, deepest: int) -> None:
        super().__init__()
        self.encoder, self.logit = encoder, nn.Sequential(nn.ReLU(), mlp(width, width, 1))
        self.deepest = deepest

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        embedded = self.encoder(batch)
        items = pick(embedded.items, batch.items[batch.targets])
        logits: Tensor = self.logit(items + pick(embedded.context, batch.targets)[:, None])[..., 0]
        return logits

    def loss(self, example: Example) -> Tensor:
        batch = example.batch
        exposure, present = batch.exposure[batch.targets], batch.present[batch.targets]
        shown = exposure > 0
        went_on = exposure > exposure.masked_fill(~shown, 1).amin(1, keepdim=True)
        had_more = shown.sum(1, keepdim=True) < present.sum(1, keepdim=True).clamp(max=self.deepest)
        losses = nn.functional.binary_cross_entropy_with_logits(
            self(batch).float(), went_on.float(), reduction="none"
        )
        return masked_mean(losses, shown & (went_on | had_more))


def fit_browsing(trainer: Trainer) -> Browsing | None:
    """None unless the log tells how far shoppers got, by pages whose tails were not shown."""
    shards, team = trainer.task.data.shards, trainer.task.run.team
    reached = [
        np.bincount(group_of(shard.encoded.sizes), shard.labels.slot > 0, len(shard.encoded.sizes))
        for shard in shards
    ]
    # A page that ends at the deepest slot of all was cut there, not left.
    deepest = int(max(team.gather(max(depths.max() for depths in reached))))
    stops = sum(
        int((depths < shard.encoded.sizes.clip(max=deepest))[shard.training].sum())
        for shard, depths in zip(shards, reached, strict=True)
    )
    if sum(team.gather(stops)) < _MIN_STOPS:
        return None
    browsing = Browsing(trainer.encoder(), trainer.settings.width, deepest)
    trainer.fit(browsing, "browsing", browsing.loss)
    return browsing


def fit(task: Task, settings: PrsSettings) -> Fitted:
    trainer = Trainer(task, settings)
    evaluator, batch = fit_evaluator(trainer), trainer.feeder.tracing_example
    rating, rated = _Rating(evaluator, fit_browsing(trainer)), evaluator.rate(batch)
    orders = rated.logit.argsort(1)[:, None]
    recipe = Searched(
        "items.onnx", "lists.onnx", task.curve.tolist(), settings.beam, settings.view_weight
    )
    outputs = ["expected", "stay", *(f"rated_{name}" for name in Rated._fields)]
    lists = {"orders": orders, **rated._asdict()}
    files = {
        recipe.items_file: to_onnx(rating, batch._asdict(), outputs),
        recipe.lists_file: to_onnx(_Judging(evaluator), lists, ["rewards"]),
    }
    return Fitted(recipe, files)


class _Rating(nn.Module):
    def __init__(self, evaluator: ListEvaluator, browsing: Browsing | None) -> None:
        super().__init__()
        self.evaluator, self.browsing = evaluator, browsing

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        batch = Batch(*tensors)
        rated = self.evaluator.rate(batch)
        stay = self.browsing(batch).sigmoid() if self.browsing else torch.ones_like(rated.logit)
        return rated.expected, stay, *rated


class _Judging(nn.Module):
    def __init__(self, evaluator: ListEvaluator) -> None:
        super().__init__()
        self.evaluator = evaluator

    def forward(self, orders: Tensor, *rated: Tensor) -> Tensor:
        return self.evaluator.rewards(Rated(*rated), orders)


METHOD = Method(PrsSettings, fit)
