"""A log as the steps of a decision process: what training and evaluation both learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from planogram.arrays import Array, changes, run_starts
from planogram.clock import SESSION_GAP_SECONDS, epoch_seconds
from planogram.errors import InputError
from planogram.evaluation.layout.design import Inputs
from planogram.evaluation.segments import require_columns
from planogram.features.columns import Block, Columns
from planogram.features.layout_history import in_chunks, without_items
from planogram.features.layout_masks import allowed_layouts
from planogram.features.layout_state import StateSpace
from planogram.features.pages import Pages
from planogram.logs.log import Log
from planogram.logs.options import Kind

MAX_PAGES = 400_000  # larger logs are sampled, by whole users
_MAX_CELLS = 160_000_000  # pages times state columns
_LARGE_LOG_ROWS = 5_000_000  # from here the log's own database takes much of the memory


@dataclass(frozen=True)
class Steps:
    """The pages that have a layout, by session and then time. Arrays are [step]."""

    log: Log  # or the sample of it that was read
    space: StateSpace
    columns: Columns
    pages: Pages  # with those that have no layout, in the log's order
    at: Array  # each step's place in `pages`
    table: pa.Table  # each step's first row in the log, with the columns that were asked for
    layout: Array  # index into `space.layouts`
    allowed: Array  # [layout, step]
    propensity: Array  # NaN where the log has none
    reward: Array  # NaN where unknown
    reward_weights: dict[str, float]
    log_pages: int  # before sampling
    is_open: Array  # too near the log's end to tell whether another page would follow

    def __len__(self) -> int:
        return len(self.at)

    def only(self, kept: Array) -> "Steps":
        """`kept` must mark whole sessions."""
        arrays = ("at", "layout", "allowed", "propensity", "reward", "is_open")
        parts = {name: getattr(self, name)[..., kept] for name in arrays}
        return replace(self, table=self.table.filter(kept), **parts)

    @property
    def has_ids(self) -> bool:
        return self.log.has("session_id") or self.log.has("page_id")

    @property
    def n_sessions(self) -> int:
        return int(self.session[-1]) + 1

    @property
    def sample_note(self) -> str | None:
        if len(self.pages) == self.log_pages:
            return None
        return f"Used a sample of whole users: {len(self.pages):,} of {self.log_pages:,} pages."

    @cached_property
    def state(self) -> Array:
        """[column, step], with each step's values side by side in memory."""
        state = np.empty((len(self), len(self.space.means)), np.float32).T
        for part, near, at in in_chunks(self.pages, self.at):
            state[:, part] = self.space.encode(near, at)
        return state

    def paper_state(self) -> Array:
        """[step, column] the layout paper's state."""
        state = np.empty((len(self), self.space.paper_width), np.float32)
        for part, near, at in in_chunks(self.pages, self.at):
            state[part] = self.space.encode_as_paper(near, at).T
        return state

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs.of(self.state, self.layout, self.space.groups, len(self.allowed))

    @cached_property
    def is_first(self) -> Array:
        return changes(self.pages.pages["session"][self.at])

    @cached_property
    def goes_on(self) -> Array:
        """Whether the next step belongs to the same session."""
        return ~np.roll(self.is_first, -1)

    @cached_property
    def is_cut_off(self) -> Array:
        """The last logged page of a session that may yet go on."""
        cut: Array = self.is_open & ~self.goes_on
        return cut

    @cached_property
    def session(self) -> Array:
        session: Array = self.is_first.cumsum() - 1
        return session

    @cached_property
    def number(self) -> Array:
        """The step's place in its session, from 0."""
        number: Array = np.arange(len(self)) - run_starts(self.is_first)
        return number

    @cached_property
    def cluster(self) -> Array:
        """The user, or else the session, numbered from 0 in an order that looks random."""
        return np.unique(self.pages.pages["owner"][self.at], return_inverse=True)[1]

    @cached_property
    def completion(self) -> Array:
        """Weights that let the sessions seen to their end stand in for those cut off.

        They are the inverse of the Kaplan-Meier chance that a step is not lost to the log's end.
        """
        reached = self.is_first | ~np.roll(self.is_open, 1)
        followed = np.bincount(self.number, reached & ~self.is_open)
        growth = np.bincount(self.number, reached) / np.maximum(followed, 1)
        weights: Array = reached * np.append(1, growth.cumprod())[self.number]
        return weights


def require_layouts(log: Log) -> None:
    if not log.has("layout") or not log.layouts:
        raise InputError(
            "The log has no layouts. Add a `layout` column that names the one shown on each page, "
            "or point to yours with --column layout=NAME."
        )
    if len(log.layouts) < 2:
        raise InputError(
            f"Every page has the layout {log.layouts[0]!r}, so the log cannot compare layouts. "
            "Show at least one other to a random share of pages."
        )


def _sample(log: Log, kinds: dict[str, Kind]) -> Log:
    """All of `log`, or as many whole users as fit in memory."""
    width = 150 + min(20 * len(kinds), 400 + len(kinds)) + 8 * len(log.layouts)
    pages = min(MAX_PAGES, _MAX_CELLS // width)
    if log.n_rows > _LARGE_LOG_ROWS:
        pages //= 2
    return log if log.n_pages <= pages else log.sample(pages * log.n_rows // log.n_pages)


def read_steps(
    log: Log, kinds: dict[str, Kind], reward: dict[str, float], keep: Sequence[str] = ()
) -> Steps:
    """`kinds` are the features to read, and `keep` names further columns for `table`."""
    sample = _sample(log, kinds)
    columns, parts, heads = None, [], []
    wanted = ("_row", "session_id", "page_id", "layout", "allowed_layouts", "propensity", *keep)
    for shard in sample.shards():
        if columns is None:
            require_columns(keep, shard)
            context = Columns.infer(shard, kinds, log.outcomes).context
            columns = Columns(context, Block(), log.outcomes)
        parts.append(_one_row_a_page(Pages.from_shard(shard, columns)))
        present = [name for name in dict.fromkeys(wanted) if name in shard.column_names]
        heads.append(shard.select(present).filter(shard["_first"]))
    assert columns is not None
    pages, table = Pages.concat([part for part, _ in parts]), pa.concat_tables(heads)
    outcomes = np.concatenate([totals for _, totals in parts])
    earned = sum(weight * outcomes[:, log.outcomes.index(name)] for name, weight in reward.items())

    order = np.argsort(pages.pages["session"], kind="stable")
    is_step = pc.is_valid(table["layout"]).to_numpy()[order]
    # What a page with no layout earns is the last step's doing.
    begins = is_step | changes(pages.pages["session"][order])
    earned = np.add.reduceat(np.asarray(earned)[order], np.flatnonzero(begins))[is_step[begins]]
    at, table = order[is_step], table.take(order[is_step]).combine_chunks()
    counted = pc.value_counts(table["layout"]).to_pylist()
    layouts = tuple(v["values"] for v in sorted(counted, key=lambda v: (-v["counts"], v["values"])))
    has_propensity = "propensity" in table.column_names
    return Steps(
        log=sample,
        space=StateSpace.fit(columns, layouts, pages, clock=log.spans_time),
        columns=columns,
        pages=pages,
        at=at,
        table=table,
        layout=pc.index_in(table["layout"], pa.array(layouts)).to_numpy(),
        allowed=allowed_layouts(table, layouts),
        propensity=table["propensity"].to_numpy() if has_propensity else np.full(len(at), np.nan),
        reward=earned,
        reward_weights=reward,
        log_pages=log.n_pages,
        is_open=_open_pages(pages.pages[order], log)[is_step],
    )


def _one_row_a_page(pages: Pages) -> tuple[Pages, Array]:
    """Drop the items, which only matter through their outcomes. Also each page's totals."""
    outcomes, starts = pages.rows["outcomes"], pages.offsets[:-1]
    totals = np.add.reduceat(np.nan_to_num(outcomes), starts, dtype=np.float64)
    totals[np.logical_and.reduceat(np.isnan(outcomes), starts)] = np.nan
    return without_items(pages), totals


def _open_pages(pages: Array, log: Log) -> Array:
    """Pages so near the log's end that their successor might have come after it.

    All of them count, also those whose successor did come, or staying would seem too likely.
    """
    gaps = np.diff(pages["time"])[~changes(pages["session"])[1:]]
    if log.observed_until is None or not len(gaps):
        return np.zeros(len(pages), bool)
    wait = max(np.quantile(gaps, 0.99), SESSION_GAP_SECONDS * log.spans_time)
    is_open: Array = pages["time"] > epoch_seconds(log.observed_until) - wait
    # In a log hardly longer than one wait, timestamps cannot tell.
    return is_open if is_open.mean() < 0.75 else np.zeros(len(pages), bool)
