"""What a run reports to its caller: its progress while it goes on, and its result."""

from dataclasses import dataclass
from typing import Any, Protocol


class Listener(Protocol):
    """Receives a run's progress, in the thread that called `run`. An exception from it ends the run."""

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        """Receives how much of the input has been read. The count goes down when a worker is lost."""

    def round(self, progress: dict[str, Any]) -> None: ...
    def note(self, text: str) -> None: ...


class Quiet:
    """The listener that shows nothing."""

    def reading(self, done_bytes: int, total_bytes: int) -> None: ...
    def round(self, progress: dict[str, Any]) -> None: ...
    def note(self, text: str) -> None: ...


@dataclass(frozen=True)
class WorkerReport:
    """One worker's input and traffic in bytes, and its seconds of reading, computing and waiting for peers."""

    name: str
    input_bytes: int
    reading: float
    computing: float
    waiting: float
    bytes_sent: int


@dataclass(frozen=True)
class Result:
    """A finished run: the task's summary, the number of rows, and statistics of the job."""

    summary: dict[str, Any]
    rows: int
    recoveries: int
    """How often the job recovered from a lost or slow worker, a failed link or a failed read."""
    local_share: float | None
    """The share of the input's bytes that were read on a host that stores them, or None outside HDFS."""
    reports: tuple[WorkerReport, ...]
    """A report for each rank of the final tree."""

    @property
    def workers(self) -> int:
        return len(self.reports)
