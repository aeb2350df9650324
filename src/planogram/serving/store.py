"""Where workers share their state: bytes under keys, that expire and are bounded in size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from planogram.errors import InputError


class StoreError(Exception):
    """The store cannot be reached just now."""


class Limits(msgspec.Struct, frozen=True):
    """A value goes `days` after its last write, or sooner, oldest first, to stay within size."""

    megabytes: float = 1024
    days: float = 30

    def __post_init__(self) -> None:
        if not 1 <= self.megabytes <= 1 << 22:
            raise InputError(f"The state limit is {self.megabytes} MB. Give 1 to 4,194,304.")
        if not 0 < self.days <= 3650:
            raise InputError(f"State would be kept for {self.days} days. Give over 0, up to 3,650.")

    @property
    def size(self) -> int:
        return int(self.megabytes * 2**20)

    @property
    def seconds(self) -> float:
        return self.days * 86_400


class Tally(NamedTuple):
    """Bytes to add to what one tick of the item counters holds."""

    tick: int
    chunk: bytes


class Store(Protocol):
    """Every method raises StoreError when the store is down. A missing value is empty."""

    def get(self, keys: Sequence[bytes]) -> list[bytes]: ...

    def commit(
        self, expected: Mapping[bytes, bytes], changes: Mapping[bytes, bytes], tally: Tally | None
    ) -> bool:
        """Make all the changes, or none if a value is not as `expected`."""

    def keep(self, key: bytes, value: bytes) -> None:
        """Set a value that neither expires nor counts towards the limit."""

    def tallies(self, start: int, stop: int) -> Iterator[Tally]:
        """What the ticks from `start` and before `stop` hold, in order and perhaps in parts."""

    def tidy(self) -> int:
        """Drop what has expired, and return how many bytes are held."""
