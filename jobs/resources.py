"""The cores and memory that this process may use, under its cgroup's and its own limits.

joblib's `cpu_count` also reads cgroups, but it takes 0.1 s to import and knows nothing of memory.
"""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
ARROW_ALLOCATOR = {"ARROW_DEFAULT_MEMORY_POOL": "system"}
"""Arrow's other pools reserve a gigabyte of address space, which counts against a limit, and are no faster here."""


def _cgroup_files(controller: str, *names: str) -> Iterator[list[str]]:
    """Yields the words of these files for the process's cgroup, then for each one above it, under cgroup v1 or v2."""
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
    quotas = [*_cgroup_files("cpu", "cpu.max")]
    quotas += _cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def machine_memory() -> int:
    """Returns the machine's memory in bytes, within cgroup limits. Free memory would make results irreproducible."""
    limits = [*_cgroup_files("memory", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for (limit,) in limits if limit.isdigit())])


def process_memory(share: int | None) -> int:
    """Returns the bytes that a worker may use: its `share`, or the whole machine, within the process's rlimits."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([share or machine_memory(), *(limit for limit in limits if limit != resource.RLIM_INFINITY)])


def oom_kills() -> int:
    """Returns how many processes of this cgroup the kernel's OOM killer has ended."""
    for name in ("memory.events", "memory.oom_control"):
        for words in _cgroup_files("memory", name):
            if "oom_kill" in words:
                return int(words[words.index("oom_kill") + 1])
    return 0
