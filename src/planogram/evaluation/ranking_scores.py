"""NDCG, average precision and AUC for each page, on ragged arrays.

Equal scores count at their expected value over every order of the tie, as in McSherry and Najork,
"Computing information retrieval performance measures efficiently in the presence of tied scores".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import comb

from planogram.arrays import Array, offsets_of
from planogram.evaluation.ranking_ties import best_first, mean_over_places, tie_bounds
from planogram.settings import choose

Convention = Literal["trec", "librerank"]
CUTOFFS = (3, 5, 10, 12)
_GAINS: dict[str, Callable[[Array], Array]] = {
    "trec": np.asarray,
    "librerank": lambda labels: np.exp2(labels) - 1,
}


@dataclass(frozen=True)
class _Hits:
    """The rows with a positive label, best first within each page, and the tie each is in."""

    page: Array
    label: Array
    above: Array  # rows that score higher
    tied: Array  # rows that score the same, itself included
    hits_above: Array
    hits_tied: Array
    per_page: Array  # [page] how many hits

    def total(self, values: Array) -> Array:
        return np.bincount(self.page, values, minlength=len(self.per_page))


def page_metrics(
    scores: Array,
    labels: Array,
    offsets: Array,
    k: Sequence[int] = CUTOFFS,
    convention: Convention = "trec",
) -> dict[str, Array]:
    """`ndcg@K`, `map@K` and `auc` for each page, NaN where the convention leaves the page out.

    Page p is rows `offsets[p]:offsets[p + 1]`. "trec" has linear gains, divides average precision
    by all of a page's hits, and leaves out pages with none. "librerank" has gains of 2^label - 1,
    divides by the hits in the top K, and scores those pages 0. AUC needs a hit and a miss.
    """
    gain_of = choose("convention", convention, _GAINS)
    hits = _find_hits(scores, labels, offsets)
    sizes = np.diff(offsets)
    hit_offsets = offsets_of(hits.per_page)
    gains = gain_of(hits.label)
    ideal_gains = gains[best_first(gains, hit_offsets)]
    ideal_places = np.arange(len(gains)) - hit_offsets[hits.page]
    hitless = np.nan if convention == "trec" else 0.0
    ndcg, average_precision = {}, {}
    for cutoff in k:
        top = min(cutoff, sizes.max(initial=1))
        discounts = np.append(1 / np.log2(np.arange(top) + 2), 0)
        earned = hits.total(gains * mean_over_places(discounts, hits.above, hits.tied))
        ideal = hits.total(ideal_gains * discounts[np.minimum(ideal_places, top)])
        ndcg[f"ndcg@{cutoff}"] = _divide(earned, ideal, hitless)
        precision = _precision(hits.above, hits.tied, hits.hits_above, hits.hits_tied, top)
        average_precision[f"map@{cutoff}"] = (
            _divide(hits.total(precision), hits.per_page, hitless)
            if convention == "trec"
            else _mean_precision_in_top(hits, precision, top)
        )
    return {**ndcg, **average_precision, "auc": _auc(hits, sizes)}


def mean_metrics(per_page: dict[str, Array]) -> dict[str, float]:
    """Each metric's mean over the pages that count for it; NaN if none does."""
    counted = {name: values[~np.isnan(values)] for name, values in per_page.items()}
    return {name: float(v.mean()) if len(v) else np.nan for name, v in counted.items()}


def _find_hits(scores: Array, labels: Array, offsets: Array) -> _Hits:
    order = best_first(scores, offsets)
    bounds = tie_bounds(scores[order], offsets)
    rows = np.flatnonzero((labels > 0)[order])
    hit_offsets = rows.searchsorted(offsets)
    per_page = np.diff(hit_offsets)
    page = np.arange(len(per_page)).repeat(per_page)
    tie = rows if len(bounds) > len(scores) else bounds.searchsorted(rows, side="right") - 1
    hit_bounds = tie_bounds(tie, hit_offsets)
    hits_in_tie = np.diff(hit_bounds)
    return _Hits(
        page=page,
        label=labels[order[rows]].astype(np.float64),
        above=bounds[tie] - offsets[page],
        tied=bounds[tie + 1] - bounds[tie],
        hits_above=hit_bounds[:-1].repeat(hits_in_tie) - hit_offsets[page],
        hits_tied=hits_in_tie.repeat(hits_in_tie),
        per_page=per_page,
    )


def _precision(above: Array, tied: Array, hits_above: Array, hits_tied: Array, top: int) -> Array:
    """The expected precision at a hit's place, counting 0 when it falls outside the top."""
    reciprocal_rank = mean_over_places(1 / np.arange(1, top + 1), above, tied)
    in_top = np.clip(top - above, 0, tied) / tied
    # Each place of the tie before this hit's own holds another hit with this chance.
    density = (hits_tied - 1) / np.maximum(tied - 1, 1)
    tied_places_before = in_top - (above + 1) * reciprocal_rank
    expected: Array = (hits_above + 1) * reciprocal_rank + density * tied_places_before
    return expected


def _mean_precision_in_top(hits: _Hits, precision: Array, top: int) -> Array:
    """Average precision over the hits in the top. A tie across its edge makes their count vary."""
    inside = hits.above + hits.tied <= top
    summed, counted = hits.total(precision * inside), hits.total(inside)
    mean = _divide(summed, counted, 0.0)
    cut = ~inside & (hits.above < top)
    page, above, tied, hits_tied = (
        values[cut] for values in (hits.page, hits.above, hits.tied, hits.hits_tied)
    )
    places = top - above
    expected = np.zeros(len(page))
    for drawn in range(hits_tied.max(initial=0) + 1):
        chance = comb(hits_tied, drawn) * comb(tied - hits_tied, places - drawn)
        each = _precision(above, places, counted[page], np.full(len(page), drawn), top)
        mean_if_drawn = _divide(summed[page] + drawn * each, counted[page] + drawn, 0.0)
        expected += chance / comb(tied, places) * mean_if_drawn
    mean[page] = expected
    return mean


def _auc(hits: _Hits, sizes: Array) -> Array:
    misses_above = hits.above - hits.hits_above + (hits.tied - hits.hits_tied) / 2
    pairs = hits.per_page * (sizes - hits.per_page)
    return 1 - _divide(hits.total(misses_above), pairs, np.nan)


def _divide(top: Array, bottom: Array, empty: float) -> Array:
    quotient: Array = np.divide(top, bottom, out=np.full(len(top), empty), where=bottom > 0)
    return quotient
