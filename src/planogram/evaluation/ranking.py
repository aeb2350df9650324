"""Would this order of items beat the logged one? Metrics, a lift and a verdict, shard by shard."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, offsets_of
from planogram.errors import InputError
from planogram.evaluation import ranking_verdict
from planogram.evaluation.intervals import mean_interval
from planogram.evaluation.position import PositionCurve, estimate_curve
from planogram.evaluation.ranking_lift import Moves, Reordering
from planogram.evaluation.ranking_pages import LoggedPages
from planogram.evaluation.ranking_result import RankingEvaluation, SampleItem, SamplePage, Scenario
from planogram.evaluation.ranking_scores import page_metrics
from planogram.evaluation.result import Interval, Segment
from planogram.evaluation.segments import page_number_segments, require_columns, segments_of

_SAMPLE_PAGES = 3
_SAMPLE_DEPTH = 12


class ScoredShard(NamedTuple):
    shard: pa.Table
    predicted: pa.Table  # predicted_score, and perhaps predicted_position, for each row
    trained_on: Array | bool = False  # by page


def judge_rankings(
    shards: Iterable[ScoredShard],
    weights: Mapping[str, float],
    by: Sequence[str] = (),
    curve_shards: Iterable[pa.Table] = (),
) -> RankingEvaluation:
    """`curve_shards` are other pages of the same shop, which only help to measure the curve."""
    fresh, familiar = _Tally(by), _Tally(())
    counts: Any = sum(LoggedPages(shard, weights).slot_counts() for shard in curve_shards)
    rng = np.random.default_rng(0)
    page_level_rewards = unknown_rewards = 0
    for shard, predicted, trained_on in shards:
        require_columns(by, shard)
        pages = LoggedPages(shard, weights)
        counts += pages.slot_counts()
        page_level_rewards += pages.page_level_rewards()
        unknown_rewards += int((pages.shown & np.isnan(pages.reward)).sum())
        scores = predicted["predicted_score"].to_numpy()[pages.rows]
        # Ties go as they would be served, or else at random, which is their expected value.
        tie_breaks = rng.random(len(scores))
        if "predicted_position" in predicted.column_names:
            tie_breaks -= predicted["predicted_position"].to_numpy()[pages.rows]
        answered = np.bincount(pages.page, ~np.isnan(pages.reward), len(pages.sizes)) > 0
        fresh.add(pages, scores, tie_breaks, answered & np.logical_not(trained_on))
        familiar.add_metrics(pages, scores, answered & trained_on)
    if not fresh.pages + familiar.pages:
        raise InputError(
            f"No shown item has a known {' and '.join(weights)}, so there is nothing to judge by. "
            "Evaluate on pages whose outcomes have arrived."
        )

    curve = estimate_curve(counts)
    measured = fresh if fresh.pages else familiar
    result = RankingEvaluation(
        task="rerank",
        verdict="unclear",
        reason=ranking_verdict.ALL_TRAINED_ON,
        lift=None,
        reward=dict(weights),
        metrics=measured.metrics("model"),
        logged_metrics=measured.metrics("logged"),
        pages=measured.pages,
        pages_without_click=measured.pages_without_click,
        pages_trained_on=familiar.pages,
        randomized_pages=measured.randomized_pages,
        curve_measured=curve.measured,
        position_curve=_curve_with_band(curve, measured.slots),
        samples=fresh.samples,
    )
    unsupported = _add_lift(result, fresh, curve) if fresh.pages else 0.0
    result.caveats = ranking_verdict.caveats(
        result, curve, unsupported, unknown_rewards, page_level_rewards
    )
    return result


class _Tally:
    """What is kept of some of each shard's pages."""

    def __init__(self, by: Sequence[str]) -> None:
        self.pages = self.pages_without_click = self.randomized_pages = self.slots = 0
        self.moves: list[Moves] = []
        self.page_numbers: list[Array] = []
        self.columns: dict[str, list[pa.Array]] = {name: [] for name in by}
        self.samples: list[SamplePage] = []
        self._sums: dict[tuple[str, str], Array] = {}  # (order, metric) -> total, pages

    def add(self, pages: LoggedPages, scores: Array, tie_breaks: Array, chosen: Array) -> None:
        if not chosen.any():
            return
        self.add_metrics(pages, scores, chosen)
        new_slot = pages.new_slots(scores, tie_breaks)
        self.moves.append(Moves.of(pages, new_slot, chosen))
        self.page_numbers.append(pages.page_numbers()[chosen])
        for name, parts in self.columns.items():
            parts.append(_page_values(pages, name).filter(chosen))
        rewarded = np.bincount(pages.page, pages.reward > 0, len(chosen)) > 0
        worth_showing = np.flatnonzero(chosen & rewarded & (pages.sizes > 1))
        for group in np.array_split(worth_showing, _SAMPLE_PAGES)[len(self.samples) :]:
            self.samples += [_sample_page(pages, new_slot, page) for page in group[-1:]]

    def add_metrics(self, pages: LoggedPages, scores: Array, chosen: Array) -> None:
        rows = np.flatnonzero(chosen[pages.page] & ~np.isnan(pages.reward))
        offsets = offsets_of(np.bincount(pages.page[rows], minlength=len(chosen))[chosen])
        slots, reward = pages.column("position")[rows], pages.reward[rows]
        for order, by in (("model", scores[rows]), ("logged", -slots)):
            for name, values in page_metrics(by, reward, offsets).items():
                sums = self._sums.setdefault((order, name), np.zeros(2))
                sums += np.nansum(values), np.isfinite(values).sum()
        self.pages += int(chosen.sum())
        self.pages_without_click += int(chosen.sum()) - len(np.unique(pages.page[rows][reward > 0]))
        self.randomized_pages += int(pages.randomized[chosen].sum())
        self.slots = max(self.slots, int(slots.max(initial=1)))

    def metrics(self, order: str) -> dict[str, float]:
        return {
            name: float(total / count)
            for (of, name), (total, count) in self._sums.items()
            if of == order and count
        }


def _add_lift(result: RankingEvaluation, tally: _Tally, curve: PositionCurve) -> float:
    """Fill in the estimates and the verdict. Returns the attention that unshown items would get."""
    moves, everything = Moves.joined(tally.moves), np.arange(tally.pages)
    ips = Reordering(moves, curve, "ips").value()
    estimator = Reordering(moves, curve, "dr")
    logged = mean_interval(estimator.logged, estimator.owner)
    result.estimators = {"logged": logged, "ips": ips, "dr": estimator.value()}
    owners = estimator.effective_owners(everything)
    result.lift = estimator.lift(everything) if owners >= ranking_verdict.OWNERS_FOR_LIFT else None
    result.verdict, result.reason = ranking_verdict.decide(
        result, curve, owners, estimator.unsupported
    )
    if result.lift and not curve.measured:
        result.scenarios = list(map(Scenario, curve.shares, estimator.lifts(everything)))
    groups = {name: segments_of(pa.chunked_array(parts)) for name, parts in tally.columns.items()}
    groups["page number"] = page_number_segments(np.concatenate(tally.page_numbers))
    for column, segments in groups.items():
        for value, pages in segments:
            enough = estimator.effective_owners(pages) >= ranking_verdict.OWNERS_FOR_VERDICT
            lift = estimator.lift(pages) if enough else None
            result.segments.append(Segment(column, value, len(pages), lift))
    return estimator.unsupported


def _page_values(pages: LoggedPages, name: str) -> pa.Array:
    column = pages.shard[name].combine_chunks()
    values = column.take(pages.heads)
    own, of_page = column.take(pages.rows), values.take(pages.page)
    if pa.types.is_list(column.type):
        differs = not own.equals(of_page)
    else:
        differs = pc.any(pc.not_equal(own, of_page)).as_py()
    if differs:
        raise InputError(
            f"Cannot break results down by {name!r}: it differs between the items of a page, and "
            "the lift belongs to whole pages. Choose a column that describes the page or the user."
        )
    return values


def _sample_page(pages: LoggedPages, new_slot: Array, page: int) -> SamplePage:
    old_slot = pages.column("position") * pages.shown
    items = [
        SampleItem(
            item_id=pages.shard["item_id"][pages.rows[item]].as_py(),
            logged_position=int(old_slot[item]) or None,
            predicted_position=int(new_slot[item]) or None,
            reward=None if np.isnan(pages.reward[item]) else float(pages.reward[item]),
        )
        for item in np.flatnonzero(pages.page == page)
        if 0 < old_slot[item] <= _SAMPLE_DEPTH or 0 < new_slot[item] <= _SAMPLE_DEPTH
    ]
    ids = (pages.shard[name][pages.heads[page]].as_py() for name in ("session_id", "page_id"))
    items.sort(key=lambda item: item.logged_position or np.inf)
    return SamplePage(next(ids), next(ids), items)


def _curve_with_band(curve: PositionCurve, slots: int) -> list[Interval]:
    low, high = np.quantile(curve.draws(slots), (0.025, 0.975), axis=1)
    best = curve.attention(slots)
    bands = best, np.minimum(best, low.min(axis=0)), np.maximum(best, high.max(axis=0))
    return [Interval(*values) for values in np.transpose(bands).tolist()]
