"""Every feature of a simulated shop against pandas group-bys."""

import pytest

import planogram
from benchmarks import pandas_features
from planogram.rerank.dataset import build_dataset


@pytest.mark.parametrize("shard_rows", [100_000, 3_000])
def test_features_match_in_one_shard_or_many(shard_rows, monkeypatch):
    monkeypatch.setattr("planogram.features.columns.SHARD_ROWS", shard_rows)
    table = planogram.simulate(300, seed=3, settings={"items": 80, "visits": 3})
    log = planogram.read_log(table)
    data = build_dataset(log, {"click": 1.0})
    assert len(data.shards) == -(-len(table) // shard_rows)
    theirs = pandas_features.build(table.to_pandas(), data.schema)
    assert pandas_features.largest_gap(theirs, log, data) < 1e-4
