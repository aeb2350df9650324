"""What encoding learns from the training sessions: vocabularies, base rates and projections."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import msgspec
import numpy as np

from planogram.arrays import Array, changes, weighted_sums
from planogram.features.columns import Block, Column, Columns
from planogram.features.matching import token_overlap
from planogram.features.pages import Pages
from planogram.features.vocabulary import Vocabulary

MAX_HISTORY_COLUMNS = 10  # token columns, the item id included, that are matched against history
MAX_COMPARED_NUMBERS = 16  # number columns compared with the page and with earlier clicks
MAX_MATCHES = 6
VECTOR_DIMENSIONS = 16
# A value gets an embedding if its rows would earn this many clicks at the usual rate. Rarer ones
# let a network learn its training labels by heart; counters and history still follow them.
_MIN_CLICKS = 40
_PROBE_PAGES = 2_000


class Facts(msgspec.Struct, frozen=True):
    """The part of a schema that the manifest holds."""

    spans_time: bool  # new pages will come after the training log, not among its pages
    users_return: bool  # some have several sessions, so a user's history is more than a session's
    is_binary: bool  # the reward is one fixed amount on every engaged row
    base_rates: list[tuple[float, float]]  # by outcome: its amount is about a + b / slot
    units: list[float]  # by outcome: its typical amount when there is one
    followed: list[int]  # which of the item's token columns history follows
    compared: list[int]  # which of the item's numbers are compared
    matches: list[tuple[int, int]]  # token columns of context and item that share values


@dataclass(frozen=True)
class Schema:
    columns: Columns
    reward: Mapping[str, float]
    facts: Facts
    item_vocabulary: Vocabulary
    context_vocabulary: Vocabulary
    item_projection: Array  # [vector entry, dimension]
    context_projection: Array

    @classmethod
    def fit(
        cls,
        sample: Pages,
        columns: Columns,
        reward: Mapping[str, float],
        spans_time: bool,
        sample_share: float = 1.0,
    ) -> "Schema":
        """`sample` is that share of the training log."""
        heads, rows, item, context = sample.pages, sample.rows, columns.item, columns.context
        shown = rows["shown"]
        amounts = np.nan_to_num(rows["outcomes"][shown]).astype("f8")
        engaging = _engaging(columns, reward)
        engaged = (amounts[:, engaging] != 0).any(axis=1)
        values = weighted_sums(amounts[engaged], _weights(columns, reward))
        probe = sample.take(np.arange(0, len(sample), len(sample) // _PROBE_PAGES + 1))
        facts = Facts(
            spans_time=spans_time,
            users_return=bool(np.any(changes(heads["session"]) & ~changes(heads["owner"]))),
            is_binary=bool(engaging.sum() == 1 and len(np.unique(values)) == 1 and values[0] > 0),
            base_rates=[_base_rate(abs(amount), rows["slot"][shown]) for amount in amounts.T],
            units=[
                float(abs(a).sum() / np.count_nonzero(a)) if a.any() else 1.0 for a in amounts.T
            ],
            followed=_followed(item),
            compared=_compared(probe),
            matches=_matches(probe, columns),
        )
        min_share = min(_MIN_CLICKS * sample_share / max(engaged.sum(), 1), 0.02)
        return cls(
            columns,
            reward,
            facts,
            Vocabulary.fit(
                rows["tokens"], item.token_columns, max(round(min_share * len(rows)), 3)
            ),
            Vocabulary.fit(
                heads["tokens"], context.token_columns, max(round(min_share * len(heads)), 3)
            ),
            _projection(probe.rows["vectors"], item),
            _projection(probe.pages["vectors"], context),
        )

    @cached_property
    def reward_weights(self) -> Array:
        return _weights(self.columns, self.reward)

    @cached_property
    def followed_places(self) -> tuple[Array, Array]:
        """The places in an item's tokens that history follows, and each one's followed column."""
        columns = self.columns.item.token_columns
        places = np.flatnonzero(np.isin(columns, self.facts.followed))
        return places, np.searchsorted(self.facts.followed, columns[places])

    @cached_property
    def scaled_weights(self) -> Array:
        """The reward's weights, in units that make a typical reward about 1."""
        scaled: Array = self.reward_weights / (abs(self.reward_weights) @ self.facts.units)
        return scaled

    @cached_property
    def engaging(self) -> Array:
        """Which outcomes make a row engaged: the click, and whatever is rewarded."""
        return _engaging(self.columns, self.reward)


def with_item_id(columns: Columns) -> Columns:
    """`columns`, with the item id as the item's first category."""
    item = Block((Column("item_id", "category"), *columns.item.columns))
    return Columns(columns.context, item, columns.outcomes)


def _weights(columns: Columns, reward: Mapping[str, float]) -> Array:
    return np.array([reward.get(name, 0.0) for name in columns.outcomes])


def _engaging(columns: Columns, reward: Mapping[str, float]) -> Array:
    return np.array([name == "click" or name in reward for name in columns.outcomes])


def _base_rate(amount: Array, slot: Array) -> tuple[float, float]:
    if not slot.any():
        return float(amount.sum() / max(len(amount), 1)), 0.0
    exposure = (slot > 0) / np.maximum(slot, 1)
    centred = exposure - exposure.mean()
    slope = float(weighted_sums(centred, amount) / max(weighted_sums(centred, centred), 1e-9))
    slope = min(max(slope, 0.0), 0.95 * amount.mean() / exposure.mean())
    return float(amount.mean() - slope * exposure.mean()), float(slope)


def _followed(item: Block) -> list[int]:
    """Narrow columns first, since history costs by the token."""
    widths = [column.width for column, _ in item.spans["tokens"]]
    return sorted(np.argsort(widths, kind="stable")[:MAX_HISTORY_COLUMNS].tolist())


def _compared(probe: Pages) -> list[int]:
    """The numbers that go most with the first outcome."""
    outcome, strengths = np.nan_to_num(probe.rows["outcomes"][:, 0]), []
    for values in np.nan_to_num(probe.rows["numbers"].T):
        rank = np.sort(values).searchsorted(values)
        strengths.append(abs(weighted_sums(rank - rank.mean(), outcome)) / (rank.std() + 1e-9))
    return sorted(np.argsort(strengths, kind="stable")[-MAX_COMPARED_NUMBERS:].tolist())


def _matches(probe: Pages, columns: Columns) -> list[tuple[int, int]]:
    """Pairs such as query and title, or searched and listed category."""
    asked, offered = probe.pages["tokens"][probe.page_of_row], probe.rows["tokens"]
    context, item = columns.context.spans["tokens"], columns.item.spans["tokens"]
    spreads = {
        (c, i): float(token_overlap(asked[:, context[c][1]], offered[:, item[i][1]]).std())
        for c, i in product(range(len(context)), range(len(item)))
    }
    useful = [pair for pair, spread in spreads.items() if spread > 0.03]
    return sorted(sorted(useful, key=spreads.__getitem__)[-MAX_MATCHES:])


def _projection(vectors: Array, block: Block) -> Array:
    """Each vector column onto its own principal components."""
    parts = [np.zeros((vectors.shape[1], 0))]
    for column, span in block.spans["vectors"]:
        part = np.zeros((vectors.shape[1], min(column.width, VECTOR_DIMENSIONS)))
        values = np.nan_to_num(vectors[:, span]).astype("f8")
        values -= values.mean(axis=0)
        part[span] = np.linalg.eigh(values.T @ values)[1][:, ::-1][:, :VECTOR_DIMENSIONS]
        parts.append(part)
    return np.concatenate(parts, axis=1)
