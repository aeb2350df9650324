"""Runs under obp's Python: its five estimators on saved arrays, then with their intervals.

Usage: layout_obp.py ARRAYS.npz BOOTSTRAP_SAMPLES
"""

import json
import sys
import time

import numpy as np
from obp import ope

data, samples = np.load(sys.argv[1]), int(sys.argv[2])
inputs = {
    "reward": data["reward"],
    "action": data["action"],
    "pscore": data["propensity"],
    "action_dist": np.eye(data["q"].shape[1])[data["choice"]][:, :, None],
    "estimated_rewards_by_reg_model": data["q"][:, :, None],
}
estimators = {
    "replay": ope.ReplayMethod(),
    "ips": ope.InverseProbabilityWeighting(),
    "snips": ope.SelfNormalizedInverseProbabilityWeighting(),
    "dm": ope.DirectMethod(),
    "dr": ope.DoublyRobust(),
}
values = {name: float(e.estimate_policy_value(**inputs)) for name, e in estimators.items()}
began = time.perf_counter()
for estimator in estimators.values():
    estimator.estimate_interval(**inputs, n_bootstrap_samples=samples, random_state=0)
print(json.dumps({"values": values, "seconds": time.perf_counter() - began}))
