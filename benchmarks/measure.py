"""Measures the wall time and peak memory of whole processes."""

import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

Command = Sequence[object]
DEADLINE = 1800.0
_NOT_CONVERGED = 4
"""terafit's exit code when it reaches `--passes`. It still saves the model."""


class Run(NamedTuple):
    """One timed run. `peak` is in bytes, and `stopped` says that the tool was killed before it finished."""

    seconds: float
    peak: int
    log: str
    stopped: bool = False


class ToolError(Exception):
    pass


def run(
    steps: Sequence[Command],
    log: Path,
    cap: float = DEADLINE,
    enough: Callable[[str], object] = lambda _: False,
) -> Run:
    """Runs commands one after another. They are stopped after `cap` seconds, or once `enough` is true of
    their output.
    """
    started, peak = time.perf_counter(), 0
    with log.open("wb") as stream:
        for step in steps:
            words = list(map(str, step))
            process = psutil.Popen(words, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)
            try:
                ended, step_peak = _watch(process, started + cap, lambda: enough(log.read_text()))
                seconds, peak = time.perf_counter() - started, max(peak, step_peak)
            finally:
                _kill(process)
            if not ended:
                return Run(seconds, peak, log.read_text(), stopped=True)
            if process.returncode not in (0, _NOT_CONVERGED):
                raise ToolError(
                    f"{' '.join(words)} exited with {process.returncode}:\n{log.read_text()[-1500:]}"
                )
    return Run(seconds, peak, log.read_text())


def _watch(process: psutil.Popen, deadline: float, enough: Callable[[], object]) -> tuple[bool, int]:
    """Returns whether the process ended by itself, and the peak memory of it and its descendants, in bytes.

    `ru_maxrss` is unsuitable, because it leaves out sibling workers and starts from this process's peak.
    """
    peak, ticks = 0, count()
    with os.fdopen(os.pidfd_open(process.pid)) as ending:
        while not select.select([ending], [], [], 0.02)[0]:
            if looking := next(ticks) % 25 == 0:
                processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(map(_high_water_mark, processes)))
            if looking and (time.perf_counter() > deadline or enough()):
                return False, peak
    return True, peak


def _high_water_mark(process: psutil.Process) -> int:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) << 10
    return 0


def _kill(process: psutil.Popen) -> None:
    for each in [*process.children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def read_through(*paths: Path) -> None:
    """Reads files into the page cache, so that the first tool to run does not pay for the disk."""
    buffer = bytearray(1 << 22)
    for path in paths:
        with path.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass
