import numpy as np
import pytest
from pytest import approx

from planogram.evaluation.intervals import clustered_error
from planogram.evaluation.layout import estimators

# Three sessions in states x and y. The target picks layout 0 in x and 1 in y.
SESSION = np.array([0, 0, 1, 1, 2])
STATE = np.array([0, 1, 0, 0, 1])
LAYOUT = np.array([0, 1, 0, 1, 1])
REWARD = np.array([1.0, 2, 0, 1, 3])
MATCHED = LAYOUT == STATE
WEIGHT = MATCHED / np.array([0.8, 0.25, 0.8, 0.2, 0.25])
TABLE = np.array([[1, 0.5], [1, 2]])
Q, V = TABLE[STATE, LAYOUT], TABLE[STATE, STATE]


def test_per_request_known_answers():
    assert estimators.replay(REWARD, MATCHED).estimate == approx(1.5)
    assert estimators.ips(REWARD, WEIGHT).estimate == approx(4.25)
    assert estimators.snips(REWARD, WEIGHT).estimate == approx(2.023810)
    assert estimators.direct(V).estimate == approx(1.4)
    assert estimators.effective_sample_size(WEIGHT) == approx(3.138790)
    robust = estimators.doubly_robust(REWARD, WEIGHT, Q, V, SESSION)
    assert robust.estimate == approx(1.95)
    assert clustered_error(V + WEIGHT * (REWARD - Q), SESSION) == approx(1.275970)
    assert robust.high - robust.estimate == approx(4.302653 * 1.275970)


def test_per_session_known_answers():
    sessions = estimators.Sessions(SESSION, WEIGHT, discount=0.9)
    assert sessions.logged(REWARD).estimate == approx(2.233333)
    assert sessions.per_decision(REWARD).estimate == approx(7.416667)
    assert sessions.weighted_per_decision(REWARD).estimate == approx(3.038462)
    robust = sessions.doubly_robust(REWARD, Q, V)
    assert robust.estimate == approx(3.375)
    assert robust.high - robust.estimate == approx(4.302653 * 1.480780)


def test_tabular_fitted_q_known_answer():
    sessions = estimators.Sessions(SESSION, WEIGHT, discount=0.9)
    assert sessions.tabular_fitted_q(REWARD, STATE).estimate == approx(2.803030)


def test_replay_is_biased_where_agreement_differs_by_context():
    reward = np.repeat([0.0, 10.0], 100)
    matched = np.concatenate([np.arange(100) < 10, np.arange(100) < 90])
    assert estimators.replay(reward, matched).estimate == approx(9)
    assert estimators.ips(reward, matched / np.repeat([0.1, 0.9], 100)).estimate == approx(5)


def test_sessions_of_one_page_reduce_to_the_per_request_estimators(rng):
    reward, weight, q, v = rng.random((4, 50))
    sessions = estimators.Sessions(np.arange(50), weight)
    for found, wanted in (
        (sessions.per_decision(reward), estimators.ips(reward, weight)),
        (sessions.weighted_per_decision(reward), estimators.snips(reward, weight)),
        (sessions.doubly_robust(reward, q, v), estimators.doubly_robust(reward, weight, q, v)),
    ):
        assert (found.low, found.high) == approx((wanted.low, wanted.high))


@pytest.mark.parametrize("discount", [1.0, 0.8])
def test_weighted_per_decision_interval_matches_the_jackknife(rng, discount):
    session = np.arange(300).repeat(rng.integers(1, 5, 300))
    reward, weight = rng.random(len(session)), rng.uniform(0.5, 1.5, len(session))

    def estimate(kept):
        sessions = estimators.Sessions(session[kept], weight[kept], discount=discount)
        return sessions.weighted_per_decision(reward[kept])

    others = [estimate(session != left_out).estimate for left_out in range(300)]
    whole = estimate(session >= 0)
    assert whole.high - whole.estimate == approx(1.968 * np.sqrt(299 * np.var(others)), rel=0.02)
