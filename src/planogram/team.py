"""The processes that share one job under `torchrun`; a team of one otherwise.

torch is imported only in a team of several, so that `predict` starts without it.
"""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import Store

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
    patience = timedelta(hours=2)  # members wait while the leader fits trees
    store, rank, size = next(dist.rendezvous("env://", timeout=patience))
    fresh = dist.PrefixStore(_name_this_attempt(store, rank, size), store)
    dist.init_process_group(backend, timeout=patience, store=fresh, rank=rank, world_size=size)
    return Team(rank, size)


def _name_this_attempt(store: "Store", rank: int, size: int) -> str:
    """A name that all members agree on, and that no earlier start of the job had.

    torchrun's store outlives a restart, with the dead workers' addresses in it, and its count of
    restarts differs between nodes (pytorch/pytorch#135712).
    """
    mine = uuid.uuid4().hex
    if rank:
        store.set(f"asks/{rank}", mine)
        name = store.get(f"answers/{mine}").decode()
        store.set(f"{name}/heard/{rank}", "")
        return name
    for other in range(1, size):
        while not store.check([f"{mine}/heard/{other}"]):  # the question may be a dead worker's
            store.set(f"answers/{store.get(f'asks/{other}').decode()}", mine)
            time.sleep(0.01)
    return mine
