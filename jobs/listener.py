"""What a run tells its caller: while it goes on, and at its end."""

from dataclasses import dataclass
from typing import Any, Protocol


class Listener(Protocol):
    """Called from the thread that called `run`. An exception from it ends the run."""

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        """The count falls back when a worker is lost."""

    def round(self, progress: dict[str, Any]) -> None: ...

    def note(self, text: str) -> None: ...


class Quiet:
    """The listener that shows nothing."""

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        pass

    def round(self, progress: dict[str, Any]) -> None:
        pass

    def note(self, text: str) -> None:
        pass


@dataclass(frozen=True)
class WorkerReport:
    name: str
    input_bytes: int
    reading: float
    computing: float
    waiting: float
    """The seconds spent in collectives. The two before it are seconds too."""
    bytes_sent: int


@dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    rows: int
    recoveries: int
    """How often a lost or slow worker, a broken link or a failed read was made up for."""
    local_share: float | None
    """Of the input's bytes, those read on a host that stores them. None where data has no home."""
    reports: tuple[WorkerReport, ...]
    """One for each rank of the tree that finished."""

    @property
    def workers(self) -> int:
        return len(self.reports)
