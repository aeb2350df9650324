"""The peer to beat: LightGBM LambdaMART on handmade session, user and live item counters.

Every counter is as of the page's time, so a row never sees its own label or a later one.
"""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa

from planogram.threads import usable_cores

NOT_FEATURES = {
    *("session_id", "page_id", "user_id", "item_id", "timestamp", "position", "randomized"),
    *("shown", "propensity", "click", "purchase", "revenue", "reward"),
}
PARAMETERS = {
    "objective": "lambdarank",
    "eval_at": [5],
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.8,
    "lambda_l2": 10,
    "verbose": -1,
}


def train_and_score(
    train: pa.Table, test: pa.Table, seed: int = 0, debias: bool = False, build=None
) -> np.ndarray:
    """A score for each row of `test`. The counters run on through both logs.

    `debias` turns on LightGBM's own treatment of position bias. `build` replaces
    `build_features`; it too must number the log's pages, in a `page` column.
    """
    log = pa.concat_tables([train, test]).to_pandas()
    features = (build or build_features)(log)
    rows = log.iloc[: len(train)].sort_values("page", kind="stable")
    session_start = rows.groupby("session_id").page.transform("min")
    validating = session_start > session_start.quantile(0.85)
    fit, validation = (
        lgb.Dataset(
            features.loc[part.index],
            part.click,
            group=part.groupby("page").size(),
            position=part.position.to_numpy("int32") if debias else None,
        )
        for part in (rows[~validating], rows[validating])
    )
    trees = lgb.train(
        {**PARAMETERS, "seed": seed, "num_threads": usable_cores()},
        fit,
        num_boost_round=1_000,
        valid_sets=[validation],
        callbacks=[lgb.early_stopping(40, verbose=False)],
    )
    return trees.predict(features.iloc[len(train) :])


def build_features(log: pd.DataFrame) -> pd.DataFrame:
    """One row of features for each row of `log`, which gains some working columns."""
    given = [name for name in log if name not in NOT_FEATURES]
    log["page"] = log.groupby(["timestamp", "session_id", "page_id"]).ngroup()
    log["views"] = 1.0
    log["expected"] = log.groupby("position").click.transform("mean")
    features = plain_columns(log, given)
    features["page_number"] = log.groupby("session_id").page.rank(method="dense")

    sample = log[log.page < 200].groupby("page")
    of_item = [name for name in given if name in features and features[name].notna().any()]
    of_item = [name for name in of_item if sample[name].nunique().max() > 1]
    categories = [name for name in of_item if features[name].dtype == "category"]
    numbers = [name for name in of_item if name not in (*categories, "initial_position")]
    for name in numbers:
        on_page = features[name].groupby(log.page)
        features[f"{name}_rank"] = on_page.rank(pct=True)
        features[f"{name}_over_page"] = features[name] - on_page.transform("mean")
    for owner in ("session_id", "user_id"):
        if owner in log:
            features |= owner_counters(log, owner, categories, {n: features[n] for n in numbers})
    return pd.DataFrame(features | item_counters(log))


def plain_columns(log: pd.DataFrame, names: list[str]) -> dict[str, pd.Series]:
    features = {}
    for name in names:
        column = log[name]
        if pd.api.types.is_numeric_dtype(column):
            features[name] = column.astype("float32")
        elif pd.api.types.is_datetime64_any_dtype(column):
            features[name] = (log.timestamp - column).dt.total_seconds()
        elif pd.api.types.is_string_dtype(column):
            features[name] = column.astype("category")
        else:
            members = column.explode().dropna().astype("category")
            for number, member in enumerate(members.value_counts().index[:30]):
                has_it = log.index.isin(members.index[members == member])
                features[f"{name}_{number}"] = pd.Series(has_it, dtype="float32")
    return features


def owner_counters(log, owner, categories, numbers) -> dict[str, pd.Series]:
    """What this session or user has seen and clicked: in all, of this item, and of its kind."""
    total = earlier(log, [owner], log[["views", "click"]])
    features = {f"{owner}_views": total.views, f"{owner}_clicks": total.click}
    for name in ("item_id", *categories):
        alike = earlier(log, [owner, name], log[["views", "click", "expected"]])
        features[f"{owner}_{name}_views"] = alike.views
        features[f"{owner}_{name}_clicks"] = alike.click
        features[f"{owner}_{name}_share"] = alike.click / total.click
        features[f"{owner}_{name}_rate"] = (alike.click + 0.5) / (alike.expected + 0.5)
    for name, values in numbers.items():
        clicked = pd.DataFrame({"sum": values * log.click, "count": values.notna() * log.click})
        clicked = earlier(log, [owner], clicked)
        features[f"{owner}_{name}_clicked"] = mean = clicked["sum"] / clicked["count"]
        features[f"{owner}_{name}_over_clicked"] = values - mean
    return features


def item_counters(log: pd.DataFrame) -> dict[str, pd.Series]:
    """Everyone's response to this item, ever and lately, against what its slots usually earn."""
    counted = log[["views", "click", "expected"]]
    windows = {"ever": earlier(log, ["item_id"], counted)}
    running = (windows["ever"] + counted).join(log[["timestamp", "item_id"]])
    running = running.loc[log.page.sort_values().index]
    for window in ("1h", "6h", "24h"):
        then = running[["item_id"]].assign(timestamp=running.timestamp - pd.Timedelta(window))
        before = pd.merge_asof(then, running, on="timestamp", by="item_id").set_index(then.index)
        windows[window] = windows["ever"] - before[counted.columns].fillna(0).sort_index()
    features = {}
    for window, counts in windows.items():
        features[f"item_views_{window}"] = counts.views
        features[f"item_clicks_{window}"] = counts.click
        features[f"item_rate_{window}"] = (counts.click + 3) / (counts.expected + 3)
    return features


def earlier(log: pd.DataFrame, keys: list[str], values: pd.DataFrame) -> pd.DataFrame:
    """For each row, the sums of `values` over earlier pages' rows with the same keys."""
    group = log.groupby(keys, dropna=False, sort=False).ngroup()
    pages = values.astype(float).groupby([group, log.page])
    on_page = pages.sum()
    before = on_page.groupby(level=0).cumsum() - on_page
    return before.iloc[pages.ngroup()].set_index(log.index)
