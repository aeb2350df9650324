"""What a re-ranker learns to predict, for each row and page of a shard."""

from dataclasses import dataclass, fields

import numpy as np

from planogram.arrays import Array, weighted_sums
from planogram.clock import SESSION_GAP_SECONDS
from planogram.features.pages import Pages
from planogram.features.schema import Schema
from planogram.scratch import Scratch


@dataclass(frozen=True)
class Labels:
    known: Array  # [row] it was shown, and its reward is known
    engaged: Array  # [row] it was clicked, or earned a reward
    reward: Array  # [row]
    outcomes: Array  # [row, outcome] in units of its typical amount
    slot: Array  # [row] where it was shown, from 1; 0 if it was not
    randomized: Array  # [page]
    is_last: Array  # [page] the session ended here
    is_settled: Array  # [page] we know what came next: the end, or the following page

    @classmethod
    def of(cls, pages: Pages, schema: Schema, end_time: float | None) -> "Labels":
        rows, heads = pages.rows, pages.pages
        is_rewarded = schema.reward_weights != 0
        known = rows["shown"] & ~np.isnan(rows["outcomes"][:, is_rewarded]).any(axis=1)
        outcomes = np.nan_to_num(rows["outcomes"]) * known[:, None]

        session = heads["session"]
        is_last = np.zeros(len(pages), bool)
        is_last[len(pages) - 1 - np.unique(session[::-1], return_index=True)[1]] = True
        is_settled = is_last | np.append(session[1:] == session[:-1], False)
        if end_time and schema.facts.spans_time:
            # A session this near the log's end may have gone on.
            is_settled &= ~(heads["time"] > end_time - SESSION_GAP_SECONDS)
        return cls(
            known=known,
            engaged=outcomes[:, schema.engaging].any(axis=1),
            reward=weighted_sums(outcomes, schema.reward_weights).astype("f4"),
            outcomes=outcomes / np.array(schema.facts.units, "f4"),
            slot=rows["slot"] * rows["shown"],
            randomized=heads["randomized"],
            is_last=is_last,
            is_settled=is_settled,
        )

    def kept_in(self, scratch: Scratch) -> "Labels":
        return Labels(*(scratch.keep(getattr(self, field.name)) for field in fields(self)))
