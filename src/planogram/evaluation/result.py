"""What `evaluate` answers, for layouts and rankings alike."""

from typing import Literal

import msgspec

from planogram.results import Result

Verdict = Literal["better", "worse", "unclear"]


class Interval(msgspec.Struct, frozen=True):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float

    def verdict(self) -> Verdict:
        """What this says when it is a lift."""
        return "better" if self.low > 0 else "worse" if self.high < 0 else "unclear"

    def as_percent(self) -> str:
        return f"{self.estimate:+.1%} (95% interval {self.low:+.1%} to {self.high:+.1%})"


class Segment(msgspec.Struct, frozen=True):
    """The part of a result that belongs to one value of one column."""

    column: str
    value: str
    pages: int
    lift: Interval | None


class Evaluation(Result, kw_only=True):
    """Would this model beat what the log shows?"""

    task: Literal["rerank", "layout"]
    verdict: Verdict
    reason: str
    lift: Interval | None
    estimators: dict[str, Interval] = {}
    metrics: dict[str, float] = {}
    segments: list[Segment] = []
    caveats: list[str] = []  # what this log cannot tell
