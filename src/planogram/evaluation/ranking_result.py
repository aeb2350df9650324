"""What `evaluate` answers about an order of items."""

import msgspec

from planogram.evaluation.result import Evaluation, Interval


class Scenario(msgspec.Struct, frozen=True):
    """The lift if position explains this share of the fall in response down the page."""

    share: float
    lift: Interval


class SampleItem(msgspec.Struct, frozen=True):
    item_id: str
    logged_position: int | None  # None if it was not shown
    predicted_position: int | None
    reward: float | None


class SamplePage(msgspec.Struct, frozen=True):
    session_id: str
    page_id: str
    items: list[SampleItem]


class RankingEvaluation(Evaluation, kw_only=True):
    reward: dict[str, float]
    pages: int  # that the metrics and the lift rest on
    pages_without_click: int  # of those; MAP, NDCG and AUC leave them out
    pages_trained_on: int
    randomized_pages: int
    logged_metrics: dict[str, float]
    curve_measured: bool
    position_curve: list[Interval]  # attention by slot, against the top one
    scenarios: list[Scenario] = msgspec.field(default_factory=list)  # if it is not measured
    samples: list[SamplePage]
