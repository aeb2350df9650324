"""DLCM, the deep listwise context model (Ai et al., 2018).

A GRU reads the initial list from worst to best. Its last state sums up the list, and each item is
scored by how its own output agrees with that summary.
"""

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.baseline import fit_scorer, in_context
from planogram.rerank.list_losses import attention_rank_loss, rewarded_pages
from planogram.rerank.neural import NeuralSettings, Trainer
from planogram.rerank.parts import Encoder
from planogram.rerank.sequences import backwards, read
from planogram.rerank.task import Fitted, Method, Task


class Dlcm(nn.Module):
    def __init__(self, encoder: Encoder, settings: NeuralSettings) -> None:
        super().__init__()
        width = settings.width
        self.encoder = encoder
        self.abstract = nn.Sequential(
            nn.Linear(width, width), nn.ELU(), nn.Dropout(settings.dropout)
        )
        self.gru = nn.GRU(2 * width, width, settings.layers, batch_first=True)
        self.summary = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)

    def outputs(self, batch: Batch[Tensor]) -> Tensor:
        """[target, slot, width]: each has seen its own item and those ranked below it."""
        embedded = self.encoder(batch)
        items, present = in_context(embedded, batch), embedded.present
        inputs = torch.cat([items, self.abstract(items)], -1)
        return backwards(read(self.gru, backwards(inputs, present)), present)

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        outputs = self.outputs(batch)
        last_state = outputs[:, :1]  # the top item was read last
        scores: Tensor = self.score(outputs * self.summary(last_state).tanh())[..., 0]
        return scores


def fit(task: Task, settings: NeuralSettings) -> Fitted:
    trainer = Trainer(rewarded_pages(task), settings)
    model = Dlcm(trainer.encoder(), settings)
    return fit_scorer(trainer, "dlcm", model, lambda e: attention_rank_loss(model(e.batch), e))


METHOD = Method(NeuralSettings, fit)
