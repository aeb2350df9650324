"""The small things that the baseline networks share."""

import torch
from scipy.special import logit
from torch import Tensor, nn

from planogram.bundle.scorers import Network
from planogram.features.batches import Batch
from planogram.rerank.feeding import Example
from planogram.rerank.neural import Loss, Trainer, value_loss
from planogram.rerank.parts import Embedded, mlp, pick
from planogram.rerank.task import Fitted, Task


def in_context(embedded: Embedded, batch: Batch[Tensor]) -> Tensor:
    """[target, slot, width]: each candidate, with its page's user and context."""
    return embedded.candidates + pick(embedded.context, batch.targets)[:, None]


def fit_scorer(trainer: Trainer, name: str, model: nn.Module, loss: Loss) -> Fitted:
    """Train and save a network that gives each candidate a score."""
    trainer.fit(model, name, loss)
    network = Network(f"{name}.onnx")
    return Fitted(network, {network.file: trainer.export(model)})


def start_at_base_rate(output: nn.Linear, task: Task) -> None:
    """Set a click logit's bias. Else the hidden layers are spent on finding the base rate."""
    labels = task.data.shards[0].labels
    rate = (labels.engaged.sum() + 1) / (task.attention(labels.slot[labels.known]).sum() + 2)
    output.bias.data[0] = float(logit(min(rate, 0.9)))


class Worth(nn.Module):
    """The reward that engaging with an item brings, which makes a click model a reward model."""

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        floor, unit = task.value_scale
        self.floor = floor / unit
        self.log_value = None if task.data.schema.facts.is_binary else mlp(width, width, 1)

    def forward(self, items: Tensor) -> Tensor:
        if self.log_value is None:
            return torch.ones_like(items[..., 0])
        worth: Tensor = self.log_value(items)[..., 0].exp() + self.floor
        return worth

    def loss(self, items: Tensor, example: Example) -> Tensor | float:
        return 0.0 if self.log_value is None else value_loss(self.log_value(items)[..., 0], example)
