"""What reading or inspecting a log can notice."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    """Something about a log that its owner should know. An error stops training."""

    code: str
    severity: Literal["error", "warning"]
    message: str
