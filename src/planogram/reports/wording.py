"""Numbers and rewards as a reader would write them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from planogram.evaluation.result import Interval

NONE = "\N{EN DASH}"
_PLURALS = {"click": "clicks", "purchase": "purchases", "visit": "visits"}


@dataclass(frozen=True)
class Unit:
    """How one kind of number is written."""

    in_text: str  # a Python format
    on_axis: str  # a d3 format

    def __call__(self, value: float | None) -> str:
        if value is None or not math.isfinite(value):
            return NONE
        # Significant digits would turn a large amount into a power of ten.
        style = ",.0f" if self.in_text.endswith("g") and abs(value) >= 99.9 else self.in_text
        return format(value, style).replace("-", "\N{MINUS SIGN}")

    def span(self, interval: Interval | None) -> str:
        return f"{self(interval.low)} to {self(interval.high)}" if interval else NONE


LIFT = Unit("+.1%", "+~%")
SHARE = Unit(".1%", "~%")
AMOUNT = Unit("#.3g", ",f")
SCORE = Unit(".4f", "f")
GAP = Unit("+.4f", "+f")
COUNT = Unit(",.0f", ",d")


def reward_name(weights: Mapping[str, float]) -> str:
    """The outcome's own name where the reward is just that outcome."""
    (name, weight), *others = weights.items()
    return "reward" if others or weight != 1 else _PLURALS.get(name, name)


def reward_formula(weights: Mapping[str, float]) -> str:
    times = "\N{MULTIPLICATION SIGN}"
    return " + ".join(
        name if weight == 1 else f"{weight:g} {times} {name}" for name, weight in weights.items()
    )


def segment_name(column: str, value: str) -> str:
    return f"Page {value}" if column == "page number" else value


def roughly(lift: Interval) -> str:
    """The size of a lift, for a headline. A small one keeps two digits."""
    size = abs(lift.estimate)
    return f"about {size:.1%}" if size >= 0.01 else f"about {100 * size:.2g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
