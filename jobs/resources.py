"""How much of this machine a process may use."""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def _cgroup_files(controller: str, *names: str) -> Iterator[list[str]]:
    """The words of these files in the process's cgroup, then in those above it, under cgroup v1 or v2."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in [group, *group.parents]:
            with suppress(OSError):
                yield " ".join((CGROUPS / controllers / folder / name).read_text() for name in names).split()


def machine_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *_cgroup_files("cpu", "cpu.max"),
        *_cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def machine_memory() -> int:
    """The total, not what is free at the moment: a task that sizes itself by it must repeat."""
    limits = [*_cgroup_files("memory", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for (limit,) in limits if limit.isdigit())])


def process_memory(share: int | None) -> int:
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([share or machine_memory(), *(limit for limit in limits if limit != resource.RLIM_INFINITY)])


def oom_kills() -> int:
    """How many processes of this cgroup the kernel has killed for want of memory."""
    for name in ("memory.events", "memory.oom_control"):
        for words in _cgroup_files("memory", name):
            if "oom_kill" in words:
                return int(words[words.index("oom_kill") + 1])
    return 0
