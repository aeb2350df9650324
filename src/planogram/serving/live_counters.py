"""Item counters since a model's training, folded from the store into each worker's memory."""

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec
import numpy as np

from planogram.arrays import Array
from planogram.bundle.archive import pack_array, unpack_array
from planogram.bundle.reranker import Reranker
from planogram.features import cells
from planogram.features.counters import (
    EXPOSURE,
    FIRST_OUTCOME,
    SHOWN,
    Counters,
    Counts,
    horizon_of,
    tick_of,
)
from planogram.serving.store import Store, Tally

MAX_LIVE_ITEMS = 200_000
SHOWING = cells.MISSING  # the signal whose amount is a slot, negative when it is taken back
_ENTRY = np.dtype([("page", "u8"), ("item", "u8"), ("signal", "u4"), ("amount", "f4")])
_SNAPSHOT_TICKS = 10
_BYTES_AT_ONCE = 4 << 20


def tally(time: int, fingerprint: int, items: Array, signals: object, amounts: object) -> Tally:
    """What happened to one page's items at `time`. A signal is SHOWING or an outcome's hash."""
    entries = np.empty(len(items), _ENTRY)
    entries["page"], entries["item"] = fingerprint, items
    entries["signal"], entries["amount"] = signals, amounts
    return Tally(_tick_and_horizon(time // 1_000_000)[0], entries.tobytes())


class _Snapshot(msgspec.Struct):
    model: str
    horizon: int
    arrays: list[bytes]


class LiveCounters:
    """What `predict` would count in the server's log: every page that the model did not train on.

    A snapshot in the store lets a new worker go on from ticks that the store has since dropped.
    """

    def __init__(self, store: Store, model: Reranker, identity: str, variant: str) -> None:
        self._store, self._model, self._identity = store, model, identity
        self._snapshot_key = b"c%d" % cells.hash_id(variant)
        self.folded = Counters.empty(len(model.columns.outcomes))
        self._horizon = 0  # the ticks before this one are folded
        self._saved = 0
        self._lock = threading.Lock()

    def advance(self, time: float) -> None:
        """Fold every tick that a page at `time`, in epoch seconds, may see."""
        horizon = _tick_and_horizon(int(time))[1]
        if horizon > self._horizon:
            with self._lock:
                if not self._horizon:
                    self._restore(horizon)
                if horizon > self._horizon:
                    self._fold(horizon)

    def _fold(self, horizon: int) -> None:
        counters = self.folded.latest(MAX_LIVE_ITEMS)
        for counts in self._counts(self._horizon, horizon - 1):
            counters = counters.advanced(counts).latest(MAX_LIVE_ITEMS)
        # The last tick keeps cells of its own, as pages a moment older must not see it yet.
        for counts in self._counts(horizon - 1, horizon):
            counters = counters.advanced(counts)
        self.folded, self._horizon = counters, horizon
        if len(counters.items) and horizon >= self._saved + _SNAPSHOT_TICKS:
            arrays = map(pack_array, (counters.items, counters.since, counters.keys, counters.sums))
            snapshot = _Snapshot(self._identity, horizon, list(arrays))
            self._store.keep(self._snapshot_key, msgspec.msgpack.encode(snapshot))
            self._saved = horizon

    def _restore(self, horizon: int) -> None:
        if saved := self._store.get([self._snapshot_key])[0]:
            snapshot = msgspec.msgpack.decode(saved, type=_Snapshot)
            if snapshot.model == self._identity and snapshot.horizon <= horizon + 1:
                self.folded = Counters(*map(unpack_array, snapshot.arrays))
                self._horizon = self._saved = snapshot.horizon

    def _counts(self, start: int, stop: int) -> Iterator[Counts]:
        outcomes = self._model.columns.outcomes
        for ticks, entries in _batches(self._store.tallies(start, stop)):
            if not (is_new := ~self._model.knows(entries["page"])).any():
                continue
            signal, amount = entries["signal"][is_new], entries["amount"][is_new].astype("f8")
            amounts = np.zeros((len(signal), FIRST_OUTCOME + len(outcomes)), order="F")
            showing = signal == SHOWING
            amounts[showing, SHOWN] = np.sign(amount[showing])
            amounts[showing, EXPOSURE] = 1 / amount[showing]
            for index, name in enumerate(outcomes, start=FIRST_OUTCOME):
                amounts[:, index] = amount * (signal == cells.as_token(name))
            yield Counts.summed(entries["item"][is_new], ticks[is_new], amounts)


@lru_cache(maxsize=4)
def _tick_and_horizon(second: int) -> tuple[int, int]:
    return int(tick_of(second)), int(horizon_of(second))


def _batches(tallies: Iterable[Tally]) -> Iterator[tuple[Array, Array]]:
    """Entries and their ticks, a few megabytes at a time."""
    held: list[Tally] = []
    size = 0
    for part in tallies:
        held.append(part)
        size += len(part.chunk)
        if size >= _BYTES_AT_ONCE:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _joined(parts: list[Tally]) -> tuple[Array, Array]:
    sizes = [len(part.chunk) // _ENTRY.itemsize for part in parts]
    entries = np.frombuffer(b"".join(part.chunk for part in parts), _ENTRY)
    return np.repeat([part.tick for part in parts], sizes), entries
