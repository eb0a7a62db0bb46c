"""`--runner local`: runs each worker as a subprocess on this machine, and restarts any that dies."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from terafit.jobs import failures
from terafit.jobs.resources import ARROW_ALLOCATOR, oom_kills
from terafit.jobs.runners.simulated import MapTask, SimulatedRunner
from terafit.jobs.startup import python_environment
from terafit.jobs.where import Where
from terafit.learner.errors import ClusterError

MAX_ATTEMPTS = 4
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LocalRunner(SimulatedRunner):
    """Runs each worker in a process on this machine, and starts it again if it dies, as Hadoop does."""

    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self._starting_seconds = self.registration_wait + where.tasks
        self.start_timeout = (MAX_ATTEMPTS + 1) * self._starting_seconds
        self._lock = threading.Lock()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stopped = False

    def command(self, task: MapTask) -> list[str]:
        return [sys.executable, "-P", "job.py", *task.arguments]

    def run_task(self, task: MapTask) -> None:
        cause = ""
        for retry in range(MAX_ATTEMPTS):
            kills_before = oom_kills()
            status = self._run_attempt(task, f"attempt_{task.task_index}_{retry}")
            if status == 0 or self._stopped:
                return
            if error := failures.oom_error(f"worker {task.task_index}", status, kills_before):
                raise error
            cause = failures.describe_exit(status) + _last_error(Path(task.stderr.name))
        self.events.task_failed(task.task_index, cause)

    def kill_attempt(self, attempt_id: str) -> None:
        with self._lock:
            if process := self._processes.get(attempt_id):
                process.kill()

    def stop(self, succeeded: bool) -> None:
        with self._lock:
            self._stopped = True
            for process in self._processes.values():
                process.kill()
        self.wait(self.where.timeout)

    def _run_attempt(self, task: MapTask, attempt_id: str) -> int:
        """Runs one attempt at the task, and returns its exit status."""
        scratch = self.folder / attempt_id
        environment = {
            **dict.fromkeys(_THREAD_POOLS, str(self.where.threads or self.threads)),
            **ARROW_ALLOCATOR,
            **task.environment,
            **python_environment(),
            "mapreduce_task_attempt_id": attempt_id,
        }
        os.lseek(task.stdin.fileno(), 0, os.SEEK_SET)
        with self._lock:
            if self._stopped:
                return 0
            try:
                scratch.mkdir()
                process = self._processes[attempt_id] = subprocess.Popen(
                    [*self.command(task), f"--scratch={scratch}"],
                    stdin=task.stdin,
                    stdout=task.stdout,
                    stderr=task.stderr,
                    cwd=task.folder,
                    env=environment,
                )
            except OSError as error:
                raise ClusterError(f"cannot start worker {task.task_index}: {error}") from error
        timer = threading.Timer(self._starting_seconds, _kill_unless_started, [process, scratch])
        timer.daemon = True
        timer.start()
        status = process.wait()
        timer.cancel()
        shutil.rmtree(scratch, ignore_errors=True)  # The next attempt needs the disk space.
        return status


def _kill_unless_started(process: subprocess.Popen[bytes], scratch: Path) -> None:
    """Kills a worker that froze before it connected, which the driver cannot notice.

    A worker that has connected has made a folder in `scratch`.
    """
    if not any(scratch.glob("*")):
        process.kill()


def _last_error(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    lines = [line for line in lines if not line.startswith("reporter:")]
    return f", after writing: {lines[-1]:.500}" if lines else ""
