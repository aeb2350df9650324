"""One variant's decision about one page: the layout first, then the order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import xxhash

from planogram.bundle.layout_policy import LayoutPolicy
from planogram.bundle.reranker import Reranker
from planogram.features.columns import NO_COLUMNS, Block
from planogram.features.counters import Counters
from planogram.features.pages import Pages
from planogram.features.vocabulary import Vocabulary
from planogram.logs.events import DecisionEvent
from planogram.serving import metrics
from planogram.serving.exploration import Explorer, pinned
from planogram.serving.lineup import Variant
from planogram.serving.live_counters import SHOWING, LiveCounters, tally
from planogram.serving.state import StoredPage
from planogram.serving.store import Store, Tally


@dataclass
class Choice:
    """A page on its way to being decided. `event` starts with what the caller sent."""

    event: DecisionEvent
    pins: Mapping[int, int]
    owner: str
    forgotten: bool = False
    history: Sequence[StoredPage] = ()
    rebuilt: list[StoredPage] = field(default_factory=list)
    pages: dict[str, Pages] = field(default_factory=dict)  # as each task's model reads this one


class Chooser:
    def __init__(
        self, variant: Variant, store: Store, explorer: Explorer, failures: metrics.Failures
    ) -> None:
        self.variant = variant
        self._explorer, self._failures = explorer, failures
        self._decisions = metrics.DECISIONS.labels(variant.name)
        self.counters = None
        self._drifts: list[tuple[str, bool, metrics.Drift]] = []
        if reranker := variant.reranker:
            identity = xxhash.xxh3_64_hexdigest(msgspec.json.encode(reranker.manifest))
            self.counters = LiveCounters(store, reranker, identity, variant.name)
            schema = reranker.schema
            self._watch("rerank", False, schema.columns.context, schema.context_vocabulary)
            self._watch("rerank", True, schema.columns.item, schema.item_vocabulary)
        if policy := variant.policy:
            self._watch("layout", False, policy.columns.context, _vocabulary_of(policy))

    def choose(self, choice: Choice) -> None:
        """Fill in the decision. A model that fails leaves what the caller sent."""
        event, variant = choice.event, self.variant
        if variant.policy:
            allowed = event.allowed_layouts or list(variant.policy.layouts)
            try:
                best = variant.policy.choose_last(self._read("layout", choice), allowed)
                event.layout, event.propensity = self._explorer.layout(best, allowed)
                event.allowed_layouts = allowed
            except Exception as error:
                event.degraded.append(self._failures.add("layout_model", error))
                event.layout, event.propensity = event.layout or allowed[0], 1.0

        size = len(event.items or ())
        order, scores = list(range(size)), None
        if variant.reranker and self.counters:
            try:
                pages = self._read("rerank", choice)
                # Pins would leave a shuffle uneven, and the position curve relies on even ones.
                if shuffled := None if choice.pins else self._explorer.shuffle(size):
                    order, event.randomized = shuffled, True
                else:
                    order, scores = _rank(variant.reranker, pages, self.counters.folded, choice)
            except Exception as error:
                event.degraded.append(self._failures.add("rerank_model", error))
        if event.items is not None:
            positions = np.argsort(pinned(order, choice.pins) if choice.pins else order) + 1
            event.positions, event.scores = positions.tolist(), scores or (1 / positions).tolist()

    def to_store(self, choice: Choice) -> tuple[StoredPage, Tally]:
        """The decided page, for its owner's history and for the item counters."""
        event, readers = choice.event, self.variant.readers
        records = {
            readers[task].signature: readers[task].record(page, event)
            for task, page in choice.pages.items()
        }
        page = choice.pages.get("rerank") or Pages.from_request(
            NO_COLUMNS,
            owner=choice.owner,
            session_id=event.session_id,
            page_id=event.page_id,
            time=event.time / 1e6,
            context={},
            items=event.items or (),
        )
        fingerprint = int(page.fingerprints()[0])
        shown = tally(
            event.time, fingerprint, page.rows["item"][:-1], SHOWING, event.positions or 0
        )
        return StoredPage(msgspec.json.encode(event), records, fingerprint), shown

    def count(self, choice: Choice) -> None:
        event, policy = choice.event, self.variant.policy
        self._decisions.inc()
        if event.randomized:
            metrics.RANDOMIZED.inc()
        if policy:
            layout = event.layout if event.layout in policy.layouts else "(unseen)"
            metrics.LAYOUTS.labels(self.variant.name, layout).inc()
        for task, of_items, drift in self._drifts:
            if page := choice.pages.get(task):
                drift.add(page.rows[:-1] if of_items else page.pages)

    def flush_metrics(self) -> None:
        for _, _, drift in self._drifts:
            drift.flush()

    def _read(self, task: str, choice: Choice) -> Pages:
        reader = self.variant.readers[task]
        page = choice.pages[task] = reader.page(choice.event, choice.owner, choice.forgotten)
        choice.rebuilt += reader.complete(choice.history, choice.owner, choice.forgotten)
        return reader.after(choice.history, page)

    def _watch(self, task: str, of_items: bool, block: Block, vocabulary: Vocabulary) -> None:
        drift = metrics.Drift(block, vocabulary, self.variant.name, task)
        self._drifts.append((task, of_items, drift))


def _rank(
    reranker: Reranker, pages: Pages, live: Counters, choice: Choice
) -> tuple[list[int], list[float]]:
    scores = reranker.score_last(pages, live, recall=not choice.forgotten)
    if not np.isfinite(scores).all():
        raise ValueError("its scores are not numbers")
    return np.argsort(-scores, kind="stable").tolist(), scores.tolist()


def _vocabulary_of(policy: LayoutPolicy) -> Vocabulary:
    known = enumerate(policy.details.space.context.values)
    keys = [column << 32 | value for column, values in known for value in (0, *values)]
    return Vocabulary(np.sort(np.array(keys, "u8")))
