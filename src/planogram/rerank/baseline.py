"""The small things that the baseline networks share."""

from torch import Tensor, nn

from planogram.bundle.scorers import Network
from planogram.features.batches import Batch
from planogram.rerank.feeding import Example
from planogram.rerank.neural import Loss, Trainer, value_loss
from planogram.rerank.parts import Embedded, pick
from planogram.rerank.task import Fitted, Task


def in_context(embedded: Embedded, batch: Batch[Tensor]) -> Tensor:
    """[target, slot, width]: each candidate, with its page's user and context."""
    return embedded.candidates + pick(embedded.context, batch.targets)[:, None]


def fit_scorer(trainer: Trainer, name: str, model: nn.Module, loss: Loss) -> Fitted:
    """Train and save a network that gives each candidate a score."""
    trainer.fit(model, name, loss)
    network = Network(f"{name}.onnx")
    return Fitted(network, {network.file: trainer.export(model)})


class Worth(nn.Module):
    """The reward that engaging with an item brings, which turns a click model into a reward model.

    It is 1 for plain clicks.
    """

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        floor, unit = task.value_scale
        self.floor, self.varies = floor / unit, not task.data.schema.facts.is_binary
        self.log_value = nn.Linear(width, 1).requires_grad_(self.varies)
        for parameter in self.log_value.parameters():
            nn.init.zeros_(parameter)

    def forward(self, hidden: Tensor) -> Tensor:
        worth: Tensor = self.log_value(hidden)[..., 0].exp() + self.floor
        return worth

    def loss(self, hidden: Tensor, example: Example) -> Tensor | float:
        return value_loss(self.log_value(hidden)[..., 0], example) if self.varies else 0.0
