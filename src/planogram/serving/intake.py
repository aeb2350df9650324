"""From a caller's request to the event that is logged, and from that to the answer."""

import secrets

from planogram.errors import InputError
from planogram.logs.events import FORMAT_VERSION, DecisionEvent, FeedbackEvent
from planogram.serving import metrics
from planogram.serving.lineup import Lineup
from planogram.serving.messages import DecideRequest, Decision, FeedbackRequest, RankedItem


def page_event(request: DecideRequest, lineup: Lineup) -> tuple[DecisionEvent, dict[int, int]]:
    """The page as the caller would have shown it, and the slots pinned by item index."""
    checker, context, items = lineup.checker, request.context or {}, request.items
    ids = checker.item_ids(items) if items else []
    sent = checker.features([context], "context") | checker.features(items or [], "items[{}]")
    if unread := len(sent - checker.kinds.keys()):
        metrics.UNREAD.inc(unread)

    layout = _text(request.layout)
    allowed = list(dict.fromkeys(map(str, request.allowed_layouts or ()))) or None
    if layout and allowed and layout not in allowed:
        raise InputError(f"`layout` {layout!r} is not among `allowed_layouts`.")
    if lineup.has_policy and allowed:
        layout = layout or allowed[0]
    event = DecisionEvent(
        version=FORMAT_VERSION,
        time=0,
        session_id=str(request.session_id),
        page_id=_text(request.page_id) or secrets.token_hex(12),
        user_id=_text(request.user_id),
        context=context,
        items=items,
        layout=layout,
        allowed_layouts=allowed,
        propensity=1.0 if layout and lineup.has_policy else None,
        release=lineup.release,
        experiment=lineup.experiment if lineup.is_experiment else None,
        split=lineup.shares if lineup.is_experiment else None,
    )
    return event, _pins(request.pins or {}, ids)


def feedback_event(request: FeedbackRequest, lineup: Lineup, time: int) -> FeedbackEvent:
    return FeedbackEvent(
        version=FORMAT_VERSION,
        time=time,
        session_id=str(request.session_id),
        page_id=str(request.page_id),
        item_id=_text(request.item_id),
        event_id=_text(request.event_id),
        outcomes=lineup.checker.outcomes(request.outcomes or {}),
        shown=None if request.shown is None else list(map(str, request.shown)),
    )


def answer(event: DecisionEvent) -> Decision:
    slots = sorted(zip(event.positions or (), event.items or (), event.scores or (), strict=True))
    ranked = [RankedItem(item["item_id"], score) for _, item, score in slots]
    return Decision(
        page_id=event.page_id,
        layout=event.layout,
        propensity=event.propensity,
        items=None if event.items is None else ranked,
        variant=event.variant,
        randomized=event.randomized,
        degraded=event.degraded,
    )


def _pins(slots: dict[str, int], ids: list[str]) -> dict[int, int]:
    for item, slot in slots.items():
        if item not in ids:
            raise InputError(f"`pins` names {item!r}, which is not among `items`.")
        if slot > len(ids):
            raise InputError(f"`pins` puts {item!r} in slot {slot}, past the last of {len(ids)}.")
    if len(set(slots.values())) < len(slots):
        raise InputError("`pins` puts two items in one slot. Give each its own.")
    return {ids.index(item): slot for item, slot in slots.items()}


def _text(value: str | int | None) -> str | None:
    # An empty id is how many callers say that there is none.
    return None if value is None else str(value) or None
