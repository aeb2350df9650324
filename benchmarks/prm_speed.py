"""Rows a second in training: PRM beside allRank's transformer, and PISDR beside plain matmul.

python -m benchmarks.prm_speed [SESSIONS]
"""

import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import planogram
from benchmarks import peers
from benchmarks.markdown import print_table
from planogram.arrays import group_of
from planogram.features.tables import TreeTable
from planogram.rerank.click_model import ClickModel
from planogram.rerank.dataset import build_dataset
from planogram.rerank.list_losses import rewarded_pages, softmax_loss
from planogram.rerank.neural import BFLOAT16_WIDTH, NeuralSettings, Trainer, click_loss
from planogram.rerank.pisdr import Pisdr, PisdrSettings
from planogram.rerank.prm import Prm
from planogram.rerank.task import Task
from planogram.threads import usable_cores
from planogram.training.devices import has_bfloat16
from planogram.training.run import Run

BATCH_ROWS = 4096  # the default from 600,000 rows up
ROUNDS = 3  # the two sides take turns, since a machine's speed drifts
SIZES = [{}, {"width": 128, "layers": 2, "heads": 4}]
PAPER_SIZE = {"width": 512, "layers": 2, "heads": 8}


def make_task(sessions, ragged):
    """Pages of 12 items, or of 4 to 60 with a long tail, as search results have."""
    if ragged:
        log = planogram.simulate(sessions, settings={"page_size": 60}).to_pandas()
        page = log.groupby(["session_id", "page_id"]).ngroup().to_numpy()
        sizes = np.random.default_rng(0).lognormal(np.log(10), 0.7, page.max() + 1).clip(4)
        log = log[log["position"] <= sizes[page]]
    else:
        log = planogram.simulate(sessions)
    return Task(build_dataset(planogram.read_log(log), {"click": 1.0}), Run(), np.zeros(0))


def rows_a_second(trainer, model, loss, epochs=1.0):
    """The real training loop, batch assembly included, without validation. The better of two."""
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        trainer.fit(model, "timed", loss, epochs=epochs, early_stopping=False)
        seconds.append(time.perf_counter() - began)
    return epochs * trainer.task.data.training_rows / min(seconds)


def allrank_rows_a_second(task, trainer):
    """On the same rows and features, with as many pages a batch on average."""
    torch_version = torch.__version__.partition("+")[0]
    requirements = [
        "--no-compile",
        f"torch=={torch_version}",
        "attrs",
        "scikit-learn",
        "tensorboardX",
    ]
    python = peers.environment("allrank", requirements, ["--no-deps", "allrank==1.4.3"])
    (shard,), settings = task.data.shards, trainer.settings
    features = np.nan_to_num(TreeTable(task.data.schema)(shard.encoded, shard.training))
    pages_per_batch = round(len(shard.training) / trainer.feeder.steps_per_epoch)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(
            file.name,
            features=(features - features.mean(0)) / (features.std(0) + 1e-6),
            click=shard.labels.reward[shard.rows_of(shard.training)],
            page=group_of(shard.encoded.sizes[shard.training]),
        )
        shape = settings.width, settings.layers, settings.heads
        script = Path(__file__).with_name("prm_speed_allrank.py")
        return peers.run(python, script, file.name, *shape, pages_per_batch, usable_cores())


def prm_speeds(task, settings):
    """Rows a second: allRank's, the transformer stage's, and both stages' as shipped."""
    trainer = Trainer(task, settings)
    clicks = ClickModel(trainer.encoder(), settings.width)
    pretraining, prm = rows_a_second(trainer, clicks, clicks.loss), Prm(clicks, settings)

    def loss(example):
        return softmax_loss(prm(example.batch), example)

    ours, skipping = rows_a_second(trainer, prm, loss), Trainer(rewarded_pages(task), settings)
    kept = skipping.task.data.training_rows / task.data.training_rows
    as_shipped = 1 / (1 / pretraining + kept / rows_a_second(skipping, prm, loss))
    return allrank_rows_a_second(task, trainer), ours, as_shipped


def prm_row(pages, task, size):
    settings = NeuralSettings(**size, batch_rows=BATCH_ROWS)
    theirs, *ours = np.median([prm_speeds(task, settings) for _ in range(ROUNDS)], axis=0)
    speeds, ratios = (f"{theirs:,.0f}", f"{ours[0]:,.0f}"), (f"{x / theirs:.1f}x" for x in ours)
    return pages, f"{settings.width}, {settings.layers}", *speeds, *ratios


def matmul_flops(dtype, size=2048):
    matrix, seconds = torch.randn(size, size, dtype=dtype), []
    for _ in range(5):
        began = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - began)
    return 2 * size**3 / min(seconds)


def pisdr_row(task, size, steps):
    settings = PisdrSettings(**size, batch_rows=BATCH_ROWS)
    trainer = Trainer(task, settings, settings.reach, with_clicks=True)
    network = Pisdr(trainer.encoder(), settings)

    def loss(example):
        return click_loss(network.views(example.batch).expected[..., 0], example)

    speed = rows_a_second(trainer, network, loss, steps / trainer.feeder.steps_per_epoch)
    examples = list(islice(trainer.feeder.batches(0), 2))
    with FlopCounterMode(display=False) as counter:
        sum(map(loss, examples)).backward()
    flops = speed * counter.get_total_flops() / sum(float(e.known.sum()) for e in examples)
    in_bfloat16 = settings.width >= BFLOAT16_WIDTH and has_bfloat16(trainer.device)
    precision = "bfloat16" if in_bfloat16 else "float32"
    peak = matmul_flops(getattr(torch, precision))
    rates = f"{speed:,.0f}", f"{flops / 1e9:.0f}", f"{peak / 1e9:.0f}", f"{flops / peak:.0%}"
    return f"{settings.width}, {settings.layers}", precision, *rates


def main(sessions=3_000):
    tasks = {"12 items": make_task(sessions, False), "4 to 60 items": make_task(sessions, True)}
    print({pages: task.data.training_rows for pages, task in tasks.items()}, "rows\n")
    print_table(
        ["Pages", "Width, layers", "allRank", "`prm`", "Ratio", "Both stages, as shipped"],
        [prm_row(pages, task, size) for size in SIZES for pages, task in tasks.items()],
    )
    print_table(
        [
            "Width, layers",
            "Precision",
            "`pisdr` rows a second",
            "GFLOP/s",
            "Matmul GFLOP/s",
            "Share",
        ],
        [
            pisdr_row(tasks["12 items"], size, steps)
            for size, steps in zip([*SIZES, PAPER_SIZE], (16, 6, 3), strict=True)
        ],
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
