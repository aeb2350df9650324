"""The list evaluator: what each item would earn if a page were shown in a given order."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from planogram.bundle.list_scorers import attention_by_slot
from planogram.features.batches import Batch
from planogram.rerank.baseline import Worth, in_context, start_at_base_rate
from planogram.rerank.click_model import ClickModel
from planogram.rerank.feeding import Example
from planogram.rerank.neural import Trainer, click_loss
from planogram.rerank.parts import Embedded, Encoder, mlp
from planogram.rerank.sequences import BiLstm, in_order
from planogram.rerank.task import Task

_WIDTH = 32  # of the part that runs once for every order judged


class Rated(NamedTuple):
    """The candidates in their initial order, each judged alone."""

    hidden: Tensor  # [target, slot, width]
    logit: Tensor  # [target, slot] of engagement, if it is looked at
    worth: Tensor  # [target, slot] of that engagement
    present: Tensor  # [target, slot]

    @property
    def expected(self) -> Tensor:
        return self.logit.sigmoid() * self.worth * self.present


class ListEvaluator(nn.Module):
    """A pointwise click model, and a BiLSTM that corrects it for an item's neighbours."""

    def __init__(self, encoder: Encoder, task: Task, width: int) -> None:
        super().__init__()
        self.curve = task.curve.tolist()
        self.clicks, self.worth = ClickModel(encoder, width), Worth(task, width)
        start_at_base_rate(self.clicks.output, task)
        self.narrow = nn.Linear(width, _WIDTH)
        self.neighbours = BiLstm(_WIDTH, _WIDTH)
        self.correction = mlp(2 * _WIDTH, _WIDTH, 1)

    def rate(self, batch: Batch[Tensor]) -> Rated:
        return self._rate(self.clicks.encoder(batch), batch)

    def rewards(self, rated: Rated, orders: Tensor) -> Tensor:
        """What each place earns if it is looked at. `orders` is [target, list, place], of slots."""
        present = in_order(rated.present, orders)
        chance = self._logits(rated, orders, present).sigmoid()
        return chance * in_order(rated.worth, orders) * present

    def utility(self, rated: Rated, orders: Tensor) -> Tensor:
        """[target, list]: each order's expected reward."""
        attention = attention_by_slot(self.curve, orders.shape[-1])
        return self.rewards(rated, orders) @ rated.present.new_tensor(attention)

    def loss(self, example: Example) -> Tensor:
        batch, embedded = example.batch, self.clicks.encoder(example.batch)
        rated = self._rate(embedded, batch)
        exposure, as_shown = batch.exposure[batch.targets].sort(descending=True, stable=True)
        by_place = self._logits(rated, as_shown[:, None], (exposure > 0)[:, None])[:, 0]
        in_list = click_loss(in_order(by_place, as_shown.argsort(1)), example)
        alone = click_loss(rated.logit, example)
        return in_list + alone + self.worth.loss(in_context(embedded, batch), example)

    def _rate(self, embedded: Embedded, batch: Batch[Tensor]) -> Rated:
        hidden = self.clicks.last_layer(embedded, batch)
        logit, worth = self.clicks.output(hidden)[..., 0], self.worth(in_context(embedded, batch))
        return Rated(hidden, logit, worth, embedded.present)

    def _logits(self, rated: Rated, orders: Tensor, present: Tensor) -> Tensor:
        items = in_order(self.narrow(rated.hidden), orders).flatten(0, 1)
        around = self.neighbours(items, present.flatten(0, 1))
        correction: Tensor = self.correction(torch.cat([items, around], -1))
        return in_order(rated.logit, orders) + correction.reshape(orders.shape)


def fit_evaluator(trainer: Trainer) -> ListEvaluator:
    """Trained on the orders that were shown, then frozen."""
    evaluator = ListEvaluator(trainer.encoder(), trainer.task, trainer.settings.width)
    trainer.fit(evaluator, "evaluator", evaluator.loss)
    return evaluator.requires_grad_(False)
