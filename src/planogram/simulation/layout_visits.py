"""Sessions in the simulated shop, played a page at a time and all at once."""

import numpy as np
import pyarrow as pa

from planogram.arrays import Array, offsets_of
from planogram.simulation.layout_rules import BASKET_LEVELS, LAYOUTS, QUERY_TYPES, Rules

# The layout paper's context columns. Only the first three change anything.
CATEGORIES = {
    "device": ("desktop", "mobile"),
    "is_member": ("no", "yes"),
    "query_type": QUERY_TYPES,
    "query_alias": tuple(f"department {n}" for n in range(12)),
    "location": tuple(f"region {n}" for n in range(10)),
    "max_num_results": ("few", "some", "many"),
    "device_os": ("android", "ios", "linux", "macos", "windows"),
    "device_env": ("app", "browser"),
}
_START = np.datetime64("2025-03-20", "s")
_DAYS = 28
_REVENUE_SPREAD = 1.0  # of the log of a purchase's value


class Visits:
    """`sessions` shoppers on the same page number. `show` moves on those who stay.

    Arrays have one entry for each shopper still in the shop; `session` says who they are.
    """

    def __init__(self, rules: Rules, sessions: int, rng: np.random.Generator) -> None:
        self.rules, self._rng = rules, rng
        self.page = 0
        self.session = np.arange(sessions)
        self._traits = {
            name: rng.integers(len(values), size=sessions) for name, values in CATEGORIES.items()
        }
        basket = rng.random(sessions)
        self._traits |= {
            "basket": (basket * BASKET_LEVELS).astype(int),
            "basket_value": np.round(5 * np.exp(4 * basket), 2),
            "time": _START + rng.integers(_DAYS * 86_400, size=sessions),
            "offer": rng.integers(len(rules.offers), size=sessions),
            "bought": np.zeros(sessions, int),
            "memory": np.zeros(sessions, int),
        }
        self._shown: list[pa.Table] = []

    def __len__(self) -> int:
        return len(self.session)

    def __getitem__(self, trait: str) -> Array:
        """A context column as codes, or a hidden part of the state."""
        return self._traits[trait]

    @property
    def allowed(self) -> Array:
        """[shopper, layout]"""
        allowed: Array = self.rules.offers[self["offer"]]
        return allowed

    def one_hot(self) -> Array:
        """[shopper, value] the category columns."""
        return np.hstack([np.eye(len(values))[self[name]] for name, values in CATEGORIES.items()])

    def look_up(self, table: Array) -> Array:
        """Each shopper's entry in a table whose first axes are those of the state."""
        traits = ("device", "is_member", "basket", "query_type", "bought", "memory")
        state = (np.full(len(self), self.page), *(self[name] for name in traits))
        places = zip(state, table.shape, strict=False)
        found: Array = table[tuple(index % size for index, size in places)]
        return found

    def requests(self) -> pa.Table:
        """The pages now asked for, as rows of a log with no layout or outcome."""
        time, allowed = self["time"], self.allowed
        day = time.astype("datetime64[D]")
        columns = {
            "session_id": pa.array(self.session).cast(pa.string()),
            "page_id": pa.repeat(str(self.page + 1), len(self)),
            "timestamp": pa.array(time.astype("datetime64[us]")),
            **{name: pa.array(values).take(self[name]) for name, values in CATEGORIES.items()},
            "basket_value": self["basket_value"],
            "month": time.astype("datetime64[M]").astype(int) % 12 + 1,
            "weekday": (day.astype(int) + 3) % 7,
            "hour": (time - day).astype(int) // 3600,
        }
        if len(self.rules.offers) > 1:
            names = pa.array(LAYOUTS).take(allowed.nonzero()[1])
            offsets = offsets_of(allowed.sum(1)).astype(np.int32)
            columns["allowed_layouts"] = pa.ListArray.from_arrays(offsets, names)
        return pa.table(columns)

    def show(self, layout: Array, propensity: Array, *, nobody_leaves: bool = False) -> Array:
        """Show each shopper a layout, by its index in LAYOUTS, and return what each spends.

        `staying` then holds the chance that each of them had of asking for another page.
        """
        rules, rng, count = self.rules, self._rng, len(self)
        chosen = np.arange(count), layout
        bought = (rng.random(count) < self.look_up(rules.buy)[chosen]).astype(int)
        spread = rng.lognormal(-(_REVENUE_SPREAD**2) / 2, _REVENUE_SPREAD, count)
        revenue: Array = np.round(bought * self.look_up(rules.amount)[chosen] * spread, 2)
        shown = self.requests().append_column("layout", pa.array(LAYOUTS).take(layout))
        shown = shown.append_column("propensity", pa.array(propensity, pa.float64()))
        self._shown.append(shown.append_column("revenue", pa.array(revenue)))

        self.staying = self.look_up(rules.stay)[(*chosen, bought)]
        stays = rng.random(count) < (self.staying > 0 if nobody_leaves else self.staying)
        self._traits |= {
            "query_type": draw(rules.next_query[self["query_type"], layout], rng),
            "query_alias": rng.integers(len(CATEGORIES["query_alias"]), size=count),
            "time": self["time"] + rng.integers(10, 120, size=count),
            "offer": rng.integers(len(rules.offers), size=count),
            "bought": bought,
            "memory": rules.memory.following[self["memory"], layout],
        }
        self._traits = {name: values[stays] for name, values in self._traits.items()}
        self.session = self.session[stays]
        self.page += 1
        return revenue

    def log(self) -> pa.Table:
        """Every page shown so far, by page number."""
        return pa.concat_tables(self._shown)

    def log_and_requests(self) -> pa.Table:
        """What a policy is asked to score: the log so far, then the current requests."""
        return pa.concat_tables([*self._shown, self.requests()], promote_options="default")


def draw(chances: Array, rng: np.random.Generator) -> Array:
    """One index from each row of probabilities."""
    cumulative = chances.cumsum(1)
    drawn: Array = (cumulative <= rng.random((len(chances), 1)) * cumulative[:, -1:]).sum(1)
    return drawn
