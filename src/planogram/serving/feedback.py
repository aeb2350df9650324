"""What feedback changes in a stored page and in the item counters."""

import msgspec
import numpy as np

from planogram.features import cells
from planogram.logs.events import FeedbackEvent
from planogram.serving.live_counters import SHOWING, tally
from planogram.serving.state import Arrival, StoredPage
from planogram.serving.store import Tally

MAX_ARRIVALS = 10_000  # on one page


class _Item(msgspec.Struct, gc=False):
    item_id: str


class _Served(msgspec.Struct):
    """The part of a DecisionEvent that feedback refers to."""

    items: list[_Item] = []
    positions: list[int] = []


_decode = msgspec.json.Decoder(_Served).decode


def apply_feedback(page: StoredPage, event: FeedbackEvent) -> tuple[bool, Tally | None]:
    """Change `page`. Returns whether it has the item, and the counts if anything changed.

    History keeps each outcome's first arrival and the first report of what was shown. Neither
    can change later, so repeats need no memory, and the log gives the same history afterwards.
    """
    served = _decode(page.decision)
    ids = [item.item_id for item in served.items]
    matched = not ids or event.item_id is None or event.item_id in ids
    counted: list[tuple[str, int, float]] = []  # item, signal, amount
    changed = False
    if matched and len(page.arrivals) < MAX_ARRIVALS:
        row = ids.index(event.item_id) if event.item_id in ids else -1
        known = {came.outcome for came in page.arrivals if came.row == row}
        for outcome, amount in event.outcomes.items():
            if amount and outcome not in known:
                page.arrivals.append(Arrival(row, outcome, event.time, amount))
                counted += [(ids[row], cells.as_token(outcome), amount)] if row >= 0 else []
                changed = True
    if event.shown is not None and not page.reported_at:
        shown = set(event.shown)
        page.reported_at, changed = event.time, True
        page.hidden = [row for row, item in enumerate(ids) if item not in shown]
        counted += [(ids[row], SHOWING, -served.positions[row]) for row in page.hidden]
    if not changed:
        return matched, None
    items = np.array([cells.hash_id(item) for item, _, _ in counted], "u8")
    signals, amounts = [entry[1] for entry in counted], [entry[2] for entry in counted]
    return matched, tally(event.time, page.fingerprint, items, signals, amounts)
