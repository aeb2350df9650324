import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
from torch.distributed import TCPStore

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


def test_restarted_workers_do_not_call_the_dead():
    """torchrun's store outlives them, with their addresses in it."""
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    environment = os.environ | {
        "TORCHELASTIC_RUN_ID": "job",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def work(rank, is_late):
        program = (
            f"import time, torch, planogram.team as t; time.sleep({is_late}); "
            f"print(t.join_team().gather({rank})); torch.distributed.destroy_process_group()"
        )
        command, own = [sys.executable, "-c", program], environment | {"RANK": str(rank)}
        return subprocess.check_output(command, env=own, text=True, timeout=90).splitlines()[-1]

    with ThreadPoolExecutor(2) as workers:
        for lateness in [(0, 0), (0, 1), (1, 0)]:
            assert list(workers.map(work, (0, 1), lateness)) == ["[0, 1]"] * 2
