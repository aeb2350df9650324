"""Checks the names and values in a request, and spells them as the models and the log read them.

What is logged is what was scored, so `predict` cannot read a value differently.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from types import NoneType
from typing import Any

import msgspec

from planogram.bundle.model import Model
from planogram.errors import InputError
from planogram.features.cells import as_text
from planogram.logs.events import OUTCOME_SUFFIXES, RESERVED
from planogram.logs.names import folded
from planogram.logs.numbers import MISSING_WORDS
from planogram.logs.options import STANDARD_OUTCOMES, Kind
from planogram.logs.times import are_numbers, date_of_number
from planogram.serving.messages import MAX_FEATURES, MAX_ID_LETTERS, MAX_NAME_LETTERS

Row = dict[str, Any]
_NUMBERS = {int, float, NoneType}
_TEXTS = {str, NoneType}
_SCALARS = _NUMBERS | _TEXTS | {bool}
_LIST_SEPARATOR = re.compile(r"\s*[|,;]\s*")


class Checker:
    """Knows the features and outcomes of the models that are live."""

    def __init__(self, models: Iterable[Model]) -> None:
        self.kinds: dict[str, Kind] = {}
        mapped: dict[str, str] = {}
        outcomes = set(STANDARD_OUTCOMES)
        for model in models:
            self.kinds |= model.columns.kinds
            outcomes |= set(model.columns.outcomes)
            mapped |= {folded(name): role for role, name in model.manifest.options.columns.items()}
        self.kinds = {n: kind for n, kind in self.kinds.items() if folded(n) not in RESERVED}
        self.kinds.setdefault("initial_score", "number")
        self._outcomes = {folded(name): name for name in outcomes}
        self._outcomes |= {name: role for name, role in mapped.items() if role in outcomes}
        columns = {folded(name + end) for name in outcomes for end in ("", *OUTCOME_SUFFIXES)}
        self._reserved = RESERVED | columns
        # A column that played a role in training repeats a field of the request, and is dropped.
        self._features = {name: role if role in self.kinds else "" for name, role in mapped.items()}
        self._features |= {folded(name): name for name in self.kinds}

    def item_ids(self, items: list[Row]) -> list[str]:
        """The items' ids, which are made text in place."""
        ids: list[Any] = [item.get("item_id") for item in items]
        if set(map(type, ids)) != {str} or "" in ids or max(map(len, ids)) > MAX_ID_LETTERS:
            for index, value in enumerate(ids):
                if type(value) not in (str, int) or not 0 < len(str(value)) <= MAX_ID_LETTERS:
                    raise InputError(
                        f"`items[{index}].item_id` is required, as a whole number or as text of "
                        f"1 to {MAX_ID_LETTERS} characters."
                    )
                ids[index] = items[index]["item_id"] = str(value)
        if len(set(ids)) < len(ids):
            index = next(index for index, value in enumerate(ids) if ids.index(value) < index)
            raise InputError(f"`items[{index}].item_id` repeats {ids[index]!r}. Send each once.")
        return ids

    def features(self, rows: list[Row], where: str) -> set[str]:
        """Check and respell `rows` in place, and return the features' names.

        `where` names a row in messages, with `{}` for its index.
        """
        sent = set[str]().union(*rows) - ({"item_id"} if where != "context" else set())
        if len(sent) > MAX_FEATURES:
            field = where.removesuffix("[{}]")
            raise InputError(f"`{field}` has {len(sent):,} features; the limit is {MAX_FEATURES}.")
        for spelling in sorted(sent - self.kinds.keys()):
            name = self._feature_name(spelling, where.replace("{}", ""))
            if name != spelling:
                sent = sent - {spelling} | ({name} if name else set())
                for row in rows:
                    if (value := row.pop(spelling, None)) is not None and name:
                        row.setdefault(name, value)
        for name in sent:
            values, kind = [row.get(name) for row in rows], self.kinds.get(name)
            if not _are_plain(values, kind):
                _respell(rows, name, kind, where)
        return sent

    def outcomes(self, amounts: Mapping[str, float | None]) -> dict[str, float]:
        checked = {}
        for spelling, amount in amounts.items():
            _check_spelling(spelling, "outcomes")
            plain = _folded(spelling)
            if plain not in self._outcomes and (plain in self._reserved or plain in self._features):
                raise InputError(
                    f"`outcomes.{spelling}` has the name of another column of the log."
                )
            if amount is not None:
                checked[self._outcomes.get(plain, spelling)] = float(amount)
        return checked

    def _feature_name(self, spelling: str, where: str) -> str:
        _check_spelling(spelling, where)
        plain = _folded(spelling)
        if plain in self._reserved:
            raise InputError(
                f"`{where}.{spelling}` cannot be a feature: the server fills that column of the "
                "log. Leave it out, or send it in its own field or as feedback."
            )
        return self._features.get(plain, spelling)


_folded = lru_cache(maxsize=4096)(folded)


def _check_spelling(name: str, where: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LETTERS):
        raise InputError(
            f"`{where}` has the name {name[:MAX_NAME_LETTERS]!r}. "
            f"A name is 1 to {MAX_NAME_LETTERS} printable characters."
        )


def _are_plain(values: list[Any], kind: Kind | None) -> bool:
    """Whether the values can be logged as they came. This spares a call for each."""
    types = set(map(type, values))
    if kind in ("list", "vector"):
        entries = _TEXTS if kind == "list" else _NUMBERS
        lists = filter(None, values)
        return types <= {list, NoneType} and set(map(type, chain.from_iterable(lists))) <= entries
    if kind == "date":
        return types == {NoneType}
    return types <= (_SCALARS if kind is None else _NUMBERS if kind == "number" else _TEXTS)


def _respell(rows: list[Row], name: str, kind: Kind | None, where: str) -> None:
    read, expected = _READERS[kind]
    for index, row in enumerate(rows):
        if (value := row.get(name)) is not None:
            try:
                row[name] = read(value)
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                field = f"{where.format(index)}.{name}"
                raise InputError(f"`{field}` must be {expected}, or null.") from error


def _number(value: Any) -> float | None:
    if value is None or (isinstance(value, str) and value.strip().lower() in MISSING_WORDS):
        return None
    number = float(value)
    return number if math.isfinite(number) else None


def _text(value: Any) -> str | None:
    if type(value) not in _SCALARS:
        raise TypeError
    return None if value is None else as_text(value)


def _date(value: Any) -> str | None:
    if value == "":
        return None
    is_text = isinstance(value, str) and not are_numbers([value])
    moment = datetime.fromisoformat(value) if is_text else date_of_number(float(value))
    if moment is None:
        return None
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return moment.isoformat()


def _entries(value: Any) -> list[Any]:
    """A list, or one written in a cell as CSV files have them."""
    if isinstance(value, str):
        is_json = value.startswith("[")
        return msgspec.json.decode(value, type=list) if is_json else _LIST_SEPARATOR.split(value)
    return value if isinstance(value, list) else [value]


def _anything(value: Any) -> Any:
    """A feature that no model reads is logged for the next one; a nested value, as JSON text."""
    is_flat = set(map(type, value if isinstance(value, list) else [value])) <= _SCALARS
    return value if is_flat else msgspec.json.encode(value).decode()


_READERS: dict[Kind | None, tuple[Callable[[Any], Any], str]] = {
    "number": (_number, "a number"),
    "category": (_text, "text or a number"),
    "text": (_text, "text"),
    "date": (_date, "a time such as 2024-01-31T14:05:00Z"),
    "list": (lambda value: list(map(_text, _entries(value))), "a list of texts"),
    "vector": (lambda value: list(map(_number, _entries(value))), "a list of numbers"),
    None: (_anything, "less deeply nested"),
}
