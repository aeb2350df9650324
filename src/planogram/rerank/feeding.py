"""Batches with their labels, as tensors on the training device."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from planogram.arrays import Array
from planogram.features.batches import Batch, make_batch, plan_batches
from planogram.rerank.dataset import Shard
from planogram.rerank.task import Task

_SAMPLE_ROWS = 20_000
_VALIDATION_BATCH_ROWS = 4096


class Example(NamedTuple):
    """A batch, and what happened on its target pages. Padding is zero."""

    batch: Batch[Tensor]
    known: Tensor  # [target, slot] 1 where the labels count
    engaged: Tensor  # [target, slot]
    reward: Tensor  # [target, slot] in units of an engaged row's mean
    value: Tensor  # [target, slot] the same above its floor; counts where engaged
    attention: Tensor  # [target, slot] the chance that the row was looked at
    outcomes: Tensor  # [target, slot, outcome] each in units of its typical amount
    goes_on: Tensor  # [target] 1 if the next target is this session's next page
    is_settled: Tensor  # [target] 1 if it is, or if the session ended here

    @property
    def gain(self) -> Tensor:
        """Each row's reward had it surely been looked at, for losses over lists."""
        return self.reward.clamp(min=0) * self.known / self.attention.clamp(min=0.1)


class Feeder:
    """Deals one team member's training pages, in an order that the seed and the step decide."""

    def __init__(
        self, task: Task, batch_rows: int, reach: int, with_clicks: bool, device: torch.device
    ) -> None:
        self._with_clicks = with_clicks
        self._task, self._reach, self._device = task, reach, device
        self._shards = task.data.shards
        self._batch_rows = max(batch_rows // task.run.team.size, 1)
        self.steps_per_epoch = max(task.run.team.gather(sum(1 for _ in self._epoch(0))))

    def batches(self, step: int) -> Iterator[Example]:
        if self._fits_on_device:
            for epoch in count(step // len(self._resident)):
                order = self._rng(epoch).permutation(len(self._resident))
                yield from (self._resident[index] for index in order[step % len(order) :])
                step = 0
        plans = (plan for epoch in count() for plan in self._epoch(epoch))
        for shard, pages in islice(plans, step, None):
            yield self._example(shard, pages)

    @cached_property
    def validation(self) -> list[Example]:
        return [
            self._example(shard, pages)
            for shard in self._shards
            for pages in plan_batches(
                shard.encoded, shard.validation, _VALIDATION_BATCH_ROWS, self._reach
            )
        ]

    @cached_property
    def sample(self) -> Batch[Array]:
        """Training pages that show what the features look like; the same for all of a team."""
        shard = max(self._shards, key=lambda shard: len(shard.training))
        sizes = shard.encoded.sizes[shard.training]
        usual = shard.training[sizes <= np.quantile(sizes, 0.9)]
        pages = usual[:: len(usual) * int(np.quantile(sizes, 0.9)) // _SAMPLE_ROWS + 1]
        return self._task.run.team.gather(make_batch(shard.encoded, pages, 0)[0])[0]

    @cached_property
    def tracing_example(self) -> Batch[Tensor]:
        return next(self._example(*plan) for plan in self._epoch(0)).batch

    @cached_property
    def _fits_on_device(self) -> bool:
        if self._device.type != "cuda":
            return False
        arrays = (
            a for s in self._shards for a in (s.encoded.signals, s.encoded.numbers, s.encoded.codes)
        )
        return 4 * sum(array.nbytes for array in arrays) < torch.cuda.mem_get_info()[0]

    @cached_property
    def _resident(self) -> list[Example]:
        return [self._example(*plan) for plan in self._epoch(0)]

    def _rng(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng([self._task.run.seed, epoch])

    def _epoch(self, epoch: int) -> Iterator[tuple[Shard, Array]]:
        """One shard at a time, so that the disk is read in order. Each has random owners."""
        rng = self._rng(epoch)
        for index in rng.permutation(len(self._shards)):
            shard = self._shards[index]
            for pages in plan_batches(
                shard.encoded, shard.training, self._batch_rows, self._reach, rng
            ):
                yield shard, pages

    def _example(self, shard: Shard, pages: Array) -> Example:
        task, labels = self._task, shard.labels
        batch, rows = make_batch(shard.encoded, pages, self._reach, self._with_clicks)
        known = labels.known[rows] & (rows >= 0)
        rewards, is_last = labels.reward[rows] * known, labels.is_last[pages]
        goes_on = np.append(np.diff(pages) == 1, False) & ~is_last
        floor, unit = task.value_scale
        truth = (
            known,
            labels.engaged[rows] & known,
            rewards / (unit + floor if unit + floor > 0 else unit),
            task.value(rewards),
            task.attention(labels.slot[rows]),
            labels.outcomes.take(rows, axis=0) * (rows >= 0)[:, :, None],
            goes_on,
            labels.is_settled[pages] & (goes_on | is_last),
        )
        on_device = Batch(*(torch.from_numpy(array).to(self._device) for array in batch))
        return Example(
            on_device, *(torch.from_numpy(a.astype("f4")).to(self._device) for a in truth)
        )
