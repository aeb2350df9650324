"""Encoded pages as the flat table that trees read."""

import numpy as np

from planogram.arrays import Array, ranges
from planogram.features.columns import Block
from planogram.features.encoding import Encoded
from planogram.features.schema import Schema
from planogram.features.vocabulary import Vocabulary

MAX_CATEGORIES = 1_000  # trees overfit a column with more; its rates and affinities remain


class TreeTable:
    """A row for each candidate: its categories and its page's, then every number."""

    def __init__(self, schema: Schema) -> None:
        item, context = schema.columns.item, schema.columns.context
        self._item = _Categories(item, schema.item_vocabulary)
        self._context = _Categories(context, schema.context_vocabulary)
        self.n_categories = len(self._item.names) + len(self._context.names)

    def names(self, encoded: Encoded) -> list[str]:
        numbers = [
            name for part in ("numbers", "signals", "context") for name in encoded.names[part]
        ]
        return [*self._item.names, *self._context.names, *numbers]

    def __call__(self, encoded: Encoded, pages: Array) -> Array:
        sizes = encoded.sizes[pages]
        rows, page = ranges(encoded.offsets[pages], sizes), pages.repeat(sizes)
        parts = [
            self._item(encoded.codes.take(rows, axis=0)),
            self._context(encoded.context_codes.take(page, axis=0)),
            encoded.numbers.take(rows, axis=0),
            encoded.signals.take(rows - encoded.offsets[encoded.first], axis=0),
            encoded.context.take(page, axis=0),
        ]
        return np.concatenate(parts, axis=1, dtype="f4", casting="unsafe")


class _Categories:
    """Each category column, and each list's first entry, counted from 0 for unseen."""

    def __init__(self, block: Block, vocabulary: Vocabulary) -> None:
        counts = np.diff(vocabulary.unseen, append=vocabulary.size)
        kept = [
            (column.name, span.start, unseen)
            for (column, span), count, unseen in zip(
                block.spans["tokens"], counts, vocabulary.unseen, strict=True
            )
            if column.kind != "text" and column.name != "item_id" and count <= MAX_CATEGORIES
        ]
        self.names = [name for name, _, _ in kept]
        self._places = np.array([place for _, place, _ in kept], np.int64)
        self._starts = np.array([start for _, _, start in kept], np.int64)

    def __call__(self, codes: Array) -> Array:
        counted = codes[:, self._places] - self._starts
        return np.where(counted < 0, np.nan, counted)
