"""A log made ready for training: encoded shards, labels, and which sessions validate."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial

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
from planogram.threads import in_parallel

VALIDATION_SHARE = 0.12
MAX_VALIDATION_ROWS = 150_000
FOLDS = 8  # for item rates, where new pages will not come after the training log
_PROBE_ROWS = 30_000  # decide which columns are context, and how wide lists are
_CONTEXT_EVIDENCE = 200  # rows that are not the first of their page
_SCHEMA_PAGES = 25_000
_SCHEMA_SHARDS = 4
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
    remember: Callable[[], Memory]  # what a model carries on; all of a team call it together
    remembered_since: float | None
    fingerprints: list[Array]
    training_rows: int  # of the whole team


def build_dataset(
    log: Log, reward: Mapping[str, float], team: Team = ALONE, earlier: Schema | None = None
) -> Dataset:
    """Two passes: one counts each item's outcomes, the next encodes. A warm start has `earlier`."""
    validating = _validation_sessions(log)
    columns = earlier.columns if earlier else _choose_columns(log, reward)
    spans_time = earlier.facts.spans_time if earlier else log.spans_time

    def load(table: pa.Table) -> tuple[Pages, Counts]:
        pages = Pages.from_shard(table, columns).candidates()
        return pages, Counts.of_pages(pages, None if spans_time else _folds(pages, validating))

    scratch, shards, counts = Scratch(), [], []
    until_summed = Scratch()  # files of its own, which go when the counts do
    with progress("Reading", None) as advance:
        for pages, counted in in_parallel(load, _own_shards(log, columns, team), most=2):
            counts.append(counted.kept_in(until_summed))
            shards.append(Pages(scratch.keep(pages.pages), scratch.keep(pages.rows)))
            advance()
    if team.size > 1:
        if not all(team.gather(len(shards))):
            raise InputError(f"The log has too few users to share among {team.size} processes.")
        counts = [part.kept_in(until_summed) for part in team.exchange(counts)]
    with ThreadPoolExecutor(1) as meanwhile:
        building = meanwhile.submit(Counters.build, counts, scratch, "f4")  # as a model saves them
        schema = _fit_schema(log, columns, _sample(shards, team), reward, validating)
    counters = building.result()
    del counts, counted, until_summed
    if earlier:
        vocabularies = ("item_vocabulary", "context_vocabulary")
        schema = replace(earlier, **{name: getattr(schema, name) for name in vocabularies})

    end_time, ready = end_seconds(log), []
    read = partial(_as_of, counters) if spans_time else partial(_out_of_fold, counters, validating)
    with progress("Building features", len(shards)) as advance:
        for pages in map(replace, shards):  # a copy, whose cached indexes then go with it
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
    since = None if log.has("user_id") else (end_time or sys.float_info.max) - SESSION_GAP_SECONDS
    remember = cache(partial(_memory, counters, shards, since, team))
    fingerprints = list(team.exchange(pages.fingerprints() for pages in shards))
    training_rows = sum(team.gather(sum(int(s.encoded.sizes[s.training].sum()) for s in ready)))
    return Dataset(schema, ready, remember, since, fingerprints, training_rows)


def _memory(counters: Counters, shards: list[Pages], since: float | None, team: Team) -> Memory:
    remembered = last_pages(shards, since)
    if team.size > 1:
        remembered = last_pages(team.gather(remembered), since)
    return Memory(counters.thinned(MAX_CELLS, MAX_ITEMS), remembered)


def _validation_sessions(log: Log) -> Array:
    """Hashes of the sessions that choose when to stop. A handful of sessions all train."""
    if log.n_sessions < 20:
        return np.zeros(0, "u8")
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / log.n_rows)
    return hashed(log.session_ids_aside(share, _VALIDATION_SEED).combine_chunks(), hash_id, "u8")


def _choose_columns(log: Log, reward: Mapping[str, float]) -> Columns:
    probe = next(log.shards(_PROBE_ROWS))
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


def _own_shards(log: Log, columns: Columns, team: Team) -> Iterator[pa.Table]:
    """Each member gets as many shards as the others, so that an epoch is the same for all."""
    n_shards = team.size * math.ceil(log.n_rows / columns.shard_rows / team.size)
    return log.shards(log.n_rows // n_shards + 1, part=(team.rank, team.size))


def _sample(shards: list[Pages], team: Team) -> Pages:
    """Some owners' pages, the same for all of a team. Each shard is a random set of owners."""
    first = shards[:_SCHEMA_SHARDS]
    owners = np.concatenate([shard.pages["owner"] for shard in first])
    last_owner = np.sort(owners)[min(_SCHEMA_PAGES // team.size, len(owners)) - 1]
    parts = [shard.take(np.flatnonzero(shard.pages["owner"] <= last_owner)) for shard in first]
    return Pages.concat(team.gather(Pages.concat(parts)))


def _fit_schema(
    log: Log, columns: Columns, sample: Pages, reward: Mapping[str, float], validating: Array
) -> Schema:
    """From the sample's training sessions."""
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
