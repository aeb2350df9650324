"""The training loop that every network goes through."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import xxhash
from torch import Tensor, nn

from planogram.errors import InputError
from planogram.progress import progress
from planogram.training.checkpoints import State
from planogram.training.devices import has_bfloat16
from planogram.training.run import Run

Batch = TypeVar("Batch")
SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True)
class Plan:
    steps: int  # at most
    check_every: int  # steps between validations
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    patience: int = 3  # checks without a better score before stopping
    anneal: bool = False  # warm up, then fall to zero at `steps`
    clip_norm: float | None = None
    averaging: float = 0.0  # decay of the moving average of weights that is judged and kept
    mixed_precision: bool = False  # where the hardware has bfloat16

    def rate_at(self, step: int) -> float:
        if not self.anneal:
            return self.learning_rate
        return self.learning_rate * min((step + 1) / 20, 1.0, 2 * (1 - step / self.steps))


def fit(
    model: nn.Module,
    *,
    stage: str,
    run: Run,
    plan: Plan,
    batches: Callable[[int], Iterator[Batch]],
    loss: Callable[[Batch], Tensor],
    validate: Callable[[], float] | None = None,
    after_step: Callable[[int], None] | None = None,
    target: nn.Module | None = None,
) -> None:
    """Train `model` where it lies, and leave it with the weights that validated best.

    `batches(step)` yields batches without end, beginning with that step's, so that a resumed job
    skips what it has seen. `validate` gives a score, higher for better, and the same for all of a
    team. `after_step` gets the number of steps made, to move target networks. One that is no part
    of `model` is given as `target`, so that checkpoints hold it.
    """
    _start_warm(model, stage, run)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    run.team.average(parameter.data for parameter in trained)
    optimizer = torch.optim.AdamW(
        trained, plan.learning_rate, weight_decay=plan.weight_decay, fused=True
    )
    average = [parameter.detach().clone() for parameter in trained if plan.averaging]
    device = trained[0].device
    state = State(model, target or nn.Module(), optimizer, average, torch.zeros((), device=device))
    checkpoint = run.checkpoints / f"{stage}.safetensors" if run.checkpoints else None
    if checkpoint and checkpoint.exists():
        state.restore(checkpoint)
        run.history += state.progress.records

    at, in_bfloat16 = state.progress, plan.mixed_precision and has_bfloat16(device)
    stream, saved_at = batches(at.step), time.monotonic()
    model.train()
    with progress(f"Training {stage}", plan.steps - at.step) as advance:
        while not at.finished:
            _reseed(run, stage, at.step, device)
            with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
                value = loss(next(stream))
            _descend(value, trained, state, plan, run)
            state.loss_sum += value.detach()
            if after_step:
                after_step(at.step)
            advance()

            at.finished = at.step >= plan.steps
            if at.finished or at.step % plan.check_every == 0:
                with _averaged(trained, state.average):
                    scores = _check(state, plan, validate)
                mean_loss = state.loss_sum.item() / ((at.step - 1) % plan.check_every + 1)
                if not math.isfinite(mean_loss):
                    raise InputError(f"Training {stage} diverged. Lower its learning_rate.")
                at.records.append(run.record(stage, step=at.step, loss=mean_loss, **scores))
                state.loss_sum.zero_()
            is_due = at.finished or time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            if checkpoint and is_due and run.team.leads:
                state.save(checkpoint)
                saved_at = time.monotonic()

    _reseed(run, stage, at.step, device)  # for the weights that the next stage starts from
    model.load_state_dict(state.best)
    model.eval()
    for name, tensor in state.best.items():
        run.weights[f"{stage}/{name}"] = tensor.cpu().contiguous().numpy()  # as safetensors needs


def _reseed(run: Run, stage: str, step: int, device: torch.device) -> None:
    """A step's random draws follow from its number, so a resumed job makes the same ones."""
    seed = xxhash.xxh32_intdigest(f"{run.seed} {stage} {step}".encode())
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _descend(loss: Tensor, trained: list[nn.Parameter], state: State, plan: Plan, run: Run) -> None:
    state.optimizer.zero_grad()
    torch.autograd.backward(loss)
    run.team.average(parameter.grad for parameter in trained if parameter.grad is not None)
    if plan.clip_norm:
        nn.utils.clip_grad_norm_(trained, plan.clip_norm, foreach=True)
    state.optimizer.param_groups[0]["lr"] = plan.rate_at(state.progress.step)
    state.optimizer.step()
    state.progress.step += 1
    if state.average:
        # Early on the average is short, so that it forgets the random start.
        pace = max(1 - plan.averaging, 5 / (state.progress.step + 5))
        torch._foreach_lerp_(state.average, [parameter.data for parameter in trained], pace)


def _check(state: State, plan: Plan, validate: Callable[[], float] | None) -> dict[str, float]:
    """Validate, keep the weights if they are the best so far, and stop when patience runs out."""
    at, score = state.progress, math.nan
    if validate:
        state.model.eval()
        with torch.no_grad():
            score = validate()
        state.model.train()
    if at.best_score is None or score > at.best_score:
        state.best = {name: value.clone() for name, value in state.model.state_dict().items()}
        at.best_score, at.checks_since_best = None if math.isnan(score) else score, 0
    else:
        at.checks_since_best += 1
        at.finished |= at.checks_since_best >= plan.patience
    return {} if math.isnan(score) else {"validation": score}


@contextmanager
def _averaged(trained: list[nn.Parameter], average: list[Tensor]) -> Iterator[None]:
    current = [parameter.data for parameter in trained]
    for parameter, mean in zip(trained, average, strict=False):
        parameter.data = mean
    yield
    for parameter, data in zip(trained, current, strict=True):
        parameter.data = data


def _start_warm(model: nn.Module, stage: str, run: Run) -> None:
    fitting = {
        name: torch.tensor(earlier)
        for name, value in model.state_dict().items()
        if (earlier := run.warm_weights.get(f"{stage}/{name}")) is not None
        and earlier.shape == value.shape
    }
    model.load_state_dict(fitting, strict=False)
