"""What reading or inspecting a log can notice."""

from typing import Literal

import msgspec

# Faults in what the logger chose, which a prediction does not read.
LOGGER_FAULTS = ("bad_propensity", "layout_not_allowed")


class Finding(msgspec.Struct, frozen=True):
    """Something about a log that its owner should know. An error stops training."""

    code: str
    severity: Literal["error", "warning"]
    message: str
