"""A training stage's whole state on disk, so that a crash costs only time."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from planogram.files import replacing
from planogram.training.run import Metrics


class Progress(msgspec.Struct):
    step: int = 0
    best_score: float | None = None
    checks_since_best: int = 0
    finished: bool = False
    records: list[Metrics] = msgspec.field(default_factory=list)


@dataclass
class State:
    model: nn.Module
    target: nn.Module
    optimizer: torch.optim.Optimizer
    average: list[Tensor]  # a moving average of each trained parameter, or none
    loss_sum: Tensor  # since the last check
    best: dict[str, Tensor] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)

    def save(self, path: Path) -> None:
        groups = {
            "model": self.model.state_dict(),
            "target": self.target.state_dict(),
            "best": self.best,
            "loss": {"sum": self.loss_sum},
            "average": dict(enumerate(self.average)),
            **self.optimizer.state_dict()["state"],  # keyed by the parameter's index
        }
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().clone().contiguous()
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        with replacing(path) as draft:
            save_file(tensors, draft, {"progress": msgspec.json.encode(self.progress).decode()})

    def restore(self, path: Path) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        with safe_open(path, "pt") as saved:
            self.progress = msgspec.json.decode(saved.metadata()["progress"], type=Progress)
            for key in saved.keys():  # noqa: SIM118 (not a dict)
                group, name = key.split("/", 1)
                groups.setdefault(group, {})[name] = saved.get_tensor(key)
        self.model.load_state_dict(groups.pop("model"))
        self.target.load_state_dict(groups.pop("target", {}))
        self.loss_sum.copy_(groups.pop("loss")["sum"])
        self.best = groups.pop("best", {})
        for index, tensor in groups.pop("average", {}).items():
            self.average[int(index)].copy_(tensor)
        moments = {int(index): members for index, members in groups.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
