"""Offline Double DQN (Qin and Liu, RecSys 2022), with discrete CQL and BCQ as variants of it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Annotated

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from planogram.bundle.layout_scorers import GRAPH
from planogram.evaluation.layout.steps import Steps
from planogram.layout.method import Count, Fitted, Method, Settings, Share, learnable
from planogram.training.devices import pick_device
from planogram.training.export import to_onnx
from planogram.training.loop import Plan, fit
from planogram.training.run import Run

_BARRED = -1e9
_LEAST_STEPS, _MOST_STEPS = 300, 20_000


class DqnSettings(Settings, frozen=True):
    width: Count = 128
    discount: Share = 0.9
    batch: Count = 256
    epochs: Annotated[float, msgspec.Meta(gt=0)] = 4.0
    steps: Count | None = None  # gradient steps, in place of `epochs`
    learning_rate: Annotated[float, msgspec.Meta(gt=0)] = 1e-3
    weight_decay: Annotated[float, msgspec.Meta(ge=0)] = 1.0
    target_every: Count = 50


class CqlSettings(DqnSettings, frozen=True):
    conservatism: Annotated[float, msgspec.Meta(ge=0)] = 0.02


class BcqSettings(DqnSettings, frozen=True):
    threshold: Share = 0.05  # of the likeliest layout's chance, below which a layout is barred


class QNetwork(nn.Module):
    """Three dense layers. For BCQ, a second such network imitates the logger."""

    def __init__(self, inputs: int, layouts: int, settings: DqnSettings) -> None:
        super().__init__()
        self.values = _dense(inputs, settings.width, layouts)
        is_bcq = isinstance(settings, BcqSettings)
        self.imitator = _dense(inputs, settings.width, layouts) if is_bcq else None
        self.threshold = settings.threshold if isinstance(settings, BcqSettings) else 0.0

    def forward(self, state: Tensor, allowed: Tensor) -> Tensor:
        """[page, layout] Q, and far less where a layout may not be chosen."""
        if self.imitator is not None:
            chances = self.imitator(state).masked_fill(~allowed, _BARRED).softmax(1)
            allowed = allowed & (chances >= self.threshold * chances.amax(1, keepdim=True))
        values: Tensor = self.values(state).masked_fill(~allowed, _BARRED)
        return values


@dataclass(frozen=True)
class ReplayMemory:
    """Every logged transition. Tensors are [step], and `state` and `allowed` [step, *]."""

    state: Tensor
    allowed: Tensor
    layout: Tensor
    reward: Tensor
    discount: Tensor  # 0 where the session ended
    following: Tensor
    huber_width: float

    @classmethod
    def of(cls, steps: Steps, discount: float, device: torch.device) -> "ReplayMemory":
        reward = np.nan_to_num(steps.reward)
        reward = reward / (reward.std() or 1)
        arrays = (
            steps.paper_state(),
            np.ascontiguousarray(steps.allowed.T),
            steps.layout.astype(np.int64),
            reward.astype(np.float32),
            (discount * steps.goes_on).astype(np.float32),
            np.arange(len(steps)) + steps.goes_on,
        )
        # A narrow Huber loss would clip the rare large rewards that carry the mean.
        width = max(float(np.quantile(np.abs(reward[reward != 0]), 0.999)), 1.0)
        state, allowed, layout, scaled, discounts, following = (
            torch.from_numpy(array).to(device) for array in arrays
        )
        return cls(state, allowed, layout, scaled, discounts, following, width)


def fit_dqn(steps: Steps, settings: DqnSettings, run: Run) -> Fitted:
    torch.manual_seed(run.seed)
    device, usable = pick_device(), learnable(steps)
    memory = ReplayMemory.of(steps, settings.discount, device)
    network = QNetwork(memory.state.shape[1], len(steps.allowed), settings).to(device)
    target = copy.deepcopy(network.values)

    def batches(step: int) -> Iterator[Tensor]:
        rng = np.random.default_rng([run.seed, run.team.rank])
        blocks = (torch.from_numpy(rng.choice(usable, (100, settings.batch))) for _ in count())
        return islice((batch for block in blocks for batch in block.to(device)), step, None)

    def refresh_target(step: int) -> None:
        if step % settings.target_every == 0:
            target.load_state_dict(network.values.state_dict())

    wanted = int(settings.epochs * len(usable) / settings.batch)
    total = settings.steps or min(max(wanted, _LEAST_STEPS), _MOST_STEPS)
    fit(
        network,
        stage="q",
        run=run,
        plan=Plan(total, 250, settings.learning_rate, settings.weight_decay, anneal=True),
        batches=batches,
        loss=lambda batch: bellman_loss(network, target, memory, batch, settings),
        after_step=refresh_target,
        target=target,
    )
    example = {"state": memory.state[:2], "allowed": memory.allowed[:2]}
    return Fitted("network", {GRAPH: to_onnx(network, example, ["values"])})


def bellman_loss(
    network: QNetwork, target: nn.Module, memory: ReplayMemory, batch: Tensor, settings: DqnSettings
) -> Tensor:
    """The main network picks the next layout and the target network values it."""
    with torch.no_grad():
        following = memory.following[batch]
        next_state = memory.state.index_select(0, following)
        best = network(next_state, memory.allowed.index_select(0, following)).argmax(1, True)
        ahead = target(next_state).gather(1, best)[:, 0]
        wanted = memory.reward[batch] + memory.discount[batch] * ahead
    state, layout = memory.state.index_select(0, batch), memory.layout[batch]
    values = network.values(state)
    logged = values.gather(1, layout[:, None])[:, 0]
    loss = functional.huber_loss(logged, wanted, delta=memory.huber_width)
    if isinstance(settings, CqlSettings):
        offered = values.masked_fill(~memory.allowed[batch], _BARRED)
        loss = loss + settings.conservatism * (offered.logsumexp(1) - logged).mean()
    if network.imitator is not None:
        odds = network.imitator(state).masked_fill(~memory.allowed[batch], _BARRED)
        loss = loss + functional.cross_entropy(odds, layout)
    return loss


def _dense(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, width),
        nn.ReLU(inplace=True),
        nn.Linear(width, outputs),
    )


DQN = Method(DqnSettings, fit_dqn)
CQL = Method(CqlSettings, fit_dqn)
BCQ = Method(BcqSettings, fit_dqn)
