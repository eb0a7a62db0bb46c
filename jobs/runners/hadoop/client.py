"""Submits, follows and kills a job through Hadoop's client, which knows the site's security and failover."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from terafit.jobs.runners.base import Events
from terafit.jobs.runners.hadoop.rest import application_status, request_kill
from terafit.learner.data.storage.hadoop_install import Settings
from terafit.learner.errors import ClusterError, ResourceError

COMMAND_SECONDS = 60

_GetText = Callable[[], str]
_JOB_CLIENT = "org.apache.hadoop.mapred.JobClient"
_APPLICATION_CLIENT = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
# The id is logged before the job is submitted, so a client that is cut short has submitted nothing unknown.
_JOB_ID = re.compile(r"\bjob_(\d+_\d+)\b")
_TRACKING = re.compile(r"The url to track the job: (\S+)")
_FINAL_STATE = re.compile(r"Job job_\S+ (completed successfully|failed with state .*)")
_MEMORY_KILL = re.compile(r"beyond (?:the )?'?(\w+)'? memory limit.*Current usage: (.*?)\. Killing", re.I)
_LOG_PREFIX = re.compile(r"^\S+ \S+ (INFO|WARN|ERROR|FATAL) \S+: ")
_NOISE = re.compile(r"\s|\.\.\. \d+ more|packageJobJar|Streaming Command Failed|SLF4J|WARNING|$")


class YarnJob:
    """A running job, whose state is read from the client's log. `task_errors` returns what failed tasks wrote."""

    def __init__(
        self, hadoop: list[str], command: list[str], settings: Settings, events: Events, task_errors: _GetText
    ) -> None:
        self.id: str | None = None
        self._hadoop, self._settings, self._events, self._task_errors = hadoop, settings, events, task_errors
        self._granted = 0
        self._poll_wanted = threading.Event()
        self._final_state: str | None = None
        self._errors: deque[str] = deque(maxlen=3)
        self._ended = threading.Event()
        self._background = ThreadPoolExecutor(max_workers=1)
        self._command: subprocess.Popen[str] | None = None
        self._client = _spawn(command)
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._count_containers, daemon=True).start()

    def granted(self) -> int:
        """Returns the containers that YARN had given to tasks at the last poll, or 0 if unknown. It never blocks."""
        self._poll_wanted.set()
        return self._granted

    def fail_attempt(self, attempt: str) -> None:
        """Frees the container of a frozen task, and has the task tried again."""
        self._background.submit(self._run_hadoop, _JOB_CLIENT, "-fail-task", attempt)

    def end(self, seconds: float) -> None:
        """Gives the job some seconds to end by itself, and then kills it."""
        try:
            self._ended.wait(seconds)
        finally:
            self._ended.set()
            self._background.shutdown(wait=False, cancel_futures=True)
            for process in filter(None, (self._client, self._command)):
                _kill(process)
            self._log_reader.join(COMMAND_SECONDS)
            if self.id and not self._final_state:
                self._kill_application(f"application_{self.id}")

    def _kill_application(self, application: str) -> None:
        if request_kill(self._settings, application):
            return
        answer = self._run_hadoop(_APPLICATION_CLIENT, "application", "-kill", application)
        if not re.search("Killed application|has already finished|doesn't exist", answer):
            remedy = f"run: yarn application -kill {application}"
            self._events.note(f"could not end the YARN application; {remedy}")

    def _run_hadoop(self, *arguments: str) -> str:
        """Runs a `hadoop` command and returns its output, which is empty after a timeout."""
        self._command = process = _spawn([*self._hadoop, *arguments])
        try:
            return process.communicate(timeout=COMMAND_SECONDS)[0]
        except subprocess.TimeoutExpired:
            _kill(process)
            return ""

    def _status(self) -> dict[str, Any]:
        return application_status(self._settings, f"application_{self.id}") if self.id else {}

    def _count_containers(self) -> None:
        """Polls the ResourceManager, but only while `granted` is being called."""
        while not self._ended.wait(1):
            if self._poll_wanted.is_set():
                self._poll_wanted.clear()
                self._granted = max(self._status().get("runningContainers", 0) - 1, 0)  # One is the master's.

    def _read_log(self) -> None:
        assert self._client.stdout
        with self._client.stdout as lines:
            for line in lines:
                self._parse(line.rstrip())
        if self._client.wait() != -signal.SIGKILL:
            self._finish("; ".join(self._errors) or f"Hadoop's client ended with {self._client.returncode}")

    def _parse(self, line: str) -> None:
        if not self.id and (found := _JOB_ID.search(line)):
            self.id = found[1]
        if found := _TRACKING.search(line):
            self._events.note(f"YARN application_{self.id}: {found[1]}")
        elif not self._final_state and (found := _MEMORY_KILL.search(line)):  # Later, it means the master.
            cause = f"YARN killed a worker for its {found[1].lower()} memory ({found[2]})"
            self._events.fail(ResourceError(f"{cause}: raise --memory"))
        elif found := _FINAL_STATE.search(line):
            # The client may go on to wait for a history server, so its exit is no signal.
            self._final_state = found[1]
            failure = self._final_state if self._final_state.startswith("failed") else "ended"
            self._finish("; ".join([f"the Hadoop job {failure}", *self._errors]))
        elif not _NOISE.match(line):
            level = _LOG_PREFIX.match(line)
            message = _LOG_PREFIX.sub("", line)
            if (not level or level[1] in ("ERROR", "FATAL")) and message not in self._errors:
                self._errors.append(message)

    def _finish(self, cause: str) -> None:
        if not self._ended.is_set():
            self._ended.set()
            # Without a history server, the client cannot learn why a job ended early.
            diagnosis = self._status().get("diagnostics", "").strip().partition("\n")[0]
            self._events.job_ended(self._task_errors() or diagnosis or cause)


def _spawn(command: list[str]) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env={**os.environ, "HADOOP_ROOT_LOGGER": "INFO,console"},
            start_new_session=True,  # Ctrl-C is for the driver, which still needs these.
        )
    except OSError as error:
        raise ClusterError(f"cannot run {command[0]}: {error.strerror}") from error


def _kill(process: "subprocess.Popen[str]") -> None:
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
