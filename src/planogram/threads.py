"""How many cores this process may really use, and spreading work over them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


@cache
def usable_cores() -> int:
    """The least of the cores we may run on, a container's CPU quota, and OMP_NUM_THREADS.

    Thread pools size themselves by the host's cores, and crawl when a quota grants far fewer.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    if _CGROUP_QUOTA.exists():
        quota, period = _CGROUP_QUOTA.read_text().split()
        limits.append(None if quota == "max" else math.ceil(int(quota) / int(period)))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    limits.append(int(asked) if asked.isdigit() else None)
    return min((limit for limit in limits if limit), default=1)


def in_parallel(work: Callable[[T], R], jobs: Iterable[T], most: int = 64) -> Iterator[R]:
    """`map` on up to `most` threads. It draws a job only when a thread will soon be free."""
    threads = min(usable_cores(), most)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
