"""Losses over the items of a page, for methods whose scores mean nothing alone."""

from torch import Tensor

from planogram.rerank.feeding import Example
from planogram.rerank.parts import MASKED


def softmax_loss(scores: Tensor, example: Example) -> Tensor:
    """-sum(gain * log softmax(scores)) for each page, so a page counts as much as it earned."""
    return _cross_entropies(scores, example).mean()


def attention_rank_loss(scores: Tensor, example: Example) -> Tensor:
    """The same with each page's labels normalised, so every page with a click counts alike.

    Dividing by the clicks, not by the gains, keeps the weights of rare slots and large rewards.
    """
    return (_cross_entropies(scores, example) / example.engaged.sum(1).clamp(min=1)).mean()


def _cross_entropies(scores: Tensor, example: Example) -> Tensor:
    """[target]. An item that was never shown is no negative, so it is left out of the softmax."""
    log_shares = (scores.float() + (1 - example.known) * MASKED).log_softmax(1)
    return -(example.gain * log_shares).sum(1)
