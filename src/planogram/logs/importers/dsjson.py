"""Vowpal Wabbit's decision logs: contextual bandits, slates and conditional bandits.

https://github.com/VowpalWabbit/vowpal_wabbit/wiki/DSJSON
"""

from typing import Literal

import msgspec

from planogram.errors import InputError
from planogram.logs.importers.job import Draft, Importer, Job, columns_of
from planogram.logs.importers.json_records import (
    JSON_SUFFIXES,
    numbered,
    object_columns,
    read_records,
)
from planogram.logs.limits import MAX_LAYOUTS
from planogram.logs.times import time_sql

_KEYS = {
    **dict.fromkeys(("EventId", "Timestamp"), "VARCHAR"),
    **dict.fromkeys(("_label_cost", "_label_probability", "pdrop"), "DOUBLE"),
    **dict.fromkeys(("_label_Action", "_labelIndex"), "BIGINT"),
    "c": "JSON",
    "a": "BIGINT[]",
    "p": "DOUBLE[]",
    "_skipLearn": "BOOLEAN",
    "_outcomes": "STRUCT(_label_cost DOUBLE, _a JSON, _p JSON)[]",
}
# An action's number only indexes its own line, so an action is known by what it holds: its id,
# its only value, or a digest.
_ACTION_NAME = r"""coalesce(action->>'_tag', action->>'id', action->>'Id',
    (action->>'$.*.id')[1], (action->>'$.*.Id')[1],
    nullif(regexp_extract(action, '^(?:\{"[^"]*":)+"([^"]*)"\}+$', 1), ''),
    'action-' || left(md5(json_normalize(action)), 10))"""


class Settings(msgspec.Struct, frozen=True):
    # "auto" takes them as layouts, unless they are too many or each slot has its own cost.
    actions: Literal["auto", "layouts", "items"] = "auto"


def convert(job: Job, settings: Settings) -> Draft:
    decisions = _decisions(job)
    per_slot = job.count(decisions, "kind = 'conditional'")
    chosen = job.database.value(f"SELECT count(DISTINCT layout) FROM {decisions}")
    as_items = settings.actions == "items" or (
        settings.actions == "auto" and (per_slot or chosen > MAX_LAYOUTS)
    )
    if as_items and job.count(decisions, "kind = 'slate'"):
        raise InputError(
            f"{job.source} holds slates, whose one cost belongs to no single item, and has "
            f"{chosen:,} different slates; a log may have {MAX_LAYOUTS} layouts."
        )
    columns = columns_of("d", "page_id")
    if job.count(decisions, "timestamp IS NOT NULL"):
        columns |= columns_of("d", "timestamp")
    draft = (_as_items if as_items else _as_layouts)(job, decisions, columns)
    draft.add_features(object_columns(job, decisions, "context", "d"), "context")
    return draft


def _decisions(job: Job) -> str:
    """Each decision with `names` for its actions, and the places in them of its `picks`, from 1."""
    first = "coalesce({0}->>'$[0]', {0}->>'$')"  # a slot's choice is a list, or a bare number
    records = numbered(
        job,
        f"""SELECT EventId AS event, {time_sql("e.Timestamp")} AS timestamp, pdrop, _skipLearn,
            json_merge_patch(c, '{{"_multi": null, "_slots": null}}') AS context,
            c->'$._multi[*]' AS actions, [{_ACTION_NAME} FOR action IN actions] AS names,
            [try_cast(action->>'_slot_id' AS BIGINT) FOR action IN actions] AS slots,
            CASE WHEN _outcomes IS NULL THEN 'single'
                WHEN slots[1] IS NULL THEN 'conditional' ELSE 'slate' END AS kind,
            [try_cast({first.format("o._a")} AS BIGINT) + 1 FOR o IN _outcomes] AS slot_picks,
            CASE kind WHEN 'single' THEN [coalesce(_labelIndex + 1, _label_Action, a[1])]
                WHEN 'conditional' THEN slot_picks
                ELSE list_transform(slot_picks, lambda pick, slot:
                    [at_ FOR at_ IN range(1, len(slots) + 1) IF slots[at_] = slot - 1][pick])
                END AS picks,
            CASE kind WHEN 'single' THEN coalesce(_label_probability, p[list_position(a, picks[1])])
                ELSE list_product([try_cast({first.format("o._p")} AS DOUBLE) FOR o IN _outcomes])
                END AS chance,
            CASE kind WHEN 'conditional' THEN [0 - o._label_cost FOR o IN _outcomes]
                ELSE [0 - _label_cost] END AS rewards,
            a, p
        FROM ({read_records(job.files, _KEYS)}) e""",
    )
    timed = job.count(records, "timestamp IS NOT NULL") > 0
    valid = "[pick FOR pick IN picks IF pick BETWEEN 1 AND len(names)]"
    decisions = job.keep(
        records,
        {
            "lines that are not decisions": "coalesce(len(names), 0) = 0",
            "decisions marked _skipLearn": "_skipLearn",
            "decisions with pdrop of 1": "pdrop >= 1",
            "decisions with no valid action": f"len(picks) = 0 OR len({valid}) < len(picks)",
            "decisions with no valid probability": "(chance > 0 AND chance <= 1) IS NOT TRUE",
            "decisions with no readable timestamp": f"{timed} AND timestamp IS NULL",
        },
    )
    decisions = job.once(decisions, "event", "repeated decisions")
    return job.database.view(
        f"""SELECT *, coalesce(event, 'line-' || (line + 1)) AS page_id,
            array_to_string(list_select(names, picks), ' + ') AS layout FROM {decisions}"""
    )


def _as_layouts(job: Job, decisions: str, columns: dict[str, str]) -> Draft:
    # Candidates that hold the same are one layout, which had the sum of their chances.
    twins = "list_sum(list_transform(d.p, lambda p, at_: p * (names[a[at_]] = layout)::INTEGER))"
    summed = f"least(coalesce({twins}, chance), 1)"
    unique = "kind <> 'single' OR len([n FOR n IN names IF n = layout]) = 1"
    draft = Draft(
        f"(FROM {decisions} ORDER BY line) d",
        columns
        | {
            "layout": "layout",
            "allowed_layouts": "CASE WHEN kind = 'single' THEN list_sort(list_distinct(names)) END",
            "propensity": f"CASE WHEN {unique} THEN chance ELSE {summed} END",
        },
    )
    draft.add_outcome("reward", "list_sum(rewards)", empty="unknown")
    return draft


def _as_items(job: Job, decisions: str, columns: dict[str, str]) -> Draft:
    """A row for each candidate; only those that were picked were shown."""
    rows = job.rows(
        f"""SELECT line, unnest(names) AS item_id, unnest(actions) AS action,
            unnest(range(1, len(names) + 1)) AS position FROM {decisions}"""
    )
    slot = "list_position(list_select(d.names, d.picks), r.item_id)"
    draft = Draft(
        f"{rows} r JOIN {decisions} d USING (line)",
        columns
        | {
            "item_id": "r.item_id",
            "position": slot,
            "initial_position": "r.position",
            "shown": f"{slot} IS NOT NULL",
        },
    )
    draft.add_outcome("reward", f"d.rewards[{slot}]", empty="unknown")
    draft.add_features(object_columns(job, rows, "action", "r"), "action")
    return draft


IMPORTER = Importer(convert, (*JSON_SUFFIXES, ".dsjson"), Settings)
