"""Losses over the items of a page, for methods whose scores mean nothing alone."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from planogram.arrays import Array, group_of
from planogram.rerank.dataset import Shard
from planogram.rerank.feeding import Example
from planogram.rerank.parts import MASKED
from planogram.rerank.task import Task


def softmax_loss(scores: Tensor, example: Example) -> Tensor:
    """-sum(gain * log softmax(scores)) for each page, so a page counts as much as it earned."""
    return _cross_entropies(scores, example).mean()


def attention_rank_loss(scores: Tensor, example: Example) -> Tensor:
    """The same with each page's labels normalised, so every page with a click counts alike.

    Dividing by the clicks, not by the gains, keeps the weights of rare slots and large rewards.
    """
    return (_cross_entropies(scores, example) / example.engaged.sum(1).clamp(min=1)).mean()


def rewarded_pages(task: Task) -> Task:
    """The task without the pages that earned nothing, for which these losses have no gradient."""

    def thinned(shard: Shard) -> Shard:
        sizes = shard.encoded.sizes
        earned: Array = np.bincount(group_of(sizes), shard.labels.reward > 0, len(sizes)) > 0
        training, validation = (
            pages[earned[pages]] for pages in (shard.training, shard.validation)
        )
        # Every member of a team must have something to step on.
        return replace(shard, training=training, validation=validation) if len(training) else shard

    shards = list(map(thinned, task.data.shards))
    rows = sum(task.run.team.gather(sum(int(s.encoded.sizes[s.training].sum()) for s in shards)))
    return replace(task, data=replace(task.data, shards=shards, training_rows=rows))


def _cross_entropies(scores: Tensor, example: Example) -> Tensor:
    """[target]. An item that was never shown is no negative, so it is left out of the softmax."""
    log_shares = (scores.float() + (1 - example.known) * MASKED).log_softmax(1)
    return -(example.gain * log_shares).sum(1)
