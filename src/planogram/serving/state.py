"""What the store holds: each session's owner, each owner's last pages, and the pages themselves.

A change is committed only if its owner's record is as it was read, and is otherwise worked out
again. So one owner's events form a single line, in the order of their times, on any workers.
"""

from collections.abc import Callable, Sequence
from time import monotonic, sleep, time_ns
from typing import TypeVar

import msgspec
import xxhash

from planogram.features.pages import KEPT_PAGES
from planogram.serving.store import Store, StoreError, Tally

T = TypeVar("T")
_RESERVATION_NS = 250_000_000  # how long a worker that died can hold up one owner
_PATIENCE_SECONDS = 2.0


class Arrival(msgspec.Struct, array_like=True, gc=False):
    """The first amount of one outcome on one row. Row -1 stands for the page."""

    row: int
    outcome: str
    time: int
    amount: float


class StoredPage(msgspec.Struct, array_like=True):
    decision: bytes  # the event that was logged
    records: dict[int, tuple[bytes, bytes]]  # the same as Pages, by the signature of each reader
    fingerprint: int = 0
    session: bytes = b""
    previous: bytes = b""  # the owner's page before, so that all can be found and deleted
    arrivals: list[Arrival] = []
    reported_at: int = 0  # the first report of what was shown
    hidden: list[int] = []  # the rows that it left out


class _Owner(msgspec.Struct, array_like=True):
    time: int = 0
    pages: list[bytes] = []
    reserved_at: int = 0


_encode = msgspec.msgpack.Encoder().encode
_decode_page = msgspec.msgpack.Decoder(StoredPage).decode
_decode_owner = msgspec.msgpack.Decoder(_Owner).decode


def owner_of(session_id: str, user_id: str | None) -> str:
    """Whose history a session that starts with this page is in, as a log spells it."""
    return f"s:{session_id}" if user_id is None else f"u:{user_id}"


class Turn:
    """One page's state and its owner's, as read at one moment."""

    def __init__(self, store: Store, session_id: str, page_id: str, user_id: str | None) -> None:
        self._store = store
        self._session = _key(b"s", session_id)
        self._page = _key(b"p", f"{len(session_id)}:{session_id}{page_id}")
        self.owner = owner_of(session_id, user_id)
        owner, page, record, forgotten = store.get(
            [self._session, self._page, *_owner_keys(self.owner)]
        )
        if owner and owner.decode() != self.owner:
            self.owner = owner.decode()
            # The page is read again, since it must be no older than the record that guards it.
            page, record, forgotten = store.get([self._page, *_owner_keys(self.owner)])
        self.page = _decode_page(page) if page else None
        self.forgotten = bool(forgotten)
        self._owner = _owner_keys(self.owner)[0]
        self._record = _decode_owner(record) if record else _Owner()
        self._expected = {self._session: owner, self._owner: record}
        self._earlier: dict[bytes, StoredPage] = {}

    def time_after(self, now: int) -> int:
        """`now`, or just after the owner's last event if another clock was ahead."""
        return max(now, self._record.time + 1)

    def history(self) -> list[StoredPage]:
        keys = self._record.pages
        found = zip(keys, self._store.get(keys), strict=True)
        self._earlier = {key: _decode_page(page) for key, page in found if page}
        return list(self._earlier.values())

    def add(
        self, page: StoredPage, time: int, tally: Tally | None, rebuilt: Sequence[StoredPage]
    ) -> bool:
        """Append a page to `history()`, of which those `rebuilt` are saved too."""
        page.session = self._session
        page.previous = self._record.pages[-1] if self._record.pages else b""
        changed = set(map(id, rebuilt))
        changes = {key: _encode(old) for key, old in self._earlier.items() if id(old) in changed}
        changes |= {
            self._page: _encode(page),
            self._owner: _encode(_Owner(time, [*self._earlier, self._page][-KEPT_PAGES:])),
            self._session: self.owner.encode(),
        }
        return self._store.commit(self._expected, changes, tally)

    def update(self, time: int, tally: Tally | None) -> bool:
        """Save `page` after feedback has changed it."""
        record = _encode(_Owner(time, self._record.pages))
        changes = {self._page: _encode(self.page), self._owner: record}
        return self._store.commit(self._expected, changes, tally)

    @property
    def is_reserved(self) -> bool:
        return abs(time_ns() - self._record.reserved_at) < _RESERVATION_NS

    def reserve(self, at: int) -> bool:
        """Ask other workers to wait from `at`, or with 0, no longer."""
        record = _encode(_Owner(self._record.time, self._record.pages, at))
        done = self._store.commit(self._expected, {self._owner: record}, None)
        self._expected[self._owner] = record
        return done


def take_turn(
    store: Store,
    session_id: str,
    page_id: str,
    user_id: str | None,
    attempt: Callable[[Turn], T | None],
) -> T:
    """Call `attempt` until it gives a result; it gives None when its commit lost a race.

    After losing once it reserves the owner, or a busier worker could beat it every time.
    """
    deadline, contended = monotonic() + _PATIENCE_SECONDS, False
    while monotonic() < deadline:
        turn = Turn(store, session_id, page_id, user_id)
        if turn.is_reserved:
            sleep(0.0005)
        elif not contended or turn.reserve(time_ns()):
            result = attempt(turn)
            if contended:
                turn.reserve(0)  # which does nothing if the attempt has committed
            if result is not None:
                return result
        contended = True
    raise StoreError("other workers keep changing this user's state")


def forget(store: Store, user_id: str) -> None:
    """Delete a user's pages and sessions, and leave a mark that hides what models hold of them."""
    key, mark = _owner_keys(owner_of("", user_id))
    store.keep(mark, b"forgotten")
    while record := store.get([key])[0]:
        gone = {key: b""}
        pages = set(_decode_owner(record).pages)
        while pages := pages - gone.keys():
            found = [_decode_page(page) for page in store.get(list(pages)) if page]
            gone |= dict.fromkeys([*pages, *(page.session for page in found)], b"")
            pages = {page.previous for page in found if page.previous}
        store.commit({key: record}, gone, None)


def _owner_keys(owner: str) -> tuple[bytes, bytes]:
    key = _key(b"o", owner)
    return key, b"f" + key


def _key(kind: bytes, name: str) -> bytes:
    return kind + xxhash.xxh3_128_digest(name.encode())
