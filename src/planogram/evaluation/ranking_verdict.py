"""From a ranking's lift to a verdict in plain words, and what the log cannot tell."""

from planogram.evaluation.position import PLAUSIBLE_SHARES, PositionCurve
from planogram.evaluation.ranking_result import RankingEvaluation
from planogram.evaluation.result import Verdict
from planogram.logs.limits import MIN_RANDOMIZED_HITS

# Effective users or sessions with a reward. With fewer, intervals do not hold their 95%.
OWNERS_FOR_LIFT = 5
OWNERS_FOR_VERDICT = 30
_MAX_UNSUPPORTED = 0.05
ALL_TRAINED_ON = (
    "The model trained on every one of these pages, so they would flatter it. "
    "Evaluate on a later log, or on sessions that training left out."
)
_RANDOMIZE = "Shuffle about 5% of pages and mark them in a `randomized` column"


def decide(
    result: RankingEvaluation, curve: PositionCurve, owners: float, unsupported: float
) -> tuple[Verdict, str]:
    lift, reward = result.lift, " and ".join(result.reward)
    if lift is None or owners < OWNERS_FOR_VERDICT:
        return "unclear", (
            f"The rewards ({reward}) of the pages that can be judged rest on about {owners:.0f} "
            f"users or sessions, and a verdict needs {OWNERS_FOR_VERDICT}. Use a longer log."
        )
    finding = f"The new order changes the reward per page ({reward}) by {lift.as_percent()}"
    verdict = lift.verdict()
    if unsupported > _MAX_UNSUPPORTED and verdict != "better":
        return "unclear", (
            f"{finding}, but it gives {unsupported:.0%} of shoppers' attention to candidates that "
            "the log never showed. Show more of the candidates, or run an A/B test."
        )
    if not curve.measured and not curve.falls(len(result.position_curve)):
        return "unclear", (
            "Response does not fall down the page in this log, so it does not show what a slot is "
            f"worth, or whether order matters at all. {_RANDOMIZE}."
        )
    if verdict != "unclear":
        return verdict, finding + (
            "." if curve.measured else ", under every plausible position curve."
        )
    if curve.measured:
        return verdict, f"{finding}, which may be no change. A longer log would narrow that."
    return verdict, (
        f"{finding}, across the position curves that this log allows. {_RANDOMIZE} to measure the "
        "curve."
    )


def caveats(
    result: RankingEvaluation,
    curve: PositionCurve,
    unsupported: float,
    unknown_rewards: int,
    page_level_rewards: int,
) -> list[str]:
    trained_on_all = result.reason == ALL_TRAINED_ON
    notes = {
        "The metrics are on pages that the model trained on, and overstate it.": trained_on_all,
        f"{result.pages_trained_on:,} pages that the model trained on are left out; "
        f"{result.pages:,} are judged.": result.pages_trained_on and not trained_on_all,
        f"The position curve is not measured: that takes {MIN_RANDOMIZED_HITS} responses on "
        f"randomized pages, and there are {curve.randomized_hits}. The interval spans the cases "
        f"where position explains {PLAUSIBLE_SHARES[0]:.0%} to {PLAUSIBLE_SHARES[-1]:.0%} of the "
        "fall in response down the page.": not curve.measured,
        f"{unsupported:.1%} of attention would go to candidates that were never shown. The "
        "interval's low end, and IPS, count them as earning nothing.": unsupported,
        f"{unknown_rewards:,} shown items have an unknown reward. They keep their slots, and "
        "count for nothing.": unknown_rewards,
        f"{page_level_rewards:,} rewards name a page but no item, and are left out.": (
            page_level_rewards
        ),
        f"MAP, NDCG and AUC leave out the {result.pages_without_click:,} of {result.pages:,} "
        "pages with no reward.": result.pages_without_click,
        "The metrics favour the logged order, whose top slots were looked at more. The lift "
        "corrects for that.": result.randomized_pages < result.pages,
        "The lift assumes that a slot scales every item's reward alike. It cannot see items "
        "competing with each other, nor whether a new order keeps shoppers for more pages.": True,
    }
    return [note for note, applies in notes.items() if applies]
