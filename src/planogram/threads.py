"""How many cores this process may really use."""

import math
import os
from functools import cache
from pathlib import Path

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
