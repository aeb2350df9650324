"""The processes that share one job under `torchrun`; a team of one otherwise."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, mine: T) -> list[T]:
        """Every member's value, in rank order. All wait here for each other."""
        everyone = [mine] * self.size
        if self.size > 1:
            dist.all_gather_object(everyone, mine)
        return everyone

    def exchange(self, mine: Sequence[T]) -> Iterator[T]:
        """Every member's values, a few at a time, so that all are never in memory at once."""
        for index in range(max(self.gather(len(mine)))):
            for offered in self.gather(list(mine[index : index + 1])):
                yield from offered

    def average(self, tensors: Iterable[torch.Tensor]) -> None:
        """Replace each tensor with its mean over the team, in one exchange."""
        if self.size == 1:
            return
        tensors = list(tensors)
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
        dist.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


ALONE = Team()


@cache
def join_team() -> Team:
    """Join the other processes that `torchrun` started, if it did."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return ALONE
    on_gpus = torch.cuda.is_available()
    if on_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Members wait while the leader fits trees or writes the output, which can take long.
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo", timeout=timedelta(hours=2))
    return Team(dist.get_rank(), dist.get_world_size())
