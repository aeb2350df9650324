"""Re-rankers on simulated shops, judged by the truth.

    python -m benchmarks.rerank_shops STUDY [--sessions 20000] [--seeds 101 102 103] [--method NAME]

transformer  PISDR with and without its page-level transformer
critic       PISDR with and without its critic, where some items win a click and end the visit
traits       the default beside handmade LambdaMART, on each trait of real logs
oracle       the default's share of the Bayesian oracle's gain, with and without randomized pages

Each seed draws another shop, other shoppers and another training run. Models train on the earlier
80% of sessions and are judged on the rest.
"""

import argparse
from datetime import timedelta

import numpy as np
import pyarrow as pa

import planogram
from benchmarks import handmade
from benchmarks.markdown import print_table
from planogram.evaluation.intervals import lift_interval
from planogram.simulation.shop import OPENING_DAY, Shop

TRAITS = ("strong_upstream", "repeated_lists", "unseen_items", "stale_items", "returning_users")
ORACLE_SHOPS = (("default", 0.05), ("blind_upstream", 0.0), ("informed_upstream", 0.0))


def draw(given, preset, seed, **settings):
    shop = Shop(preset, seed=seed, settings=settings)
    return shop, *shop.play(given.sessions, seed=seed).split(0.2)


def fit(given, train, seed, method, **settings):
    chosen = {**dict(pair.split("=", 1) for pair in given.set), **settings}
    return planogram.train_reranker(
        train.log, method=given.method or method, seed=seed, settings=chosen
    )


def predict(model, test):
    return model.predict(test.log)["predicted_score"].to_numpy()


def ndcg(test, scores):
    table = test.log.select(["page_id", "click"]).append_column("score", pa.array(scores))
    return planogram.ranking_metrics(table, score="score", k=5)["ndcg@5"]


def with_mean(rows, formats):
    """Rows of a seed and its figures, formatted, and then their mean."""
    rows = [*rows, ["**Mean**", *np.mean([row[1:] for row in rows], axis=0)]]
    return [[name, *map(format, figures, formats)] for name, *figures in rows]


def transformer(given):
    rows = []
    for seed in given.seeds:
        _, train, test = draw(given, "default", seed)
        models = (fit(given, train, seed, "pisdr", page_transformer=on) for on in (True, False))
        scores = [predict(model, test) for model in models]
        rows.append([seed, *map(test.lift, scores), *(ndcg(test, each) for each in scores)])
    header = ["Seed", "True lift, PISDR", "Without the page transformer", "NDCG@5", "Without"]
    print_table(header, with_mean(rows, ["+.2%"] * 2 + [".4f"] * 2))


def critic(given):
    rows, played = [], []
    for seed in given.seeds:
        shop, train, _ = draw(given, "bait", seed)
        models = fit(given, train, seed, "pisdr"), fit(given, train, seed, "pisdr", critic_weight=0)
        later = OPENING_DAY + timedelta(days=shop.settings.days)
        rewards = [
            shop.play(given.played, ranker, seed=seed + 10**6, start=later).session_rewards()
            for ranker in (*(model.predict for model in models), "logger")
        ]
        rows.append([seed, *np.mean(rewards, axis=1)])
        played.append(rewards)
    header = ["Seed", "True clicks a session, PISDR", "Without the critic", "Logger"]
    print_table(header, with_mean(rows, [".3f"] * 3))
    with_critic, without, _ = np.concatenate(played, axis=1)
    print(f"The critic's gain on these models: {lift_interval(with_critic, without).as_percent()}")


def traits(given):
    rows = []
    for preset in given.presets or TRAITS:
        figures = []
        for seed in given.seeds:
            _, train, test = draw(given, preset, seed)
            scores = [predict(fit(given, train, seed, "auto"), test)]
            scores += [
                handmade.train_and_score(train.log, test.log, seed, on) for on in (False, True)
            ]
            lifts = map(test.lift, [*scores, test.oracle_scores()])
            figures.append([*lifts, *(ndcg(test, each) for each in scores)])
        rows.append([preset, *map(format, np.mean(figures, axis=0), ["+.1%"] * 4 + [".4f"] * 3)])
    peers = ["Handmade", "Handmade, debiased"]
    name = given.method or "auto"
    print_table(["Shop", f"True lift, {name}", *peers, "Oracle", f"NDCG@5, {name}", *peers], rows)


def oracle(given):
    rows = []
    for preset, randomized in ORACLE_SHOPS:
        if given.presets and preset not in given.presets:
            continue
        lifts = []
        for seed in given.seeds:
            _, train, test = draw(given, preset, seed, randomized=randomized)
            scores = predict(fit(given, train, seed, "auto"), test), test.oracle_scores()
            lifts.append(list(map(test.lift, scores)))
        ours, best = np.mean(lifts, axis=0)
        each = ", ".join(f"{lift:+.1%}" for lift, _ in lifts)
        rows.append([preset, f"{randomized:.0%}", each, f"{best:+.1%}", f"{ours / best:.0%}"])
    print_table(["Shop", "Randomized", "True lift by seed", "Oracle", "Share of its gain"], rows)


def main():
    studies = {study.__name__: study for study in (transformer, critic, traits, oracle)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--sessions", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--played", type=int, default=4_000, help="sessions, for critic")
    parser.add_argument("--presets", nargs="+", help="only these shops, for traits and oracle")
    parser.add_argument("--method", help="in place of the study's own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    studies[given.study](given)


if __name__ == "__main__":
    main()
