"""The driver's `run`, in a process of its own, for callers whose process is not ours to change.

The two talk in JSON lines over a socket pair. When the caller's end closes, for any reason, the run ends.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from terafit.jobs import failures
from terafit.jobs.listener import Listener, Result, WorkerReport
from terafit.jobs.resources import oom_kills
from terafit.jobs.startup import python_environment
from terafit.jobs.where import Where
from terafit.learner.data.splits import Split
from terafit.learner.data.storage.temporary import sweep
from terafit.learner.errors import ClusterError
from terafit.learner.task import Json, TaskSpec

PARTING_SECONDS = 120
"""Enough to kill a YARN application."""


def run(
    spec: TaskSpec, splits: Sequence[Split], where: Where, *, output: str | None = None, listener: Listener
) -> Result:
    """As `terafit.jobs.driver.run`."""
    request = json.dumps([asdict(spec), [asdict(split) for split in splits], asdict(where), output])
    kills_before = oom_kills()
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | python_environment(),
            start_new_session=True,  # Ctrl-C is the caller's to handle.
        )
    try:
        with ours:
            result = _converse(ours, request, listener)
    finally:
        try:
            child.wait(PARTING_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if result:
        return result
    sweep(Path(tempfile.gettempdir()))
    raise failures.oom_error("the run", child.returncode, kills_before) or ClusterError(
        f"the run's process is gone: {failures.describe_exit(child.returncode)}"
    )


def _converse(connection: socket.socket, request: str, listener: Listener) -> Result | None:
    connection.settimeout(None)
    with suppress(ConnectionError):
        connection.sendall(f"{request}\n".encode())
    with connection.makefile("rb") as replies:
        while True:
            try:
                line = replies.readline()
            except ConnectionError:
                return None
            if not line.endswith(b"\n"):
                return None
            match json.loads(line):
                case ["result", fields]:
                    reports = tuple(WorkerReport(**report) for report in fields["reports"])
                    return Result(**{**fields, "reports": reports})
                case ["error", packed]:
                    raise failures.unpack(packed)
                case [method, *arguments]:
                    getattr(listener, method)(*arguments)


class _Relay:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, *message: Any) -> None:
        with suppress(ConnectionError):  # `_end_with_caller` sees to that.
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def reading(self, done_bytes: int, total_bytes: int) -> None:
        self.send("reading", done_bytes, total_bytes)

    def round(self, progress: Json) -> None:
        self.send("round", progress)

    def note(self, text: str) -> None:
        self.send("note", text)


def _end_with_caller(connection: socket.socket) -> None:
    with suppress(ConnectionError):
        connection.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve(connection: socket.socket) -> None:
    from terafit.jobs import driver

    connection.set_inheritable(False)
    connection.settimeout(None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    relay = _Relay(connection)
    try:
        spec, splits, where, output = json.loads(connection.makefile("rb").readline())
        threading.Thread(target=_end_with_caller, args=(connection,), daemon=True).start()
        splits = [Split.from_json(split) for split in splits]
        result = driver.run(TaskSpec(**spec), splits, Where(**where), output=output, listener=relay)
        reply = "result", asdict(result)
    except SystemExit as ending:
        os._exit(ending.code if isinstance(ending.code, int) else 1)
    except Exception as error:
        reply = "error", failures.pack(failures.explain(error, "the driver", Path(tempfile.gettempdir())))
    with suppress(OSError, AttributeError):
        sys.stdout.flush()
    relay.send(*reply)
    os._exit(0)  # An abandoned inline task may still be in a kernel.


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
