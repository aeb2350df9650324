"""The pointer decoder: it fills a page from the top, choosing one of the remaining items a step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from planogram.rerank.parts import MASKED
from planogram.rerank.sequences import in_order, read

POINTER_WIDTH = 32


class Offer(NamedTuple):
    """What the decoder chooses from. An item's logit is its prior, plus its key times the state."""

    opening: Tensor  # [page, width] what the decoder reads first
    items: Tensor  # [page, slot, width] what it reads after placing an item
    keys: Tensor  # [page, slot, width]
    prior: Tensor  # [page, slot]
    crowding: Tensor  # [page, placed, slot] what placing an item adds to each prior

    def masked(self, present: Tensor) -> "Offer":
        """With padding placed last, and nothing placed twice."""
        slot = torch.arange(present.shape[1], device=present.device)
        return self._replace(
            prior=self.prior + (1 - present) * MASKED,
            crowding=self.crowding + (slot[:, None] == slot) * (10 * MASKED),
        )


class Pointer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(POINTER_WIDTH, POINTER_WIDTH, batch_first=True)

    def forward(self, state: Tensor, last: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """One step. The state and the last item are [page, list, width].

        Returns the next state, and what it adds to the priors, as [page, list, slot].
        """
        _, moved = self.gru(last.flatten(0, 1)[:, None], state.flatten(0, 1)[None])
        state = moved.reshape(state.shape)
        return state, state @ keys.transpose(1, 2)

    @torch.no_grad()
    def decode(self, offer: Offer, samples: int = 0) -> tuple[Tensor, Tensor]:
        """Draw orders, or with no `samples` take the likeliest item at each step.

        Returns the slot chosen for each [page, list, place], and the log of that choice's chance.
        """
        last = offer.opening[:, None].repeat(1, samples or 1, 1)
        state, prior, steps = torch.zeros_like(last), offer.prior[:, None], []
        for _ in range(offer.prior.shape[1]):
            state, pull = self(state, last, offer.keys)
            logits = prior + pull
            chosen = (logits + _gumbel_like(logits) if samples else logits).argmax(-1)
            steps.append((chosen, logits))
            last, prior = in_order(offer.items, chosen), prior + in_order(offer.crowding, chosen)
        orders, logits = (torch.stack(part, 2) for part in zip(*steps, strict=True))
        return orders, _log_chances(logits, orders)

    def log_chances(self, offer: Offer, orders: Tensor) -> Tensor:
        """Those that `decode` gives for these orders, in one pass and with gradients."""
        placed, (pages, lists, slots) = orders[..., :-1], orders.shape
        opening = offer.opening[:, None, None].expand(-1, lists, 1, -1)
        states = read(
            self.gru, torch.cat([opening, in_order(offer.items, placed)], 2).flatten(0, 1)
        )
        pulls = states.reshape(pages, lists * slots, -1) @ offer.keys.transpose(1, 2)
        prior = offer.prior[:, None, None].expand(-1, lists, 1, -1)
        priors = torch.cat([prior, in_order(offer.crowding, placed)], 2).cumsum(2)
        return _log_chances(priors + pulls.reshape(priors.shape), orders)


def _log_chances(logits: Tensor, orders: Tensor) -> Tensor:
    return logits.log_softmax(-1).gather(-1, orders[..., None])[..., 0]


def _gumbel_like(logits: Tensor) -> Tensor:
    """Noise that makes the largest logit a draw from their softmax."""
    return torch.empty_like(logits).uniform_(1e-9, 1 - 1e-7).log_().neg_().log_().neg_()
