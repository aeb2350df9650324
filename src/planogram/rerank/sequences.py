"""Reordering padded lists, and reading them in both directions."""

import torch
from torch import Tensor, nn

from planogram.rerank.parts import pick


def in_order(values: Tensor, order: Tensor) -> Tensor:
    """[page, slot, ...] values at the slots that `order`, [page, ...], names on each page."""
    starts = torch.arange(values.shape[0], device=order.device) * values.shape[1]
    return pick(values.flatten(0, 1), order + starts.reshape(-1, *[1] * (order.ndim - 1)))


def backwards(values: Tensor, present: Tensor) -> Tensor:
    """Each list reversed with its padding still last, where a recurrent layer meets it too late."""
    slot = torch.arange(present.shape[1], device=present.device)
    last = present.long().sum(1, keepdim=True) - 1
    return in_order(values, torch.where(slot <= last, last - slot, slot))


def read(layer: nn.RNNBase, values: Tensor) -> Tensor:
    """A recurrent layer's output at every step: [list, step, width] in and out."""
    if not layer.training:
        layer.flatten_parameters()  # validation swaps the weights, and cuDNN wants them in a block
    outputs: Tensor = layer(values)[0]
    return outputs


class BiLstm(nn.Module):
    """Gives each member of a list what came before it and after it, `width` numbers in all."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down = nn.LSTM(inputs, width - width // 2, batch_first=True)
        self.up = nn.LSTM(inputs, width // 2, batch_first=True)

    def forward(self, values: Tensor, present: Tensor) -> Tensor:
        upward = backwards(read(self.up, backwards(values, present)), present)
        return torch.cat([read(self.down, values), upward], -1)
