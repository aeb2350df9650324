"""What one training job shares among its stages."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import xxhash

from planogram.arrays import Array
from planogram.progress import note
from planogram.team import ALONE, Team

Metrics = dict[str, int | float | str]


@dataclass
class Run:
    seed: int = 0
    callback: Callable[[Metrics], None] | None = None  # hears each record, as trackers want
    checkpoints: Path | None = None  # a folder that lets a crashed job resume
    warm_weights: Mapping[str, Array] = field(default_factory=dict)  # by "stage/parameter"
    team: Team = ALONE
    history: list[Metrics] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict)  # as trained, by "stage/parameter"

    @contextmanager
    def resumable(self, folder: str | Path | None, job: object) -> Iterator[None]:
        """Keep checkpoints under `folder` until the block succeeds.

        `job` is whatever JSON identifies the data and settings, so that only the same job resumes.
        """
        if folder is not None:
            identity = xxhash.xxh3_64_hexdigest(msgspec.json.encode([job, self.seed]))
            self.checkpoints = Path(folder, identity)
            if self.checkpoints.exists() and self.team.leads:
                note(f"Resuming from the checkpoints in {folder}.")
        yield
        self.team.gather(None)
        if self.checkpoints and self.checkpoints.exists() and self.team.leads:
            shutil.rmtree(self.checkpoints)
            if not any(self.checkpoints.parent.iterdir()):
                self.checkpoints.parent.rmdir()

    def record(self, stage: str, **values: float) -> Metrics:
        """Keep one line of training metrics for the bundle."""
        metrics: Metrics = {"stage": stage, **values}
        self.history.append(metrics)
        if self.callback and self.team.leads:
            self.callback(metrics)
        return metrics
