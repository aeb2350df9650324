"""What `evaluate` answers for a layout policy."""

from typing import Literal

import msgspec

from planogram.evaluation.result import Evaluation, Segment


class Support(msgspec.Struct, frozen=True):
    """How much the log has seen of what the policy would do."""

    propensities: Literal["logged", "estimated"]
    changed_share: float  # of pages, where the policy would show another layout
    unsupported_share: float  # of pages, where the logger never shows the policy's layout
    effective_sample_size: float
    effective_changes: float  # the same, for the pages that tell policy and logger apart
    mean_weight: float  # near 1 when propensities are right and nothing is unsupported
    max_weight: float
    effective_sessions_by_page: list[float]  # under weights over whole sessions


class Choices(msgspec.Struct, frozen=True):
    """Each layout's share of some pages, in the log and under the policy."""

    column: str  # "" for all pages
    value: str
    pages: int
    logged: dict[str, float]
    chosen: dict[str, float]


class LayoutEvaluation(Evaluation, kw_only=True):
    """In `estimators`, those up to `dr` are per request, and the rest per session."""

    reward: dict[str, float]
    pages: int
    sessions: int
    support: Support | None = None
    choices: list[Choices] = msgspec.field(default_factory=list)
    # What choices on each page number add, over those pages' reward.
    by_page: list[Segment] = msgspec.field(default_factory=list)
    importances: dict[str, float] = msgspec.field(default_factory=dict)  # as the model has them
