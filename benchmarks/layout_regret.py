"""Regret and training time of the layout methods, beside d3rlpy and LightGBM.

python -m benchmarks.layout_regret [regret|thin|speed]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

import planogram
from benchmarks import peers
from benchmarks.layout_policies import LOGGERS, TEST_FAMILIES, cached
from benchmarks.markdown import print_table
from planogram.bundle.layout_policy import LayoutPolicy
from planogram.bundle.layout_scorers import GRAPH
from planogram.layout import dqn
from planogram.layout.train import find_method, fit_layout, training_steps
from planogram.simulation.layout_shop import LayoutShop, played_by
from planogram.training.export import to_onnx
from planogram.training.run import Run

SESSIONS, ROLLOUTS, PEER_STEPS = 50_000, 1_000, 5_000
# Batch, learning rate and reward scale: d3rlpy's defaults did best of five tries on a tuning shop.
PEER_SETTINGS = (32, 6.25e-5, 0.5)
SHOPS = [(family, 100 + number, LOGGERS[number % 3]) for number, family in enumerate(TEST_FAMILIES)]
COLUMNS = {
    "auto": "auto",
    "dqn": "dqn",
    "blr": "blr",
    "fqi": "LightGBM FQI (`fqi`)",
    "d3rlpy dqn": "d3rlpy DoubleDQN",
    "d3rlpy cql": "d3rlpy CQL",
}


def train_d3rlpy(log, steps, algorithm, settings=PEER_SETTINGS):
    """The peer's network as a policy of ours, on `dqn`'s state, and the seconds its steps took."""
    python = peers.environment("d3rlpy", ["d3rlpy==2.8.1", "torch==2.13.0"])
    state = steps.paper_state()
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "transitions.npz"), Path(folder, "weights.npz")
        ends = {"ended": ~steps.goes_on & ~steps.is_cut_off, "cut_off": steps.is_cut_off}
        np.savez(source, state=state, layout=steps.layout, reward=steps.reward, **ends)
        script = Path(__file__).with_name("layout_d3rlpy.py")
        seconds = peers.run(python, script, source, target, algorithm, PEER_STEPS, *settings)[
            "seconds"
        ]
        network = dqn.QNetwork(state.shape[1], len(steps.allowed), dqn.DqnSettings())
        for parameter, saved in zip(network.parameters(), np.load(target).values(), strict=True):
            parameter.data = torch.from_numpy(saved)
    example = {"state": torch.tensor(state[:2]), "allowed": torch.tensor(steps.allowed.T[:2])}
    shell = fit_layout(log, steps, "random", find_method("random").settings(), Run())
    manifest = replace(shell.manifest, details=shell.manifest.details | {"scorer": "network"})
    return LayoutPolicy(manifest, {GRAPH: to_onnx(network, example, ["values"])}), seconds


def regrets():
    rows = []
    for family, seed, logger in SHOPS:
        shop, read = LayoutShop(family, seed), {}

        def measure(method, shop=shop, logger=logger, read=read):
            if not read:
                read["log"] = planogram.read_log(shop.log(SESSIONS, logger))
                read["steps"] = training_steps(read["log"], None)
            if method.startswith("d3rlpy"):
                policy, _ = train_d3rlpy(read["log"], read["steps"], method.split()[1])
            else:
                settings = find_method(method).settings()
                policy = fit_layout(read["log"], read["steps"], method, settings, Run())
            return shop.regret(played_by(policy), logger, ROLLOUTS)

        found = [cached(("regret", family, seed, logger, m), measure, m) for m in COLUMNS]
        rows.append((f"{family} {seed}", logger, *found))
    means = np.mean([row[2:] for row in rows], axis=0)
    cells = [(*row[:2], *(f"{x:.2f}" for x in row[2:])) for row in (*rows, ("Mean", "", *means))]
    print_table(["Shop", "Logger", *COLUMNS.values()], cells)


def thin_logs():
    def measure(family, seed, logger):
        shop = LayoutShop(family, seed)
        policy = planogram.train_layout(shop.log(500, logger))
        value, logged = shop.value(played_by(policy), ROLLOUTS), shop.value(logger)
        return [(shop.optimum - value) / (shop.optimum - logged), value / logged - 1]

    rows = []
    for logger in LOGGERS:
        shops = [(family, seed, logger) for family in TEST_FAMILIES for seed in (200, 201)]
        regret, lift = np.array([cached(("thin", *shop), measure, *shop) for shop in shops]).T
        figures = f"{regret.mean():.2f}", f"{lift.mean():+.1%}", f"{lift.min():+.1%}"
        rows.append((logger, len(shops), *figures, int((lift < -0.01).sum())))
    print_table(["Logger", "Logs", "Mean regret", "Mean lift", "Worst", "Lost over 1%"], rows)


def speed():
    family, seed, logger = SHOPS[-1]
    shop = LayoutShop(family, seed)
    table = shop.log(SESSIONS, logger)
    began = time.perf_counter()
    auto = planogram.train_layout(table)
    whole = time.perf_counter() - began
    log = planogram.read_log(table)
    steps = training_steps(log, None)
    peer, theirs = train_d3rlpy(log, steps, "dqn", settings=(256, *PEER_SETTINGS[1:]))
    times = []  # of each 250 steps, so that neither side counts building its data
    run = Run(callback=lambda metrics: times.append((metrics["step"], time.perf_counter())))
    own = fit_layout(log, steps, "dqn", dqn.DqnSettings(steps=PEER_STEPS), run)
    rate = (times[-1][0] - times[0][0]) / (times[-1][1] - times[0][1])
    rows = [
        ("`auto`, from the table to the policy", f"{whole:.1f}", "", auto),
        ("`dqn`, 5,000 steps", f"{PEER_STEPS / rate:.1f}", f"{rate:,.0f}", own),
        ("d3rlpy DoubleDQN, 5,000 steps", f"{theirs:.1f}", f"{PEER_STEPS / theirs:,.0f}", peer),
    ]
    cells = [(*row, f"{shop.regret(played_by(p), logger, ROLLOUTS):.2f}") for *row, p in rows]
    print_table([f"{len(table):,} pages", "Seconds", "Steps a second", "Regret"], cells)


def main(names=()):
    studies = {"regret": regrets, "thin": thin_logs, "speed": speed}
    for name in names or studies:
        studies[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
