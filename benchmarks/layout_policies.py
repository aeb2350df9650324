"""What the layout studies share: their shops, ten policies for any shop, and a cache."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from planogram.simulation.layout_rules import LAYOUTS
from planogram.simulation.layout_shop import greedy
from planogram.simulation.layout_visits import draw

# docs/benchmarks/layouts.md says what was tuned on which shops.
TEST_FAMILIES = ("wear", "nurture", "interaction", "masks", "mixed")
LOGGERS = ("uniform", "blr", "nearly-deterministic")
CACHE = Path(__file__).parent / ".cache" / "layouts"


def cached(key, measure, *arguments):
    """Lets a long study resume. Delete CACHE to measure again."""
    path = CACHE / f"{' '.join(map(str, key))}.json"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(*arguments)))
    return json.loads(path.read_text())


def ten_policies(shop, logger):
    """Some better than the logger, one as good, and some worse."""
    q, rules, each = shop.optimal_values[0], shop.rules, np.eye(len(LAYOUTS))
    by_place = np.random.default_rng(0).normal(size=(2, 12, len(LAYOUTS)))
    ranked = np.argsort(q[0].reshape(-1, len(LAYOUTS)).mean(0))

    def noisy(visits):
        noise = by_place[0, visits["location"]] + by_place[1, visits["query_alias"]]
        return visits.look_up(q) * (1 + 0.08 * noise)

    scores = {
        "myopic": lambda visits: visits.look_up(rules.buy * rules.amount),
        "noisy": noisy,
        "best layout": lambda visits: each[[ranked[-1]] * len(visits)],
        "worst layout": lambda visits: each[[ranked[0]] * len(visits)],
        "by region": lambda visits: by_place[0, visits["location"]],
        "pessimal": lambda visits: -visits.look_up(q),
        "in turn": lambda visits: each[(visits.page + visits["device"]) % len(LAYOUTS)],
    }
    production = shop.logger(logger)
    return {
        "optimal": shop.optimal,
        "optimal on mobile": lambda visits: np.where(
            visits["device"][:, None], shop.optimal(visits), production(visits)
        ),
        "the logger": production,
        **{name: lambda v, s=score: greedy(s(v), v.allowed) for name, score in scores.items()},
    }


def log_with_choices(shop, logger, sessions, policies):
    """A log, and for each policy a table of what it would choose on the log's pages."""
    production, rng = shop.logger(logger), np.random.default_rng(1)
    tables = {name: [] for name in policies}

    def recording(visits):
        ids = visits.requests().select(["session_id", "page_id"])
        for name, policy in policies.items():
            chosen = pa.array(LAYOUTS).take(draw(policy(visits), rng))
            tables[name].append(ids.append_column("predicted_layout", chosen))
        return production(visits)

    log = shop.log(sessions, recording)
    return log, {name: pa.concat_tables(parts) for name, parts in tables.items()}
