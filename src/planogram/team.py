"""The processes that share one job under `torchrun`; a team of one otherwise.

torch is imported only in a team of several, so that `predict` starts without it.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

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
            import torch.distributed

            torch.distributed.all_gather_object(everyone, mine)
        return everyone

    def exchange(self, mine: Iterable[T]) -> Iterator[T]:
        """Every member's values, one each at a time, so that all are never in memory at once."""
        values = iter(mine)
        while any(offers := self.gather(list(islice(values, 1)))):
            for offered in offers:
                yield from offered

    def average(self, tensors: Iterable["Tensor"]) -> None:
        """Replace each tensor with its mean over the team, in one exchange."""
        if self.size == 1:
            return
        import torch.distributed

        tensors = list(tensors)
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
        torch.distributed.all_reduce(flat)
        for tensor, mean in zip(
            tensors, torch.split(flat, [t.numel() for t in tensors]), strict=True
        ):
            tensor.copy_(mean.view_as(tensor))


ALONE = Team()


@cache
def join_team() -> Team:
    """Join the other processes that `torchrun` started, if it did."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return ALONE
    import torch.distributed as dist
    from torch import cuda

    if cuda.is_available():
        cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if cuda.is_available() else "gloo"
    # Members wait while the leader fits trees, which can take long.
    dist.init_process_group(backend, timeout=timedelta(hours=2))
    return Team(dist.get_rank(), dist.get_world_size())
