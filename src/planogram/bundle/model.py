"""What a re-ranker and a layout policy have in common."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from planogram.arrays import Array
from planogram.bundle.archive import Manifest, pack_array, unpack_array, write_bundle
from planogram.features.columns import Columns
from planogram.features.pages import Pages
from planogram.logs.log import Log
from planogram.logs.reading import LogSource, as_log
from planogram.progress import note

_TRAINED_PAGES = "trained-pages.npy"
_EARLIER_PAGES = "earlier-pages.npy"
_MAX_EARLIER = 10_000_000  # past this, a chain of warm starts remembers only its last log
_METRICS = "training.jsonl"
_WEIGHTS = "weights.safetensors"


class Model(ABC):
    """A bundle in memory. A model just trained and one loaded from disk are the same thing."""

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        self.manifest = manifest
        self.files = files
        self._said_absent: set[str] = set()

    @property
    def columns(self) -> Columns:
        return self.manifest.columns

    @property
    def reward(self) -> dict[str, float]:
        return self.manifest.reward

    @abstractmethod
    def predict_shards(
        self, log: Log, part: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each shard of `log`, beside its `_row` and predicted columns, row for row."""

    def predict(self, log: LogSource) -> pa.Table:
        """Every row of `log`, in its order, with the predictions added."""
        read = self.read(log)
        return read.attach(predicted for _, predicted in self.predict_shards(read)).read_all()

    def read(self, log: LogSource) -> Log:
        """Read `log` as the training log was read."""
        read = as_log(log, self.manifest.options, **self.side_tables)
        wanted = self.columns.kinds.keys() - {"item_id", "layout"}
        if absent := sorted(wanted - read.features.keys() - self._said_absent):
            self._said_absent.update(absent)
            note(f"The model reads these columns, which the log lacks: {', '.join(absent)}.")
        return read

    def save(self, path: str | Path) -> None:
        write_bundle(path, self.manifest, self.files)

    def trained_on(self, pages: Pages) -> Array:
        """For each page, whether the model learned from it, here or before a warm start."""
        prints = pages.fingerprints()
        found: Array = self.knows(prints) | _among(prints, self._earlier_pages)
        return found

    def knows(self, prints: Array) -> Array:
        """For each fingerprint, whether the training log held that page."""
        return _among(prints, self._trained_pages)

    def bequest(self) -> dict[str, bytes]:
        """The files that a model which starts from this one adds to its own."""
        pages = np.union1d(self._trained_pages, self._earlier_pages)
        return {
            _EARLIER_PAGES: pack_array(pages if len(pages) <= _MAX_EARLIER else self._trained_pages)
        }

    def caught_up(self, log: LogSource) -> Self:
        """This model with the history that it carries, if any, continued through `log`."""
        return self

    @cached_property
    def side_tables(self) -> dict[str, Any]:
        """The `items` and `users` tables given in training."""
        return {
            name: pq.read_table(pa.BufferReader(self.files[f"{name}.parquet"]))
            for name in ("items", "users")
            if f"{name}.parquet" in self.files
        }

    @property
    def training_metrics(self) -> list[dict[str, Any]]:
        return msgspec.json.Decoder().decode_lines(self.files[_METRICS])

    @property
    def weights(self) -> dict[str, Array]:
        """The networks' parameters, for a warm start."""
        return safetensors.numpy.load(self.files[_WEIGHTS])

    @cached_property
    def _trained_pages(self) -> Array:
        return unpack_array(self.files[_TRAINED_PAGES])

    @cached_property
    def _earlier_pages(self) -> Array:
        saved = self.files.get(_EARLIER_PAGES)
        return unpack_array(saved) if saved else np.zeros(0, "u8")

    def _also_trained_on(self, fingerprints: Iterable[Array]) -> dict[str, bytes]:
        return _page_list([self._trained_pages, *fingerprints])


def common_files(
    log: Log,
    fingerprints: Iterable[Array],
    metrics: Iterable[Mapping[str, Any]],
    weights: Mapping[str, Array],
) -> dict[str, bytes]:
    """The files that every bundle has. `fingerprints` are those of all of `log`'s pages."""
    files = {
        **_page_list(fingerprints),
        _METRICS: msgspec.json.Encoder().encode_lines(metrics),
        _WEIGHTS: safetensors.numpy.save(dict(weights)),
    }
    for name, table in log.side_tables.items():
        buffer = io.BytesIO()
        pq.write_table(table, buffer)
        files[f"{name}.parquet"] = buffer.getvalue()
    return files


def _among(values: Array, ordered: Array) -> Array:
    found: Array = ordered.searchsorted(values, "right") > ordered.searchsorted(values)
    return found


def _page_list(fingerprints: Iterable[Array]) -> dict[str, bytes]:
    return {_TRAINED_PAGES: pack_array(np.sort(np.concatenate(list(fingerprints))))}
