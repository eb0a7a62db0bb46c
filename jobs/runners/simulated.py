"""The base of the inline and local runners: mrjob's simulator lays out the job, and a subclass runs its tasks.

mrjob's own two runners would not do. Its inline one swaps the whole process's folder and streams. Its local one cuts
the input into more tasks than its pool has slots, so the first would wait for ever for the last.
"""

import io
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, NamedTuple

from mrjob.sim import SimMRJobRunner
from mrjob.step import MRStep

from terafit.jobs.job import WorkerJob
from terafit.jobs.resources import machine_cores, machine_memory
from terafit.jobs.runners.base import Events, Runner
from terafit.jobs.where import Where
from terafit.learner.data.storage import explained


class MapTask(NamedTuple):
    """A map task with the command line, streams, folder and environment that mrjob has prepared for it."""

    task_index: int
    arguments: list[str]
    stdin: IO[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]
    folder: str
    environment: dict[str, str]


class SimulatedRunner(Runner):
    """Runs all tasks at once on this machine, whose cores and memory the workers share evenly."""

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self.threads = max(machine_cores() // where.workers, 1)
        self.memory = machine_memory() // where.workers
        self.registration_wait = max(where.timeout, self.registration_wait)
        self._job = threading.Thread(target=self._run_job, name="job", daemon=True)

    @abstractmethod
    def run_task(self, task: MapTask) -> None:
        """Runs the task, and returns when it has ended."""

    def start(self, token_file: Path, events: Events) -> None:
        self.token_file, self.folder, self.events = token_file, token_file.parent, events
        self._job.start()

    def wait(self, seconds: float) -> None:
        if self._job.is_alive():
            self._job.join(seconds)

    def _run_job(self) -> None:
        try:
            with explained("write", str(self.folder)):
                manifest = self.folder / "tasks"
                manifest.write_text("".join(f"{task}\n" for task in range(self.where.tasks)))
                _Simulator(self, manifest).run()
        except BaseException as error:
            self.events.fail(error)
        self.events.job_ended("")


class _Simulator(SimMRJobRunner):  # type: ignore[misc]
    """mrjob's simulator, with a thread for each task. It is built directly, which saves `make_runner`'s 15 ms."""

    alias = "local"

    def __init__(self, runner: SimulatedRunner, manifest: Path) -> None:
        self._runner = runner
        super().__init__(
            mr_job_script=WorkerJob.mr_job_script(),
            steps=[MRStep(mapper=WorkerJob.mapper).description(0)],
            input_paths=[str(manifest)],
            extra_args=[f"--token={runner.token_file}", f"--scratch={runner.folder}"],
            local_tmp_dir=str(runner.folder),
            conf_paths=[],  # The archives and setup commands in mrjob.conf are meant for a cluster's nodes.
            stdin=io.BytesIO(),
        )

    def _pick_mapper_split_size(self, *_: object) -> int:
        return 1  # Each line becomes one task.

    def _invoke_task_func(self, kind: str, step: int, task: int) -> Callable[..., None]:
        arguments = self._args_for_task(step, kind)
        return lambda *prepared: self._runner.run_task(MapTask(task, arguments, *prepared))

    def _run_multiple(self, functions: Iterable[Callable[[], None]]) -> None:
        threads = [threading.Thread(target=self._run_one, args=(run,), daemon=True) for run in functions]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _run_one(self, function: Callable[[], None]) -> None:
        try:
            function()
        except BaseException as error:
            self._runner.events.fail(error)
