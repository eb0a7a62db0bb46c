"""A job on YARN, seen through Hadoop's own client, which knows the site's security and failover settings."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from terafit.jobs.runners.base import Events
from terafit.jobs.runners.hadoop.rest import application_status, request_kill
from terafit.learner.errors import ClusterError, ResourceError

COMMAND_SECONDS = 60

_JOB_CLIENT = "org.apache.hadoop.mapred.JobClient"
_APPLICATION_CLIENT = "org.apache.hadoop.yarn.client.cli.ApplicationCLI"
# Logged before the job is submitted, so a client that is cut short has submitted nothing unknown.
_JOB_ID = re.compile(r"\bjob_(\d+_\d+)\b")
_TRACKING = re.compile(r"The url to track the job: (\S+)")
_VERDICT = re.compile(r"Job job_\S+ (completed successfully|failed with state .*)")
_MEMORY_KILL = re.compile(r"beyond (?:the )?'?(\w+)'? memory limit.*Current usage: (.*?)\. Killing", re.I)
_LOG_PREFIX = re.compile(r"^\S+ \S+ (INFO|WARN|ERROR|FATAL) \S+: ")
_NOISE = re.compile(r"\s|\.\.\. \d+ more|packageJobJar|Streaming Command Failed|SLF4J|WARNING|$")


class YarnJob:
    def __init__(
        self,
        hadoop: list[str],
        command: list[str],
        settings: Mapping[str, str],
        events: Events,
        last_words: Callable[[], str],
    ) -> None:
        """Submits the job. `last_words` tells what its tasks wrote, once it has ended."""
        self.id: str | None = None
        self._hadoop, self._settings, self._events, self._last_words = hadoop, settings, events, last_words
        self._granted = 0
        self._asked = threading.Event()
        self._verdict: str | None = None
        self._complaints: deque[str] = deque(maxlen=3)
        self._over = threading.Event()
        self._chores = ThreadPoolExecutor(max_workers=1)
        self._helper: subprocess.Popen[str] | None = None
        self._client = _spawn(command)
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()
        threading.Thread(target=self._count_containers, daemon=True).start()

    def granted(self) -> int:
        """The containers that YARN has given to tasks, as last heard; 0 if it does not tell. Never blocks."""
        self._asked.set()
        return self._granted

    def fail_attempt(self, attempt: str) -> None:
        """Frees the container of a frozen task, and has the task tried again."""
        self._chores.submit(self._ask, _JOB_CLIENT, "-fail-task", attempt)

    def end(self, grace: float) -> None:
        """Gives the job some seconds to end by itself, and then kills it."""
        try:
            self._over.wait(grace)
        finally:
            self._over.set()
            self._chores.shutdown(wait=False, cancel_futures=True)
            for process in filter(None, (self._client, self._helper)):
                _kill(process)
            self._follower.join(COMMAND_SECONDS)
            if self.id and not self._verdict:
                self._kill_application(f"application_{self.id}")

    def _kill_application(self, application: str) -> None:
        if request_kill(self._settings, application):
            return
        answer = self._ask(_APPLICATION_CLIENT, "application", "-kill", application)
        if not re.search("Killed application|has already finished|doesn't exist", answer):
            self._events.note(
                f"could not end the YARN application; run: yarn application -kill {application}"
            )

    def _ask(self, *arguments: str) -> str:
        self._helper = process = _spawn([*self._hadoop, *arguments])
        try:
            return process.communicate(timeout=COMMAND_SECONDS)[0]
        except subprocess.TimeoutExpired:
            _kill(process)
            return ""

    def _status(self) -> dict[str, Any]:
        return application_status(self._settings, f"application_{self.id}") if self.id else {}

    def _count_containers(self) -> None:
        while not self._over.wait(1):
            if self._asked.is_set():
                self._asked.clear()
                self._granted = max(self._status().get("runningContainers", 0) - 1, 0)  # One is the master's.

    def _follow(self) -> None:
        assert self._client.stdout
        with self._client.stdout as lines:
            for line in lines:
                self._read(line.rstrip())
        if self._client.wait() != -signal.SIGKILL:
            self._finish(
                "; ".join(self._complaints) or f"Hadoop's client ended with {self._client.returncode}"
            )

    def _read(self, line: str) -> None:
        if not self.id and (found := _JOB_ID.search(line)):
            self.id = found[1]
        if found := _TRACKING.search(line):
            self._events.note(f"YARN application_{self.id}: {found[1]}")
        elif not self._verdict and (found := _MEMORY_KILL.search(line)):  # After it, the master is meant.
            kind, usage = found[1].lower(), found[2]
            self._events.fail(
                ResourceError(f"YARN killed a worker for its {kind} memory ({usage}): raise --memory")
            )
        elif found := _VERDICT.search(line):
            # The client may go on to wait for a history server, so its exit is no signal.
            self._verdict = found[1]
            failure = self._verdict if self._verdict.startswith("failed") else "ended"
            self._finish("; ".join([f"the Hadoop job {failure}", *self._complaints]))
        elif not _NOISE.match(line):
            level = _LOG_PREFIX.match(line)
            complaint = _LOG_PREFIX.sub("", line)
            if (not level or level[1] in ("ERROR", "FATAL")) and complaint not in self._complaints:
                self._complaints.append(complaint)

    def _finish(self, cause: str) -> None:
        if not self._over.is_set():
            self._over.set()
            # Without a history server, the client cannot learn why a job ended early.
            diagnosis = self._status().get("diagnostics", "").strip().partition("\n")[0]
            self._events.job_ended(self._last_words() or diagnosis or cause)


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
