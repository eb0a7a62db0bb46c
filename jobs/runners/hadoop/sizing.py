"""Sizes a worker's container so that it passes YARN's checks of physical and virtual memory."""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple

from terafit.learner.data.storage import libhdfs
from terafit.learner.errors import OptionError

MEMORY_SETTING = "mapreduce.map.memory.mb"
CORES_SETTING = "mapreduce.map.cpu.vcores"

_JVM_MB = 256
"""The memory of one JVM that is started with `SMALL_JVM`: the streaming task's own, or that of libhdfs."""
_MIN_WORKER_MB = 320
_RESERVED_MB = 750
"""The address space that each JVM, and Python's libraries, reserve without using it."""
_HEADROOM = 1.5
"""The factor on a task's own estimate, which comes from a sample and is the minimum that it can work in."""


class Container(NamedTuple):
    megabytes: int
    worker_bytes: int
    cores: int


def size_container(task_bytes: int, jobconf: Mapping[str, str], settings: Mapping[str, str]) -> Container:
    """Returns a container's memory and cores. A memory size in `jobconf` is kept, but the site's default is not."""
    jvms = 2 if libhdfs.find_library() else 1  # The nodes are taken to have the Hadoop that this machine has.
    worker = max(_HEADROOM * task_bytes / 2**20, _MIN_WORKER_MB)
    wanted = jvms * _JVM_MB + worker
    if settings.get("yarn.nodemanager.vmem-check-enabled", "true").lower() == "true":
        ratio = _positive(settings, "yarn.nodemanager.vmem-pmem-ratio", 2.1)
        wanted = max(wanted, ((jvms + 1) * _RESERVED_MB + worker) / ratio)
    # YARN rounds up in any case, so the worker may as well use it all.
    step = _positive(settings, "yarn.scheduler.minimum-allocation-mb", 1024)
    largest = int(_positive(settings, "yarn.scheduler.maximum-allocation-mb", sys.maxsize))
    megabytes = int(_positive(jobconf, MEMORY_SETTING, min(math.ceil(wanted / step) * step, largest)))
    if megabytes > largest:
        raise OptionError(f"--memory is {megabytes} MB, but this cluster's limit is {largest} MB")
    if megabytes < (minimum := jvms * _JVM_MB + _MIN_WORKER_MB):
        raise OptionError(f"a container of {megabytes} MB is too small: --memory must be {minimum} or more")
    cores = math.ceil(_positive(settings, CORES_SETTING, 1))
    return Container(megabytes, (megabytes - jvms * _JVM_MB) << 20, cores)


def _positive(settings: Mapping[str, str], name: str, default: float) -> float:
    """Returns the setting as a number, or the default where it is missing, 0 or -1, which in Hadoop mean unset."""
    try:
        value = float(settings.get(name, default))
    except ValueError:
        raise OptionError(f"{name} must be a number, not {settings[name]!r}") from None
    return value if 0 < value < math.inf else default
