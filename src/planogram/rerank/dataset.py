"""A log made ready for training: encoded shards, labels, and which sessions validate."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from planogram.arrays import Array, ranges
from planogram.bundle.reranker import end_seconds
from planogram.clock import SESSION_GAP_SECONDS
from planogram.errors import InputError
from planogram.features.cells import hash_id
from planogram.features.columns import Columns, hashed
from planogram.features.counters import LAST_TICK, Counters, Counts, Reading, horizon_of
from planogram.features.encoding import Encoded, encode_shard
from planogram.features.memory import MAX_CELLS, MAX_ITEMS, Memory, last_pages
from planogram.features.pages import Pages
from planogram.features.schema import Schema, with_item_id
from planogram.logs.disguise import usable_features
from planogram.logs.log import Log
from planogram.logs.options import Kind
from planogram.progress import progress
from planogram.rerank.labels import Labels
from planogram.scratch import Scratch
from planogram.team import ALONE, Team

VALIDATION_SHARE = 0.12
MAX_VALIDATION_ROWS = 150_000
FOLDS = 8  # for item rates, where new pages will not come after the training log
_PROBE_ROWS = 30_000  # decide which columns are context, and how wide lists are
_CONTEXT_EVIDENCE = 200  # rows that are not the first of their page
_SCHEMA_PAGES = 25_000
_VALIDATION_SEED = 7919  # unlike any seed that split the log before it came here


@dataclass(frozen=True)
class Shard:
    encoded: Encoded
    labels: Labels
    training: Array  # indexes of pages with a known label
    validation: Array
    owners: Array  # [page]

    def rows_of(self, pages: Array) -> Array:
        return ranges(self.encoded.offsets[pages], self.encoded.sizes[pages])


@dataclass(frozen=True)
class Dataset:
    """One team member's shards, and what all members share."""

    schema: Schema
    shards: list[Shard]
    memory: Memory
    remembered_since: float | None
    fingerprints: list[Array]
    training_rows: int  # of the whole team


def build_dataset(
    log: Log, reward: Mapping[str, float], team: Team = ALONE, earlier: Schema | None = None
) -> Dataset:
    """Two passes: one counts each item's outcomes, the next encodes. A warm start has `earlier`."""
    validating = _validation_sessions(log)
    columns, first = _first_shards(log, reward, earlier)
    schema = _fit_schema(log, columns, first, reward, validating)
    if earlier:
        vocabularies = ("item_vocabulary", "context_vocabulary")
        schema = replace(earlier, **{name: getattr(schema, name) for name in vocabularies})
    is_whole = sum(map(len, first)) == log.n_pages and team.size == 1
    everything = first if is_whole else _own_shards(log, columns, team)
    del first

    scratch, shards, counts = Scratch(), [], []
    with progress("Reading", None) as advance:
        for pages in everything:
            ticks = None if schema.facts.spans_time else _folds(pages, validating)
            counts.append(Counts.of_pages(pages, ticks).kept_in(scratch))
            shards.append(Pages(scratch.keep(pages.pages), scratch.keep(pages.rows)))
            advance()
    if team.size > 1:
        if not all(team.gather(len(shards))):
            raise InputError(f"The log has too few users to share among {team.size} processes.")
        counts = [part.kept_in(scratch) for part in team.exchange(counts)]
    counters = Counters.build(counts, scratch)
    del counts, everything

    end_time = end_seconds(log)
    since = None if log.has("user_id") else (end_time or sys.float_info.max) - SESSION_GAP_SECONDS
    remembered = last_pages(shards, since)
    if team.size > 1:
        remembered = last_pages(team.gather(remembered), since)
    fingerprints = list(team.exchange([pages.fingerprints() for pages in shards]))
    read = (
        partial(_as_of, counters)
        if schema.facts.spans_time
        else partial(_out_of_fold, counters, validating)
    )
    ready = []
    with progress("Building features", len(shards)) as advance:
        while shards:
            pages = shards.pop(0)
            labels = Labels.of(pages, schema, end_time).kept_in(scratch)
            is_labelled = np.bincount(pages.page_of_row, labels.known, len(pages)) > 0
            validates = np.isin(pages.pages["session"], validating)
            training, validation = (
                np.flatnonzero(is_labelled & part) for part in (~validates, validates)
            )
            encoded = encode_shard(pages, schema, read, scratch)
            ready.append(Shard(encoded, labels, training, validation, pages.pages["owner"].copy()))
            advance()

    if not any(team.gather(any(s.labels.reward[s.rows_of(s.training)].any() for s in ready))):
        raise InputError(
            f"No shown item in the training sessions has any {' or '.join(reward)}, so there is "
            "nothing to learn an order from. Give a longer log, or another --reward."
        )
    thinned = counters.thinned(MAX_CELLS, MAX_ITEMS)
    training_rows = sum(team.gather(sum(int(s.encoded.sizes[s.training].sum()) for s in ready)))
    return Dataset(schema, ready, Memory(thinned, remembered), since, fingerprints, training_rows)


def _validation_sessions(log: Log) -> Array:
    """Hashes of the sessions that choose when to stop. A handful of sessions all train."""
    if log.n_sessions < 20:
        return np.zeros(0, "u8")
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / log.n_rows)
    tables: Iterator[pa.Table] = log.split(test=share, seed=_VALIDATION_SEED)[1].shards()
    return np.concatenate([hashed(table["session_id"].unique(), hash_id, "u8") for table in tables])


def _first_shards(
    log: Log, reward: Mapping[str, float], earlier: Schema | None
) -> tuple[Columns, list[Pages]]:
    """The columns to read, and the first shards. Each shard is a random set of owners."""
    probe = next(log.shards(_PROBE_ROWS))
    columns = earlier.columns if earlier else _choose_columns(log, probe, reward)
    tables = [probe] if len(probe) == log.n_rows else islice(log.shards(columns.shard_rows), 2)
    return columns, [Pages.from_shard(table, columns).candidates() for table in tables]


def _choose_columns(log: Log, probe: pa.Table, reward: Mapping[str, float]) -> Columns:
    kinds: dict[str, Kind] = usable_features(log, reward)
    if log.has("layout"):
        kinds["layout"] = "category"
    outcomes = sorted(log.outcomes, key=lambda name: (name != "click", name not in reward, name))
    items = probe.filter(probe["item_id"].is_valid())
    # Context is read once for a page, so a column is context only if pages show it to be constant.
    of_items = set(log.side_tables["items"].column_names if "items" in log.side_tables else ())
    if np.count_nonzero(~items["_first"].to_numpy()) < min(_CONTEXT_EVIDENCE, len(items) / 3):
        of_items = set(kinds)
    return with_item_id(Columns.infer(items, kinds, outcomes, of_items - {"layout"}))


def _own_shards(log: Log, columns: Columns, team: Team) -> Iterator[Pages]:
    """Each member gets as many shards as the others, so that an epoch is the same for all."""
    n_shards = team.size * math.ceil(log.n_rows / columns.shard_rows / team.size)
    for table in log.shards(log.n_rows // n_shards + 1, part=(team.rank, team.size)):
        yield Pages.from_shard(table, columns).candidates()


def _fit_schema(
    log: Log, columns: Columns, shards: list[Pages], reward: Mapping[str, float], validating: Array
) -> Schema:
    """From the training sessions of some owners."""
    owners = np.concatenate([shard.pages["owner"] for shard in shards])
    last_owner = np.sort(owners)[min(_SCHEMA_PAGES, len(owners)) - 1]
    parts = [shard.take(np.flatnonzero(shard.pages["owner"] <= last_owner)) for shard in shards]
    sample = Pages.concat(parts)
    is_training = ~np.isin(sample.pages["session"], validating)
    training = sample.take(np.flatnonzero(is_training)) if is_training.any() else sample
    return Schema.fit(training, columns, reward, log.spans_time, len(sample) / log.n_pages)


def _folds(pages: Pages, validating: Array) -> Array:
    """An owner's pages share a fold. Validation has one of its own, which no page counts."""
    folds = (pages.pages["owner"] % FOLDS).astype("i8")
    return np.where(np.isin(pages.pages["session"], validating), FOLDS, folds)


def _as_of(counters: Counters, pages: Pages) -> Reading:
    return counters.at(pages.rows["item"], horizon_of(pages.pages["time"])[pages.page_of_row])


def _out_of_fold(counters: Counters, validating: Array, pages: Pages) -> Reading:
    items, fold = pages.rows["item"], _folds(pages, validating)[pages.page_of_row]
    every, before = counters.at(items, np.full(len(items), FOLDS)), counters.at(items, fold)
    through = counters.at(items, np.minimum(fold + 1, FOLDS))
    return Reading(every.sums - through.sums + before.sums, np.full(len(items), LAST_TICK))
