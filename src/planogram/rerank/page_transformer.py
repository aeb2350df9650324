"""PISDR's page-level decision transformer."""

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.features.pages import HISTORY_PAGES
from planogram.rerank.parts import MASKED, TransformerLayer, pick

_TOKENS = 3  # for each page: the last action, the reward since, and the state


class PageTransformer(nn.Module):
    """Reads (action, reward, state) tokens over a sliding window of each session's pages.

    Sessions lie end to end, and each page gathers its own window. So one causal pass serves every
    page, nothing is padded to the longest session, and the cost grows only with the pages.
    """

    def __init__(self, width: int, layers: int, heads: int, window: int, dropout: float) -> None:
        super().__init__()
        self.window = window
        self.action = nn.Linear(2 * width, width)
        self.reward = nn.Linear(2, width)
        self.start = nn.Parameter(torch.zeros(2, width))  # before a session's first page
        self.page_number = nn.Parameter(0.02 * torch.randn(HISTORY_PAGES + 1, _TOKENS, width))
        self.layers = nn.ModuleList(
            _WindowLayer(width, heads, dropout, window) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self, batch: Batch[Tensor], states: Tensor, shown: Tensor, clicked: Tensor
    ) -> Tensor:
        """All are [page, width]: a page's state, what it showed, and clicks since the last."""
        index = torch.ones_like(batch.depth).cumsum(0) - 1
        previous = pick(shown, (index - 1).clamp(min=0))
        past = torch.stack(
            [self.action(torch.cat([previous, clicked], -1)), self.reward(batch.arrived)], 1
        )
        past = torch.where(batch.depth[:, None, None] > 0, past, self.start)
        tokens = torch.cat([past, states[:, None]], 1) + pick(self.page_number, batch.depth)

        ago = torch.arange(self.window, device=index.device)
        windows = (index[:, None] - ago).clamp(min=0)  # [page, ago]
        outside = (ago > batch.depth[:, None]) * MASKED
        for layer in self.layers:
            tokens = layer(tokens, (windows, outside))
        summary: Tensor = self.norm(tokens[:, -1])
        return summary


class _WindowLayer(TransformerLayer):
    future: Tensor

    def __init__(self, width: int, heads: int, dropout: float, window: int) -> None:
        super().__init__(width, heads, dropout)
        future = torch.zeros(_TOKENS, window, _TOKENS)  # [query token, ago, key token]
        future[:, 0] = torch.full((_TOKENS, _TOKENS), MASKED).triu(1)
        self.register_buffer("future", future)
        self.distance = nn.Parameter(torch.zeros(heads, 1, window, _TOKENS))

    def mix(
        self, query: Tensor, key: Tensor, value: Tensor, allowed: tuple[Tensor, Tensor]
    ) -> Tensor:
        windows, outside = allowed
        bias = outside[:, None, None, :, None] + self.future + self.distance
        key, value = (pick(part, windows).flatten(1, 2) for part in (key, value))
        return self.attend(query, key, value, bias.flatten(3))
