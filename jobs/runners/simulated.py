"""What the inline and local runners share: mrjob lays out the job, and a subclass runs its tasks.

mrjob's own two would not do. Inline swaps the whole process's folder and streams. Local cuts the input into
more tasks than its pool has slots, so the first would wait for ever for the last.
"""

import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

from terafit.jobs.job import WorkerJob
from terafit.jobs.resources import machine_cores, machine_memory
from terafit.jobs.runners.base import Launch, Runner
from terafit.jobs.where import Where
from terafit.learner.data.storage import explained

# Or else Python prints mrjob's remarks on its own set-up.
logging.getLogger("mrjob").addHandler(logging.NullHandler())


class MapTask(NamedTuple):
    """As mrjob has prepared it."""

    number: int
    arguments: list[str]
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]
    folder: str
    environment: dict[str, str]


class SimulatedRunner(Runner):
    one_machine = True

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self.threads = max(machine_cores() // where.workers, 1)
        self.memory = machine_memory() // where.workers
        self.grace = max(where.timeout, self.grace)
        self._job = threading.Thread(target=self._run_job, name="job", daemon=True)

    @abstractmethod
    def run_task(self, task: MapTask) -> None:
        """Returns when the task has ended."""

    def start(self, launch: Launch) -> None:
        self.launch = launch
        self._job.start()

    def wait(self, seconds: float) -> None:
        if self._job.is_alive():
            self._job.join(seconds)

    def _run_job(self) -> None:
        folder = self.launch.folder
        try:
            with explained("write", str(folder)):
                manifest = folder / "tasks"
                manifest.write_text("".join(f"{task}\n" for task in range(self.where.tasks)))
                # No mrjob.conf: its archives and setup commands are meant for a cluster's nodes.
                options = ["--no-conf", f"--local-tmp-dir={folder}", f"--ticket={self.launch.ticket}"]
                self._job_class()([*options, f"--scratch={folder}", str(manifest)]).make_runner().run()
        except BaseException as error:
            self.launch.events.fail(error)
        self.launch.events.job_ended("")

    def _job_class(self) -> type[WorkerJob]:
        from mrjob.sim import SimMRJobRunner

        run_task, events = self.run_task, self.launch.events

        def guarded(function: Callable[[], None]) -> None:
            try:
                function()
            except BaseException as error:
                events.fail(error)

        class Gang(SimMRJobRunner):  # type: ignore[misc]
            alias = "local"

            def _pick_mapper_split_size(self, *_: object) -> int:
                return 1  # A task a line.

            def _invoke_task_func(self, kind: str, step: int, number: int) -> Callable[..., None]:
                arguments = self._args_for_task(step, kind)
                return lambda *setting: run_task(MapTask(number, arguments, *setting))

            def _run_multiple(self, functions: Iterable[Callable[[], None]]) -> None:
                threads = [threading.Thread(target=guarded, args=(run,), daemon=True) for run in functions]
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()

        class Job(WorkerJob):
            HADOOP_INPUT_FORMAT = None
            mr_job_script = WorkerJob.mr_job_script

            def _runner_class(self) -> type[Gang]:
                return Gang

        return Job
