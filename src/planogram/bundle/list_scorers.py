"""Recipes that build a whole order: by decoding it item by item, or by searching for it.

Their loops run here, in NumPy, around graphs that have none. An item's score is its place: 1 at the
top of the page, falling evenly to 1 / size.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from planogram.arrays import Array
from planogram.bundle.runtimes import Graph
from planogram.bundle.scorers import Files, Recipe, Scorer, in_row_order
from planogram.features.batches import make_batch
from planogram.features.encoding import Encoded
from planogram.features.schema import Schema

# Values this close are equal, and the first wins. Else rounding, which can vary with the batch,
# would decide between items that are alike.
_TIED_LOGITS = 1e-3
_TIED_UTILITIES = 1e-5  # relative
_SEARCH_BITS = 14  # of the pointwise predictions


class Generated(Recipe, frozen=True):
    """A pointer decoder: one graph encodes the page, and one makes a step."""

    offer_file: str
    step_file: str
    preference: float | None = None  # for reward over diversity, where the model has that choice

    def open(self, files: Files, schema: Schema) -> Scorer:
        offer, step = Graph(files[self.offer_file]), Graph(files[self.step_file])

        def score(encoded: Encoded, pages: Array) -> Array:
            batch, rows = make_batch(encoded, pages, 0)
            preference = np.full(len(rows), self.preference or 0, "f4")
            last, items, keys, prior, crowding = offer(
                {"preference": preference, **batch._asdict()}
            )
            state, page, order = np.zeros_like(last)[:, None], np.arange(len(rows)), rows * 0
            for place in range(rows.shape[1]):
                state, pull = step({"state": state, "last": last[:, None], "keys": keys})
                order[:, place] = chosen = _first_best(prior + pull[:, 0], _TIED_LOGITS)
                last, prior = items[page, chosen], prior + crowding[page, chosen]
            return _scores_of(order, rows)

        return partial(_without_padding, score)


class Searched(Recipe, frozen=True):
    """A beam search on pointwise predictions, and an evaluator that picks among its orders."""

    items_file: str
    lists_file: str
    curve: list[float]
    beam: int
    view_weight: float

    def open(self, files: Files, schema: Schema) -> Scorer:
        rate, judge = Graph(files[self.items_file]), Graph(files[self.lists_file])

        def score(encoded: Encoded, pages: Array) -> Array:
            batch, rows = make_batch(encoded, pages, 0)
            expected, stay, hidden, logit, worth, present = rate(batch._asdict())
            attention = attention_by_slot(self.curve, rows.shape[1])
            gains = _coarse(expected) + self.view_weight
            orders, looks = search(gains, _coarse(stay), rows >= 0, attention, self.beam)
            rated = {"hidden": hidden, "logit": logit, "worth": worth, "present": present}
            utility = (judge({"orders": orders, **rated})[0] * looks).sum(axis=2)
            best = _first_best(utility, _TIED_UTILITIES * abs(utility[:, :1]))
            return _scores_of(orders[np.arange(len(rows)), best], rows)

        return score


def attention_by_slot(curve: Sequence[float], slots: int) -> Array:
    """The measured curve. Past its end, or without one, attention falls as NDCG's discount does."""
    known, discount = np.array(curve or [1.0])[:slots], 1 / np.log2(np.arange(slots) + 2)
    return np.append(known, known[-1] * discount[len(known) :] / discount[len(known) - 1])


def search(
    gains: Array, stay: Array, present: Array, attention: Array, beam: int
) -> tuple[Array, Array]:
    """Orders with a high sum of gain times the chance of being looked at, best first.

    That chance is the slot's attention times `stay` for every item above. The first three are
    [page, slot]. Returns the slots and their chances as [page, beam, place]; a page with fewer
    orders than `beam` repeats its best.
    """
    pages, slots = gains.shape
    page, slot = np.arange(pages)[:, None], np.arange(slots)
    orders, left = np.zeros((pages, 1, slots), "i8"), np.ones((pages, 1, slots), bool)
    total, reach = np.zeros((pages, 1)), np.ones((pages, 1))
    for place in slot:
        allowed = np.where(present[:, place, None], present, slot == place)
        gained = (reach * attention[place])[..., None] * (gains * present)[:, None]
        totals = np.where(left & allowed[:, None], total[..., None] + gained, -np.inf)
        totals = totals.reshape(pages, -1)
        kept = np.argsort(-totals, kind="stable")[:, :beam]
        total = totals[page, kept]
        parent, chosen = np.divmod(np.where(total > -np.inf, kept, kept[:, :1]), slots)
        orders, left = orders[page, parent], left[page, parent] & (slot != chosen[..., None])
        orders[:, :, place], reach = chosen, reach[page, parent] * stay[page, chosen]
    stayed = stay[page[..., None], orders[..., :-1]].cumprod(axis=2)
    return orders, attention * np.insert(stayed, 0, 1, axis=2)


def _first_best(values: Array, tolerance: Array | float) -> Array:
    chosen: Array = (values >= values.max(axis=1, keepdims=True) - tolerance).argmax(axis=1)
    return chosen


def _coarse(values: Array) -> Array:
    fraction, exponent = np.frexp(values.astype("f8"))
    rounded: Array = np.ldexp(np.rint(fraction * 2**_SEARCH_BITS), exponent - _SEARCH_BITS)
    return rounded


def _scores_of(order: Array, rows: Array) -> Array:
    sizes = (rows >= 0).sum(axis=1, keepdims=True).clip(1)
    return in_row_order(1 - order.argsort(axis=1) / sizes, rows)


def _without_padding(score: Scorer, encoded: Encoded, pages: Array) -> Array:
    """Score pages of one size at a time: padding changes rounding, which a decoder magnifies."""
    sizes = encoded.sizes[pages]
    scores = np.zeros(sizes.sum())
    for size in np.unique(sizes):
        scores[(sizes == size).repeat(sizes)] = score(encoded, pages[sizes == size])
    return scores
