"""What the server counts, for Prometheus. Workers add up through files in a shared folder."""

import os
import threading
import time
from collections import deque

import numpy as np
import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector

from planogram.arrays import Array
from planogram.features.cells import MISSING
from planogram.features.columns import Block
from planogram.features.vocabulary import Vocabulary
from planogram.progress import note

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
REGISTRY = prometheus.CollectorRegistry()
_BUCKETS = (0.0005, 0.001, 0.002, 0.004, 0.007, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0)
_FEATURE = ("variant", "task", "feature")
_QUIET_SECONDS = 30
_PAGES_AT_ONCE = 128


def _counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
    return prometheus.Counter(f"planogram_{name}", meaning, labels, registry=REGISTRY)


DECISIONS = _counter("decisions", "Pages decided.", "variant")
LAYOUTS = _counter("layouts", "Pages by the layout that a policy chose.", "variant", "layout")
RANDOMIZED = _counter("randomized_pages", "Pages whose order was shuffled.")
FEEDBACK = _counter("feedback", "Feedback, by whether its page was in the store.", "matched")
DEGRADED = _counter("degraded", "Answers given although a part failed.", "part")
REFUSED = _counter("refused_requests", "Requests that got an error.", "status")
RELEASES = _counter("releases", "Attempts to change the live models.", "result")
UNREAD = _counter("unread_features", "Features sent that no live model reads, once a request.")
VALUES = _counter("feature_values", "Values of a feature that a model asked for.", *_FEATURE)
MISSED = _counter("feature_missing", "Those that were missing.", *_FEATURE)
UNSEEN = _counter("feature_unseen", "Those that training saw rarely or never.", *_FEATURE)
SECONDS = prometheus.Histogram(
    "planogram_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=REGISTRY
)
STATE_BYTES = prometheus.Gauge(
    "planogram_state_bytes", "Size of the state.", multiprocess_mode="mostrecent", registry=REGISTRY
)


def exposition() -> bytes:
    if FOLDER_VARIABLE not in os.environ:
        return prometheus.generate_latest(REGISTRY)
    registry = prometheus.CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return prometheus.generate_latest(registry)


class Drift:
    """Counts missing and unseen values in one block of a model's columns, many pages at a time."""

    def __init__(self, block: Block, vocabulary: Vocabulary, variant: str, task: str) -> None:
        self._waiting: deque[Array] = deque()
        self._flushing = threading.Lock()
        self._vocabulary = vocabulary
        self._token_columns = block.token_columns
        self._firsts = {
            field: np.array([span.start for _, span in spans], int)
            for field, spans in block.spans.items()
            if spans
        }
        names = [name for field in self._firsts for name in block.names(field)]
        self._values = [VALUES.labels(variant, task, name) for name in names]
        self._missed = [MISSED.labels(variant, task, name) for name in names]
        self._unseen = [UNSEEN.labels(variant, task, name) for name in block.names("tokens")]

    def add(self, records: Array) -> None:
        self._waiting.append(records)
        if len(self._waiting) >= _PAGES_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        with self._flushing:
            if parts := [self._waiting.popleft() for _ in range(len(self._waiting))]:
                self._count(
                    np.frombuffer(b"".join(part.tobytes() for part in parts), parts[0].dtype)
                )

    def _count(self, records: Array) -> None:
        missed, unseen = [], []
        for field, firsts in self._firsts.items():
            first = records[field][:, firsts]
            missed += (first == MISSING if field == "tokens" else np.isnan(first)).sum(0).tolist()
        if self._unseen:
            codes = self._vocabulary.encode(records["tokens"], self._token_columns)
            is_unseen = codes == self._vocabulary.unseen[self._token_columns]
            unseen = np.logical_or.reduceat(is_unseen, self._firsts["tokens"], 1).sum(0).tolist()
        for counter in self._values:
            counter.inc(len(records))
        for counter, count in zip(self._missed + self._unseen, missed + unseen, strict=True):
            if count:
                counter.inc(count)


class Failures:
    """Counts the failures that a page outlives, and reports each kind now and then."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}
        for part in ("store", "layout_model", "rerank_model"):
            DEGRADED.labels(part)

    def add(self, part: str, error: Exception) -> str:
        DEGRADED.labels(part).inc()
        if time.monotonic() > self._quiet_until.get(part, 0):
            self._quiet_until[part] = time.monotonic() + _QUIET_SECONDS
            note(f"Serving without the {part.replace('_', ' ')}: {type(error).__name__}: {error}")
        return part
