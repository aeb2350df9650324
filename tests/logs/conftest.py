import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from planogram import read_log


@pytest.fixture(scope="session")
def contents():
    """What a model would see of a log, as one frame."""

    def read(source, **options):
        return pa.concat_tables(read_log(source, **options).shards()).to_pandas()

    return read


@pytest.fixture
def items():
    """40 sessions of two pages of four items, over five days."""
    random = np.random.default_rng(0)
    rows = [
        {
            "session_id": f"s{session}",
            "page_id": f"p{session}-{page}",
            "timestamp": datetime(2024, 3, 11) + timedelta(hours=3 * session, seconds=45 * page),
            "user_id": f"u{session % 25}",
            "item_id": f"{item:03}",
            "position": position + 1,
            "price": round(item * 133.37 + 0.25, 2),
            "brand": ["Acme, Inc", "Café", None][item % 3],
            "tags": ["new", "eco"][: item % 3],
            "click": int(random.random() < 0.15 + item / 50),
        }
        for session in range(40)
        for page in range(2)
        for position, item in enumerate(random.choice(20, 4, replace=False).tolist())
    ]
    return pd.DataFrame(rows)


@pytest.fixture
def layouts():
    """100 sessions of three pages with no page ids, under a uniform logger."""
    random, count = np.random.default_rng(1), 300
    return pd.DataFrame(
        {
            "session_id": [f"{row // 3:03}" for row in range(count)],
            "timestamp": pd.date_range("2024-03-11", periods=count, freq="23min"),
            "platform": random.choice(["ios", "web"], count),
            "basket": (random.random(count) * 3000).round(2),
            "layout": random.choice(["grid", "list"], count),
            "allowed_layouts": [["grid", "list"]] * count,
            "propensity": 0.5,
            "reward": (random.random(count) * 5).round(2),
        }
    )


@pytest.fixture(scope="session")
def as_csv():
    """A frame as CSV text, with its lists as JSON."""

    def convert(frame, **options):
        lists = [name for name in frame if isinstance(frame[name].iloc[0], list)]
        frame = frame.assign(**{name: frame[name].map(json.dumps) for name in lists})
        return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)

    return convert
