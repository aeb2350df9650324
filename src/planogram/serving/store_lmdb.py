"""The embedded store: one memory-mapped file that the workers of a machine share."""

import itertools
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb

from planogram.errors import InputError
from planogram.serving.store import Limits, StoreError, Tally

_STAMP = struct.Struct(">Q")  # big-endian, so that keys sort by it
_FOREVER = _STAMP.pack(2**64 - 1)
_TALLY = b"#"
_TALLY_KEY = struct.Struct(">cQQ")
_MOST_DROPPED = 256  # in one transaction, so that it never holds the others up for long
_MOST_READ = 4096
_open: WeakValueDictionary[Path, Any] = WeakValueDictionary()  # LMDB allows one for each process


class LmdbStore:
    """Each value starts with the time of its write, and `ages` lists the keys by that time."""

    def __init__(self, folder: str | Path, limits: Limits) -> None:
        self._limits = limits
        folder = Path(folder).resolve()
        try:
            self._env = _open[folder] = _open.get(folder) or _environment(folder, limits)
            self._values, self._ages = self._env.open_db(b"values"), self._env.open_db(b"ages")
            self._kept = self._env.open_db(b"kept")
        except (OSError, lmdb.Error) as error:
            raise InputError(
                f"Cannot keep state in {folder}: {error}. Choose another folder with --store."
            ) from error

    def get(self, keys: Sequence[bytes]) -> list[bytes]:
        with self._transaction() as transaction:
            return self._get(transaction, keys)

    def commit(
        self, expected: Mapping[bytes, bytes], changes: Mapping[bytes, bytes], tally: Tally | None
    ) -> bool:
        with self._transaction(write=True) as transaction:
            if self._get(transaction, list(expected)) != list(expected.values()):
                return False
            if tally and tally.chunk:
                key = _TALLY_KEY.pack(_TALLY, tally.tick, transaction.id())
                changes = {**changes, key: tally.chunk}
            stamp = _stamp(time.time())
            for key, value in changes.items():
                if former := transaction.get(key):
                    transaction.delete(bytes(former[: _STAMP.size]) + key, db=self._ages)
                if value:
                    transaction.put(key, stamp + value)
                    transaction.put(stamp + key, b"", db=self._ages)
                else:
                    transaction.delete(key)
            self._trim(transaction)
        return True

    def keep(self, key: bytes, value: bytes) -> None:
        with self._transaction(write=True) as transaction:
            transaction.put(key, value, db=self._kept)

    def tallies(self, start: int, stop: int) -> Iterator[Tally]:
        after, end = _TALLY_KEY.pack(_TALLY, start, 0), _TALLY_KEY.pack(_TALLY, stop, 0)
        while True:
            # Short transactions: while a reader is open, freed pages cannot be reused.
            with self._transaction() as transaction:
                cursor = transaction.cursor()
                found = cursor if cursor.set_range(after + b"\0") else ()
                listed = ((bytes(key), value) for key, value in itertools.islice(found, _MOST_READ))
                within = itertools.takewhile(lambda pair: pair[0] < end, listed)
                chunks = [(key, bytes(value[_STAMP.size :])) for key, value in within]
            if not chunks:
                return
            after = chunks[-1][0]
            yield from (Tally(_TALLY_KEY.unpack(key)[1], chunk) for key, chunk in chunks)

    def tidy(self) -> int:
        with self._transaction(write=True) as transaction:
            self._env.reader_check()  # a killed worker's reader would pin its pages for ever
            self._trim(transaction)
            return self._size(transaction)

    def _get(self, transaction: Any, keys: Sequence[bytes]) -> list[bytes]:
        oldest = _stamp(time.time() - self._limits.seconds)
        values = []
        for key in keys:
            value = transaction.get(key)
            if value and bytes(value[: _STAMP.size]) > oldest:
                values.append(bytes(value[_STAMP.size :]))
            else:
                values.append(bytes(transaction.get(key, b"", db=self._kept)))
        return values

    def _trim(self, transaction: Any) -> None:
        oldest, ages = _stamp(time.time() - self._limits.seconds), transaction.cursor(self._ages)
        for _ in range(_MOST_DROPPED):
            entry = bytes(ages.key()) if ages.first() else _FOREVER
            if entry > oldest and self._size(transaction) <= self._limits.size:
                return
            transaction.delete(entry[_STAMP.size :])
            ages.delete()

    def _size(self, transaction: Any) -> int:
        return sum(
            stat["psize"] * (stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"])
            for stat in (transaction.stat(self._values), transaction.stat(self._ages))
        )

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[Any]:
        try:
            with self._env.begin(self._values, write=write, buffers=True) as transaction:
                yield transaction
        except lmdb.Error as error:
            raise StoreError(str(error)) from error


def _environment(folder: Path, limits: Limits) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    # Without sync, a killed process loses nothing, and a power cut only the last writes.
    return lmdb.open(
        str(folder),
        map_size=3 * limits.size + (256 << 20),  # with room for freed pages not yet reusable
        max_dbs=3,
        max_readers=1024,
        sync=False,
        readahead=False,
        mode=0o700,
    )


def _stamp(seconds: float) -> bytes:
    return _STAMP.pack(int(seconds * 1e6))
