"""How every neural re-ranker is trained and saved."""

import math
from collections.abc import Callable
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from planogram.errors import InputError
from planogram.features.batches import Batch
from planogram.rerank.feeding import Example, Feeder
from planogram.rerank.parts import Encoder, masked_mean
from planogram.rerank.task import Settings, Task
from planogram.training.devices import pick_device
from planogram.training.export import to_onnx
from planogram.training.loop import Plan, fit

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Loss = Callable[[Example], Tensor]
_ROW_BUDGET = 4_000_000  # rows that training reads by default, unless that is under one epoch
_MAX_EPOCHS = 10
# On a CPU each new batch shape compiles bfloat16 kernels; only wide layers repay it.
BFLOAT16_WIDTH = 128


class NeuralSettings(Settings, frozen=True, kw_only=True):
    width: Count = 32
    layers: Count = 1
    heads: Count = 2
    dropout: Share = 0.0
    token_dropout: Share = 0.2  # how often a category is hidden, as if it were unseen
    learning_rate: Positive = 2e-3
    weight_decay: NotNegative = 0.1
    batch_rows: Count | None = None  # by default 512 to 4,096, growing with the log
    epochs: Positive | None = None  # at most; validation sessions decide when to stop
    patience: Count = 3  # validations without a better score

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")


class Trainer:
    """Fits the networks of one method on one task."""

    def __init__(
        self, task: Task, settings: NeuralSettings, reach: int = 0, with_clicks: bool = False
    ) -> None:
        """`with_clicks` is for networks that read the user's last clicked items."""
        self.task, self.settings, self.device = task, settings, pick_device()
        rows = task.data.training_rows
        batch_rows = settings.batch_rows or min(max(rows // 150, 512), 4096)
        self.feeder = Feeder(task, batch_rows, reach, with_clicks, self.device)
        self.epochs = settings.epochs or min(max(_ROW_BUDGET / rows, 1), _MAX_EPOCHS)
        torch.manual_seed(task.run.seed)

    def encoder(self) -> Encoder:
        schema, settings = self.task.data.schema, self.settings
        return Encoder(schema, self.feeder.sample, settings.width, settings.token_dropout)

    def fit(
        self,
        model: nn.Module,
        stage: str,
        loss: Loss,
        *,
        validation_loss: Loss | None = None,
        epochs: float | None = None,
        early_stopping: bool = True,
        after_step: Callable[[int], None] | None = None,
    ) -> None:
        """Minimise `loss`. Keep the weights with the least `validation_loss`, or else `loss`."""
        settings, per_epoch = self.settings, self.feeder.steps_per_epoch
        steps = math.ceil(per_epoch * (epochs or self.epochs))
        check_every = min(max(per_epoch // 2, 25), max(250, steps // 20))
        plan = Plan(
            steps=steps,
            check_every=check_every,
            learning_rate=settings.learning_rate,
            weight_decay=settings.weight_decay,
            patience=settings.patience,
            anneal=True,
            averaging=1 - 1 / min(check_every, 200),
            mixed_precision=self.device.type == "cuda" or settings.width >= BFLOAT16_WIDTH,
        )
        fit(
            model.to(self.device),
            stage=stage,
            run=self.task.run,
            plan=plan,
            batches=self.feeder.batches,
            loss=loss,
            validate=(lambda: -self._validate(validation_loss or loss)) if early_stopping else None,
            after_step=after_step,
        )

    def export(self, model: nn.Module) -> bytes:
        """The graph of a model from a `Batch` to [target, slot, ...]."""
        return to_onnx(_FromTensors(model), self.feeder.tracing_example._asdict(), ["scores"])

    def _validate(self, loss: Loss) -> float:
        examples = self.feeder.validation
        mine = [(float(loss(example)), float(example.known.sum())) for example in examples]
        everyone = [pair for part in self.task.run.team.gather(mine) for pair in part]
        rows = sum(weight for _, weight in everyone)
        return sum(value * weight for value, weight in everyone) / rows if rows else math.nan


class _FromTensors(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: Tensor) -> Tensor:
        scores: Tensor = self.model(Batch(*tensors))
        return scores


def click_loss(logits: Tensor, example: Example) -> Tensor:
    """Cross-entropy of engagement, whose chance is the slot's attention times sigmoid(logit)."""
    logits = logits.float()
    log_engaged = nn.functional.logsigmoid(logits) + example.attention.log()
    log_passed = (1 - example.attention + example.attention * torch.sigmoid(-logits) + 1e-9).log()
    return -masked_mean(torch.lerp(log_passed, log_engaged, example.engaged), example.known)


def value_loss(log_values: Tensor, example: Example) -> Tensor:
    """Poisson deviance of the reward on engaged rows. It fits the mean, however heavy the tail."""
    log_values = log_values.float().clamp(max=10)
    deviance = log_values.exp() - example.value * log_values - 1
    return masked_mean(deviance * example.engaged, example.known)
