"""Noticing a task that is neither working nor waiting for its peers, as when a disk or a mount hangs."""

import time
from collections.abc import Hashable

STALL_TIMEOUTS = 10
"""A stall must last this many times `--timeout`: by default ten minutes, which is Hadoop's limit too."""
IDLE_SHARE = 0.01
"""Of a core. Heartbeats take far less, and any computing far more."""


class StallWatch:
    def __init__(self, timeout: float) -> None:
        self.seconds = STALL_TIMEOUTS * timeout
        self._progress: Hashable = None
        self._idle_seconds = 0.0
        self._cpu = time.process_time()

    def is_stalled(self, interval: float, progress: Hashable) -> bool:
        """To be asked every `interval` seconds. `progress` changes as work is done, or is None if none is due."""
        used, self._cpu = (cpu := time.process_time()) - self._cpu, cpu
        idle = progress is not None and progress == self._progress and used < IDLE_SHARE * interval
        self._idle_seconds = self._idle_seconds + interval if idle else 0.0
        self._progress = progress
        return self._idle_seconds >= self.seconds
