"""Two torchrun nodes on this machine beside one process, and again with a worker killed.

python -m benchmarks.cluster [SESSIONS]
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import planogram
from benchmarks.markdown import print_table
from benchmarks.processes import measure
from planogram.simulation.shop import Shop


def launch(*arguments) -> list[subprocess.Popen]:
    """Start `planogram ARGUMENTS` on two nodes of one worker each."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"),
        *("--max-restarts=3", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"),
        *("--local-addr=127.0.0.1", "-m", "planogram", *map(str, arguments)),
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return [subprocess.Popen(torchrun, env=environment, stdout=sys.stderr) for _ in range(2)]


def finish(nodes: list[subprocess.Popen]) -> None:
    try:
        if any(node.wait(timeout=900) for node in nodes):
            raise RuntimeError("A node failed.")
    finally:
        for node in nodes:
            node.terminate()


def kill_a_worker(node: subprocess.Popen, once_there_is: Path) -> None:
    while not any(once_there_is.glob("*/pisdr.safetensors")):
        if node.poll() is not None:
            raise RuntimeError("Training ended before its first checkpoint.")
        time.sleep(0.1)
    worker = Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text().split()[0]
    os.kill(int(worker), signal.SIGKILL)


def main() -> None:
    train, test = Shop(seed=101).play(int(sys.argv[1]) if sys.argv[1:] else 4_000).split(0.3)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(train.log, folder / "train.parquet")
        pq.write_table(test.log, folder / "test.parquet")
        command = ["train", "rerank", folder / "train.parquet", "--method=pisdr", "--set=epochs=3"]
        for seed in range(3):
            measure(*command, "--seed", seed, "-o", folder / f"One process, seed {seed}")
        finish(launch(*command, "-o", folder / "Two nodes"))
        nodes = launch(*command, "-o", folder / "Two nodes, one killed")
        kill_a_worker(nodes[1], folder / "Two nodes, one killed.checkpoints")
        finish(nodes)
        shared = folder / "predicted.parquet"
        finish(launch("predict", folder / "Two nodes", folder / "test.parquet", "-o", shared))

        tables = {
            model.name: planogram.load(model).predict(test.log)
            for model in sorted(path for path in folder.iterdir() if path.is_dir())
        }
        tables["Two nodes, predicted on two"] = pq.read_table(shared)
    scores = {name: table["predicted_score"].to_numpy() for name, table in tables.items()}
    print_table(
        ["Model", "True lift", "Largest difference from two nodes' scores"],
        [
            (name, f"{test.lift(each):+.2%}", f"{np.abs(each - scores['Two nodes']).max():.1e}")
            for name, each in scores.items()
        ],
    )


if __name__ == "__main__":
    main()
