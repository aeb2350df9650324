"""How a re-ranker's saved graphs and trees turn encoded pages into scores.

A manifest holds one of these recipes. `open` readies it, and gives a function of encoded pages and
the indexes of those to score, which returns a score for each of their rows, in row order.
"""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from planogram.arrays import Array
from planogram.bundle.runtimes import Graph, load_trees
from planogram.features.batches import make_batch
from planogram.features.encoding import Encoded
from planogram.features.schema import Schema
from planogram.features.tables import TreeTable

Scorer = Callable[[Encoded, Array], Array]
Files = Mapping[str, bytes]


class Recipe(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower):
    def open(self, files: Files, schema: Schema) -> Scorer:
        raise NotImplementedError


class Trees(Recipe, frozen=True):
    """A LightGBM model's raw score."""

    file: str

    def open(self, files: Files, schema: Schema) -> Scorer:
        booster, table = load_trees(files[self.file]), TreeTable(schema)
        return lambda encoded, pages: np.asarray(
            booster.predict(table(encoded, pages), raw_score=True, num_threads=1)
        )


class Network(Recipe, frozen=True):
    """A graph from a `Batch` to one value, or several, for each [target, slot]."""

    file: str
    reach: int = 0  # earlier pages of the session that it reads

    def open(self, files: Files, schema: Schema) -> Scorer:
        graph = Graph(files[self.file])

        def score(encoded: Encoded, pages: Array) -> Array:
            batch, rows = make_batch(encoded, pages, self.reach)
            return in_row_order(graph(batch._asdict())[0], rows)

        return score


class Expectation(Recipe, frozen=True):
    """An item's expected reward if it is looked at, tilted by its worth to the rest of the session.

    That is the chance of engagement times the reward given engagement. The network gives the
    logit of the first, the log of the second, and the tilt; trees may share in the first two.
    """

    network: Network
    value_unit: float
    value_floor: float  # the least reward, or 0
    chance_trees: Trees | None = None
    chance_share: float = 0.0
    value_trees: Trees | None = None
    value_share: float = 0.0

    def open(self, files: Files, schema: Schema) -> Scorer:
        network = self.network.open(files, schema)
        shares = (self.chance_trees, self.chance_share), (self.value_trees, self.value_share)
        blends = [(trees.open(files, schema) if trees else None, share) for trees, share in shares]

        def score(encoded: Encoded, pages: Array) -> Array:
            parts = network(encoded, pages).astype("f8").T
            for part, (trees, share) in zip(parts, blends, strict=False):
                if trees:
                    part += share * (trees(encoded, pages) - part)
            logit, log_value, tilt = parts
            value = np.exp(log_value) * self.value_unit + self.value_floor
            expected: Array = value / (1 + np.exp(-logit - tilt))
            return expected

        return score


def in_row_order(values: Array, rows: Array) -> Array:
    """[target, slot, ...] values as [row, ...], given the rows that `make_batch` returned."""
    present = rows >= 0
    ordered: Array = values[present][rows[present].argsort(kind="stable")]
    return ordered
