"""PISDR's multi-tower critic: what an order of a page is worth to the rest of the session."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from planogram.rerank.parts import mlp, pool

_SOFTNESS = 1.0  # in logits: items closer than this share their ranks
_PACE = 4.0  # returns span several clicks, further than Adam's steps reach in a short run


class Views(NamedTuple):
    """What the supervised network makes of some pages."""

    state: Tensor  # [page, width] the session so far
    items: Tensor  # [page, slot, trait] each candidate among the others, and its categories
    present: Tensor  # [page, slot]
    expected: Tensor  # [page, slot, 2] the logit of engagement, and the log of the reward given it


class Judgement(NamedTuple):
    """A page's value is its baseline, plus the worth of each item that is engaged with."""

    baseline: Tensor  # [page, tower]
    usual: Tensor  # [page, slot, tower] the worth of any engagement with this predicted reward
    surplus: Tensor  # [page, slot, tower] what this one adds to that, or costs, on later pages

    def value_of(self, engagement: Tensor) -> Tensor:
        """[page, tower], from [page, slot, tower] engagement. Its mean under an order is Q."""
        return self.baseline + (engagement * (self.usual + self.surplus)).sum(1)


class Critic(nn.Module):
    """One tower for each signal, split by item as in SlateQ (Ie et al., 2019).

    Which item gets the click varies by chance even where the order never does, so this learns
    from every page. The actor is shown only expected clicks, which give no reward away.
    """

    def __init__(self, width: int, traits: int, towers: int) -> None:
        super().__init__()
        self.offered = nn.Linear(traits, width)
        self.baseline = mlp(2 * width, width, towers)
        self.usual = nn.Linear(1, towers)
        nn.init.constant_(self.usual.weight, 0.5 / _PACE)
        nn.init.constant_(self.usual.bias, 0.5 / _PACE)
        self.surplus = _ItemHead(width, traits, towers)

    def forward(self, views: Views) -> Judgement:
        offered = pool(self.offered(views.items).relu(), views.present[:, None])[:, 0]
        baseline = self.baseline(torch.cat([views.state, offered], -1))
        usual = self.usual(views.expected[..., 1:].clamp(max=5).exp())
        return Judgement(_PACE * baseline, _PACE * usual, self.surplus(views))


class _ItemHead(nn.Module):
    """Some values for each item, which start at zero."""

    def __init__(self, width: int, traits: int, outputs: int) -> None:
        super().__init__()
        self.state, self.item = nn.Linear(width, width // 2 + 1), nn.Linear(traits, width // 2 + 1)
        self.output = nn.Linear(width // 2 + 1, outputs, bias=False)
        self.direct = nn.Linear(traits, outputs, bias=False)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.direct.weight)

    def forward(self, views: Views) -> Tensor:
        hidden = (self.item(views.items) + self.state(views.state)[:, None]).relu()
        values: Tensor = self.output(hidden) + self.direct(views.items)
        return values


class Tilt(_ItemHead):
    """The part of the actor that the critic trains: a shift of each item's logit."""

    def __init__(self, width: int, traits: int) -> None:
        super().__init__(width, traits, 1)

    def forward(self, views: Views) -> Tensor:
        return super().forward(views)[..., 0]


def soft_exposure(scores: Tensor, present: Tensor) -> Tensor:
    """The exposure that each item gets when a page is sorted by `scores`, made differentiable."""
    scores = scores.float() / _SOFTNESS
    beaten_by = torch.sigmoid(scores[:, None, :] - scores[:, :, None]) * present[:, None, :]
    rank = 0.5 + beaten_by.sum(-1).clamp(min=0.5)  # an item is half beaten by itself
    return present / torch.log2(1 + rank)
