"""The base of everything that a command prints."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec


class Result(msgspec.Struct, kw_only=True):
    """Something that a command prints."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints. Numbers that are not finite become None."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain

    def write_report(self, path: str | Path, *, model: Any = None, log: Any = None) -> None:
        """Write the page that `--report` writes.

        With the `model` that was judged, or its path, the page shows its features and training
        too. A re-ranker with no trees also needs a `log` on which to measure its features.
        """
        _reports().write_report(self, path, model, log)

    def _repr_html_(self) -> str | None:
        """What a notebook shows."""
        html: str | None = _reports().notebook_html(self)
        return html


def _reports() -> ModuleType:
    # Reports read every kind of result, so they load on first use and no result depends on them.
    return import_module("planogram.reports.document")
