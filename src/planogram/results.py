"""The base of everything that a command prints."""

from typing import Any

import msgspec


class Result(msgspec.Struct, kw_only=True):
    """Something that a command prints."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints. Numbers that are not finite become None."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain
