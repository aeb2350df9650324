"""PISDR's training speed and quality on whatever device is here, at our size and the paper's.

python -m benchmarks.devices                          on the GPU
CUDA_VISIBLE_DEVICES= python -m benchmarks.devices    on the same machine's CPU
"""

import sys
import time

import planogram
from benchmarks.markdown import print_table
from planogram.rerank.dataset import build_dataset
from planogram.rerank.pisdr import PisdrSettings
from planogram.rerank.train import fit_reranker
from planogram.simulation.shop import Shop
from planogram.training.devices import pick_device
from planogram.training.run import Run

PAPER = {"width": 512, "layers": 2, "heads": 8, "dropout": 0.1, "learning_rate": 1e-4}
SIZES = {
    "Default": {"batch_rows": 4096, "epochs": 3},
    "The paper's": {**PAPER, "batch_rows": 256 * 12, "epochs": 1},
    "The paper's, batches of 32,768 rows": {**PAPER, "batch_rows": 32_768, "epochs": 3},
}


def main() -> None:
    sessions = int(sys.argv[1]) if sys.argv[1:] else 20_000
    train, test = Shop(seed=101).play(sessions, seed=101).split(0.2)
    log = planogram.read_log(train.log)
    data = build_dataset(log, {"click": 1.0})

    def results():
        for name, size in SIZES.items():
            checks = []  # the time and step of each validation

            def hear(line, checks=checks):
                if line["stage"] == "pisdr":
                    checks.append((time.perf_counter(), line["step"]))

            model = fit_reranker(log, data, "pisdr", PisdrSettings(**size), Run(callback=hear))
            (began, first), (ended, last) = checks[0], checks[-1]
            rate = (last - first) * size["batch_rows"] / (ended - began)
            yield (
                pick_device().type,
                name,
                f"{rate:,.0f}",
                f"{test.lift(model.predict(test.log)):+.1%}",
            )

    print_table(["Device", "Size", "Rows a second", "True lift"], results())


if __name__ == "__main__":
    main()
