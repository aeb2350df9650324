"""PISDR's multi-tower critic: what an order of a page is worth to the rest of the session."""

import torch
from torch import Tensor, nn

from planogram.rerank.parts import mlp

_SOFTNESS = 0.5  # in logits: items closer than this share their ranks


class Critic(nn.Module):
    """Q_k(s, a) = V_k(s) + sum over items of a_i * A_k(s, item i), one tower k for each signal.

    The action a_i is the exposure that item i gets. The critic never sees the clicks, which would
    give the reward away.
    """

    def __init__(self, width: int, towers: int) -> None:
        super().__init__()
        self.state = mlp(width, width, towers)
        self.state_for_items = nn.Linear(width, width // 2)
        self.item = nn.Linear(width, width // 2)
        self.worth = nn.Linear(width // 2, towers)
        nn.init.zeros_(self.worth.weight)

    def forward(self, state: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """V as [page, tower] and A as [page, slot, tower], which `value_of` combines."""
        hidden = self.item(items) + self.state_for_items(state)[:, None]
        return self.state(state).float(), self.worth(hidden.relu()).float()


def value_of(exposure: Tensor, judged: tuple[Tensor, Tensor]) -> Tensor:
    """Q as [page, tower], for the [page, slot] exposures of an action."""
    baseline, worth = judged
    return baseline + (exposure[..., None] * worth).sum(1)


def soft_exposure(scores: Tensor, present: Tensor) -> Tensor:
    """The exposure that each item gets when a page is sorted by `scores`, made differentiable."""
    scores = scores.float() / _SOFTNESS
    beaten_by = torch.sigmoid(scores[:, None, :] - scores[:, :, None]) * present[:, None, :]
    rank = 0.5 + beaten_by.sum(-1).clamp(min=0.5)  # an item is half beaten by itself
    return present / torch.log2(1 + rank)
