"""MIR, multi-level interaction re-ranking (Xi et al., 2022).

The candidates are a set and the user's clicks a list. Each is encoded on its own, then the two
attend to each other through an affinity that fades with a click's age, at the user's own pace.
"""

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.baseline import Worth, fit_scorer, start_at_base_rate
from planogram.rerank.feeding import Example
from planogram.rerank.neural import NeuralSettings, Trainer, click_loss
from planogram.rerank.parts import MASKED, Encoder, TransformerLayer, mlp, pick
from planogram.rerank.sequences import BiLstm
from planogram.rerank.task import Fitted, Method, Task


class Mir(nn.Module):
    def __init__(self, encoder: Encoder, task: Task, settings: NeuralSettings) -> None:
        super().__init__()
        width, heads, dropout = settings.width, settings.heads, settings.dropout
        columns = len(task.data.schema.item_vocabulary.unseen)
        token_width = encoder.item_tokens.table.embedding_dim
        self.encoder = encoder
        self.layers = nn.ModuleList(
            TransformerLayer(width, heads, dropout) for _ in range(settings.layers)
        )
        self.history = BiLstm(width, width)
        self.item_affinity = nn.Linear(2 * width, width, bias=False)
        self.feature_affinity = nn.Linear(token_width, token_width, bias=False)
        self.column_pairs = nn.Parameter(torch.eye(columns))
        self.forgetting = nn.Sequential(mlp(width, width, 1), nn.Softplus())
        self.from_history = nn.Linear(2 * width, width, bias=False)
        self.hidden = nn.Sequential(mlp(5 * width, width, width), nn.ReLU())
        self.logit = nn.Linear(width, 1)
        start_at_base_rate(self.logit, task)
        self.worth = Worth(task, width)

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        hidden = self._last_layer(batch)
        expected: Tensor = self.logit(hidden)[..., 0].sigmoid() * self.worth(hidden)
        return expected

    def loss(self, example: Example) -> Tensor:
        hidden = self._last_layer(example.batch)
        return click_loss(self.logit(hidden)[..., 0], example) + self.worth.loss(hidden, example)

    def _last_layer(self, batch: Batch[Tensor]) -> Tensor:
        embedded, ago = self.encoder(batch), batch.ago[batch.targets]
        user, has_click = pick(embedded.context, batch.targets), (ago > 0).float()
        items = embedded.candidates
        for layer in self.layers:
            items = layer(items, embedded.present)
        clicks = pick(embedded.items, batch.clicked[batch.targets])
        clicks = torch.cat(
            [clicks, self.history(clicks, has_click)], -1
        )  # [target, click, 2 width]

        affinity = items @ self.item_affinity(clicks).transpose(1, 2) * items.shape[-1] ** -0.5
        affinity = (
            affinity + self._by_feature(embedded.tokens, batch)
        ).tanh()  # [target, slot, click]
        affinity = affinity * (1 + (-self.forgetting(user) * (ago - 1).clamp(min=0)).exp()[:, None])

        over_clicks = (affinity + (1 - has_click[:, None]) * MASKED).softmax(2) * has_click[:, None]
        over_items = (affinity + (1 - embedded.present[..., None]) * MASKED).softmax(1)
        liked = over_clicks @ self.from_history(clicks)
        rivals = over_clicks @ (over_items.transpose(1, 2) @ items)
        parts = [embedded.candidates, items, liked, rivals, user[:, None].expand_as(items)]
        hidden: Tensor = self.hidden(torch.cat(parts, -1))
        return hidden

    def _by_feature(self, tokens: Tensor, batch: Batch[Tensor]) -> Tensor:
        """A weighted sum of bilinear terms, one for each candidate's column and click's column."""
        by_column = tokens.reshape(-1, len(self.column_pairs), self.feature_affinity.in_features)
        paired = (self.column_pairs @ self.feature_affinity(by_column)).flatten(1)
        offered, clicked = batch.items[batch.targets], batch.clicked[batch.targets]
        return pick(tokens, offered) @ pick(paired, clicked).transpose(1, 2)


def fit(task: Task, settings: NeuralSettings) -> Fitted:
    trainer = Trainer(task, settings, with_clicks=True)
    model = Mir(trainer.encoder(), task, settings)
    return fit_scorer(trainer, "mir", model, model.loss)


METHOD = Method(NeuralSettings, fit)
