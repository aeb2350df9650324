"""PISDR's reinforcement stage: TD learning of a critic, whose gradient tilts the actor."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from planogram.features.batches import Batch
from planogram.rerank.critic import Critic, Judgement, Tilt, Views, soft_exposure
from planogram.rerank.feeding import Example
from planogram.rerank.parts import Numbers, masked_mean
from planogram.rerank.task import Task

_SHRINKAGE = 0.05  # pulls each surplus toward zero
_DOUBT = 22.0  # a surplus counts beyond this many TD errors over the root of the pages read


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
            action = soft_exposure(views.expected.sum(-1) + self.target_tilt(views), views.present)
            onward = slow.value_of(action).roll(-1, 0) * example.goes_on[:, None]
            target = self._rewards(example, exposure) + self.aims.discount * onward
        judged = self.critic(views)
        errors = judged.value_of(exposure) - target  # [target, tower]
        td_loss = masked_mean(errors.square().sum(-1), example.is_settled)
        shrinkage = _SHRINKAGE * masked_mean(judged.surplus.square().sum(-1), views.present)
        noise = masked_mean((errors.detach() @ self.weights).square(), example.is_settled).sqrt()
        # The target critic is an average over many batches, so it is the steadier guide.
        return td_loss + shrinkage + self.policy_loss(views, slow, noise)

    def policy_loss(self, views: Views, judged: Judgement, noise: Tensor) -> Tensor:
        """Raise the critic's value of the actor's order, while staying near the predicted clicks.

        Sorting by predicted reward already earns the usual part of Q. So the pull comes from the
        surplus, less as much of it as the TD errors' `noise` could explain.
        """
        surplus = judged.surplus.detach() @ self.weights
        surplus = surplus.sign() * (surplus.abs() - noise * _DOUBT / self.aims.pages**0.5).relu()
        logit, tilt = views.expected[..., 0], self.tilt(views)
        action = soft_exposure(views.expected.sum(-1) + tilt, views.present)
        scale = (judged.value_of(action).detach() @ self.weights).abs().mean().clamp(min=1e-3)
        gain = (action * surplus).sum(1).mean() / scale
        # Cross-entropy from the predicted chances, to second order: this form holds back any tilt.
        drift = tilt.square() / 2 * masked_mean(logit.sigmoid() * (-logit).sigmoid(), views.present)
        loss: Tensor = masked_mean(drift, views.present) - self.aims.critic_weight * gain
        return loss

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
