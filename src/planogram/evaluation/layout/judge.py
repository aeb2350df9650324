"""Would a layout policy beat what a log shows?"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from planogram.arrays import Array
from planogram.bundle.layout_policy import LayoutPolicy
from planogram.bundle.layout_polynomial import action_values, rewards
from planogram.evaluation.intervals import mean_interval
from planogram.evaluation.layout import breakdown, estimators
from planogram.evaluation.layout.breakdown import PAGE_NUMBER
from planogram.evaluation.layout.lift import Lift
from planogram.evaluation.layout.predictions import PREDICTED, predicted_layouts
from planogram.evaluation.layout.result import LayoutEvaluation
from planogram.evaluation.layout.session_model import SessionModel
from planogram.evaluation.layout.steps import Steps, read_steps, require_layouts
from planogram.evaluation.layout.support import Overlap, Propensities
from planogram.evaluation.layout.valuation import Valuation
from planogram.evaluation.result import Interval
from planogram.logs.disguise import unusable_features, usable_features
from planogram.logs.log import Log
from planogram.logs.sources import Source

_LEAST_REWARDED_PAGES = 10
_CHARTED_FEATURES = 2


def judge_layouts(
    log: Log, policy: LayoutPolicy | Source, *, reward: dict[str, float], by: Sequence[str] = ()
) -> LayoutEvaluation:
    """Judge a policy, or a table of predictions opened in the log's database."""
    require_layouts(log)
    if not isinstance(policy, LayoutPolicy):
        steps = read_steps(log, usable_features(log, reward), reward, by)
        chosen = predicted_layouts(log, policy, steps.table["_row"].to_numpy())
        return LayoutJudge(steps).judge(chosen, by)

    # Training has already said what it left out, and what it kept must stay in.
    left_out = unusable_features(log, reward).keys() - policy.columns.kinds.keys()
    kinds = {name: kind for name, kind in log.features.items() if name not in left_out}
    importances = policy.details.importances
    charted = [name for name in importances if name in kinds][:_CHARTED_FEATURES]
    steps = read_steps(log, kinds, reward, [*by, *charted])
    unseen = unseen_steps(policy, steps)
    if not unseen.any():
        reason = (
            "The model was trained on these very sessions, so any gain here could be memory. "
            "Judge it on later ones, or on the test part of a split."
        )
        return LayoutJudge(steps).unclear(reason)
    trained = np.count_nonzero(steps.is_first & ~unseen)
    steps = steps.only(unseen)
    result = LayoutJudge(steps).judge(choices_of(policy, steps), by, charted)
    if trained:
        result.caveats.append(f"Left out {trained:,} sessions that the model was trained on.")
    return replace(result, importances=importances)


def unseen_steps(policy: LayoutPolicy, steps: Steps) -> Array:
    """Those of sessions with no page that the policy was trained on."""
    trained = np.bincount(steps.session, policy.trained_on(steps.pages)[steps.at])
    unseen: Array = trained[steps.session] == 0
    return unseen


def choices_of(policy: LayoutPolicy, steps: Steps) -> pa.Array:
    """What `predict` gives for each step."""
    parts = [
        predicted.filter(shard["_first"]) for shard, predicted in policy.predict_shards(steps.log)
    ]
    predicted = pa.concat_tables(parts).combine_chunks()
    return (
        predicted[PREDICTED]
        .take(pc.index_in(steps.table["_row"], predicted["_row"]))
        .combine_chunks()
    )


class LayoutJudge:
    """Judges policies on one log. What does not depend on the policy is fitted once."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps

    @cached_property
    def _model(self) -> SessionModel:
        return SessionModel(self.steps)

    @cached_property
    def _propensities(self) -> Propensities:
        return Propensities(self.steps)

    def judge(
        self, chosen: pa.Array, by: Sequence[str] = (), charted: Sequence[str] = ()
    ) -> LayoutEvaluation:
        """`chosen` names a layout for each step."""
        steps = self.steps
        choices = breakdown.choices(steps, chosen, [PAGE_NUMBER, *by, *charted])
        rewarded = np.count_nonzero(np.nan_to_num(steps.reward))
        if rewarded < _LEAST_REWARDED_PAGES:
            reason = f"Only {rewarded} of these pages have a reward. Log more sessions."
            return replace(self.unclear(reason), choices=choices)
        choice = pc.index_in(chosen, pa.array(steps.space.layouts)).fill_null(-1).to_numpy()
        overlap = Overlap(steps, self._propensities, choice)
        valuation = Valuation(self._model, overlap.choice)
        lift = Lift(steps, valuation, overlap.weight)
        result = partial(
            replace,
            self.unclear(""),
            estimators=_estimates(steps, overlap, valuation, lift),
            support=overlap.support,
            choices=choices,
            caveats=self.caveats(),
        )
        if overlap.matched.all():
            reason = "The policy makes the same choice as the log on every page."
            return result(reason=reason, lift=Interval(0.0, 0.0, 0.0))
        if obstacle := overlap.no_estimate():
            return result(reason=obstacle)
        change = lift.whole().over(lift.logged.sum() if lift.is_relative else steps.n_sessions)
        doubt = overlap.no_verdict()
        return result(
            verdict="unclear" if doubt else change.verdict(),
            reason=doubt or _reason(change, lift.is_relative),
            lift=change if lift.is_relative else None,
            segments=breakdown.segments(steps, lift, by),
            by_page=breakdown.segments(steps, lift, [PAGE_NUMBER]),
        )

    def unclear(self, reason: str) -> LayoutEvaluation:
        steps = self.steps
        return LayoutEvaluation(
            task="layout",
            verdict="unclear",
            reason=reason,
            lift=None,
            reward=steps.reward_weights,
            pages=len(steps),
            sessions=steps.n_sessions,
        )

    def caveats(self) -> list[str]:
        steps, unknown = self.steps, np.isnan(self.steps.reward).sum()
        caveats = {
            "Propensities were estimated from the log. The result holds only if the log has every "
            "input that production used to choose layouts.": self._propensities.are_estimated,
            "The lift rests on `fqe`, a model of the session, with an allowance for its error; "
            "weights over whole sessions are too erratic. Effects on later sessions are not "
            "counted.": steps.goes_on.any(),
            "Sessions that may have gone on after the log's end count as cut off, not as ended "
            f"({steps.is_cut_off.sum():,} of them).": steps.is_cut_off.any(),
            f"The model stands in for unknown rewards ({unknown:,} of them).": unknown,
            steps.sample_note or "": steps.sample_note,
        }
        return [caveat for caveat, applies in caveats.items() if applies]


def _estimates(
    steps: Steps, overlap: Overlap, valuation: Valuation, lift: Lift
) -> dict[str, Interval]:
    """The textbook estimators, beside the log's own figures."""
    reward, weight, cluster, first = lift.reward, overlap.weight, steps.cluster, steps.is_first
    heads, sessions = valuation.out_of_fold, estimators.Sessions(steps.session, weight, cluster)
    # Only pages where the policy agrees with the log carry weight, so one prediction is q and v.
    earned, values = rewards(heads), action_values(heads)
    tail = steps.is_cut_off * (values - earned)
    page_error = valuation.error(np.ones(len(steps)), ("earns", "amount"))
    with np.errstate(all="ignore"):  # with no agreement, or very long sessions, some have no value
        estimates = {
            "logged_per_request": mean_interval(reward, cluster),
            "replay": estimators.replay(reward, overlap.matched, cluster),
            "ips": estimators.ips(reward, weight, cluster),
            "snips": estimators.snips(reward, weight, cluster),
            "dm": estimators.direct(earned, cluster, lift.spread(page_error) / len(steps)),
            "dr": estimators.doubly_robust(reward, weight, earned, earned, cluster),
            "logged_per_session": sessions.logged(lift.logged),
            "pdis": sessions.per_decision(lift.logged),
            "weighted_pdis": sessions.weighted_per_decision(lift.logged),
            "sequential_dr": sessions.doubly_robust(reward + tail, values, values),
            "fqe": estimators.direct(
                values[first], cluster[first], lift.spread(lift.fit_error) / steps.n_sessions
            ),
        }
    return {name: found for name, found in estimates.items() if np.isfinite(found.high - found.low)}


def _reason(change: Interval, is_relative: bool) -> str:
    amount = f"{change.estimate:+.3g} (95% interval {change.low:+.3g} to {change.high:+.3g})"
    found = "The policy would change reward per session by "
    found += change.as_percent() if is_relative else amount
    if change.verdict() != "unclear":
        return f"{found}."
    return f"{found}: a gain or a loss. More sessions or more exploration would tell which."
