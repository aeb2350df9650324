import numpy as np
import pyarrow.parquet as pq

import planogram
from benchmarks.cluster import finish, launch


def test_two_nodes_make_one_model_from_all_of_the_log(tmp_path):
    log = planogram.simulate(200)
    pq.write_table(log, tmp_path / "log.parquet")
    brief = ("--set=epochs=1", "--holdout=0")
    finish(launch("train", "rerank", tmp_path / "log.parquet", "-o", tmp_path / "model", *brief))
    shared = planogram.load(tmp_path / "model")
    alone = planogram.train_reranker(log, method="lambdamart")
    np.testing.assert_array_equal(shared.memory.counters.keys, alone.memory.counters.keys)
    np.testing.assert_allclose(shared.memory.counters.sums, alone.memory.counters.sums, rtol=1e-6)
    assert shared.memory.pages.pages["key"].tolist() == alone.memory.pages.pages["key"].tolist()

    later = shared.read(planogram.simulate(30, seed=1))
    halves = [part for rank in range(2) for _, part in shared.predict_shards(later, (rank, 2))]
    assert len(halves) == 2
    np.testing.assert_allclose(
        later.attach(halves).read_all()["predicted_score"],
        shared.predict(later)["predicted_score"],
        atol=1e-6,
    )
