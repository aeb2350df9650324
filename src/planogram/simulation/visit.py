"""One shopper at a time, speaking the server's HTTP API."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from planogram.arrays import Array
from planogram.simulation.browsing import Browsing, reorder
from planogram.simulation.rules import LAYOUTS, Rules
from planogram.simulation.tables import CONTEXT, OUTCOMES, log_table
from planogram.simulation.truth import Sample, by_candidate

_NOT_OF_ITEM = {
    *("session_id", "page_id", "user_id", "timestamp", "randomized", "layout", "propensity"),
    *("position", "initial_position", "shown", *CONTEXT, *OUTCOMES),
}


class Visit:
    """One session. Until it is `over`, send `request()` and pass the answer to `respond`."""

    def __init__(self, rules: Rules, shopper: Array) -> None:
        self._rules = rules
        self._browsing = Browsing(rules, shopper)
        self._answered: list[Array] = []

    @property
    def over(self) -> bool:
        return not len(self._browsing.shoppers)

    def request(self) -> dict[str, Any]:
        """The body for `POST /v1/decide`."""
        rows = self._rows(self._browsing.offer())
        return {
            **{name: rows[0][name] for name in ("session_id", "user_id", "page_id")},
            "context": {name: rows[0][name] for name in CONTEXT if name in rows[0]},
            "items": [
                {name: value for name, value in row.items() if name not in _NOT_OF_ITEM}
                for row in rows
            ],
            **({"allowed_layouts": list(LAYOUTS)} if self._rules.settings.layouts else {}),
        }

    def respond(self, item_ids: Sequence[str], layout: str | None = None) -> list[dict[str, Any]]:
        """Show the items in this order. Returns a body for `POST /v1/feedback` for each click."""
        page = self._browsing.offer()
        places = [item_ids.index(row["item_id"]) for row in self._rows(page)]
        reorder(page, by_candidate(page, -np.array(places)))
        if layout is not None:
            page["layout"] = LAYOUTS.index(layout)
        self._browsing.respond(page)
        self._answered.append(page)
        return [
            {
                **{name: row[name] for name in ("session_id", "page_id", "item_id")},
                "event_id": f"{row['page_id']}-{row['item_id']}",
                "outcomes": {name: row[name] for name in OUTCOMES},
            }
            for row in self._rows(page)
            if row["click"]
        ]

    def sample(self) -> Sample:
        """The pages answered so far, with their truth."""
        return Sample(self._rules, np.concatenate(self._answered))

    def _rows(self, page: Array) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = log_table(self._rules, page).to_pylist()
        if self._rules.settings.lifetime_hours:
            return [{**row, "published": row["published"].isoformat()} for row in rows]
        return rows
