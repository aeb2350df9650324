"""The plainest network: an item's click chance from it and its page's context alone."""

from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.feeding import Example
from planogram.rerank.neural import click_loss
from planogram.rerank.parts import Embedded, Encoder, pick


class ClickModel(nn.Module):
    def __init__(self, encoder: Encoder, width: int) -> None:
        super().__init__()
        self.encoder, self.output = encoder, nn.Linear(width, 1)
        self.hidden = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())

    def last_layer(self, embedded: Embedded, batch: Batch[Tensor]) -> Tensor:
        hidden: Tensor = self.hidden(
            embedded.candidates + pick(embedded.context, batch.targets)[:, None]
        )
        return hidden

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        logits: Tensor = self.output(self.last_layer(self.encoder(batch), batch))[..., 0]
        return logits

    def loss(self, example: Example) -> Tensor:
        return click_loss(self(example.batch), example)
