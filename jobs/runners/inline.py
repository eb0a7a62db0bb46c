"""The inline runner."""

from terafit.jobs.job import WorkerJob
from terafit.jobs.runners.simulated import MapTask, SimulatedRunner

SHUTDOWN_SECONDS = 1.0
"""How long a failed run waits for its worker. A thread cannot be killed, so one in a long kernel is left behind."""


class InlineRunner(SimulatedRunner):
    """Runs one worker in a thread of the driver's process, which leaves the main thread free to handle Ctrl-C."""

    def run_task(self, task: MapTask) -> None:
        WorkerJob(task.arguments).sandbox(task.stdin, task.stdout, task.stderr).execute()

    def kill_attempt(self, attempt_id: str) -> None:
        self.events.job_ended("")

    def stop(self, succeeded: bool) -> None:
        self.wait(self.where.timeout if succeeded else SHUTDOWN_SECONDS)
