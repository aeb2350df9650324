"""Which methods a comparison trains, and the settings that each one gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from planogram.errors import InputError
from planogram.settings import S, parse_settings


def method_names(methods: str | Sequence[str] | None, every: Iterable[str]) -> list[str]:
    """From a list or from "A,B"; by default, `every` one."""
    if methods is None:
        return list(every)
    names = methods.split(",") if isinstance(methods, str) else methods
    if chosen := [name.strip() for name in names if name.strip()]:
        return chosen
    raise InputError(f"Name at least one method. Choose from: {', '.join(every)}.")


def deal_settings(
    names: Iterable[str], kind_of: Callable[[str], type[S]], given: Mapping[str, Any]
) -> dict[str, S]:
    """Each method's settings, changed by those of `given` that it has."""
    kinds = {name: kind_of(name) for name in names}
    for key in given:
        if not any(key in kind.__struct_fields__ for kind in kinds.values()):
            raise InputError(f"None of these methods has a setting {key!r}. Check its spelling.")
    return {
        name: parse_settings(kind, {k: v for k, v in given.items() if k in kind.__struct_fields__})
        for name, kind in kinds.items()
    }
