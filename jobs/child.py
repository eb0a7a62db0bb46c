"""Runs the driver in a child process, which leaves the caller's signal handlers and environment as they are.

The two exchange JSON lines over a socket pair, and the run ends when the caller's end closes for any reason.
`multiprocessing` would not do, since it imports the user's script again in the child.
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
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from terafit.jobs import failures
from terafit.jobs.listener import Listener, Result, WorkerReport
from terafit.jobs.resources import oom_kills
from terafit.jobs.startup import python_environment
from terafit.jobs.where import Where
from terafit.learner.data.splits import Split
from terafit.learner.data.storage.temporary import remove_orphaned_folders
from terafit.learner.errors import ClusterError
from terafit.learner.task import TaskSpec

SHUTDOWN_SECONDS = 120
"""How long the child gets to clean up, which is enough to kill a YARN application."""


def run(
    spec: TaskSpec, splits: Sequence[Split], where: Where, *, output: str | None = None, listener: Listener
) -> Result:
    """Does what `terafit.jobs.driver.run` does, in a child process."""
    request = asdict(spec), [asdict(split) for split in splits], asdict(where), output
    kills_before = oom_kills()
    parent_end, child_end = socket.socketpair()
    with child_end:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(child_end.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[child_end.fileno()],
            env=os.environ | python_environment(),
            start_new_session=True,  # Ctrl-C is the caller's to handle.
        )
    try:
        with parent_end:
            result = _exchange(parent_end, request, listener)
    finally:
        try:
            child.wait(SHUTDOWN_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
    if result:
        return result
    remove_orphaned_folders(Path(tempfile.gettempdir()))
    died = ClusterError(f"the run's process is gone: {failures.describe_exit(child.returncode)}")
    raise failures.oom_error("the run", child.returncode, kills_before) or died


def _exchange(connection: socket.socket, request: tuple[Any, ...], listener: Listener) -> Result | None:
    """Sends the request and passes the child's progress to the listener. Returns None if the child dies."""
    connection.settimeout(None)
    _send(connection, *request)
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


def _send(connection: socket.socket, *message: Any) -> None:
    with suppress(ConnectionError):  # The next read notices that the other process is gone.
        connection.sendall(json.dumps(message).encode() + b"\n")


def _end_with_caller(connection: socket.socket) -> None:
    with suppress(ConnectionError):
        connection.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve(connection: socket.socket) -> None:
    from terafit.jobs import driver

    connection.set_inheritable(False)
    connection.settimeout(None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The child's listener sends each call on to the caller's.
    send = partial(_send, connection)
    relay = SimpleNamespace(**{name: partial(send, name) for name in ("reading", "round", "note")})
    try:
        spec, splits, where, output = json.loads(connection.makefile("rb").readline())
        threading.Thread(target=_end_with_caller, args=(connection,), daemon=True).start()
        splits = [Split.from_json(split) for split in splits]
        result = driver.run(TaskSpec(**spec), splits, Where(**where), output=output, listener=relay)
        reply = "result", asdict(result)
    except SystemExit as ending:
        os._exit(ending.code if isinstance(ending.code, int) else 1)
    except Exception as error:
        reply = "error", failures.pack(failures.diagnose(error, "the driver", Path(tempfile.gettempdir())))
    with suppress(OSError, AttributeError):
        sys.stdout.flush()
    send(*reply)
    os._exit(0)  # An abandoned inline task may still be in a kernel.


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
