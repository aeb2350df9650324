"""A request and the stored pages before it, as the Pages that one model reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from planogram.bundle.model import Model
from planogram.features import cells
from planogram.features.columns import hashed
from planogram.features.pages import Pages
from planogram.logs.events import DecisionEvent
from planogram.logs.side_tables import SIDE_KEYS
from planogram.serving.state import StoredPage

Row = Mapping[str, Any]
_CACHED_BYTES = 4 << 20  # as Arrow; as Python objects they take about ten times that


class PageReader:
    def __init__(self, model: Model) -> None:
        self.columns = model.columns
        # A policy reads only a page's first arrival of each outcome, so one row is enough for it.
        self._has_rows = model.manifest.task == "rerank"
        self._outcomes = {name: index for index, name in enumerate(self.columns.outcomes)}
        self._page_features = {column.name for column in self.columns.context.columns}
        self._item_features = {column.name for column in self.columns.item.columns}
        self._tables = {
            name: _SideTable(table, SIDE_KEYS[name], self.columns.kinds.keys() - {SIDE_KEYS[name]})
            for name, table in model.side_tables.items()
        }
        # Records that another model made can be used as they are if this agrees.
        described = [self.columns, str(self.columns.page_dtype), str(self.columns.row_dtype)]
        digest = xxhash.xxh3_64(msgspec.json.encode(described))
        for name in self._tables:
            digest.update(model.files[f"{name}.parquet"])
        self.signature = digest.intdigest()

    def page(self, event: DecisionEvent, owner: str, forgotten: bool = False) -> Pages:
        """One page. As in a log, an item's own value wins over the page's, then the tables'."""
        context, items = {**event.context, "layout": event.layout}, event.items or []
        items = items if self._has_rows else items[:1]
        users = self._tables.get("users")
        user = users.rows([event.user_id])[0] if users and event.user_id and not forgotten else {}
        shared = {name: context[name] for name in self._item_features & context.keys()}
        if "items" in self._tables:
            listed = self._tables["items"].rows([item["item_id"] for item in items])
            items = [_over(item, shared, row) for item, row in zip(items, listed, strict=True)]
        elif shared:
            items = [_over(item, shared) for item in items]
        if self._item_features & user.keys():
            items = [_over(item, user) for item in items]
        if user or (items and self._page_features & items[0].keys()):
            context = _over(*(event.items or [])[:1], context, *items[:1], user)
        return Pages.from_request(
            self.columns,
            owner=owner,
            session_id=event.session_id,
            page_id=event.page_id,
            time=event.time / 1e6,
            context=context,
            items=items if self._has_rows else (),
        )

    def record(self, page: Pages, event: DecisionEvent) -> tuple[bytes, bytes]:
        """`page` as later pages see it, now that it is decided."""
        page.pages["layout"] = cells.as_token(event.layout)
        page.pages["randomized"] = event.randomized
        if self._has_rows:
            page.rows["slot"][:-1] = event.positions or ()
        return page.pages.tobytes(), page.rows.tobytes()

    def complete(
        self, history: Sequence[StoredPage], owner: str, forgotten: bool
    ) -> list[StoredPage]:
        """Make the records that `history` lacks for this model, and return the pages changed."""
        lacking = [stored for stored in history if self.signature not in stored.records]
        for stored in lacking:
            event = msgspec.json.decode(stored.decision, type=DecisionEvent)
            stored.records[self.signature] = self.record(self.page(event, owner, forgotten), event)
        return lacking

    def after(self, history: Sequence[StoredPage], page: Pages) -> Pages:
        """`history` with the feedback that it has had, and then `page`."""
        if not history:
            return page
        heads, rows = zip(*(stored.records[self.signature] for stored in history), strict=True)
        pages = Pages(
            np.frombuffer(bytearray().join([*heads, page.pages.tobytes()]), page.pages.dtype),
            np.frombuffer(bytearray().join([*rows, page.rows.tobytes()]), page.rows.dtype),
        )
        arrival, first, hidden_at = (pages.rows[name] for name in ("arrival", "first", "hidden_at"))
        offsets = pages.offsets.tolist()
        for stored, start, stop in zip(history, offsets, offsets[1:], strict=False):
            for came in reversed(stored.arrivals):  # where several share a row, the first stays
                if came.outcome in self._outcomes:
                    at = start + came.row % (stop - start), self._outcomes[came.outcome]
                    arrival[at], first[at] = came.time / 1e6, came.amount
            if stored.hidden and self._has_rows:
                hidden_at[start:stop][stored.hidden] = stored.reported_at / 1e6
        return pages


class _SideTable:
    """A model's table of items or users. Only rows that are asked for become Python objects."""

    def __init__(self, table: pa.Table, key: str, features: set[str]) -> None:
        self._table = table.select([name for name in table.column_names if name in features])
        self._table = self._table.combine_chunks()
        hashes = hashed(table[key].combine_chunks(), cells.hash_id, "u8")
        self._order = hashes.argsort()
        self._hashes = hashes[self._order]
        self._cached_rows = _CACHED_BYTES * len(table) // (table.nbytes + 1)
        self._cache: dict[str, Row] = {}

    def rows(self, ids: Sequence[str]) -> list[Row]:
        """Each id's row, empty for a stranger."""
        cache = self._cache = self._cache if len(self._cache) < self._cached_rows else {}
        if new := [name for name in ids if name not in cache]:
            wanted = np.array([cells.hash_id(name) for name in new], "u8")
            at = self._hashes.searchsorted(wanted)
            known = np.flatnonzero(self._hashes.searchsorted(wanted, "right") > at)
            found = self._table.take(self._order[at[known]]).to_pylist()
            rows = dict(zip(known.tolist(), found, strict=False))
            cache.update({name: rows.get(index, {}) for index, name in enumerate(new)})
        return [cache[name] for name in ids]


def _over(*rows: Row) -> dict[str, Any]:
    """For each name, the first of the rows' values that is not missing."""
    merged = dict(rows[-1])
    for row in reversed(rows[:-1]):
        for name, value in row.items():
            if value is not None and value != "":
                merged[name] = value
    return merged
