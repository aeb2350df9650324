"""PISDR: page- and item-level sequential decisions for re-ranking, by offline actor-critic.

An actor scores each item from a transformer over the page's items and one over the session's
pages. It learns the clicks by supervision, and a critic tilts it toward orders that earn more
over the rest of the session. docs/methods.md lists where this departs from the paper, and why.
"""

import torch
from torch import Tensor, nn

from planogram.bundle.scorers import Expectation, Network
from planogram.errors import InputError
from planogram.features.batches import Batch
from planogram.features.pages import CONTEXT_PAGES, HISTORY_PAGES
from planogram.rerank.actor_critic import ActorCritic, Aims
from planogram.rerank.baseline import start_at_base_rate
from planogram.rerank.click_model import ClickModel
from planogram.rerank.critic import Tilt, Views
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
    mlp,
    pick,
    pool,
)
from planogram.rerank.task import Fitted, Method, Task

_CRITIC_STEPS = 400  # or a tenth of the supervised steps if that is more, and at most half
_PAGES_REMEMBERED = 40_000  # the critic's noise stops falling here: new steps overwrite old ones
_TOKEN_GAIN = 3.0  # brings token embeddings to the scale of the other traits
_PRETRAINING_STEPS = 50  # at most, and at most an epoch


class PisdrSettings(NeuralSettings, frozen=True, kw_only=True):
    pretrain: bool = True  # false is the paper's -SLPE
    page_transformer: bool = True  # false is -GPSD
    item_transformer: bool = True  # false, with the above false, is -STDM
    window: Count = 4  # K: the pages that each page-level layer attends to
    critic_weight: NotNegative = 15.0  # 0 trains no critic
    score_weight: NotNegative = 0.0  # of the tower for initial_score, beside the reward's 1
    discount: Share = 0.9
    target_decay: Share = 0.95

    @property
    def reach(self) -> int:
        return self.layers * (self.window - 1) + 1 if self.page_transformer else 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reach > CONTEXT_PAGES:
            raise InputError(f"layers * (window - 1) must be under {CONTEXT_PAGES}. Lower either.")


class Actor(nn.Module):
    """For each item: the logit of engagement, and the log of the reward given that."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.item, self.state, self.both = (nn.Linear(width, width) for _ in range(3))
        self.output, self.direct = nn.Linear(width, 2), nn.Linear(width, 2, bias=False)
        self.output.weight.data[1] = self.output.bias.data[1] = self.direct.weight.data[1] = 0

    def forward(self, state: Tensor, items: Tensor) -> Tensor:
        state = state[:, None]
        hidden = self.item(items) + self.state(state) + self.both(items * state)
        with torch.autocast(hidden.device.type, enabled=False):  # scores need more than 8 bits
            expected: Tensor = self.output(hidden.float().relu()) + self.direct(items.float())
        return expected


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
        self.tilt = Tilt(width, width + encoder.item_tokens.mix.in_features)

    def forward(self, batch: Batch[Tensor]) -> Tensor:
        """[target, slot, 3]: the actor's two outputs, and the tilt."""
        views = self.views(batch)
        return torch.cat([views.expected, self.tilt(views)[..., None]], -1)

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
        state = pick(state, batch.targets)
        # What ends a visit may not sway a click, so the critic also reads the categories unmixed.
        tokens = pick(embedded.tokens, batch.items[batch.targets]) * _TOKEN_GAIN
        traits = torch.cat([items, tokens], -1)
        return Views(state, traits, embedded.present, self.actor(state, items))

    def _recall(self, items: Tensor, clicked: Tensor, ago: Tensor) -> Tensor:
        """Each candidate attends to the clicked items, and is compared with what it finds."""
        bias = pick(self.click_age, ago) + (ago == 0) * MASKED
        affinity = items @ self.click_key(clicked).transpose(1, 2) * items.shape[-1] ** -0.5
        weights = (affinity + bias[:, None]).softmax(-1) * (ago > 0)[:, None]
        recalled: Tensor = weights @ self.click_value(clicked) * items
        return recalled


def fit_network(task: Task, settings: PisdrSettings) -> tuple[Network, bytes]:
    reach = max(settings.reach, 1)  # the critic needs whole sessions
    trainer = Trainer(task, settings, reach, with_clicks=True)
    encoder, per_epoch = trainer.encoder(), trainer.feeder.steps_per_epoch
    if settings.pretrain and not task.run.warm_weights:
        clicks = ClickModel(encoder, settings.width)
        start_at_base_rate(clicks.output, task)
        epochs = min(_PRETRAINING_STEPS / per_epoch, trainer.epochs / 4, 1)
        trainer.fit(clicks, "embeddings", clicks.loss, epochs=epochs, early_stopping=False)
    network = Pisdr(encoder, settings)
    start_at_base_rate(network.actor.output, task)

    def loss(example: Example) -> Tensor:
        logit, log_value = network.views(example.batch).expected.unbind(-1)
        clicks = click_loss(logit, example)
        return (
            clicks if task.data.schema.facts.is_binary else clicks + value_loss(log_value, example)
        )

    trainer.fit(network, "pisdr", loss)
    goes_on = any(not shard.labels.is_last.all() for shard in task.data.shards)
    if settings.critic_weight and any(task.run.team.gather(goes_on)):
        epochs = min(max(_CRITIC_STEPS / per_epoch, trainer.epochs / 10), trainer.epochs / 2)
        pages = sum(task.run.team.gather(sum(len(shard.training) for shard in task.data.shards)))
        aims = Aims(
            settings.critic_weight,
            settings.score_weight,
            settings.discount,
            settings.target_decay,
            pages=min(pages * min(epochs, 1), _PAGES_REMEMBERED),
        )
        learner = ActorCritic(network.views, network.tilt, task, aims)
        trainer.fit(
            learner,
            "critic",
            learner.loss,
            epochs=epochs,
            early_stopping=False,  # the TD loss moves with its own targets, so it ranks nothing
            after_step=learner.move_targets,
        )
    return Network("pisdr.onnx", settings.reach), trainer.export(network)


def fit(task: Task, settings: PisdrSettings) -> Fitted:
    network, graph = fit_network(task, settings)
    floor, unit = task.value_scale
    return Fitted(Expectation(network, unit, floor), {network.file: graph})


METHOD = Method(PisdrSettings, fit)
