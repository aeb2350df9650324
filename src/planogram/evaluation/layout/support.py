"""Whether a log has tried what a policy would do, and what to say when it has not."""

from functools import cached_property

import numpy as np

from planogram.arrays import Array
from planogram.evaluation.intervals import clustered_error
from planogram.evaluation.layout.estimators import Sessions, effective_sample_size
from planogram.evaluation.layout.logger import cross_fitted_chances
from planogram.evaluation.layout.result import Support
from planogram.evaluation.layout.steps import Steps
from planogram.evaluation.layout.valuation import FOLDS

_MOST_UNSUPPORTED = 0.1  # of the pages that the policy would change
_LEAST_EFFECTIVE_PAGES = 100
_LEAST_EFFECTIVE_REWARDS = 5
_PAGES_REPORTED = 10
_EXPLORE = (
    "Show each allowed layout at random on a few percent of pages and log its propensity, as "
    "`planogram serve --explore` does."
)


class Propensities:
    """The logger's chance of each logged layout: as logged, or else estimated out of fold."""

    def __init__(self, steps: Steps) -> None:
        missing = np.isnan(steps.propensity)
        self.are_estimated = bool(missing.any())
        self.values, self.tried = steps.propensity, steps.allowed
        if self.are_estimated:
            estimated, tried = cross_fitted_chances(steps, FOLDS)
            self.values, self.tried = np.where(missing, estimated, self.values), tried & self.tried


class Overlap:
    """`choice` indexes the log's layouts, and is -1 for one that the log never shows."""

    def __init__(self, steps: Steps, propensities: Propensities, choice: Array) -> None:
        self._steps, self._are_estimated = steps, propensities.are_estimated
        self.matched = choice == steps.layout
        self.weight = self.matched / propensities.values
        tried = (choice >= 0) & propensities.tried[choice, np.arange(len(steps))]
        self._untried = float(np.mean(~tried & ~self.matched))
        self.choice = np.where(tried, choice, steps.layout)  # what the model can be asked about

    @cached_property
    def support(self) -> Support:
        steps, weight = self._steps, self.weight
        early = steps.number < _PAGES_REPORTED
        ratio, number = Sessions(steps.session[early], weight[early]).ratio, steps.number[early]
        return Support(
            propensities="estimated" if self._are_estimated else "logged",
            changed_share=float(1 - self.matched.mean()),
            unsupported_share=max(self._untried, -self._excess_weight, 0.0),
            effective_sample_size=effective_sample_size(weight),
            effective_changes=effective_sample_size(weight - self.matched),
            mean_weight=float(weight.mean()),
            max_weight=float(weight.max()),
            effective_sessions_by_page=[
                effective_sample_size(ratio[number == page]) for page in range(number.max() + 1)
            ],
        )

    def no_estimate(self) -> str | None:
        """Why the log cannot give a lift, if it cannot."""
        support = self.support
        if support.unsupported_share > _MOST_UNSUPPORTED * support.changed_share:
            return (
                f"On at least {support.unsupported_share:.1%} of pages the policy picks a layout "
                f"that is not allowed there, or that the log never tried on such pages. {_EXPLORE}"
            )
        if self._excess_weight > _MOST_UNSUPPORTED:
            return (
                f"The policy agrees with the log {support.mean_weight:.1f} times as often as the "
                "propensities allow. Either they are too low (pass --ignore propensity to have "
                "them estimated), or the predictions were made knowing the layout that was shown."
            )
        return None

    def no_verdict(self) -> str | None:
        """Why a lift should not be acted on, if it should not."""
        pages = min(self.support.effective_sample_size, self.support.effective_changes)
        rewarded = pages * np.mean(np.nan_to_num(self._steps.reward) != 0)
        if pages >= _LEAST_EFFECTIVE_PAGES and rewarded >= _LEAST_EFFECTIVE_REWARDS:
            return None
        return (
            f"The log tried the policy's choices on the equivalent of {pages:,.0f} pages, about "
            f"{rewarded:,.0f} of them rewarded; a verdict needs {_LEAST_EFFECTIVE_PAGES} and "
            f"{_LEAST_EFFECTIVE_REWARDS}. Log more sessions, or explore on a larger share of pages."
        )

    @cached_property
    def _excess_weight(self) -> float:
        """How far the mean weight surely is from 1. A shortfall is layouts that had no chance."""
        if self._are_estimated:
            return 0.0
        excess = self.weight.mean() - 1
        doubt = 3.5 * clustered_error(self.weight, self._steps.cluster)
        return float(np.sign(excess) * max(abs(excess) - doubt, 0))
