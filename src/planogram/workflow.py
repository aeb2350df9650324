"""The job of `planogram train`: set sessions aside, train on the rest, judge, and save."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import planogram
from planogram.bundle.model import Model
from planogram.errors import InputError
from planogram.evaluation.judge import evaluate
from planogram.evaluation.result import Evaluation
from planogram.evaluation.usual_segments import usual_segments
from planogram.logs.log import Log
from planogram.progress import note
from planogram.team import join_team

# A layout's verdict needs more sessions: it rests on their totals, not on single clicks.
_HOLDOUT = {"rerank": 0.1, "layout": 0.2}
_MAX_HOLDOUT_ROWS = 1_000_000
_MIN_SESSIONS = 20  # with fewer, all train


@dataclass(frozen=True)
class Trained:
    model: Model
    evaluation: Evaluation | None
    held_out_sessions: int


def train_and_judge(
    task: str, log: Log, output: Path, *, holdout: float | None = None, **training: Any
) -> Trained | None:
    """`training` goes to `train_reranker` or `train_layout`. Only torchrun's rank 0 answers."""
    if holdout is None:
        usual = min(_HOLDOUT[task], _MAX_HOLDOUT_ROWS / log.n_rows)
        holdout = usual if log.n_sessions >= _MIN_SESSIONS else 0
    kept, held = log.split(holdout) if holdout else (log, None)
    team = join_team()
    if task == "layout" and not team.leads:
        return None  # a layout policy trains on a sample that one machine holds
    if team.leads:
        note(f"Training on {kept.n_rows:,} rows in {kept.n_sessions:,} sessions.")
    train = planogram.train_reranker if task == "rerank" else planogram.train_layout
    checkpoints = output.absolute().with_name(f"{output.absolute().name}.checkpoints")
    model: Model = train(kept, checkpoints=checkpoints, **training)
    if not team.leads:
        return None

    model.save(output)  # at once, so that nothing below can lose it
    evaluation = None
    if held:
        try:
            evaluation = evaluate(
                model,
                held,
                by=usual_segments(model, held),
                curve_log=kept.sample(_MAX_HOLDOUT_ROWS),
            )
        except InputError as error:  # such as no click among them; the model is still good
            note(f"The sessions set aside give no verdict. {error}")
        model = model.caught_up(held)
        model.save(output)
    return Trained(model, evaluation, held.n_sessions if held else 0)
