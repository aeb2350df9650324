"""Typed settings from what users pass: a method's name and `KEY=VALUE` overrides."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from planogram.errors import InputError

S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")


def parse_settings(kind: type[S], overrides: Mapping[str, Any] | None) -> S:
    """Build `kind` from its defaults and `overrides`, whose values may be text."""
    known = kind.__struct_fields__
    for name in overrides or {}:
        if name not in known:
            choices = f"Choose from: {', '.join(sorted(known))}." if known else "There are none."
            raise InputError(f"Unknown setting {name!r}. {choices}")
    try:
        return msgspec.convert(dict(overrides or {}), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"Bad setting: {str(error).replace('$.', '')}.") from error


def choose(what: str, name: str, choices: Mapping[str, T]) -> T:
    """Look up a method, format or the like by name."""
    if name not in choices:
        raise InputError(f"Unknown {what} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]
