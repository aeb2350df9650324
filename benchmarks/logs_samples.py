"""One made-up shop's log at any size, in every format that `import` and `inspect` read."""

from pathlib import Path

import duckdb

# Pages of ten items, four to a session and two sessions to a user; one item in ten is clicked.
_SHOP = """
CREATE VIEW pages AS SELECT page, page // 4 AS session, page // 8 AS person,
    1700000000 + session * 20 + page % 4 * 45 AS second, make_timestamp(second * 1000000) AS time,
    ['phone', 'desktop', 'tablet'][1 + session % 3] AS device,
    [(page * 7919 + slot * 101) % 5000 FOR slot IN range(10)] AS items,
    [item FOR item IN items IF hash(page, item) % 10 = 0] AS clicked
FROM range({pages}) t(page);
CREATE VIEW shown AS SELECT *, list_contains(clicked, item)::INTEGER AS click
FROM (SELECT *, unnest(items) AS item, unnest(range(1, 11)) AS position FROM pages);
CREATE VIEW clicks AS SELECT *, unnest(clicked) AS item FROM pages;
CREATE VIEW catalogue AS SELECT item, 'brand ' || item % 70 AS brand, (item % 997) / 4 AS price
FROM range(5000) t(item);
"""
_TABLE = """SELECT 's' || session AS session_id, 'p' || page AS page_id, 'u' || person AS user_id,
    time AS timestamp, 'i' || item AS item_id, position, device, 'brand ' || item % 70 AS brand,
    (item % 997) / 4 AS price, click FROM shown"""
_GA4_EVENT = """(second * 1000000)::VARCHAR AS event_timestamp, 'u' || person AS user_pseudo_id,
    [{key: 'ga_session_id', value: {int_value: session::VARCHAR}}] AS event_params"""

# format -> file -> its query
FILES = {
    "parquet": {"log.parquet": _TABLE},
    "csv": {"log.csv": _TABLE},
    "metarank": {
        "items.jsonl": """SELECT 'item' AS event, 'i' || item AS item, '0' AS timestamp,
            [{name: 'brand', value: to_json(brand)}, {name: 'price', value: to_json(price)}]
            AS fields FROM catalogue""",
        "rankings.jsonl": """SELECT 'ranking' AS event, 'p' || page AS id,
            's' || session AS session, 'u' || person AS user,
            (second * 1000)::VARCHAR AS timestamp, [{name: 'device', value: device}] AS fields,
            [{id: 'i' || item} FOR item IN items] AS items FROM pages""",
        "clicks.jsonl": """SELECT 'interaction' AS event, 'p' || page AS ranking, 'click' AS type,
            'i' || item AS item, (second * 1000 + 5000)::VARCHAR AS timestamp FROM clicks""",
    },
    "avito": {
        "trainSearchStream.tsv": """SELECT page AS SearchID, item AS AdID, position AS Position,
            3 AS ObjectType, 0.01 AS HistCTR, click AS IsClick FROM shown""",
        "SearchInfo.tsv": """SELECT page AS SearchID, time AS SearchDate, person AS UserID,
            0 AS IsUserLoggedOn, device AS SearchQuery, 5 AS LocationID, 4 AS CategoryID,
            '{83:''shoes''}' AS SearchParams FROM pages""",
        "AdsInfo.tsv": """SELECT item AS AdID, 5 AS LocationID, 4 AS CategoryID, NULL AS Params,
            price AS Price, brand AS Title, 1 AS IsContext FROM catalogue""",
    },
    "ubi": {
        "ubi_queries.jsonl": """SELECT 'p' || page AS query_id, 'u' || person AS client_id,
            time AS timestamp, device AS user_query, items::VARCHAR[] AS query_response_hit_ids
            FROM pages""",
        "ubi_events.jsonl": """SELECT 'click' AS action_name, 'p' || page AS query_id,
            's' || session AS session_id, time AS timestamp,
            {object: {object_id: item}} AS event_attributes FROM clicks""",
    },
    "ga4": {
        "lists.jsonl": f"""SELECT 'view_item_list' AS event_name, {_GA4_EVENT},
            [{{item_id: 'i' || item, item_list_id: 'home'}} FOR item IN items] AS items
            FROM pages""",
        "clicks.jsonl": f"""SELECT 'select_item' AS event_name, {_GA4_EVENT},
            [{{item_id: 'i' || item, item_list_id: 'home'}}] AS items FROM clicks""",
    },
    "dsjson": {
        "decisions.jsonl": """SELECT page || '-' || position AS EventId, time AS "Timestamp",
            -click AS _label_cost, 0.5 AS _label_probability, item % 2 AS _labelIndex,
            {user: {device: device}, _multi: [{id: 'grid'}, {id: 'list'}]} AS c FROM shown""",
    },
    "open-bandit": {
        "all.csv": """SELECT time AS timestamp, item % 80 AS item_id, 1 + position % 3 AS position,
            click, 1 / 80 AS propensity_score, device AS user_feature_0 FROM shown""",
    },
}


def sample(format: str, rows: int, home: Path) -> Path:
    """The folder of a sample that makes a log of `rows` rows. It is written once."""
    folder = home / f"{format}-{rows}"
    if not folder.exists():
        draft = folder.with_suffix(".draft")
        draft.mkdir(parents=True, exist_ok=True)
        with duckdb.connect() as connection:
            connection.execute(_SHOP.format(pages=rows // 10))
            for name, query in FILES[format].items():
                options = "(DELIMITER '\t')" * name.endswith(".tsv")
                connection.execute(f"COPY ({query}) TO ? {options}", [str(draft / name)])
        draft.rename(folder)
    return folder
