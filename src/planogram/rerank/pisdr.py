"""PISDR: page- and item-level sequential decisions for re-ranking, by offline actor-critic.

An actor scores each item from a transformer over the page's items and one over the session's
pages. It learns the clicks by supervision, and a critic tilts it toward orders that earn more
over the rest of the session. docs/methods.md lists where this departs from the paper, and why.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from planogram.bundle.scorers import Expectation, Network
from planogram.errors import InputError
from planogram.features.batches import Batch
from planogram.features.pages import CONTEXT_PAGES, HISTORY_PAGES
from planogram.rerank.click_model import ClickModel
from planogram.rerank.critic import Critic, Judgement, soft_exposure
from planogram.rerank.feeding import Example
from planogram.rerank.neural import (
    Count,
    NeuralSettings,
    NotNegative,
    Share,
    Trainer,
    click_loss,
    value_loss,
)
from planogram.rerank.page_transformer import PageTransformer
from planogram.rerank.parts import (
    MASKED,
    Encoder,
    RankEmbedding,
    TransformerLayer,
    masked_mean,
    mlp,
    pick,
    pool,
)
from planogram.rerank.task import Fitted, Method, Task

_CRITIC_SAY = 0.03
_SHRINKAGE = 0.1
_DOUBT = 12.0  # a surplus counts beyond this many TD errors over the root of the pages
_PAGES_REMEMBERED = (
    100_000  # the critic's noise stops falling here, as later steps overwrite earlier
)
_PRETRAINING_STEPS = 50  # at most, and at most an epoch


class PisdrSettings(NeuralSettings, frozen=True, kw_only=True):
    pretrain: bool = True  # false is the paper's -SLPE
    page_transformer: bool = True  # false is -GPSD
    item_transformer: bool = True  # false, with the above false, is -STDM
    window: Count = 4  # K: the pages that each page-level layer attends to
    critic_weight: NotNegative = 3.0  # 0 trains no critic
    score_weight: NotNegative = 0.0  # of the tower for initial_score, beside the reward's 1
    discount: Share = 0.9
    target_decay: Share = 0.98

    @property
    def reach(self) -> int:
        return self.layers * (self.window - 1) + 1 if self.page_transformer else 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach > CONTEXT_PAGES:
            raise InputError(f"layers * (window - 1) must be under {CONTEXT_PAGES}. Lower either.")


class Views(NamedTuple):
    """What the actor and the critic read."""

    state: Tensor  # [target, width] the session so far
    items: Tensor  # [target, slot, width] each candidate among the others
    present: Tensor  # [target, slot]


class Actor(nn.Module):
    """For each item: the logit of engagement, the log of the reward given that, and the tilt."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.item, self.state, self.both = (nn.Linear(width, width) for _ in range(3))
        self.output, self.direct = nn.Linear(width, 3), nn.Linear(width, 3, bias=False)
        self.output.weight.data[1:] = self.output.bias.data[1:] = self.direct.weight.data[1:] = 0

    def forward(self, views: Views) -> Tensor:
        state = views.state[:, None]
        hidden = self.item(views.items) + self.state(state) + self.both(views.items * state)
        with torch.autocast(hidden.device.type, enabled=False):  # scores need more than 8 bits
            parts: Tensor = self.output(hidden.float().relu()) + self.direct(views.items.float())
        return parts


class Pisdr(nn.Module):
    def __init__(self, encoder: Encoder, settings: PisdrSettings) -> None:
        super().__init__()
        width, heads, dropout = settings.width, settings.heads, settings.dropout
        self.encoder = encoder
        self.state = nn.Sequential(mlp(3 * width, width, width), nn.LayerNorm(width))
        self.pages = None
        if settings.page_transformer:
            self.pages = PageTransformer(width, settings.layers, heads, settings.window, dropout)
        self.click_age = nn.Parameter(torch.zeros(HISTORY_PAGES + 1))
        self.click_key = nn.Linear(width, width, bias=False)
        self.click_value = nn.Linear(width, width, bias=False)
        self.rank = RankEmbedding(width)
        layers = settings.layers if settings.item_transformer else 0
        self.layers = nn.ModuleList(TransformerLayer(width, heads, dropout) for _ in range(layers))
        self.actor = Actor(width)

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        parts: Tensor = self.actor(self.views(batch))
        return parts

    def views(self, batch: Batch[Tensor]) -> Views:
        embedded = self.encoder(batch)
        clicked = pick(embedded.items, batch.clicked)  # [page, click, width]
        history, fresh = pool(
            clicked, torch.stack([(batch.ago > 0).float(), batch.is_new], 1)
        ).unbind(1)
        listed = pick(embedded.items, batch.items)
        offered, shown = pool(listed, torch.stack([batch.present, batch.exposure], 1)).unbind(1)
        state = self.state(torch.cat([embedded.context, offered, history], -1))
        if self.pages:
            state = self.pages(batch, state, shown, fresh)

        items = embedded.candidates + self.rank(batch.rank)
        items = items + self._recall(items, pick(clicked, batch.targets), batch.ago[batch.targets])
        for layer in self.layers:
            items = layer(items, embedded.present)
        return Views(pick(state, batch.targets), items, embedded.present)

    def _recall(self, items: Tensor, clicked: Tensor, ago: Tensor) -> Tensor:
        """Each candidate attends to the user's clicked items, and is compared with what it finds."""
        bias = pick(self.click_age, ago) + (ago == 0) * MASKED
        affinity = items @ self.click_key(clicked).transpose(1, 2) * items.shape[-1] ** -0.5
        weights = (affinity + bias[:, None]).softmax(-1) * (ago > 0)[:, None]
        recalled: Tensor = weights @ self.click_value(clicked) * items
        return recalled


class ActorCritic(nn.Module):
    """The network, its critic, their slowly moving targets, and the loss that trains them."""

    weights: Tensor

    def __init__(self, network: Pisdr, task: Task, settings: PisdrSettings) -> None:
        super().__init__()
        schema, names = task.data.schema, task.data.shards[0].encoded.names["numbers"]
        self.network, self.settings, self.has_values = network, settings, not schema.facts.is_binary
        self.score_column = names.index("initial_score") if "initial_score" in names else None
        weights = schema.reward_weights * schema.facts.units
        weights = [*(weights / abs(weights).max()), settings.score_weight]
        towers = len(weights) - (self.score_column is None)
        self.register_buffer("weights", torch.tensor(weights[:towers], dtype=torch.float32))
        pages = sum(task.run.team.gather(sum(len(shard.training) for shard in task.data.shards)))
        self.doubt = _DOUBT / min(pages, _PAGES_REMEMBERED) ** 0.5
        self.critic = Critic(settings.width, towers)
        self.target_actor = copy.deepcopy(network.actor).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)

    def loss(self, example: Example) -> Tensor:
        views = self.network.views(example.batch)
        parts = self.network.actor(views)
        loss = self._supervised(parts, example)
        if not self.settings.critic_weight:
            return loss
        with torch.no_grad():
            slow_parts = self.target_actor(views)
            slow = self.target_critic(*views, slow_parts)
            onward = slow.value_of(soft_exposure(slow_parts.sum(-1), views.present)).roll(-1, 0)
            exposure = example.batch.exposure[example.batch.targets]
            target = self._rewards(example, exposure)
            target += self.settings.discount * example.goes_on[:, None] * onward

        # The critic may shape the shared embeddings, but gently: its signal is the noisier one.
        items = torch.lerp(views.items.detach(), views.items, _CRITIC_SAY)
        judged = self.critic(views.state.detach(), items, views.present, parts.detach())
        errors = judged.value_of(exposure) - target  # [target, tower]
        loss += masked_mean(errors.square().sum(-1), example.is_settled)
        loss += _SHRINKAGE * masked_mean(judged.surplus.square().sum(-1), views.present)
        noise = masked_mean((errors.detach() @ self.weights).square(), example.is_settled).sqrt()
        # The target critic is an average over many batches, so it is the steadier guide.
        return loss + self.policy_loss(parts, slow, noise, views.present)

    def supervised_loss(self, example: Example) -> Tensor:
        return self._supervised(self.network(example.batch), example)

    def policy_loss(
        self, parts: Tensor, judged: Judgement, noise: Tensor, present: Tensor
    ) -> Tensor:
        """Raise the critic's value of the actor's order, while staying near the predicted clicks.

        Sorting by predicted reward already earns the usual part of Q, so the pull comes from
        the surplus, less as much of it as the TD errors' `noise` could explain.
        """
        surplus = judged.surplus.detach() @ self.weights
        surplus = surplus.sign() * (surplus.abs() - noise * self.doubt).relu()
        logit, log_value, tilt = parts[..., 0].detach(), parts[..., 1].detach(), parts[..., 2]
        action = soft_exposure(logit + log_value + tilt, present)
        scale = (judged.value_of(action).detach() @ self.weights).abs().mean().clamp(min=1e-3)
        gain = (action * surplus).sum(1).mean() / scale
        drift = nn.functional.binary_cross_entropy_with_logits(
            logit + tilt, logit.sigmoid(), reduction="none"
        )
        return masked_mean(drift, present) - self.settings.critic_weight * gain

    def move_targets(self, _step: int) -> None:
        slow = [*self.target_actor.parameters(), *self.target_critic.parameters()]
        fast = [*self.network.actor.parameters(), *self.critic.parameters()]
        with torch.no_grad():
            torch._foreach_lerp_(list(slow), list(fast), 1 - self.settings.target_decay)

    def _supervised(self, parts: Tensor, example: Example) -> Tensor:
        loss = click_loss(parts[..., 0], example)
        return loss + value_loss(parts[..., 1], example) if self.has_values else loss

    def _rewards(self, example: Example, exposure: Tensor) -> Tensor:
        """[target, tower]: each outcome's total, then the upstream score that the order exposed."""
        rewards = example.outcomes.sum(1)
        if self.score_column is None:
            return rewards
        batch, numbers = example.batch, self.network.encoder.item_numbers
        assert numbers is not None
        score = numbers.level(batch.numbers)[:, self.score_column][batch.items[batch.targets]]
        mean_score = (exposure * score).sum(1) / exposure.sum(1).clamp(min=1e-6)
        return torch.cat([rewards, mean_score[:, None]], 1)


def fit_network(task: Task, settings: PisdrSettings) -> tuple[Network, bytes]:
    trainer = Trainer(task, settings, settings.reach)
    encoder = trainer.encoder()
    if settings.pretrain and not task.run.warm_weights:
        clicks = ClickModel(encoder, settings.width)
        epochs = min(_PRETRAINING_STEPS / trainer.feeder.steps_per_epoch, trainer.epochs / 4, 1)
        trainer.fit(clicks, "embeddings", clicks.loss, epochs=epochs)
    learner = ActorCritic(Pisdr(encoder, settings), task, settings)
    trainer.fit(
        learner,
        "pisdr",
        learner.loss,
        validation_loss=learner.supervised_loss,
        after_step=learner.move_targets if settings.critic_weight else None,
    )
    return Network("pisdr.onnx", settings.reach), trainer.export(learner.network)


def fit(task: Task, settings: PisdrSettings) -> Fitted:
    network, graph = fit_network(task, settings)
    floor, unit = task.value_scale
    return Fitted(Expectation(network, unit, floor), {network.file: graph})


METHOD = Method(PisdrSettings, fit)
