import numpy as np
import pytest

from planogram.arrays import ranges
from planogram.evaluation.position import count_slots, estimate_curve

FOLD = np.array([1, 0.95, 0.9, 0.8, 0.4, 0.3, 0.28, 0.25, 0.22, 0.2])


def counts_of(curve, pages, randomized=1.0, sizes=(10,), seed=0, ranked_alike=True):
    """Short pages get far more clicks, and relevance falls down the upstream list."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice(sizes, pages)
    shuffled = rng.random(pages) < randomized
    page, slot = np.arange(pages).repeat(sizes), ranges(np.ones(pages, int), sizes)
    initial = slot[np.lexsort((rng.random(len(page)) * shuffled[page], page))]
    relevance = 2 / sizes[page] * np.where(shuffled[page] & (not ranked_alike), 1, initial**-0.5)
    hits = rng.random(len(page)) < curve[slot - 1] * relevance
    return count_slots(sizes, shuffled, slot, initial, hits.astype(float))


def test_recovers_a_fold_from_pages_of_different_lengths():
    curve = estimate_curve(counts_of(FOLD, 40_000, sizes=(2, 5, 10)))
    assert curve.measured
    np.testing.assert_allclose(curve.attention(10), FOLD, rtol=0.1)


def test_few_pages_give_a_falling_curve_that_reaches_unseen_slots():
    attention = estimate_curve(counts_of(FOLD, 120)).attention(300)
    assert attention[0] == 1
    assert (np.diff(attention) <= 0).all()
    assert 0.1 < attention[9] < 0.45
    assert attention[-1] > 0


@pytest.mark.parametrize("curve", [FOLD, np.ones(10)], ids=["fold", "flat"])
def test_draws_hold_the_truth(curve):
    def fall(curves):
        return curves[..., 5:].mean(axis=-1) / curves[..., :5].mean(axis=-1)

    held = 0
    for seed in range(30):
        draws = estimate_curve(counts_of(curve, 3_000, randomized=0.1, seed=seed)).draws(10)
        low, high = np.quantile(fall(draws), (0.025, 0.975))
        held += low < fall(curve) < high
    assert held >= 26


def test_ordinary_pages_narrow_the_curve_unless_they_contradict_the_randomized_ones():
    counts = counts_of(FOLD, 40_000, randomized=0.1)
    alone = counts * np.array([1, 0, 0, 0])[:, None, None, None]
    spreads = [estimate_curve(each).draws(10)[0, :, -1].std() for each in (counts, alone)]
    assert spreads[0] < 0.85 * spreads[1]

    unlike = estimate_curve(counts_of(FOLD, 40_000, randomized=0.1, ranked_alike=False))
    assert unlike.attention(10)[-1] == pytest.approx(FOLD[-1], rel=0.15)


def test_without_randomized_pages_the_scenarios_surround_the_truth():
    curve = estimate_curve(counts_of(FOLD, 20_000, randomized=0))
    last_slot = curve.scenarios(10)[:, -1]
    assert not curve.measured
    assert last_slot.min() < FOLD[-1] < last_slot.max()


def test_unknown_outcomes_are_not_misses():
    slots = np.tile([1, 2, 3], 3_000)
    hits = (np.random.default_rng(0).random(len(slots)) < 0.3).astype(float)
    hits[2::6] = np.nan
    counts = count_slots(np.full(3_000, 3), np.ones(3_000, bool), slots, slots * 0, hits)
    assert estimate_curve(counts).attention(3)[-1] > 0.85
