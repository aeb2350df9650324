"""Re-rankers on an outside simulator: SARDINE's re-ranking environment with boredom.

    python -m benchmarks.rerank_sardine [--sessions 5000] [--seeds 1 2 3] [--methods A B]

Every page holds the same ten items. The upstream ranker sorts them by their click rates in a pilot
of random orders, and the logger shuffles a share of its pages. The log has ids, slots and clicks,
and each item's main topic. Models then play new users, and the return is clicks per episode.
"""

import argparse
from datetime import UTC, datetime, timedelta

import gymnasium
import numpy as np
import pyarrow as pa
import sardine  # noqa: F401  (registers its environments)

import planogram
from benchmarks.markdown import print_table
from planogram.evaluation.intervals import mean_interval

ENVIRONMENT = "sardine/SlateRerank-Bored-v0"
ITEMS = 10
PILOT_SESSIONS = 300
PLAYED_SESSIONS = 1_500


def play(sessions, traffic, upstream, ranker):
    """Run episodes side by side. Returns their log, and each one's expected clicks.

    `ranker` takes the log so far, which ends with the waiting pages in `upstream` order, and
    returns each page's order as places in that list, and whether it was drawn at random.
    """
    users = [gymnasium.make(ENVIRONMENT).unwrapped for _ in range(sessions)]
    for number, user in enumerate(users):
        user.reset(seed=traffic * 10**6 + number)
    session = np.arange(sessions).repeat(ITEMS)
    opening = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=30 * traffic)
    pages, returns, over = [], np.zeros(sessions), False
    while not over:
        waiting = pa.table(
            {
                "session_id": session + traffic * 10**6,
                "page_id": np.full(len(session), len(pages)),
                "timestamp": pa.array(
                    int(opening.timestamp()) + 120 * session + 30 * len(pages), pa.timestamp("s")
                ),
                "item_id": np.tile(upstream, sessions),
                "topic": np.tile([f"topic-{t}" for t in users[0].item_comp[upstream]], sessions),
                "initial_position": np.tile(np.arange(ITEMS), sessions),
            }
        )
        orders, randomized = ranker(pa.concat_tables([*pages, waiting], promote_options="default"))
        clicks = np.zeros((sessions, ITEMS), int)
        for number, (user, order) in enumerate(zip(users, orders, strict=True)):
            _, _, over, _, info = user.step(upstream[order])
            clicks[number, order] = info["clicks"]
            returns[number] += user.alpha * info["relevances"] @ user.propensities
        answers = {
            "position": orders.argsort(axis=1).ravel(),
            "randomized": randomized.repeat(ITEMS),
            "click": clicks.ravel(),
        }
        pages.append(pa.table({**dict(zip(waiting.column_names, waiting, strict=True)), **answers}))
    return pa.concat_tables(pages), returns


def logger(sessions, share, rng):
    def ranker(_log):
        randomized = rng.random(sessions) < share
        noise = rng.random((sessions, ITEMS)) * randomized[:, None]
        return noise.argsort(axis=1, kind="stable"), randomized

    return ranker


def played_by(model, sessions):
    def ranker(log):
        slots = model.predict(log)["predicted_position"].to_numpy()[-sessions * ITEMS :]
        return slots.reshape(sessions, ITEMS).argsort(axis=1), np.zeros(sessions, bool)

    return ranker


def one_seed(given, seed):
    rng, traffic = np.random.default_rng(seed), 3 * seed
    pilot, _ = play(PILOT_SESSIONS, traffic, np.arange(ITEMS), logger(PILOT_SESSIONS, 1, rng))
    upstream = (-pilot["click"].to_numpy().reshape(-1, ITEMS).mean(axis=0)).argsort()
    log, _ = play(
        given.sessions, traffic + 1, upstream, logger(given.sessions, given.randomized, rng)
    )
    rankers = {"logger": logger(given.played, given.randomized, rng)}
    for method in given.methods:
        model = planogram.train_reranker(log, method=method, seed=seed)
        rankers[method] = played_by(model, given.played)
    return {
        name: play(given.played, traffic + 2, upstream, each)[1] for name, each in rankers.items()
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sessions", type=int, default=5_000)
    parser.add_argument("--played", type=int, default=PLAYED_SESSIONS)
    parser.add_argument("--randomized", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--methods", nargs="+", default=["auto", "lambdamart"])
    given = parser.parse_args()
    runs = [one_seed(given, seed) for seed in given.seeds]
    rows = []
    for name in runs[0]:
        gap = mean_interval(np.concatenate([run[name] - run[given.methods[0]] for run in runs]))
        by_seed = ", ".join(f"{run[name].mean():.2f}" for run in runs)
        rows.append([name, by_seed, f"{gap.estimate:+.2f} ({gap.low:+.2f} to {gap.high:+.2f})"])
    print_table(["Ranker", "Return by seed", f"Against {given.methods[0]}, same users"], rows)


if __name__ == "__main__":
    main()
