"""What callers send and get back, over HTTP and in process."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta

from planogram.errors import InputError
from planogram.logs.limits import MAX_LAYOUTS

MAX_BODY_BYTES = 4 << 20
MAX_ITEMS = 1000
MAX_FEATURES = 500
MAX_OUTCOMES = 20
MAX_ID_LETTERS = 512
MAX_NAME_LETTERS = 128
MAX_AMOUNT = 1e15

Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LETTERS)]
Id = Text | int  # 7 and "7" are one id
OptionalId = Annotated[str, Meta(max_length=MAX_ID_LETTERS)] | int | None
Amount = Annotated[float, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT)] | bool | None
_HAS_ID = {"required": ["item_id"], "properties": {"item_id": msgspec.json.schema(Id)}}
Item = Annotated[dict[str, Any], Meta(extra_json_schema=_HAS_ID)]
T = TypeVar("T")


class UnreadableError(InputError):
    """The body is not JSON."""


class ConflictError(InputError):
    """The request contradicts an earlier one."""


class DecideRequest(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """One page to decide."""

    session_id: Id
    user_id: OptionalId = None
    page_id: Annotated[
        OptionalId, Meta(description="Unique within the session. Sending it makes a retry safe.")
    ] = None
    context: dict[str, Any] | None = None
    items: Annotated[
        Annotated[list[Item], Meta(max_length=MAX_ITEMS)] | None,
        Meta(description="In the upstream order, each with an `item_id` and any features."),
    ] = None
    allowed_layouts: Annotated[list[Id], Meta(min_length=1, max_length=MAX_LAYOUTS)] | None = None
    layout: Annotated[
        OptionalId, Meta(description="The caller's own choice, kept where no policy chooses.")
    ] = None
    pins: Annotated[
        dict[str, Annotated[int, Meta(ge=1, le=MAX_ITEMS)]] | None,
        Meta(description="Item ids and the slots, from 1, that they must take."),
    ] = None


class RankedItem(msgspec.Struct, gc=False):
    item_id: str
    score: float


class Decision(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What to show. `items` are in the order to show them."""

    page_id: str
    layout: str | None = None
    propensity: float | None = None
    items: list[RankedItem] | None = None
    variant: str | None = None
    randomized: bool = False
    degraded: Annotated[list[str], Meta(description="The parts that failed, if any.")] = []


class FeedbackRequest(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """What came of a page, or of one of its items."""

    session_id: Id
    page_id: Id
    item_id: OptionalId = None
    event_id: Annotated[OptionalId, Meta(description="A repeat of it counts once.")] = None
    outcomes: Annotated[dict[str, Amount], Meta(max_length=MAX_OUTCOMES)] | None = None
    shown: Annotated[list[Id], Meta(max_length=MAX_ITEMS)] | None = None


class Receipt(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The feedback is in the log. If its page and item were `matched`, it is in history too."""

    matched: bool
    degraded: list[str] = []


def decode(body: bytes, kind: type[T]) -> T:
    """Read a JSON body, or refuse it, naming the field."""
    try:
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.DecodeError:
            # Python's own encoder writes NaN and Infinity, which are not JSON; they mean missing.
            plain = json.loads(body, parse_constant=lambda _: None)
            return msgspec.json.decode(msgspec.json.encode(plain), type=kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{str(error).replace('$.', '')}.") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UnreadableError(f"The body is not readable JSON: {error}.") from error


def convert(value: Mapping[str, Any], kind: type[T]) -> T:
    """Read a request made in Python exactly as its JSON would be read."""
    try:
        body = msgspec.json.encode(value, enc_hook=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise UnreadableError(f"The request cannot be written as JSON: {error}.") from error
    return decode(body, kind)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, datetime):  # such as a pandas Timestamp
        return value.isoformat()
    raise TypeError(f"it holds a {type(value).__name__}")
