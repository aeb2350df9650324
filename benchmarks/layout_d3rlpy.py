"""Runs under d3rlpy's Python: trains on saved transitions, and saves the Q network's weights.

Usage: layout_d3rlpy.py TRANSITIONS.npz WEIGHTS.npz dqn|cql STEPS BATCH LEARNING_RATE SCALE
"""

import json
import sys
import time

import d3rlpy
import numpy as np

source, target, algorithm = sys.argv[1:4]
steps, batch, learning_rate, scale = map(float, sys.argv[4:])
data = np.load(source)
d3rlpy.seed(0)
dataset = d3rlpy.dataset.MDPDataset(
    data["state"],
    data["layout"],
    data["reward"] * scale / data["reward"].std(),
    terminals=data["ended"],
    timeouts=data["cut_off"],
)
shared = {
    "batch_size": int(batch),
    "learning_rate": learning_rate,
    "gamma": 0.9,
    "target_update_interval": 50,
    "encoder_factory": d3rlpy.models.VectorEncoderFactory([128, 128]),
}
if algorithm == "cql":
    config = d3rlpy.algos.DiscreteCQLConfig(alpha=0.02 * scale, **shared)
else:
    config = d3rlpy.algos.DoubleDQNConfig(**shared)
agent = config.create()
agent.build_with_dataset(dataset)
began = time.perf_counter()
agent.fit(
    dataset,
    n_steps=int(steps),
    n_steps_per_epoch=int(steps),
    show_progress=False,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
)
seconds = time.perf_counter() - began
np.savez(target, *(p.detach().numpy() for p in agent.impl.q_function[0].parameters()))
print(json.dumps({"seconds": seconds}))
