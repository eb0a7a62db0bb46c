"""A worker, which runs the task on the driver's commands from its first split to the end of the job."""

import gc
import json
import logging
import os
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from terafit.allreduce import LinkError, TreeCommunicator
from terafit.allreduce.channel import Channel
from terafit.allreduce.tree import Node, Position
from terafit.allreduce.wire import Message
from terafit.jobs import checkpoint, failures
from terafit.jobs.heartbeat import StallDetector, send_heartbeats_without_gil
from terafit.jobs.protocol import CONTROL, JobToken, as_link_error, receive_file, send_file
from terafit.jobs.resources import machine_cores, process_memory
from terafit.jobs.task_files import build_task
from terafit.learner.data.splits import Split
from terafit.learner.errors import ClusterError
from terafit.learner.task import Context, Outcome, State, Task

STATUS_SECONDS = 10.0
"""The time between status reports to Hadoop, which kills a task that sends none."""
_IDLE = "waiting for the other workers"


class Cancelled(Exception):
    """The driver no longer wants the split or the round that the task is working on."""


class Worker:
    """Runs the driver's commands in the main thread, in order. The channel's thread cancels work as commands arrive.

    `job` is the `MRJob`, which reports to Hadoop. `owns_process` is false for a thread of the driver's process.
    """

    def __init__(self, token_file: Path, task: int, scratch: Path, job: Any, owns_process: bool) -> None:
        token = self._token = JobToken(**json.loads(token_file.read_text()))
        self._task_index, self._job, self._owns_process = task, job, owns_process
        os.environ.update(token.environment)
        try:
            self._connection = token.open_connection(CONTROL)
        except OSError as error:
            raise ClusterError(f"cannot reach the driver at {token.host}:{token.port}: {error}") from error
        # Peers can reach whichever of this host's addresses reached the driver.
        self._node = Node(self._connection.getsockname()[0], token.secret, token.timeout)
        self._channel = Channel(self._connection, token.timeout)
        self._hosts = [os.environ.get("NM_HOST") or socket.gethostname(), self._node.address[0]]
        self._name = f"worker {task} on {self._hosts[0]}"
        self._scratch = scratch.absolute() / f"terafit-{os.urandom(6).hex()}"
        self._commands: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._ended = threading.Event()
        self._status = "starting"

        self._progress_lock = threading.Lock()
        self._loaded: dict[int, Split] = {}
        self._loading: Split | None = None
        self._cancelled_splits: set[int] = set()
        self._read_bytes = 0
        self._next_progress = self._progress_seconds = 0.0

        self._generation: int | None = None
        self._tree: TreeCommunicator | None = None
        self._last_round: tuple[int, int, State] | None = None  # The generation, number and state.
        self._outcome: Outcome | None = None
        self._metrics = {"reading": 0.0, "computing": 0.0, "waiting": 0.0, "bytes_sent": 0}

    def run(self, attempt_id: str) -> None:
        try:
            if self._owns_process:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then kills the worker without an error.
                send_heartbeats_without_gil(self._connection, self._channel.pulse_seconds / 2)
                self._forward_warnings()
            self._channel.start(self._on_command, self._on_driver_lost)
            names = {"task": self._task_index, "name": self._name, "attempt_id": attempt_id}
            self._send("register", hosts=self._hosts, address=self._node.address, **names)
            threading.Thread(target=self._report_status, name="status", daemon=True).start()
            self._run_commands()
        except BaseException as error:
            self._send_error("failed", error)
            self._ended.wait(self._token.timeout)
        finally:
            if self._owns_process:
                self._ended.wait()
                threading.Event().wait(self._token.timeout)  # `_exit` is about to end the process.
            self._node.release(sys.maxsize)
            self._node.stop_listening()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _forward_warnings(self) -> None:
        """Sends warnings to the driver, since nobody reads a container's log."""
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: self._send("note", text=handler.format(record).rstrip())  # type: ignore[method-assign]
        logging.root.addHandler(handler)
        logging.captureWarnings(True)

    def _send(self, kind: str, **fields: Any) -> None:
        self._channel.send({"kind": kind, **fields})

    def _send_error(self, kind: str, error: BaseException, **fields: Any) -> None:
        diagnosis = failures.diagnose(error, self._name, self._scratch.parent)
        self._send(kind, error=failures.pack(diagnosis), **fields)

    def _report_status(self) -> None:
        interval, stall = min(STATUS_SECONDS, self._token.timeout), StallDetector(self._token.timeout)
        while not self._ended.wait(interval):
            tree = self._tree
            is_waiting = self._status == _IDLE or (tree and tree.is_waiting)
            progress = None if is_waiting else (self._status, self._read_bytes, tree and tree.seconds_waited)
            if stall.is_stalled(interval, progress):
                self._send("stalled", cause=f"it did nothing for {stall.seconds:g} s while {self._status}")
            with suppress(OSError, ValueError):
                self._job.set_status(self._status)

    # These run in the channel's thread.

    def _on_command(self, command: Message) -> None:
        match command["kind"]:
            case "exit":
                self._exit(0)
            case "drop":
                self._cancelled_splits.add(command["index"])
            case "halt":
                self._node.abandon(command["generation"])
            case "send":
                threading.Thread(target=self._upload, args=(command,), name="upload", daemon=True).start()
                return
        self._commands.put(command)

    def _on_driver_lost(self, cause: str) -> None:
        if self._owns_process:
            with suppress(OSError):
                print(f"terafit: {self._name} lost the driver: {cause}", file=sys.stderr, flush=True)
        self._exit(1)

    def _exit(self, status: int) -> None:
        self._ended.set()
        self._node.abandon(sys.maxsize)
        self._commands.put({"kind": "exit"})
        if self._owns_process:  # The main thread may be deep in a kernel, and none of its work is wanted.
            shutil.rmtree(self._scratch, ignore_errors=True)
            os._exit(status)

    # These run in the main thread.

    def _run_commands(self) -> None:
        if (configuration := self._commands.get())["kind"] == "exit":
            return
        self._scratch.mkdir(mode=0o700)
        context = Context(
            scratch=self._scratch,
            threads=configuration["threads"] or machine_cores(),
            memory=process_memory(configuration["memory"]),
            on_read=self._on_read,
            on_note=lambda text: self._send("note", text=text),
            input_bytes=configuration["input_bytes"],
        )
        self._progress_seconds = configuration["progress_seconds"]
        task = build_task(configuration["task"], context)
        if self._owns_process:
            gc.freeze()  # Imported modules never become garbage, so collections need not scan them.
            gc.enable()
        self._status = _IDLE
        self._send("ready", last_round=None)
        while (command := self._commands.get())["kind"] != "exit" and not self._ended.is_set():
            match command["kind"]:
                case "load":
                    self._load(task, Split.from_json(command["split"]))
                case "drop":
                    self._cancelled_splits.discard(command["index"])
                    if split := self._loaded.pop(command["index"], None):
                        task.drop(split)
                case "join":
                    self._run_in_tree(task, command)
                case "halt":
                    self._outcome = None
                    self._node.release(command["generation"])
                    self._send("ready", last_round=self._last_round and self._last_round[:2])
            self._status = _IDLE

    def _on_read(self, count: int) -> None:
        """Reports the task's progress through a split, and raises `Cancelled` if its work is no longer wanted."""
        split, generation = self._loading, self._generation
        is_halted = generation is not None and self._node.is_abandoned(generation)
        if is_halted or self._ended.is_set() or (split and split.index in self._cancelled_splits):
            raise Cancelled
        with self._progress_lock:
            self._read_bytes += count
            if split and time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + self._progress_seconds
                self._send("progress", index=split.index, done_bytes=self._read_bytes)

    def _load(self, task: Task, split: Split) -> None:
        self._status, self._loading, self._read_bytes = f"reading split {split.index}", split, 0
        started = time.perf_counter()
        try:
            rows = task.load(split)
        except Exception as error:
            self._send_error("load_failed", error, index=split.index)
        else:
            self._loaded[split.index] = split
            self._send("loaded", index=split.index, rows=rows)
            self._job.increment_counter("terafit", "rows read", int(rows))
            self._job.increment_counter("terafit", "bytes read", split.size)
        self._loading = None
        self._metrics["reading"] += time.perf_counter() - started

    def _run_in_tree(self, task: Task, command: Message) -> None:
        """Runs the task's rounds. A failure leaves the links open, so that only a failed link's ends report it."""
        position = Position(**command["position"])
        self._generation = generation = position.generation
        started = time.perf_counter()
        try:
            tree = self._tree = TreeCommunicator(self._node, position, patience=None)
            number, state = self._restore(tree, generation, command) if command["resume"] else (0, None)
            outcome = self._outcome = self._run_rounds(task, tree, generation, number, state)
            tree.barrier()  # A rank that is in some further collective fails here, rather than waiting.
            self._leave_tree(started)
            report = {"rows": outcome.rows, "checksum": outcome.checksum, "has_model": bool(outcome.write)}
            summary = None if position.rank else outcome.summary
            self._send("outcome", generation=generation, metrics=self._metrics, summary=summary, **report)
        except LinkError as error:
            self._send("link_failed", generation=generation, peer=error.peer, cause=str(error))
        except Exception as error:
            self._send_error("round_failed", error, generation=generation)
        self._leave_tree(started)

    def _leave_tree(self, started: float) -> None:
        tree, self._tree, self._generation = self._tree, None, None
        if tree:
            self._metrics["computing"] += time.perf_counter() - started - tree.seconds_waited
            self._metrics["waiting"] += tree.seconds_waited
            self._metrics["bytes_sent"] += tree.bytes_sent

    def _restore(self, tree: TreeCommunicator, generation: int, command: Message) -> tuple[int, State]:
        """Returns the round to resume from and its state, which rank 0 broadcasts from memory or the checkpoint."""
        number, state = self._last_round[1:] if self._last_round else (0, {})
        if tree.rank == 0 and (stored := command["checkpoint"]):
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                with self._open_transfer(stored["transfer"]) as connection:
                    receive_file(connection, file)
                file.seek(0)
                number, state = checkpoint.read(file, stored["uri"])
        number, state = checkpoint.broadcast(tree, number, state)
        self._last_round = generation, number, state
        return number, {name: array.copy() for name, array in state.items()}  # The task may change its copy.

    def _run_rounds(
        self, task: Task, tree: TreeCommunicator, generation: int, number: int, state: State | None
    ) -> Outcome:
        with closing(task.rounds(tree, state)) as rounds:
            while not self._node.is_abandoned(generation):
                self._status = f"in round {number + 1}, as rank {tree.rank} of {tree.size}"
                started = time.perf_counter() - tree.seconds_waited  # This clock stops during collectives.
                try:
                    done = next(rounds)
                except StopIteration as end:
                    outcome: Outcome = end.value
                    return outcome
                number += 1
                if done.state:  # An empty state has nothing to resume from.
                    self._last_round = generation, number, done.state
                self._send(
                    "round",
                    generation=generation,
                    number=number,
                    seconds=time.perf_counter() - tree.seconds_waited - started if done.even else 0.0,
                    progress=None if tree.rank else done.progress,
                    state_bytes=sum(array.nbytes for array in done.state.values()),
                )
        raise Cancelled

    def _open_transfer(self, transfer_id: int) -> socket.socket:
        with as_link_error():
            connection = self._token.open_connection(transfer_id)
        connection.settimeout(None)  # The driver's storage may be slow, and the channel watches the driver.
        return connection

    def _upload(self, command: Message) -> None:
        """Sends the driver a checkpoint if the command has a `run`, or else the model. Runs in its own thread."""
        try:
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                if command["run"]:
                    assert self._last_round
                    checkpoint.write(file, command["run"], *self._last_round[1:])
                else:
                    assert self._outcome and self._outcome.write
                    self._outcome.write(file)
                with self._open_transfer(command["transfer"]) as connection:
                    send_file(file, connection)
        except Exception as error:
            cause = ClusterError(str(error)) if isinstance(error, LinkError) else error
            self._send_error("send_failed", cause, transfer=command["transfer"])
