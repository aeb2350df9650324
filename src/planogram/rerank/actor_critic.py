"""PISDR's reinforcement stage: TD learning of a critic, whose gradient tilts the actor."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.critic import Critic, Judgement, Tilt, Views, soft_exposure
from planogram.rerank.feeding import Example
from planogram.rerank.parts import Numbers, masked_mean, pool
from planogram.rerank.task import Task

_SHRINKAGE = 0.05  # pulls each surplus toward zero
_DOUBT = 7.0  # a surplus counts beyond this many TD errors over the root of the clicks read
# A click also tells what kind of shopper this is, which predicts later pages without causing them.
# The more that the average click seems to add to them, the less any item's surplus is believed.
# A click that takes from them is more likely their cause, and counts a quarter as much.
_INSIGHT = 4.0


@dataclass(frozen=True)
class Aims:
    critic_weight: float
    score_weight: float
    discount: float
    target_decay: float
    pages: float  # how many distinct ones the critic will read


class ActorCritic(nn.Module):
    """The actor's tilt, the critic, and a slowly following target of each.

    `look` is the supervised network, which stays as it is: a moving trunk makes the critic's
    estimates swing by more than the effects that it has to find.
    """

    weights: Tensor

    def __init__(
        self, look: Callable[[Batch[Tensor]], Views], tilt: Tilt, task: Task, aims: Aims
    ) -> None:
        super().__init__()
        data = task.data
        self.look, self.tilt, self.aims = look, tilt, aims
        weights = [*(data.schema.scaled_weights * data.schema.facts.units)]
        names, self.score = data.shards[0].encoded.names["numbers"], None
        if "initial_score" in names:
            self.score_column = names.index("initial_score")
            self.score = Numbers(data.shards[0].encoded.numbers[:20_000, [self.score_column]], 1)
            self.score.requires_grad_(False)
            weights.append(aims.score_weight)
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.critic = Critic(tilt.state.in_features, tilt.item.in_features, len(weights))
        self.target_tilt = copy.deepcopy(tilt).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)

    def loss(self, example: Example) -> Tensor:
        exposure = example.batch.exposure[example.batch.targets]
        with torch.no_grad():
            views = self.look(example.batch)
            slow = self.target_critic(views)
            # Clicks for each unit of exposure, such that the logged order earns what is predicted.
            chance = views.expected[..., 0].sigmoid()
            predicted = (chance * example.attention * example.known * (exposure > 0)).sum(
                1, keepdim=True
            )
            appeal = chance * predicted / (chance * exposure).sum(1, keepdim=True).clamp(min=1e-6)
            rates = self._by_tower(appeal, views.present)
            action = soft_exposure(views.expected.sum(-1) + self.target_tilt(views), views.present)
            onward = slow.value_of(action[..., None] * rates).roll(-1, 0) * example.goes_on[:, None]
            rewards = self._rewards(example, exposure)
            target = rewards + self.aims.discount * onward
        judged = self.critic(views)
        engagement = self._by_tower(example.engaged, exposure)
        errors = judged.value_of(engagement) - target  # [target, tower]
        td_loss = masked_mean(errors.square().sum(-1), example.is_settled)
        shrinkage = _SHRINKAGE * masked_mean(judged.surplus.square().sum(-1), views.present)
        noise = masked_mean((errors.detach() @ self.weights).square(), example.is_settled).sqrt()
        doubt = _DOUBT * noise / (self.aims.pages * predicted.mean()).clamp(min=1).sqrt()
        later = (slow.value_of(engagement) - slow.baseline - rewards) @ self.weights
        later = later.sum() / example.engaged.sum().clamp(min=1)
        doubt += later.square() * torch.where(later > 0, _INSIGHT, _INSIGHT / 4)
        # The target critic is an average over many batches, so it is the steadier guide.
        return td_loss + shrinkage + self.policy_loss(views, slow, rates, doubt)

    def policy_loss(self, views: Views, judged: Judgement, rates: Tensor, doubt: Tensor) -> Tensor:
        """Raise the critic's value of the actor's order, while staying near the predicted clicks.

        Sorting by predicted reward already earns the usual part of Q. So the pull comes from how
        far an item's surplus is from its page's, less the part that is in `doubt`.
        """
        surplus = judged.surplus - pool(judged.surplus, views.present[:, None])
        surplus = surplus * self.weights
        usual = (judged.usual * self.weights).abs()
        pull = (surplus.sign() * (surplus.abs() - doubt).relu() * rates).sum(-1)
        logit, tilt = views.expected[..., 0], self.tilt(views)
        action = soft_exposure(views.expected.sum(-1) + tilt, views.present)
        scale = (action.detach() * (usual * rates).sum(-1)).sum().clamp(min=1e-6)
        # About the squared change in a chance's log, which costs the same at any click rate.
        stiffness = masked_mean((-logit).sigmoid().square(), views.present).clamp(min=0.1)
        # Likely items are pulled harder, and moving them matters more.
        prominence = rates[..., 0] / masked_mean(rates[..., 0], views.present).clamp(min=1e-9)
        drift = tilt.square() / 2 * stiffness * prominence.clamp(min=1)
        gain = (action * pull).sum() / scale
        loss: Tensor = masked_mean(drift, views.present) - self.aims.critic_weight * gain
        return loss

    def _by_tower(self, engagement: Tensor, exposure: Tensor) -> Tensor:
        """[page, slot, tower]: outcomes come of engagement, and the upstream score of exposure."""
        outcomes = len(self.weights) - (self.score is not None)
        return torch.stack([engagement] * outcomes + [exposure] * (self.score is not None), -1)

    def move_targets(self, _step: int) -> None:
        slow = [*self.target_tilt.parameters(), *self.target_critic.parameters()]
        fast = [*self.tilt.parameters(), *self.critic.parameters()]
        with torch.no_grad():
            torch._foreach_lerp_(list(slow), list(fast), 1 - self.aims.target_decay)

    def _rewards(self, example: Example, exposure: Tensor) -> Tensor:
        """[target, tower]: each outcome's total, then the upstream score that the order exposed."""
        rewards, batch = example.outcomes.sum(1), example.batch
        if self.score is None:
            return rewards
        score = self.score.level(batch.numbers[:, [self.score_column]])[
            batch.items[batch.targets], 0
        ]
        mean_score = (exposure * score).sum(1) / exposure.sum(1).clamp(min=1e-6)
        return torch.cat([rewards, mean_score[:, None]], 1)
