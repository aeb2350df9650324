"""A trained layout policy."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from planogram.arrays import Array
from planogram.bundle.archive import Manifest
from planogram.bundle.layout_scorers import SCORERS, Question
from planogram.bundle.model import Model
from planogram.features.layout_history import in_chunks
from planogram.features.layout_masks import allowed_layouts
from planogram.features.layout_state import StateSpace
from planogram.features.pages import Pages
from planogram.logs.log import Log


class LayoutDetails(msgspec.Struct, frozen=True):
    space: StateSpace
    scorer: str  # a key of SCORERS
    has_ids: bool
    importances: dict[str, float] = {}  # each feature's share in what tells layouts apart


class LayoutPolicy(Model):
    """Chooses each page's layout from its context and from what came before it."""

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        super().__init__(manifest, files)
        self.details = msgspec.convert(manifest.details, LayoutDetails)
        self._score = SCORERS[self.details.scorer](files)

    @property
    def layouts(self) -> tuple[str, ...]:
        """Those that training saw, commonest first."""
        return self.details.space.layouts

    def choose_last(self, pages: Pages, allowed: Sequence[str] | None = None) -> str:
        """The layout for the last of one owner's pages.

        A layout that training never saw is chosen only where no other is allowed.
        """
        mask = np.array([[not allowed or name in allowed] for name in self.layouts])
        if allowed and not mask.any():
            return min(allowed)
        return self.layouts[int(self._choose(pages, np.array([len(pages) - 1]), mask)[0])]

    def choose_each(self, pages: Pages, at: Array, rows: pa.Table) -> pa.Array:
        """The layouts for the pages at `at`; `rows` has a row of the log for each of them."""
        allowed = allowed_layouts(rows, self.layouts)
        chosen = np.zeros(len(at), int)
        for part, near, places in in_chunks(pages, at):
            chosen[part] = self._choose(near, places, allowed[:, part])
        names = np.array(self.layouts, object)[chosen]
        if len(strangers := np.flatnonzero(~allowed.any(0))):
            lists = rows["allowed_layouts"].take(strangers).to_pylist()
            names[strangers] = [min(filter(None, listed), default=None) for listed in lists]
        return pa.array(names, pa.string())

    def predict_shards(
        self, log: Log, part: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        for shard in log.shards(part=part):
            pages = Pages.from_shard(shard, self.columns)
            chosen = self.choose_each(pages, np.arange(len(pages)), shard.filter(shard["_first"]))
            columns = {"_row": shard["_row"], "predicted_layout": chosen.take(pages.page_of_row)}
            yield shard, pa.table(columns)

    def trained_on(self, pages: Pages) -> Array:
        """For each page, whether training saw it.

        Two logs with no ids or times number their pages alike. Their layouts then differ.
        """
        same_id, same_layout = np.isin(marks(pages), self._trained_pages).reshape(2, -1)
        trained: Array = same_layout & (same_layout.sum() >= 0.99 * same_id.sum())
        return trained

    def _choose(self, pages: Pages, at: Array, allowed: Array) -> Array:
        details = self.details
        question = Question(details.space, pages, at, allowed, self.manifest.seed, details.has_ids)
        chosen: Array = np.where(allowed, self._score(question), -np.inf).argmax(0)
        return chosen


def marks(pages: Pages) -> Array:
    """What a bundle keeps of its training pages: a mark for each, then one with its layout."""
    heads = pages.pages
    plain = heads["key"] + np.nan_to_num(heads["time"]).astype("i8").view("u8")
    return np.concatenate([plain, ~plain + heads["layout"]])
