"""An experiment's metrics, as each user's totals in each arm."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, changes
from planogram.codes import codes_of
from planogram.features.columns import seconds

PRIMARY = "reward_per_session"
RETURN_DAYS = range(1, 8)
_DAY = 86_400
_NEARLY_OVER = 3_600  # a day counts as observed once the log reaches its last hour


def user_totals(
    shard: pa.Table, variants: Sequence[str], reward: Mapping[str, float], end: float | None
) -> Iterator[tuple[str, Array, Array]]:
    """Each metric's name, with its numerator and denominator as [user, arm].

    `end` is the log's last moment, in epoch seconds.
    """
    shard = shard.filter(pc.is_in(shard["variant"], pa.array(variants, pa.string())))
    if not len(shard):
        return
    user = codes_of(shard["_owner"])
    shape = (user.max() + 1, len(variants))
    cell = user * len(variants) + pc.index_in(shard["variant"], pa.array(variants)).to_numpy()
    session = codes_of(shard["session_id"])
    page = changes(session * len(shard) + codes_of(shard["page_id"])).cumsum() - 1

    def total(values: Array) -> Array:
        return np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)

    def known(values: Array) -> Array:
        """Whether each row's page has a known outcome at all."""
        return np.asarray(np.bincount(page, ~np.isnan(values))[page] > 0)

    amounts = np.stack([shard[name].to_numpy() * weight for name, weight in reward.items()])
    earned = np.where(np.isnan(amounts).all(axis=0), np.nan, np.nansum(amounts, axis=0))
    sessions = _once(session * len(variants) + cell % len(variants), known(earned))
    yield PRIMARY, total(np.nan_to_num(earned)), total(sessions)

    is_item = shard["item_id"].is_valid().to_numpy()
    seen = is_item & shard["shown"].to_numpy()
    if "click" in shard.column_names:
        clicks = shard["click"].to_numpy()
        # A page without items is one chance of a click.
        chances = seen | (np.bincount(page, is_item)[page] == 0)
        yield "click_rate", total(np.nan_to_num(clicks)), total(chances & ~np.isnan(clicks))

    present = total(np.ones(len(shard))) > 0
    yield "items_per_user", total(seen), present
    if end is None or "user_id" not in shard.column_names:
        return
    # A visit belongs to the day on which it began, so browsing past midnight is not a return.
    day = _least(seconds(shard["timestamp"]), session) // _DAY
    first_day = _least(day, cell)
    can_return = pc.starts_with(shard["_owner"], "u:").to_numpy()
    for later in RETURN_DAYS:
        observed = can_return & (first_day + later < (end + _NEARLY_OVER) // _DAY)
        returned = observed & (day == first_day + later)
        yield f"return_rate_day_{later}", total(returned) > 0, total(observed) > 0


def _once(groups: Array, among: Array) -> Array:
    """True on one row of each group that has rows `among` those."""
    rows = np.flatnonzero(among)
    chosen = np.zeros(len(groups), bool)
    chosen[rows[np.unique(groups[rows], return_index=True)[1]]] = True
    return chosen


def _least(values: Array, groups: Array) -> Array:
    """For each row, the least value in its group."""
    least = np.full(groups.max() + 1, np.inf)
    np.fmin.at(least, groups, values)
    return np.asarray(least[groups])
