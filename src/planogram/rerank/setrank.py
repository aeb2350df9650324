"""SetRank (Pang et al., 2020): stacked self-attention over the page's items, taken as a set.

Nothing marks an item's slot. Its initial rank travels with it, as one of its features.
"""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.baseline import fit_scorer, in_context
from planogram.rerank.list_losses import attention_rank_loss, rewarded_pages
from planogram.rerank.neural import Count, NeuralSettings, Trainer
from planogram.rerank.parts import Encoder, TransformerLayer, mlp
from planogram.rerank.task import Fitted, Method, Task


class SetRankSettings(NeuralSettings, frozen=True, kw_only=True):
    layers: Count = 2
    inducing_points: Annotated[int, Meta(ge=0)] = 0  # 0 lets items attend to each other directly


class InducedLayer(TransformerLayer):
    """A few learned points sum up the set, and the items attend to those summaries."""

    def __init__(self, width: int, heads: int, dropout: float, points: int) -> None:
        super().__init__(width, heads, dropout)
        self.points = nn.Parameter(torch.randn(points, width))
        self.project_summaries = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))

    def mix(self, query: Tensor, key: Tensor, value: Tensor, allowed: Tensor) -> Tensor:
        points = self.points.to(key.dtype).expand(key.shape[0], -1, -1)
        summaries = points + super().mix(points, key, value, allowed)
        key, value = self.project_summaries(summaries).chunk(2, dim=-1)
        return super().mix(query, key, value, torch.ones_like(key[..., 0]))


class SetRank(nn.Module):
    def __init__(self, encoder: Encoder, settings: SetRankSettings) -> None:
        super().__init__()
        width, points = settings.width, settings.inducing_points
        shape = width, settings.heads, settings.dropout
        self.encoder = encoder
        self.layers = nn.ModuleList(
            InducedLayer(*shape, points) if points else TransformerLayer(*shape)
            for _ in range(settings.layers)
        )
        self.score = nn.Sequential(nn.LayerNorm(width), mlp(width, width, 1))

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        embedded = self.encoder(batch)
        items = in_context(embedded, batch)
        for layer in self.layers:
            items = layer(items, embedded.present)
        scores: Tensor = self.score(items)[..., 0]
        return scores


def fit(task: Task, settings: SetRankSettings) -> Fitted:
    trainer = Trainer(rewarded_pages(task), settings)
    model = SetRank(trainer.encoder(), settings)
    return fit_scorer(trainer, "setrank", model, lambda e: attention_rank_loss(model(e.batch), e))


METHOD = Method(SetRankSettings, fit)
