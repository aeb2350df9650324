"""Planogram's own features for a simulated shop, written again with pandas group-bys.

It is both the peer for speed and an oracle for their values. It does less than planogram: it checks
nothing, takes its base rates as given, knows no late outcomes, and has no limit on history.
"""

import numpy as np
import pandas as pd

from planogram.arrays import ranges
from planogram.features.pages import HISTORY_PAGES

HALF_LIVES = {"2d": 2880, "3h": 180, "20min": 20}  # minutes
LIVES = ["ever", *HALF_LIVES]


def build(log: pd.DataFrame, schema) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row of features for each item shown, and one for each page, in planogram's order."""
    item, context = schema.columns.item, schema.columns.context
    log = log.sort_values(["user_id", "timestamp", "page_id", "initial_position"])
    log = log.reset_index(drop=True)
    log["user"], log["session"] = log.user_id.factorize()[0], log.session_id.factorize()[0]
    log["page"] = log.page_id.factorize()[0]
    log["item"] = log.item_id.factorize()[0]
    log["seconds"] = (log.timestamp - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    log["shown"] = (1024 / np.log2(1.0 + log.position)).round() / 1024
    pages = page_table(log)

    numbers = log[item.names("numbers")].astype("float32").astype("float64")
    rows = {"initial position": log.initial_position, **numbers, **item_rates(log, schema)}
    compared = [f"item {what} ({life})" for what in ("shown", "click rate") for life in LIVES]
    rows |= against_the_page(log, pd.DataFrame({n: rows[n] for n in [*compared, *numbers]}))
    rows |= against_clicked_items(log, pages, numbers)
    for column, _ in item.spans["tokens"]:
        values = log[column.name].explode().dropna() if column.kind == "list" else log[column.name]
        rows |= affinities(log, pages, column.name, values.factorize()[0], values.index)
    first_rows = log.drop_duplicates("page").set_index("page")
    given = {"id": first_rows.page_id, **first_rows[context.names("numbers")]}
    given |= {name: first_rows[name].factorize()[0] for name in context.names("tokens")}
    return pd.DataFrame(rows).astype("float32"), page_features(pages).assign(**given)


def largest_gap(theirs: tuple[pd.DataFrame, pd.DataFrame], log, data) -> float:
    """Between `build`'s features and ours, where the limit on history plays no part."""
    rows, pages = theirs
    ids = [shard["page_id"].filter(shard["_first"]).to_numpy() for shard in log.shards()]
    keys = pd.Index(pages["id"]).get_indexer(np.concatenate(ids))
    sizes = pages["items on the page"].to_numpy()
    gaps, start = [], 0
    for encoded in (shard.encoded for shard in data.shards):
        page = keys[start : (start := start + len(encoded.sizes))]
        in_window = pages["user's earlier pages"].to_numpy()[page] <= HISTORY_PAGES
        row = ranges((sizes.cumsum() - sizes)[page], sizes[page])
        for part, names in encoded.names.items():
            table, at = (pages, page) if part == "context" else (rows, row)
            kept = in_window if part == "context" else in_window.repeat(encoded.sizes)
            ours, wanted = getattr(encoded, part)[kept], table[names].to_numpy("f8")[at[kept]]
            gap = abs(ours - wanted) / (1 + abs(wanted))
            gaps.append(np.where(np.isnan(ours) & np.isnan(wanted), 0, gap).max())
    return float(np.max(gaps))


def page_table(log: pd.DataFrame) -> pd.DataFrame:
    pages = log.groupby("page").agg(
        user=("user", "first"),
        session=("session", "first"),
        seconds=("seconds", "first"),
        items=("click", "size"),
        click=("click", "sum"),
        shown=("shown", "sum"),
    )
    pages["visit"] = (pages.session != pages.session.shift()).cumsum()
    for owner in ("user", "visit"):
        own = pages[["click", "shown"]].astype("float64")
        pages[[f"{owner}_clicks", f"{owner}_shown"]] = own.groupby(pages[owner]).cumsum() - own
        pages[f"{owner}_pages"] = pages.groupby(owner).cumcount()
    return pages


def page_features(pages: pd.DataFrame) -> pd.DataFrame:
    left = pages.groupby("user").seconds.shift().where(pages.visit_pages == 0)
    away = pages.seconds - left.groupby(pages.visit).transform("first")
    return pd.DataFrame(
        {
            "page number": pages.visit_pages + 1,
            "items on the page": pages["items"],
            "user's earlier pages": pages.user_pages,
            "clicks since the last page": pages.groupby("visit").click.shift(fill_value=0),
            "clicks in session": pages.visit_clicks,
            "session's click rate": pages.visit_clicks / (pages.visit_shown + 5),
            "user's click rate": pages.user_clicks / (pages.user_shown + 5),
            "hours since the last visit": away / 3600,
            "hour of day": pages.seconds // 3600 % 24,
        }
    )


def item_counters(log: pd.DataFrame, outcomes: list[str]) -> pd.DataFrame:
    """For each row, its item's sums over the minutes that had closed, whole and decayed."""
    events = log[["item", *outcomes]].assign(
        tick=log.seconds // 60, views=1.0, exposure=1 / log.position.astype("float64")
    )
    cells = events.groupby(["item", "tick"]).sum().astype("float64")
    sums = cells.groupby("item").cumsum().add_suffix(" ever").reset_index()
    sums["since"] = sums.groupby("item").tick.transform("first")
    fading = ["views", "exposure", outcomes[0]]
    with np.errstate(divide="ignore"):
        logs = np.log(cells[fading].to_numpy())
    of_item = sums.groupby("item").indices.values()
    for life, ticks in HALF_LIVES.items():
        # In logarithms, since the weights that grow with time would overflow.
        growth = (sums.tick - sums.since).to_numpy()[:, None] * (np.log(2) / ticks)
        grown = logs + growth
        running = np.concatenate([np.logaddexp.accumulate(grown[at]) for at in of_item])
        sums[[f"{name} {life}" for name in fading]] = np.exp(running - growth)
    asked = log[["item"]].assign(horizon=(log.seconds - 5) // 60).sort_values("horizon")
    found = pd.merge_asof(
        asked,
        sums.sort_values("tick"),
        left_on="horizon",
        right_on="tick",
        by="item",
        allow_exact_matches=False,
    )
    found = found.set_index(asked.index).sort_index()
    for life, ticks in HALF_LIVES.items():
        names = [f"{name} {life}" for name in fading]
        found[names] = found[names].mul(0.5 ** ((found.horizon - found.tick) / ticks), axis=0)
    return found.assign(age=found.horizon - found.since).fillna(0)


def item_rates(log: pd.DataFrame, schema) -> dict[str, pd.Series]:
    outcomes, facts = list(schema.columns.outcomes), schema.facts
    sums = item_counters(log, outcomes)
    features = {"minutes since the item was first shown": sums.age}
    for life in LIVES:
        views, exposure = sums[f"views {life}"].round(6), sums[f"exposure {life}"].round(6)
        features[f"item shown ({life})"] = np.log1p(views)
        for name, (flat, sloped), unit in zip(outcomes, facts.base_rates, facts.units, strict=True):
            if f"{name} {life}" in sums:
                expected = flat * views + sloped * exposure
                rate = (sums[f"{name} {life}"] + 2 * unit) / (expected + 2 * unit)
                features[f"item {name} rate ({life})"] = rate
    return features | {"item's usual exposure": sums["exposure ever"] / sums["views ever"]}


def against_the_page(log: pd.DataFrame, values: pd.DataFrame) -> dict[str, pd.Series]:
    on_page = values.groupby(log.page)
    scaled = (values - on_page.transform("mean")) / (on_page.transform("std", ddof=0) + 1e-6)
    return dict(scaled.add_suffix(": against the page").items())


def against_clicked_items(log, pages, numbers: pd.DataFrame) -> dict[str, pd.Series]:
    def earlier(values):
        on_page = values.mul(log.click, axis=0).groupby(log.page).sum().astype("float64")
        return on_page.groupby(pages.user).cumsum().groupby(pages.user).shift()

    liked = (earlier(numbers) / earlier(numbers.notna())).take(log.page).set_index(log.index)
    return dict((numbers - liked).add_suffix(": against clicked items").items())


def affinities(log, pages, name: str, codes: np.ndarray, rows: pd.Index) -> dict[str, pd.Series]:
    """What the shopper has seen and clicked of each value; for a list, the mean over its values."""
    seen = log[["user", "page", "shown", "click"]].take(rows).assign(value=codes)
    on_page = seen.groupby(["user", "value", "page"])
    cells = on_page.sum().astype("float64").reset_index()
    page = pages.take(cells.page).set_index(cells.index)
    of_user = (cells[["user", "value"]].diff() != 0).any(axis=1).cumsum()
    of_visit = ((of_user.diff() != 0) | (page.visit.diff() != 0)).cumsum()

    features, own = {}, cells[["shown", "click"]]
    for reach, owner, group in (
        ("in session", "visit", of_visit),
        ("across visits", "user", of_user),
    ):
        earlier = own.groupby(group).cumsum() - own
        expected = earlier.shown * page[f"{owner}_clicks"] / page[f"{owner}_shown"].clip(lower=1)
        features[f"shown {reach}"], features[f"clicked {reach}"] = earlier.shown, earlier.click
        features[f"lift {reach}"] = (earlier.click - expected) / (expected + 1)
    follows = (of_visit.diff() == 0) & (cells.page.diff() == 1)
    features["shown on the last page"] = cells.shown.shift().where(follows, 0)
    fade = 0.6**page.user_pages
    lately = (cells.click / fade).groupby(of_user).cumsum().shift().where(of_user.diff() == 0, 0)
    features["clicked lately"] = lately * fade / 0.6

    by_row = pd.DataFrame(features).take(on_page.ngroup()).set_index(rows)
    if not rows.equals(log.index):
        by_row = by_row.groupby(level=0).mean().reindex(log.index, fill_value=0)
    return dict(by_row.add_prefix(f"{name}: ").items())
