"""One cell's value as the numbers or hashes that a record holds.

A log and a request go through the same functions here, so that they cannot drift apart.
Hashes need no vocabulary, so history can match values that training never saw.
"""

import math
import re
from datetime import datetime
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

import xxhash

from planogram.clock import epoch_seconds

MISSING = 0  # the hash of no value
KEY_SEPARATOR = "\0"
_hash = xxhash.xxh3_64_intdigest
_composed = partial(normalize, "NFC")  # an accent may be one character or two
_WORD = re.compile(r"\w+")
_STEM_LETTERS = 6  # a crude stemmer that works for most alphabetic languages
_DAY_ZERO = 20_000  # days are counted from late 2024, where float32 still resolves seconds


def hash_id(text: str) -> int:
    return _hash(text.encode()) or 1


def page_key(session_id: str, page_id: str) -> int:
    return hash_id(f"{session_id}{KEY_SEPARATOR}{page_id}")


def days(seconds: Any) -> Any:
    """Epoch seconds, one or an array, on the scale of date columns."""
    return seconds / 86_400 - _DAY_ZERO


@lru_cache(maxsize=1 << 14)
def words(text: str, limit: int) -> tuple[int, ...]:
    """The hashes of a text's first `limit` distinct stems, padded to that length."""
    stems = dict.fromkeys(
        word[:_STEM_LETTERS] for word in _WORD.findall(_composed(text).casefold())
    )
    hashes = [as_token(stem) for stem in list(stems)[:limit]]
    return (*hashes, *[MISSING] * (limit - len(hashes)))


def as_text(value: Any) -> str:
    """A JSON scalar as a log spells it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_number(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def as_days(value: Any) -> float:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        return math.nan
    return float(days(epoch_seconds(moment)))


def as_token(value: Any) -> int:
    if type(value) is not str:
        value = "" if value is None or value != value else as_text(value)
    return (_hash(_composed(value).encode()) & 0xFFFFFFFF or 1) if value else MISSING
