"""What one training job shares among its stages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from planogram.arrays import Array
from planogram.training.team import ALONE, Team

Metrics = dict[str, float | str]


@dataclass
class Run:
    seed: int = 0
    callback: Callable[[Metrics], None] | None = None  # hears each record, as trackers want
    checkpoints: Path | None = None  # a folder that lets a crashed job resume
    warm_weights: Mapping[str, Array] = field(default_factory=dict)  # by "stage/parameter"
    team: Team = ALONE
    history: list[Metrics] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)  # as trained, by "stage/parameter"

    def record(self, stage: str, **values: float) -> None:
        """Keep one line of training metrics for the bundle."""
        metrics: Metrics = {"stage": stage, **values}
        self.history.append(metrics)
        if self.callback and self.team.leads:
            self.callback(metrics)
