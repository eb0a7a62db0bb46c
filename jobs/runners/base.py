"""The contract between the driver and a runner. A runner starts and stops tasks; all else goes over their sockets."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Protocol

from terafit.jobs.where import Where


class Events(Protocol):
    """What a runner may report to the driver, from any thread."""

    def note(self, text: str) -> None:
        """Shows a message to the user."""

    def task_failed(self, task: int, cause: str) -> None:
        """Reports that a task has used up its attempts. This is optional, and saves waiting for the task."""

    def job_ended(self, cause: str) -> None:
        """Reports that no more tasks will start. If no worker is left either, the run fails with this cause."""

    def fail(self, error: BaseException) -> None:
        """Ends the run at once with this error, as when a container is killed for its memory."""


class Runner(ABC):
    """Runs `terafit.jobs.job.WorkerJob` with `where.tasks` map tasks, each of whose input is its index.

    The constructor checks the options and sets the attributes below, but starts nothing.
    """

    host = "127.0.0.1"
    """The address of this machine that tasks can reach. The driver listens on it alone."""
    threads: int | None = None
    memory: int | None = None
    """The cores and bytes of each worker. With None, a worker uses all that it finds."""
    registration_wait = 10.0
    """The seconds for which splits are kept for missing workers, counted from when one last registered or was lost."""
    start_timeout = 600.0
    """For how many seconds the job may be without any worker."""

    def __init__(self, where: Where) -> None:
        self.where, self.is_remote = where, where.runner_spec.is_remote

    @abstractmethod
    def start(self, token_file: Path, events: Events) -> None:
        """Submits the job with `token_file` as its `--token`, and returns without waiting for it.

        Any copy of the file must be readable only by the user and the tasks. The file's folder is private and is
        removed after the run, so other temporary files can go there.
        """

    def registration_wait_with(self, registered: int) -> float:
        """Returns `registration_wait`, or longer if more than the `registered` workers are known to be starting."""
        return self.registration_wait

    def kill_attempt(self, attempt_id: str) -> None:  # noqa: B027
        """Kills the lost task attempt with this `mapreduce_task_attempt_id`, without blocking."""

    @abstractmethod
    def stop(self, succeeded: bool) -> None:
        """Ends all tasks and removes the job's files. It is called once, even if `start` raised."""
