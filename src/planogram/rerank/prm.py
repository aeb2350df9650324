"""PRM, the personalized re-ranking model (Pei et al., 2019).

Each item is joined with a personal vector, the last hidden layer of a click model trained
beforehand, and with its initial rank. A transformer reads the list, and a softmax scores it.
"""

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.baseline import fit_scorer, start_at_base_rate
from planogram.rerank.click_model import ClickModel
from planogram.rerank.list_losses import rewarded_pages, softmax_loss
from planogram.rerank.neural import NeuralSettings, Trainer
from planogram.rerank.parts import RankEmbedding, TransformerLayer
from planogram.rerank.task import Fitted, Method, Task


class Prm(nn.Module):
    def __init__(self, clicks: ClickModel, settings: NeuralSettings) -> None:
        super().__init__()
        width, heads, dropout = settings.width, settings.heads, settings.dropout
        self.clicks = clicks.requires_grad_(False)  # its embeddings serve the transformer too
        self.join = nn.Linear(2 * width, width)
        self.rank = RankEmbedding(width)
        self.layers = nn.ModuleList(
            TransformerLayer(width, heads, dropout) for _ in range(settings.layers)
        )
        self.score = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1, bias=False))

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        embedded = self.clicks.encoder(batch)
        personal = self.clicks.last_layer(embedded, batch)
        items = self.join(torch.cat([embedded.candidates, personal], -1)) + self.rank(batch.rank)
        for layer in self.layers:
            items = layer(items, embedded.present)
        scores: Tensor = self.score(items)[..., 0]
        return scores


def fit(task: Task, settings: NeuralSettings) -> Fitted:
    trainer = Trainer(task, settings)
    clicks = ClickModel(trainer.encoder(), settings.width)
    start_at_base_rate(clicks.output, task)
    trainer.fit(clicks, "click model", clicks.loss)
    trainer, model = Trainer(rewarded_pages(task), settings), Prm(clicks, settings)
    return fit_scorer(trainer, "prm", model, lambda e: softmax_loss(model(e.batch), e))


METHOD = Method(NeuralSettings, fit)
