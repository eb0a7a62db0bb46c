"""A worker's liveness: heartbeats that go on while the GIL is held, and the detection of a task that hangs."""

import os
import signal
import socket
import time
from collections.abc import Hashable

STALL_TIMEOUTS = 10
"""A stall must last this many times `--timeout`: by default ten minutes, which is Hadoop's task timeout too."""
IDLE_CPU_SHARE = 0.01
"""The share of a core below which a process is idle. Heartbeats take far less, and any computing far more."""


def send_heartbeats_without_gil(connection: socket.socket, cpu_seconds: float) -> None:
    """Writes a byte to the connection after every `cpu_seconds` of computing, even while a kernel holds the GIL.

    Python's C-level signal handler writes the signal's number to the wake-up descriptor, and needs no GIL for it.
    The driver takes any such control character as a heartbeat.
    """
    signal.signal(signal.SIGVTALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGVTALRM, False)
    signal.set_wakeup_fd(os.dup(connection.fileno()), warn_on_full_buffer=False)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds, cpu_seconds)


class StallDetector:
    """Detects a task that uses no CPU and makes no progress, as when a disk or a mount hangs."""

    def __init__(self, timeout: float) -> None:
        self.seconds = STALL_TIMEOUTS * timeout
        self._progress: Hashable = None
        self._idle_seconds, self._cpu = 0.0, time.process_time()

    def is_stalled(self, interval: float, progress: Hashable) -> bool:
        """Returns whether the process has been idle, with `progress` unchanged, for `self.seconds`.

        Call it every `interval` seconds. `progress` is any value that changes as work is done, or None while the worker
        is waiting for others.
        """
        used, self._cpu = (cpu := time.process_time()) - self._cpu, cpu
        idle = progress is not None and progress == self._progress and used < IDLE_CPU_SHARE * interval
        self._idle_seconds, self._progress = self._idle_seconds + interval if idle else 0.0, progress
        return self._idle_seconds >= self.seconds
