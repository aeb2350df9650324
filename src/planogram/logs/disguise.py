"""Columns that must not be features: outcomes in disguise, constants and ids."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from planogram.arrays import Array, changes
from planogram.codes import codes_of
from planogram.logs.log import Log
from planogram.logs.names import find, suggest
from planogram.logs.options import STANDARD_OUTCOMES, Kind
from planogram.progress import note
from planogram.threads import in_parallel

SAMPLE_ROWS = 300_000
_CHANCE = 1e-6  # of a pattern arising by luck; many columns are tested, in several ways
_Z = 5.5  # the same, for a normal statistic
_EXCEPTIONS = 0.03  # a tracker may lose or invent this share of events
_UNSET_WORDS = ("false", "f", "no", "n", "0", "none", "")
_IDS_NEEDED = 100
_LEVELS_TESTED = 8


class LeftOut(NamedTuple):
    cause: Literal["disguise", "constant", "id"]
    reason: str


def usable_features(log: Log, reward: Iterable[str]) -> dict[str, Kind]:
    """The features that a model may read. It says which it leaves out, and why."""
    left_out = unusable_features(log, reward)
    for name, (cause, reason) in left_out.items():
        if cause == "disguise":
            note(disguise_message(log, name, reason))
    if useless := [name for name, (cause, _) in left_out.items() if cause != "disguise"]:
        note(f"Left out of the features, as constants or unique ids: {', '.join(useless)}.")
    return {name: kind for name, kind in log.features.items() if name not in left_out}


def disguise_message(log: Log, name: str, reason: str) -> str:
    remedy = f"Pass --feature {name} if it is known before the page is shown."
    for outcome in STANDARD_OUTCOMES:
        if outcome not in log.outcomes and suggest(outcome, [name]):
            remedy = f"If it is the {outcome}, pass --column {outcome}={name}."
    return f"{name!r} is left out of the features as an outcome in disguise: {reason}. {remedy}"


def unusable_features(log: Log, reward: Iterable[str]) -> dict[str, LeftOut]:
    """Judged on a sample of whole owners, against the rewarded outcomes and then the others."""
    names = [name for name in log.features if not find(name, log.options.features)]
    if not names:
        return {}
    rows = _Rows(pa.concat_tables(log.sample(SAMPLE_ROWS).shards()))
    rewarded = list(reward)
    outcomes = {name: name in rewarded for name in [*rewarded, *log.outcomes]}
    kinds = log.features
    features = (_Feature(rows, name, kinds[name]) for name in names)
    verdicts = in_parallel(lambda feature: _judge(feature, outcomes), features)
    return {name: verdict for name, verdict in zip(names, verdicts, strict=True) if verdict}


class _Rows:
    """A sample, with what the tests of all its features share."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.first = table["_first"].to_numpy()
        self.levels = {"page": self.first, "session": changes(codes_of(table["session_id"]))}
        self.shown = table["shown"].to_numpy()
        self._outcomes: dict[tuple[str, str], tuple[Array, Array]] = {}

    def outcome(self, name: str, level: str) -> tuple[Array, Array]:
        """The rows that stand for a level's units with a known outcome, and whether it happened."""
        if (name, level) not in self._outcomes:
            values = self.table[name].to_numpy()
            known = self.shown & ~np.isnan(values)
            happened, at = known & (values != 0), np.arange(len(values))
            if level != "row":
                at = np.flatnonzero(self.levels[level])
                known, happened = (np.logical_or.reduceat(x, at) for x in (known, happened))
            self._outcomes[name, level] = at[known], happened[known]
        return self._outcomes[name, level]

    @cached_property
    def layout_surpluses(self) -> list[Array]:
        """For each common layout and page: 1/propensity where shown, less 1 where allowed.

        Its mean is at most 0 over any pages that are picked by what was known beforehand.
        """
        if not {"layout", "propensity"} <= set(self.table.column_names):
            return []
        names = [
            n for n in ("layout", "propensity", "allowed_layouts") if n in self.table.schema.names
        ]
        pages = self.table.select(names).filter(self.first)
        weights = np.nan_to_num(1 / pages["propensity"].to_numpy())
        layouts = pc.mode(
            pc.dictionary_encode(pages["layout"].combine_chunks()).indices, _LEVELS_TESTED
        )
        codes, surpluses = codes_of(pages["layout"]), []
        for code in layouts.field("mode").to_pylist():
            shown = codes == code
            allowed = (weights > 0) & _allowing(pages, pages["layout"][shown.argmax()].as_py())
            weight = weights * shown
            # Propensities that are too low throughout are a different fault.
            surpluses.append(weight / max(weight.sum() / max(allowed.sum(), 1), 1) - allowed)
        return surpluses


@dataclass
class _Feature:
    rows: _Rows
    name: str
    kind: Kind

    @cached_property
    def values(self) -> pa.Array:
        values = self.rows.table[self.name].combine_chunks()
        if self.kind == "list":
            return pc.binary_join(values, "\0")
        if self.kind == "vector":
            return pc.binary_join(pc.list_slice(values, 0, 4).cast(pa.list_(pa.string())), ",")
        return values

    @cached_property
    def coded(self) -> pa.DictionaryArray:
        return self.values.dictionary_encode()

    @cached_property
    def codes(self) -> Array:
        return codes_of(self.coded)

    @cached_property
    def levels(self) -> list[str]:
        """The units within which it never varies."""
        same = self.codes[1:] == self.codes[:-1]
        constant = [n for n, begins in self.rows.levels.items() if (same | begins[1:]).all()]
        return ["row", *constant]

    @cached_property
    def marks(self) -> list[Array]:
        """Each way in which the column can be read as set."""
        filled = self.codes >= 0
        if self.kind == "number":
            numbers = self.values.to_numpy(zero_copy_only=False)
            # Below zero there may be a stand-in for "none", or half of an honest score.
            below = numbers[numbers < 0]
            is_set = filled & (numbers != 0) if len(below) and np.ptp(below) else numbers > 0
            marks = [filled, is_set, filled & (numbers != 0), numbers == 0]
        elif self.kind == "date":
            marks = [filled]
        else:
            words = pc.utf8_lower(self.coded.dictionary)
            unset = pc.is_in(words, pa.array(_UNSET_WORDS)).to_numpy(zero_copy_only=False)
            marks = [filled, ~np.append(unset, True)[self.codes]]
        distinct = {np.count_nonzero(mark): mark for mark in marks[:3]}
        return [mark for mark in [*distinct.values(), *marks[3:]] if mark.any() and not mark.all()]


def _judge(feature: _Feature, outcomes: dict[str, bool]) -> LeftOut | None:
    if feature.codes.min() == feature.codes.max():
        return LeftOut("constant", "it never varies")
    for outcome, rewarded in outcomes.items():
        for level in feature.levels:
            at, happened = feature.rows.outcome(outcome, level)
            for mark in feature.marks:
                if pattern := _tie(mark[at], happened, rewarded):
                    return LeftOut("disguise", pattern.format(outcome=repr(outcome)))
    if _is_id(feature):
        return LeftOut("id", "no value occurs on two pages")
    if "page" in feature.levels and _follows_layout(feature):
        return LeftOut("disguise", "the layout, which was drawn at random, changes it")
    return None


def _tie(marked: Array, happened: Array, rewarded: bool) -> str | None:
    """How a mark is bound to an outcome, beyond chance and nearly without exception."""
    total = len(marked)
    marks, hits, both = (int(np.count_nonzero(x)) for x in (marked, happened, marked & happened))
    if not (0 < marks < total and 0 < hits < total):
        return None
    misses_unmarked = 1 - (hits - both) / (total - marks)
    if marks - both <= _EXCEPTIONS * marks * misses_unmarked and _rare(
        marks - both, marks, hits / total
    ):
        return "it is set only with {outcome}"
    # A gate that most rows pass, such as being in stock, is honest; so is one on another outcome.
    quiet_unmarked = 1 - (marks - both) / (total - hits)
    if (
        rewarded
        and quiet_unmarked >= 0.25
        and hits - both <= _EXCEPTIONS / 3 * hits * quiet_unmarked
        and _rare(hits - both, hits, marks / total)
    ):
        return "it is always set with {outcome}"
    return None


def _rare(exceptions: int, trials: int, rate: float) -> bool:
    return bool(bdtr(exceptions, trials, 1 - rate) < _CHANCE)


def _is_id(feature: _Feature) -> bool:
    codes, table = feature.codes, feature.rows.table
    if feature.kind == "number":
        offsets = feature.values.to_numpy(zero_copy_only=False) - table["_row"].to_numpy()
        return len(codes) >= _IDS_NEEDED and bool((offsets == offsets[0]).all())
    if feature.kind != "category":
        return False
    codes = codes[feature.rows.first] if "page" in feature.levels else codes
    return bool(_IDS_NEEDED <= np.count_nonzero(codes >= 0) == codes.max() + 1)


def _follows_layout(feature: _Feature) -> bool:
    for group in _groups(feature) if feature.rows.layout_surpluses else ():
        for surplus in feature.rows.layout_surpluses:
            inside = surplus[group]
            if inside.sum() > _Z * np.sqrt(inside @ inside):
                return True
    return False


def _groups(feature: _Feature) -> Iterator[Array]:
    """Sets of pages that a feature picks out."""
    first = feature.rows.first
    for mark in feature.marks:
        yield from (mark[first], ~mark[first])
    if feature.kind == "number":
        numbers = feature.values.to_numpy(zero_copy_only=False)[first]
        middle = np.nanmedian(numbers)
        yield from (numbers > middle, numbers <= middle)
    elif feature.kind == "category":
        codes = feature.codes[first]
        for code in np.argsort(-np.bincount(codes + 1))[:_LEVELS_TESTED]:
            yield codes == code - 1


def _allowing(pages: pa.Table, layout: str) -> Array:
    if "allowed_layouts" not in pages.column_names:
        return np.ones(len(pages), bool)
    lists = pages["allowed_layouts"].combine_chunks()
    allowed: Array = lists.is_null().to_numpy(zero_copy_only=False)
    allowed[lists.value_parent_indices().filter(pc.equal(lists.flatten(), layout))] = True
    return allowed
