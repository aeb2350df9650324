import numpy as np
import pytest
from scipy import stats

from planogram.evaluation.intervals import clustered_error, lift_interval, mean_interval


def test_clustered_error_known_answer():
    terms = np.array([1, 2, -0.25, 1, 6])
    assert clustered_error(terms, np.array(list("AABBC"))) == pytest.approx(1.275970, abs=1e-6)


def test_without_clusters_it_is_students_interval():
    values = np.random.default_rng(0).normal(size=9)
    found = mean_interval(values)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_lift_holds_the_truth_when_clusters_share_their_noise():
    rng = np.random.default_rng(0)
    clusters = np.arange(100).repeat(8)
    held = 0
    for _ in range(300):
        old = rng.exponential(size=800)
        lift = lift_interval(old * rng.normal(1.1, 0.5, 100)[clusters], old, clusters)
        held += lift.low < 0.1 < lift.high
    assert 0.92 < held / 300 < 0.98


def test_no_lift_over_nothing_and_no_verdict_from_one_cluster():
    assert lift_interval(np.ones(3), np.zeros(3)) is None
    assert lift_interval(np.full(3, 2.0), np.ones(3), np.zeros(3)).verdict() == "unclear"
