"""PISDR's multi-tower critic: what an order of a page is worth to the rest of the session."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from planogram.rerank.parts import mlp, pool

_SOFTNESS = 1.0  # in logits: items closer than this share their ranks
_PACE = 4.0  # returns span several clicks, further than Adam's steps reach in a short run


class Judgement(NamedTuple):
    """Q(s, a) = baseline + the sum over items of exposure * (usual + surplus), for each tower."""

    baseline: Tensor  # [page, tower]
    usual: Tensor  # [page, slot, tower] what any item with this predicted reward is worth
    surplus: Tensor  # [page, slot, tower] what this one adds to that; 0 on average over its page

    def value_of(self, exposure: Tensor) -> Tensor:
        """Q as [page, tower], for the [page, slot] exposures of an action."""
        return self.baseline + (exposure[..., None] * (self.usual + self.surplus)).sum(1)


class Critic(nn.Module):
    """One tower for each signal. It never sees the clicks, which would give the reward away.

    Which items a page has belongs to the baseline, since that also tells what the shopper asked
    for. An item earns a surplus only if pages do better when it is placed higher.
    """

    def __init__(self, width: int, towers: int) -> None:
        super().__init__()
        self.baseline = mlp(2 * width, width, towers)
        self.usual = nn.Linear(2, towers, bias=False)
        self.state, self.item = nn.Linear(width, width // 2), nn.Linear(width, width // 2)
        self.surplus = nn.Linear(width // 2, towers, bias=False)
        nn.init.zeros_(self.surplus.weight)
        nn.init.constant_(self.usual.weight, 0.5 / _PACE)

    def forward(self, state: Tensor, items: Tensor, present: Tensor, parts: Tensor) -> Judgement:
        """`parts` is the actor's output."""
        chance = parts[..., 0].sigmoid()
        predicted = torch.stack([chance, chance * parts[..., 1].clamp(max=5).exp()], -1)
        hidden = (self.item(items) + self.state(state)[:, None]).relu()
        baseline = self.baseline(torch.cat([state, pool(items, present[:, None])[:, 0]], -1))
        surplus = self.surplus(hidden)
        surplus = surplus - pool(surplus, present[:, None])
        return Judgement(
            *(_PACE * part.float() for part in (baseline, self.usual(predicted), surplus))
        )


def soft_exposure(scores: Tensor, present: Tensor) -> Tensor:
    """The exposure that each item gets when a page is sorted by `scores`, made differentiable."""
    scores = scores.float() / _SOFTNESS
    beaten_by = torch.sigmoid(scores[:, None, :] - scores[:, :, None]) * present[:, None, :]
    rank = 0.5 + beaten_by.sum(-1).clamp(min=0.5)  # an item is half beaten by itself
    return present / torch.log2(1 + rank)
