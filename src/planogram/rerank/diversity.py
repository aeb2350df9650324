"""How varied an order is, by the categories of its items."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from planogram.arrays import Array
from planogram.features.batches import Batch
from planogram.features.schema import Schema
from planogram.rerank.parts import pick
from planogram.settings import choose

_SATISFIED = 0.5  # the chance that an item meets the need of a shopper who wants its category
_TELLING_LIKENESS = 0.2  # as with five categories: neither a flag nor an id
_SAMPLE_PAIRS = 100_000


@dataclass(frozen=True)
class Categories:
    """A category or list column of the items."""

    name: str
    places: slice  # in a batch's codes
    unseen: int  # codes up to this one are missing or rare values, which are like nothing

    def likeness(self, batch: Batch[Tensor]) -> Tensor:
        """[target, slot, other]: the share of the other item's categories that this one has."""
        codes = pick(batch.codes[:, self.places], batch.items[batch.targets])
        known = (codes > self.unseen) * batch.present[batch.targets][..., None]
        same = (codes[:, :, None, :, None] == codes[:, None, :, None, :]).float()
        shared = (same.amax(3) * known[:, None]).sum(-1) * known.amax(-1)[..., None]
        return shared / known.sum(-1).clamp(min=1)[:, None]


def find_categories(schema: Schema, sample: Batch[Array], name: str | None) -> Categories:
    """The column of that name; by default the one that splits a page into a handful of groups."""
    spans = zip(schema.columns.item.spans["tokens"], schema.item_vocabulary.unseen, strict=True)
    columns = {
        column.name: Categories(column.name, places, int(unseen))
        for (column, places), unseen in spans
        if column.kind != "text"
    }
    if name is not None:
        return choose("item category", name, columns)
    batch = Batch(*map(torch.from_numpy, sample))
    batch = batch._replace(targets=batch.targets[: _SAMPLE_PAIRS // batch.items.shape[1] ** 2 + 1])
    sizes = batch.present[batch.targets].sum(1)

    def distance(column: Categories) -> float:
        alike = 2 * column.likeness(batch).triu(1).sum() / (sizes * (sizes - 1)).sum().clamp(min=1)
        is_list = column.places.stop - column.places.start > 1  # a close call goes to a category
        return abs(math.log((alike + 1e-9) / _TELLING_LIKENESS)) + float(is_list)

    return min(columns.values(), key=distance)


def err_ia(likeness: Tensor, orders: Tensor, present: Tensor) -> Tensor:
    """[target, list]: intent-aware expected reciprocal rank, summed over the categories."""
    place = orders.argsort(-1)
    is_above = place[..., None] < place[:, :, None]  # [target, list, slot, other]
    still_wanted = (is_above * (-_SATISFIED * likeness).log1p()[:, None]).sum(2).exp()
    return (still_wanted * _SATISFIED / (place + 1) * present[:, None]).sum(-1)
