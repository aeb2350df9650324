"""The terms of a regression on state and layout: their columns, and the search for new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from planogram.arrays import Array, offsets_of
from planogram.features.layout_state import Group

Term = tuple[int, ...]  # the groups whose columns it multiplies; () is the intercept
MAX_DEGREE = 3
MAX_TERM_WIDTH = 80
MAX_LAYOUT_WEIGHTS = 1024  # of one term, over all layouts
_ALL_PAIRS_WIDTH = 320  # in wider states, a product needs one factor that matters by itself
_NARROW = 12  # columns; two wider groups would make too wide a term
_BLOCK_PAGES = 4096
_LEAST_SCORE = {1: 0.5, 2: 3.5, 3: 4.5}  # by degree, in standard deviations


class Block(NamedTuple):
    """Some pages that share a layout, few enough to stay in cache."""

    layout: int
    pages: Array
    values: Array  # [input or column, page]


@dataclass(frozen=True)
class Inputs:
    """Pages' states, sorted by layout, since each layout has weights of its own."""

    columns: Array  # [layout, input] the state column behind each input; input 0 is constant
    offsets: Array  # where each group's inputs start
    blocks: list[Block]

    @classmethod
    def of(cls, state: Array, layout: Array, groups: Sequence[Group], layouts: int) -> "Inputs":
        each = [np.broadcast_to(g.columns, (layouts, g.columns.shape[-1])) for g in groups]
        columns = np.hstack([np.zeros((layouts, 1), int), *each])
        blocks = []
        for index, read in enumerate(columns):
            pages = np.flatnonzero(layout == index)
            for at in np.split(pages, range(_BLOCK_PAGES, len(pages), _BLOCK_PAGES)):
                blocks.append(Block(index, at, np.ascontiguousarray(state.T[at].T[read])))
        return cls(columns, 1 + offsets_of(np.array([part.shape[1] for part in each])), blocks)

    @property
    def layouts(self) -> int:
        return len(self.columns)

    def where(self, kept: Array) -> "Inputs":
        if kept.all():
            return self
        renumbered = kept.cumsum() - 1
        blocks = [
            Block(layout, renumbered[at[kept[at]]], values.compress(kept[at], 1))
            for layout, at, values in self.blocks
        ]
        return Inputs(self.columns, self.offsets, blocks)

    def width(self, term: Term) -> int:
        return int(np.prod([self.offsets[group + 1] - self.offsets[group] for group in term]))

    def factors(self, terms: Sequence[Term]) -> Array:
        """[MAX_DEGREE, product] the inputs that each of the terms' columns multiplies."""
        padded = [
            (*inputs, *[0] * (MAX_DEGREE - len(term)))
            for term in terms
            for inputs in product(*(range(*self.offsets[group : group + 2]) for group in term))
        ]
        return np.array(padded).T

    def may_vary_by_layout(self, term: Term) -> bool:
        return self.width(term) * self.layouts <= MAX_LAYOUT_WEIGHTS or not term

    def promising(
        self, terms: Sequence[Term], score: Array, weight: Array, *, all_pairs: bool
    ) -> list[Term]:
        """Products of one more group that would explain the pages' `score`, best first.

        This is a score test that ignores how columns are correlated, so it only nominates.
        """
        parents = [term for term in terms if len(term) < MAX_DEGREE]
        narrow = np.flatnonzero(np.diff(self.offsets) <= _NARROW)
        if all_pairs and np.diff(self.offsets)[narrow].sum() <= _ALL_PAIRS_WIDTH:
            parents = sorted({*parents, *((int(group),) for group in narrow)})
        factors, sizes = self.factors(parents), np.array([self.width(term) for term in parents])
        # The model's variance alone is fooled by one rare event, and the observed one by none.
        spread = ((weight + score**2) / 2).astype(np.float32)
        pull = np.zeros((self.layouts, factors.shape[1], self.columns.shape[1]), np.float32)
        variance = np.full_like(pull, 1e-9)
        for layout, at, block in self.blocks:
            products = _products(block, factors)
            pull[layout] += (products * score[at].astype(np.float32)) @ block.T
            variance[layout] += (products**2 * spread[at]) @ (block**2).T

        def by_term(values: Array) -> Array:
            by_parent = np.add.reduceat(values, offsets_of(sizes)[:-1])
            return np.add.reduceat(by_parent, self.offsets[:-1], axis=1)

        widths = sizes[:, None] * np.diff(self.offsets)
        cells = widths * self.layouts
        shared = (by_term(pull.sum(0) ** 2 / variance.sum(0)) - widths) / np.sqrt(2 * widths)
        varying = (by_term((pull**2 / variance).sum(0)) - cells) / np.sqrt(2 * cells)
        scores = np.maximum(shared, np.where(cells <= MAX_LAYOUT_WEIGHTS, varying, 0))
        least = np.array([_LEAST_SCORE[len(term) + 1] for term in parents])[:, None]
        parent, group = np.nonzero((scores > least) & (widths <= MAX_TERM_WIDTH))
        order = np.argsort(-(scores / least)[parent, group], kind="stable")
        found = [tuple(sorted((*parents[parent[n]], int(group[n])))) for n in order]
        return [term for term in dict.fromkeys(found) if term not in terms]


class Design:
    """The columns of some terms, for some pages. Weights for it are [layout, column]."""

    def __init__(self, inputs: Inputs, terms: Sequence[Term]) -> None:
        self.factors = inputs.factors(terms)
        self._shape = inputs.layouts, self.factors.shape[1]
        self._size = sum(len(block.pages) for block in inputs.blocks)
        self._blocks = [
            Block(layout, at, _products(values, self.factors))
            for layout, at, values in inputs.blocks
        ]

    def times(self, weights: Array) -> Array:
        """One number for each page."""
        result, weights = np.empty(self._size), weights.astype(np.float32)
        for layout, at, values in self._blocks:
            result[at] = weights[layout] @ values
        return result

    def total(self, weight: Array) -> Array:
        """[layout, column] the columns, summed with a weight for each page."""
        totals, weight = np.zeros(self._shape), weight.astype(np.float32)
        for layout, at, values in self._blocks:
            totals[layout] += values @ weight[at]
        return totals

    def gram(self, weight: Array) -> Array:
        """[layout, column, column] the columns' weighted inner products."""
        grams, root = np.zeros((*self._shape, self._shape[1])), np.sqrt(weight).astype(np.float32)
        for layout, at, values in self._blocks:
            counted = root[at] > 0
            scaled = values * root[at] if counted.all() else values[:, counted] * root[at][counted]
            grams[layout] += scaled @ scaled.T
        return grams

    @cached_property
    def plain_gram(self) -> Array:
        return self.gram(np.ones(self._size))


def _products(block: Array, factors: Array) -> Array:
    products: Array = block[factors[0]]
    for factor in factors[1:]:
        for column in np.flatnonzero(factor):
            products[column] *= block[factor[column]]
    return products
