"""A process for each task, all started together, and started again if they die."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from terafit.jobs import failures
from terafit.jobs.resources import oom_kills
from terafit.jobs.runners.simulated import MapTask, SimulatedRunner
from terafit.jobs.startup import python_environment
from terafit.jobs.where import Where
from terafit.learner.errors import ClusterError

ATTEMPTS = 4
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LocalRunner(SimulatedRunner):
    def __init__(self, where: Where) -> None:
        super().__init__(where)
        self._starting_seconds = self.grace + where.tasks
        self.patience = (ATTEMPTS + 1) * self._starting_seconds
        self._lock = threading.Lock()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stopped = False

    def command(self, task: MapTask) -> list[str]:
        return [sys.executable, "-P", "job.py", *task.arguments]

    def run_task(self, task: MapTask) -> None:
        cause = ""
        for retry in range(ATTEMPTS):
            kills_before = oom_kills()
            status = self._attempt(task, f"attempt_{task.number}_{retry}")
            if status == 0 or self._stopped:
                return
            if error := failures.oom_error(f"worker {task.number}", status, kills_before):
                raise error
            cause = failures.describe_exit(status) + _last_words(Path(task.stderr.name))
        self.launch.events.task_gave_up(task.number, cause)

    def discard(self, attempt: str) -> None:
        with self._lock:
            if process := self._processes.get(attempt):
                process.kill()

    def stop(self, succeeded: bool) -> None:
        with self._lock:
            self._stopped = True
            for process in self._processes.values():
                process.kill()
        self.wait(self.where.timeout)

    def _attempt(self, task: MapTask, attempt: str) -> int:
        scratch = self.launch.folder / attempt
        environment = {
            **dict.fromkeys(_THREAD_POOLS, str(self.where.threads or self.threads)),
            **task.environment,
            **python_environment(),
            "mapreduce_task_attempt_id": attempt,
        }
        os.lseek(task.stdin.fileno(), 0, os.SEEK_SET)
        with self._lock:
            if self._stopped:
                return 0
            try:
                scratch.mkdir()
                process = self._processes[attempt] = subprocess.Popen(
                    [*self.command(task), f"--scratch={scratch}"],
                    stdin=task.stdin,
                    stdout=task.stdout,
                    stderr=task.stderr,
                    cwd=task.folder,
                    env=environment,
                )
            except OSError as error:
                raise ClusterError(f"cannot start worker {task.number}: {error}") from error
        watch = threading.Timer(self._starting_seconds, _kill_unless_started, [process, scratch])
        watch.daemon = True
        watch.start()
        status = process.wait()
        watch.cancel()
        shutil.rmtree(scratch, ignore_errors=True)  # Its successor needs the room.
        return status


def _kill_unless_started(process: subprocess.Popen[bytes], scratch: Path) -> None:
    """The driver cannot notice a task that freezes before connecting. One that has connected has made a folder."""
    if not any(scratch.glob("*")):
        process.kill()


def _last_words(log: Path) -> str:
    lines = [
        line for line in log.read_text(errors="replace").splitlines() if not line.startswith("reporter:")
    ]
    return f", after writing: {lines[-1]:.500}" if lines else ""
