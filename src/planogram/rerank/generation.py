"""What list generators share: how they learn from a frozen evaluator, and how they are saved."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from planogram.bundle.list_scorers import Generated
from planogram.errors import InputError
from planogram.features.batches import Batch
from planogram.rerank.evaluator import ListEvaluator, Rated
from planogram.rerank.feeding import Example
from planogram.rerank.neural import Count, Loss, NeuralSettings, Trainer
from planogram.rerank.pointer import Offer, Pointer
from planogram.rerank.task import Fitted
from planogram.training.export import to_onnx

_SHARPNESS = 4.0  # an item twice as good starts out 2 ** this times as likely to come next


class GeneratorSettings(NeuralSettings, frozen=True, kw_only=True):
    policy_steps: Count = 200  # at most, and within `epochs`
    samples: Count = 8  # lists drawn for each page

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 2:
            raise InputError("samples must be 2 or more: a list is judged against the others.")


class Generator(nn.Module):
    """Turns what the evaluator makes of each candidate into an offer for its pointer decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.pointer = Pointer()

    def forward(self, batch: Batch[Tensor], rated: Rated, preference: Tensor) -> Offer:
        """`preference` is [target]; a generator with one objective ignores it."""
        raise NotImplementedError


def starting_prior(rated: Rated) -> Tensor:
    """Logits that favour the click model's order, whatever the rewards' sign or scale.

    From a random start, policy gradients would spend their whole budget finding that order.
    """
    expected = rated.expected
    typical = expected.abs().sum(1, keepdim=True) / rated.present.sum(1, keepdim=True)
    ratio = expected / (typical + 1e-12)
    return _SHARPNESS * ratio.sign() * (20 * ratio.abs()).log1p()


def advantages(values: Tensor) -> Tensor:
    """How each [target, list] draw did against its page's others, in units of their spread."""
    spread = values.std(1, keepdim=True) + 1e-4 * values.abs().mean(1, keepdim=True) + 1e-12
    return (values - values.mean(1, keepdim=True)) / spread


def train_generator(
    trainer: Trainer,
    learner: nn.Module,
    steps: int,
    loss: Loss,
    validation_loss: Loss,
    after_step: Callable[[int], None] | None = None,
) -> None:
    def in_float32(of: Loss) -> Loss:
        def exact(example: Example) -> Tensor:
            # Orders differ in value by less than bfloat16 can tell.
            with torch.autocast(trainer.device.type, enabled=False):
                return of(example)

        return exact

    trainer.fit(
        learner,
        "generator",
        in_float32(loss),
        validation_loss=in_float32(validation_loss),
        epochs=min(steps / trainer.feeder.steps_per_epoch, trainer.epochs),
        after_step=after_step,
    )


def save_generator(
    trainer: Trainer,
    evaluator: ListEvaluator,
    generator: Generator,
    preference: float | None = None,
) -> Fitted:
    """As two graphs. A traced decoding loop would be fixed at one list length."""
    recipe, batch = Generated("offer.onnx", "step.onnx", preference), trainer.feeder.tracing_example
    inputs = {"preference": batch.present.new_ones(len(batch.targets)), **batch._asdict()}
    offering = _Offering(evaluator, generator).eval()
    with torch.no_grad():
        offer = offering(*inputs.values())
    step = {"state": offer.opening[:, None], "last": offer.items[:, :1], "keys": offer.keys}
    files = {
        recipe.offer_file: to_onnx(offering, inputs, [f"offer_{name}" for name in Offer._fields]),
        recipe.step_file: to_onnx(generator.pointer, step, ["next_state", "pull"]),
    }
    return Fitted(recipe, files)


class _Offering(nn.Module):
    def __init__(self, evaluator: ListEvaluator, generator: Generator) -> None:
        super().__init__()
        self.evaluator, self.generator = evaluator, generator

    def forward(self, preference: Tensor, *tensors: Tensor) -> Offer:
        batch = Batch(*tensors)
        offer: Offer = self.generator(batch, self.evaluator.rate(batch), preference)
        return offer
