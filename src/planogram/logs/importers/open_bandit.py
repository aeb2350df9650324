"""ZOZO's Open Bandit Dataset: one campaign's CSV, beside its `item_context.csv`.

https://github.com/st-tech/zr-obp/blob/master/obd/README.md

Pages cannot be rebuilt from it and its propensities belong to single slots, so each row is a
request whose layout is the item and whose context includes the slot.
"""

from planogram.errors import InputError
from planogram.logs.database import quoted
from planogram.logs.importers.job import Draft, Importer, Job, NoSettings, columns_of
from planogram.logs.importers.tables import count_rejects, read_table
from planogram.logs.names import listing
from planogram.logs.times import time_sql


def convert(job: Job, _: NoSettings) -> Draft:
    campaigns = [file for file in job.files if not file.name.startswith("item_context")]
    if len(campaigns) != 1:
        raise InputError(
            f"Item ids differ between campaigns, so import one file at a time. {job.source} "
            f"holds: {listing(campaigns) or 'none'}."
        )
    table, header = read_table(
        job, campaigns[0], ",", ["timestamp", "item_id", "position", "click"]
    )
    chance = next((n for n in ("propensity_score", "action_prob") if n in header), "NULL")
    features = [name for name in header if name.startswith("user")]
    records = job.load(
        f"""SELECT {time_sql("t.timestamp")} AS timestamp, item_id,
            try_cast(position AS INTEGER) AS position, try_cast(click AS INTEGER) AS click,
            try_cast({chance} AS DOUBLE) AS propensity
            {"".join(f", {_typed(name)} AS {quoted(name)}" for name in features)} FROM {table} t"""
    )
    count_rejects(job)
    rows = job.keep(
        f"(SELECT (rowid + 1)::VARCHAR AS page_id, * FROM {records})",
        {
            "rows with no timestamp, item or click": "timestamp IS NULL OR item_id IS NULL"
            " OR click IS NULL",
            "rows with no valid propensity": "(propensity > 0 AND propensity <= 1) IS NOT TRUE",
        },
    )
    draft = Draft(
        f"{rows} r",
        columns_of("r", "page_id", "timestamp", "item_id", "position", "propensity")
        | {"layout": "r.item_id", "slot": "r.position"},
    )
    draft.add_outcome("click", "r.click")
    draft.add_features({name: f"r.{quoted(name)}" for name in features}, "user")
    for context in list(campaigns[0].parent.glob("item_context.csv*"))[:1]:
        items, header = read_table(job, context, ",", ["item_id"])
        draft.joined += f" LEFT JOIN {items} i USING (item_id)"
        # They describe the choice, so a policy must not see them before it chooses.
        draft.ignore = tuple(name for name in header if name.startswith("item_feature"))
        draft.add_features({name: _typed(name) for name in draft.ignore}, "item")
    return draft


def _typed(name: str) -> str:
    is_number = "affinity" in name or name == "item_feature_0"  # the others are hashes
    return f"try_cast({quoted(name)} AS DOUBLE)" if is_number else quoted(name)


IMPORTER = Importer(convert, (".csv",), NoSettings)
