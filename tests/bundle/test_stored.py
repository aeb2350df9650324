"""What a released version wrote still opens, and means the same.

`stored/1` has two bundles of format version 1, the decision log of a server that ran them, and what
`predict` made of that log. Never write these again: a new format gets a folder of its own.
"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import planogram


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name
)
def test_stored_models_give_the_same_predictions_on_a_stored_decision_log(folder):
    expected, log = pq.read_table(folder / "predicted.parquet"), folder / "decisions"
    ranked = planogram.load(folder / "reranker").predict(log)
    chosen = planogram.load(folder / "policy").predict(log)
    for name in ("session_id", "item_id", "click"):
        assert ranked[name].to_pylist() == expected[name].to_pylist()
    np.testing.assert_allclose(ranked["predicted_score"], expected["predicted_score"], atol=1e-5)
    assert chosen["predicted_layout"].to_pylist() == expected["predicted_layout"].to_pylist()
