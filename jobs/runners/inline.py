"""One task, in a thread of the driver's process. The main thread stays free to hear Ctrl-C."""

from terafit.jobs.job import WorkerJob
from terafit.jobs.runners.simulated import MapTask, SimulatedRunner

PARTING_SECONDS = 1.0
"""A thread cannot be killed. One that is in a long kernel is left to notice the end by itself."""


class InlineRunner(SimulatedRunner):
    def run_task(self, task: MapTask) -> None:
        job = WorkerJob(task.arguments)
        job.sandbox(task.stdin, task.stdout, task.stderr).execute()

    def discard(self, attempt: str) -> None:
        self.launch.events.job_ended("")

    def stop(self, succeeded: bool) -> None:
        self.wait(self.where.timeout if succeeded else PARTING_SECONDS)
