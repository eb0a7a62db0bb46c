"""What the driver needs of a runner. A runner starts and ends tasks; all else goes over their sockets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from terafit.jobs.where import Where


class Events(Protocol):
    """What a runner may tell the driver, from any thread."""

    def note(self, text: str) -> None:
        """Something that the user should read."""

    def task_gave_up(self, task: int, cause: str) -> None:
        """This task is dead and will not be retried. Telling it is optional: it saves a wait."""

    def job_ended(self, cause: str) -> None:
        """No more tasks will start. If no worker is left either, the run fails with this cause."""

    def fail(self, error: BaseException) -> None:
        """Ends the run at once with this error, such as a container killed for its memory."""


@dataclass(frozen=True)
class Launch:
    folder: Path
    """Private to the user, and removed after the run."""
    ticket: Path
    """The job's `--ticket`. It holds the secret: only the user and the tasks may be able to read a copy."""
    events: Events


class Runner(ABC):
    """Runs `terafit.jobs.job.WorkerJob` with `where.tasks` map tasks, whose inputs are their numbers from 0.

    The constructor checks what it can and sets the attributes below, but starts nothing.
    """

    host = "127.0.0.1"
    """The address of this machine that tasks can reach. The driver listens on it alone."""
    threads: int | None = None
    memory: int | None = None
    """The cores and bytes of each worker. By default, all that it finds."""
    grace = 10.0
    """For how many seconds after the last arrival or loss a share of the work is kept for missing workers."""
    patience = 600.0
    """For how many seconds the run may be without any worker."""

    def __init__(self, where: Where) -> None:
        self.where = where
        self.is_remote = where.runner_spec.is_remote

    @abstractmethod
    def start(self, launch: Launch) -> None:
        """Submits the job and returns without waiting for it."""

    def grace_for(self, arrived: int) -> float:
        """The grace while this many workers are there. Longer, if more are known to be on their way."""
        return self.grace

    def discard(self, attempt: str) -> None:  # noqa: B027
        """Ends the lost task with this `mapreduce_task_attempt_id`. Must not block."""

    @abstractmethod
    def stop(self, succeeded: bool) -> None:
        """Leaves no task or file. Called once, even if `start` raised."""
