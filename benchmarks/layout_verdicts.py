"""How often the verdict on a layout policy is right, on shops whose truth is known.

python -m benchmarks.layout_verdicts
"""

import numpy as np

import planogram
from benchmarks.layout_policies import (
    LOGGERS,
    TEST_FAMILIES,
    cached,
    log_with_choices,
    ten_policies,
)
from benchmarks.markdown import print_table
from planogram.evaluation.layout.judge import LayoutJudge
from planogram.evaluation.layout.predictions import predicted_layouts
from planogram.layout.train import training_steps
from planogram.logs.sources import open_source
from planogram.simulation.layout_shop import LayoutShop

SHOPS = [(family, 310 + n, LOGGERS[n % 3]) for n, family in enumerate(TEST_FAMILIES * 2)]
SESSIONS = 50_000
PER_REQUEST = ("replay", "ips", "snips", "dm", "dr")
PER_SESSION = ("pdis", "weighted_pdis", "sequential_dr", "fqe")


def judge_ten(family, seed, logger):
    """What `evaluate` says of each policy's table, with the fits that they share made once."""
    shop = LayoutShop(family, seed)
    policies = ten_policies(shop, logger)
    table, predictions = log_with_choices(shop, logger, SESSIONS, policies)
    log = planogram.read_log(table)
    judge, origin = LayoutJudge(training_steps(log, None)), log.contents.source
    logged, pairs = shop.value(logger, 12_000), []
    for name, policy in policies.items():
        source = open_source(predictions[name], origin.format, origin.database, name)
        chosen = predicted_layouts(log, source, judge.steps.table["_row"].to_numpy())
        value = logged if name == "the logger" else shop.value(policy)
        pairs.append(judge.judge(chosen).to_dict() | {"policy": name, "truth": value / logged - 1})
    return pairs


def summary(pairs):
    truth = np.array([pair["truth"] for pair in pairs])
    verdict = np.array([pair["verdict"] for pair in pairs])
    low, high = (
        np.array([(pair["lift"] or {}).get(end, np.nan) for pair in pairs], float)
        for end in ("low", "high")
    )
    wrong = ((verdict == "better") & (truth <= 0)) | ((verdict == "worse") & (truth >= 0))
    return (
        len(pairs),
        f"{np.mean((low <= truth) & (truth <= high)):.0%}",
        f"{np.median(np.nan_to_num(high - low, nan=np.inf)):.3f}",
        f"{wrong.mean():.1%}",
        f"{np.sum(verdict[truth >= 0.2] == 'better')} of {np.sum(truth >= 0.2)}",
    )


def errors(pairs):
    """Each estimator's lift over the log's own figure, against the true lift per session."""
    truth = np.array([pair["truth"] for pair in pairs])
    lifts = {"headline": [(pair["lift"] or {}).get("estimate", np.nan) for pair in pairs]}
    for name in (*PER_REQUEST, *PER_SESSION):
        base = "logged_per_request" if name in PER_REQUEST else "logged_per_session"
        found = [pair["estimators"] for pair in pairs]
        lifts[f"`{name}`"] = [e[name]["estimate"] / e[base]["estimate"] - 1 for e in found]
    clear = np.abs(truth) >= 0.05
    for name, lift in lifts.items():
        error = np.abs(np.array(lift) - truth)
        wrong = np.sum((np.sign(lift) != np.sign(truth))[clear])
        spread = np.nanquantile(error, [0.5, 0.9, 1])
        yield name, *(f"{x:.3f}" for x in spread), f"{wrong} of {clear.sum()}"


def main():
    logs = {shop: cached(("verdicts", *shop, SESSIONS), judge_ten, *shop) for shop in SHOPS}
    groups = {"All": [pair for ten in logs.values() for pair in ten]}
    for logger in LOGGERS:
        groups[logger] = [pair for shop, ten in logs.items() if shop[2] == logger for pair in ten]
    header = [
        "Logger",
        "Pairs",
        "Holds the truth",
        "Median width",
        "Wrong way",
        "+20% called better",
    ]
    print_table(header, [(name, *summary(pairs)) for name, pairs in groups.items()])
    header = ["Estimator", "Median error", "90th percentile", "Worst", "Wrong sign"]
    print_table(header, errors(groups["All"]))


if __name__ == "__main__":
    main()
