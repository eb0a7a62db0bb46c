"""What the inline and local runners share: mrjob lays out the job, and a subclass runs its tasks.

mrjob's own two would not do. Inline swaps the whole process's folder and streams. Local cuts the input into
more tasks than its pool has slots, so the first would wait for ever for the last.
"""

import io
import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, NamedTuple

from mrjob.sim import SimMRJobRunner
from mrjob.step import MRStep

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
                _Gang(self, manifest).run()
        except BaseException as error:
            self.launch.events.fail(error)
        self.launch.events.job_ended("")


class _Gang(SimMRJobRunner):  # type: ignore[misc]
    """Built directly, because `make_runner` spends 15 ms on parsing a command line three times."""

    alias = "local"

    def __init__(self, owner: SimulatedRunner, manifest: Path) -> None:
        self._runner = owner
        folder = str(owner.launch.folder)
        super().__init__(
            mr_job_script=WorkerJob.mr_job_script(),
            steps=[MRStep(mapper=WorkerJob.mapper).description(0)],
            input_paths=[str(manifest)],
            extra_args=[f"--ticket={owner.launch.ticket}", f"--scratch={folder}"],
            local_tmp_dir=folder,
            conf_paths=[],  # The archives and setup commands in mrjob.conf are meant for a cluster's nodes.
            stdin=io.BytesIO(),
        )

    def _pick_mapper_split_size(self, *_: object) -> int:
        return 1  # A task a line.

    def _invoke_task_func(self, kind: str, step: int, number: int) -> Callable[..., None]:
        arguments = self._args_for_task(step, kind)
        return lambda *setting: self._runner.run_task(MapTask(number, arguments, *setting))

    def _run_multiple(self, functions: Iterable[Callable[[], None]]) -> None:
        threads = [threading.Thread(target=self._guarded, args=(run,), daemon=True) for run in functions]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _guarded(self, function: Callable[[], None]) -> None:
        try:
            function()
        except BaseException as error:
            self._runner.launch.events.fail(error)
