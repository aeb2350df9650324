"""The layers that neural re-rankers share: encoders of features, and attention."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from planogram.arrays import Array
from planogram.features.batches import Batch
from planogram.features.columns import Block
from planogram.features.schema import Schema
from planogram.features.vocabulary import PADDING, Vocabulary

MASKED = -1e4  # added to a logit; finite, so that a row of padding gives no NaN
MAX_RANK = 64  # later initial positions share an embedding
_PIECES = 4
_SHORT_LIST = 16  # tokens
_TOKEN_WIDTH = 16


class Numbers(nn.Module):
    """Each number as ramps between its training quantiles, then one linear layer.

    This is the piecewise-linear encoding of Gorishniy et al. (2022): no scale or skew matters.
    """

    scale: Tensor
    shift: Tensor
    usual: Tensor

    def __init__(self, sample: Array, width: int) -> None:
        super().__init__()
        edges = np.stack([_edges(values) for values in sample.T], axis=1)  # [edge, feature]
        spans = np.diff(edges, axis=0)
        scale = 2 / np.where(spans > 1e-6 * abs(edges[1:]), spans, np.inf)
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.register_buffer("shift", torch.tensor(edges[:-1] + spans / 2, dtype=torch.float32))
        self.register_buffer("usual", torch.tensor(edges[_PIECES // 2], dtype=torch.float32))
        self.ramps = nn.Linear(scale.size, width)
        self.ramps.weight.data *= 0.2  # or the random start outlasts a short run, as noise
        self.missing = nn.Linear(sample.shape[1], width, bias=False)
        nn.init.zeros_(self.missing.weight)  # a value never missing in training then reads as usual

    def forward(self, values: Tensor) -> Tensor:
        """[..., feature] -> [..., width]"""
        is_missing = values.isnan()
        ramps = self._ramps(values, is_missing).flatten(-2)
        encoded: Tensor = self.ramps(ramps) + self.missing(is_missing.float())
        return encoded

    def level(self, values: Tensor) -> Tensor:
        """About each number's quantile, from 0 to 1."""
        return (self._ramps(values, values.isnan()).mean(-2) + 1) / 2

    def _ramps(self, values: Tensor, is_missing: Tensor) -> Tensor:
        filled = torch.where(is_missing, self.usual, values).unsqueeze(-2)
        return (filled - self.shift).mul_(self.scale).clamp_(-1, 1)


class Tokens(nn.Module):
    """Each token column as the mean embedding of its codes, then one linear layer."""

    unseen: Tensor
    membership: Tensor

    def __init__(self, block: Block, vocabulary: Vocabulary, width: int, dropout: float) -> None:
        super().__init__()
        columns = torch.tensor(block.token_columns)
        self.register_buffer("unseen", torch.tensor(vocabulary.unseen)[columns].int(), False)
        self.register_buffer("membership", nn.functional.one_hot(columns).T.float(), False)
        self.is_one_each = len(columns) == len(vocabulary.unseen)
        self.table = nn.Embedding(vocabulary.size, _TOKEN_WIDTH, padding_idx=PADDING)
        self.table.weight.data *= 0.1
        self.mix = nn.Linear(len(vocabulary.unseen) * _TOKEN_WIDTH, width, bias=False)
        self.dropout = dropout

    def by_column(self, codes: Tensor) -> Tensor:
        """[row, place] -> [row, column, token width]"""
        present = codes != PADDING
        if self.training:  # the code for unseen values must be learned too
            forgotten = present & (torch.rand(codes.shape, device=codes.device) < self.dropout)
            codes = torch.where(forgotten, self.unseen, codes)
        if self.is_one_each:
            embedded: Tensor = self.table(codes)
            return embedded
        # With places first, summing them by column is one matrix product and not one for each row.
        sums = self.membership @ self.table(codes.T).flatten(1)
        counts = (self.membership @ present.T.float()).clamp(min=1)  # [column, row]
        scaled: Tensor = sums.reshape(*counts.shape, _TOKEN_WIDTH) * counts.rsqrt().unsqueeze(-1)
        return scaled.transpose(0, 1)

    def forward(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """[row, width], and the [row, column * token width] that it was mixed from."""
        columns = self.by_column(codes).flatten(1)
        return self.mix(columns), columns


@dataclass(frozen=True)
class Embedded:
    """A batch as vectors of one width."""

    items: Tensor  # [item, width] from each item's own columns
    context: Tensor  # [page, width]
    candidates: Tensor  # [target, slot, width] the item, and the signals made for it
    present: Tensor  # [target, slot]
    tokens: Tensor  # [item, column * token width] its categories, each apart


class Encoder(nn.Module):
    """The embeddings that every part of a network shares. `sample` sets the numbers' quantiles."""

    def __init__(self, schema: Schema, sample: Batch[Array], width: int, dropout: float) -> None:
        super().__init__()
        item, context = schema.columns.item, schema.columns.context
        self.item_tokens = Tokens(item, schema.item_vocabulary, width, dropout)
        self.item_numbers = Numbers(sample.numbers, width) if sample.numbers.shape[1] else None
        self.signals = Numbers(sample.signals[sample.present[sample.targets] > 0], width)
        self.context_numbers = Numbers(sample.context, width)
        self.context_tokens = None
        if context.spans["tokens"]:
            self.context_tokens = Tokens(context, schema.context_vocabulary, width, dropout / 4)

    def forward(self, batch: Batch[Tensor]) -> Embedded:
        items, tokens = self.item_tokens(batch.codes)
        context = self.context_numbers(batch.context)
        if self.item_numbers:
            items = items + self.item_numbers(batch.numbers)
        if self.context_tokens:
            context = context + self.context_tokens(batch.context_codes)[0]
        candidates = pick(items, batch.items[batch.targets]) + self.signals(batch.signals)
        return Embedded(items, context, candidates, batch.present[batch.targets], tokens)


class RankEmbedding(nn.Embedding):
    def __init__(self, width: int) -> None:
        super().__init__(MAX_RANK + 1, width)
        self.weight.data *= 0.02

    def forward(self, rank: Tensor) -> Tensor:
        return pick(self.weight, rank.clamp(max=MAX_RANK))


class RowByRow(nn.Sequential):
    """Layers that train on their input as one matrix.

    With more axes a linear layer returns a view, and autograd copies a view that changes in place.
    """

    def forward(self, vectors: Tensor) -> Tensor:
        rows = vectors.flatten(0, -2) if self.training else vectors
        for layer in self:
            rows = layer(rows)
        return rows.view(*vectors.shape[:-1], rows.shape[1]) if self.training else rows


class TransformerLayer(nn.Module):
    """Pre-norm self-attention among the slots of a page, then a feed-forward layer."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.combine = nn.Linear(width, width)
        narrow = nn.Linear(2 * width, width)
        self.feed = RowByRow(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(inplace=True), narrow
        )
        self.dropout = nn.Dropout(dropout)
        for last in (self.combine, narrow):  # a new layer starts near the identity
            last.weight.data *= 0.1
            last.bias.data.zero_()

    def forward(self, tokens: Tensor, allowed: Any) -> Tensor:
        """[page, slot, width] in and out. `allowed` is what `mix` takes: here, [page, slot]."""
        query, key, value = self.project(tokens).chunk(3, dim=-1)
        tokens = tokens + self.dropout(self.combine(self.mix(query, key, value, allowed)))
        updated: Tensor = tokens + self.dropout(self.feed(tokens))
        return updated

    def mix(self, query: Tensor, key: Tensor, value: Tensor, allowed: Any) -> Tensor:
        return self.attend(query, key, value, ((1 - allowed) * MASKED)[:, None, None])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Each is [page, token, width]; `bias` broadcasts to [page, head, query, key]."""
        query, key, value = (
            part.reshape(part.shape[0], -1, self.heads, self.head_width).transpose(1, 2)
            for part in (query, key, value)
        )
        bias = bias.to(query.dtype)
        is_short = self.training and key.shape[2] <= _SHORT_LIST
        if query.is_cpu and (is_short or query.dtype == torch.bfloat16):  # fusing is slower here
            scale = self.head_width**-0.5
            logits = torch.add(bias.mT, key @ query.mT, alpha=scale)  # [page, head, key, query]
            mixed = logits.softmax(2).mT @ value
        else:
            mixed = nn.functional.scaled_dot_product_attention(query, key, value, bias)
        return mixed.transpose(1, 2).flatten(2)


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers of these widths, with ReLU between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return RowByRow(*layers[:-1])


def pick(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, with a gradient that is much faster to compute."""
    return table.index_select(0, index.flatten()).reshape(*index.shape, *table.shape[1:])


def pool(vectors: Tensor, weights: Tensor) -> Tensor:
    """Weighted means: [page, member, width] and [page, kind, member] -> [page, kind, width]."""
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-6) @ vectors


def masked_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def _edges(values: Array) -> Array:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct):
        return np.zeros(_PIECES + 1)
    # A value that most rows share counts for less, or it would be every quantile.
    reached = np.sqrt(counts).cumsum()
    shares = np.linspace(0, 1, _PIECES + 1).clip(0.003, 0.997)
    edges: Array = distinct[reached.searchsorted(shares * reached[-1])].astype("f8")
    return edges
