"""A trained re-ranker: scores a log, or one request."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa

from planogram.arrays import Array, ranges
from planogram.bundle.archive import Manifest
from planogram.bundle.list_scorers import Generated, Searched
from planogram.bundle.model import Model
from planogram.bundle.rerank_files import pack_memory, unpack_memory, unpack_schema
from planogram.bundle.scorers import Expectation, Network, Scorer, Trees
from planogram.clock import epoch_seconds
from planogram.errors import InputError
from planogram.features.batches import plan_batches
from planogram.features.cells import MISSING
from planogram.features.columns import Block, Columns
from planogram.features.counters import Counters, Counts
from planogram.features.encoding import Encoded, encode, encode_shard, rank_in_page
from planogram.features.memory import MAX_CELLS, MAX_ITEMS, Memory, last_pages
from planogram.features.pages import CONTEXT_PAGES, KEPT_PAGES, Pages
from planogram.features.schema import Facts
from planogram.logs.log import Log
from planogram.logs.reading import LogSource
from planogram.scratch import Scratch
from planogram.threads import in_parallel

AnyRecipe = Trees | Network | Expectation | Generated | Searched
_BATCH_ROWS = 2048


class Details(msgspec.Struct, frozen=True):
    """A re-ranker's part of the manifest."""

    facts: Facts
    recipe: AnyRecipe
    initial_ranker: Trees | None  # replaces the upstream order, under the paper's protocol
    remembered_since: float | None  # owners last seen before this are forgotten; None keeps all
    counted_until: float | None  # the time of the last page in the counters
    position_curve: list[float]  # the attention by slot that training assumed; empty for none
    importances: dict[str, float]  # each feature's share of the trees' gain


class Reranker(Model):
    """Orders the items of a page."""

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        super().__init__(manifest, files)
        self.details = details = msgspec.convert(manifest.details, Details)
        self.schema = schema = unpack_schema(manifest, details.facts, files)
        self.memory = unpack_memory(manifest, files)
        self._scorer = details.recipe.open(files, schema)
        self._initial = details.initial_ranker and details.initial_ranker.open(files, schema)

    def with_preference(self, preference: float) -> Self:
        """This `cmr` model with another trade-off: 1 is all reward, and 0 all diversity."""
        recipe = self.details.recipe
        if not isinstance(recipe, Generated) or recipe.preference is None:
            raise InputError(f"Only cmr has a preference; this model is {self.manifest.method}.")
        if not 0 <= preference <= 1:
            raise InputError(f"The preference must be from 0 to 1, not {preference}.")
        chosen = msgspec.structs.replace(recipe, preference=float(preference))
        manifest = msgspec.structs.replace(
            self.manifest,
            settings={**self.manifest.settings, "preference": chosen.preference},
            details={**self.manifest.details, "recipe": msgspec.to_builtins(chosen)},
        )
        return type(self)(manifest, self.files)

    def score_last(self, pages: Pages, live: Counters, recall: bool = True) -> Array:
        """Score the items of the last of one owner's pages, as `predict` would.

        `live` counts what has happened since training. Without `recall`, the pages that the model
        remembers of this owner are left out.
        """
        pages = pages.candidates()
        if not pages.pages["size"][-1]:
            return np.zeros(0)
        pages, own = self.memory.recall(pages) if recall else (pages, np.arange(len(pages)))
        pages = pages.between(max(own[-1] - KEPT_PAGES, 0), own[-1] + 1)
        last = np.array([len(pages) - 1])
        counters = partial(self.memory.read, live=live, spans_time=self.schema.facts.spans_time)
        encoded = encode(pages, self.schema, counters, first=len(pages) - 1)
        if self._initial:
            encoded = encoded.with_initial_order(self._initial(encoded, last))
        return self._scorer(encoded, last)

    def predict_shards(
        self, log: Log, part: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        if not log.has("item_id"):
            raise InputError(
                "This model orders items, but the log has no item_id column. "
                "Name it with --column item_id=NAME."
            )
        rows = min(self.columns.shard_rows, -(-log.n_rows // part[1]))
        live = Counters.empty(len(self.columns.outcomes))
        if log.has("timestamp") and self._has_outcomes(log):
            featureless = Columns(Block(), Block(), self.columns.outcomes)

            def count(shard: pa.Table) -> Counts:
                return self._new_counts(Pages.from_shard(shard, featureless))

            scratch, counts = Scratch(), in_parallel(count, log.shards(rows), most=2)
            live = Counters.build([counted.kept_in(scratch) for counted in counts], scratch)
        # Two at a time, so that one keeps the cores busy while the other is read or written.
        yield from in_parallel(partial(self._predict, live), log.shards(rows, part), most=2)

    def caught_up(self, log: LogSource) -> Self:
        read, memory, prints = self.read(log), self.memory, []
        since = self.details.remembered_since
        for shard in read.shards(self.columns.shard_rows):
            pages = Pages.from_shard(shard, self.columns).candidates()
            counts = self._new_counts(pages, untimed=not read.has("timestamp"))
            counters = memory.counters
            if self._has_outcomes(read):
                counters = counters.advanced(counts).thinned(MAX_CELLS, MAX_ITEMS)
            others = np.flatnonzero(~np.isin(memory.pages.pages["owner"], pages.pages["owner"]))
            everyone = [memory.pages.take(others), memory.recall(pages)[0]]
            memory = Memory(counters, last_pages(everyone, since))
            prints.append(pages.fingerprints())
        times = [
            time for time in (self.details.counted_until, end_seconds(read)) if time is not None
        ]
        details = {**self.manifest.details, "counted_until": max(times, default=None)}
        files = {**self.files, **pack_memory(memory), **self._also_trained_on(prints)}
        return type(self)(msgspec.structs.replace(self.manifest, details=details), files)

    def _has_outcomes(self, log: Log) -> bool:
        """Without them, counting what was shown would make every item look ignored."""
        return log.contents.source.from_server or self.columns.outcomes[0] in log.outcomes

    def _new_counts(self, pages: Pages, untimed: bool = False) -> Counts:
        is_new = ~self.knows(pages.fingerprints())
        new = pages if is_new.all() else pages.take(np.flatnonzero(is_new))
        return Counts.of_pages(new, np.zeros(len(new), "i8") if untimed else None)

    def _predict(self, live: Counters, shard: pa.Table) -> tuple[pa.Table, pa.Table]:
        with_page_rows = Pages.from_shard(shard, self.columns)
        candidates = with_page_rows.candidates()
        pages, own = self.memory.recall(candidates)
        counters = partial(self.memory.read, live=live, spans_time=self.schema.facts.spans_time)
        encoded = encode_shard(pages, self.schema, counters, Scratch())
        if self._initial:
            encoded = encoded.with_initial_order(score_pages(self._initial, encoded, own))
        rows = ranges(pages.offsets[own], pages.pages["size"][own])
        scores = score_pages(self._scorer, encoded, own)[rows]

        is_item = with_page_rows.rows["item"] != MISSING
        score, position = np.zeros(len(is_item)), np.zeros(len(is_item), np.int32)
        score[is_item], position[is_item] = (
            scores,
            rank_in_page(scores, candidates.pages["size"]) + 1,
        )
        return shard, pa.table(
            {
                "_row": shard["_row"],
                "predicted_score": pa.array(score, mask=~is_item),
                "predicted_position": pa.array(position, mask=~is_item),
            }
        )


def score_pages(scorer: Scorer, encoded: Encoded, pages: Array) -> Array:
    """A score for every row of `encoded`; 0 outside `pages`. Uses every core."""
    scores = np.zeros(len(encoded.signals))

    def fill(batch: Array) -> None:
        scores[ranges(encoded.offsets[batch], encoded.sizes[batch])] = scorer(encoded, batch)

    list(in_parallel(fill, plan_batches(encoded, pages, _BATCH_ROWS, CONTEXT_PAGES)))
    return scores


def end_seconds(log: Log) -> float | None:
    return epoch_seconds(log.end_time) if log.end_time else None
