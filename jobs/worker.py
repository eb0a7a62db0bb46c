"""One task of the job: it obeys the driver, from its first split to the end of the run.

The main thread runs the task and takes orders in turn. The channel's thread also sees each order as it comes,
and cuts short whatever the order makes pointless.
"""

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
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from terafit.allreduce import LinkError, TreeCommunicator
from terafit.allreduce.channel import Channel
from terafit.allreduce.tree import Node, Place
from terafit.allreduce.wire import Message
from terafit.jobs import checkpoint, failures
from terafit.jobs.resources import machine_cores, process_memory
from terafit.jobs.stall import StallWatch
from terafit.jobs.task_files import build_task
from terafit.jobs.ticket import CONTROL, Ticket
from terafit.jobs.transfer import as_link_error, receive_file, send_file
from terafit.learner.data.splits import Split
from terafit.learner.errors import ClusterError
from terafit.learner.task import Context, Outcome, State, Task

STATUS_SECONDS = 10.0
_IDLE = "waiting for the other workers"


class Reporter(Protocol):
    """Hadoop kills a task that stays silent on these."""

    def set_status(self, message: str) -> None: ...

    def increment_counter(self, group: str, counter: str, amount: int) -> None: ...


class Abandoned(Exception):
    """The driver no longer wants what the task is doing."""


class Worker:
    def __init__(
        self, ticket: Ticket, task: int, attempt: str, scratch: Path, reporter: Reporter, own_process: bool
    ) -> None:
        self._ticket = ticket
        self._reporter = reporter
        self._own_process = own_process
        os.environ.update(ticket.environment)
        try:
            self._connection = ticket.dial(CONTROL)
        except OSError as error:
            raise ClusterError(f"cannot reach the driver at {ticket.host}:{ticket.port}: {error}") from error
        # Peers can reach whichever of this host's addresses reached the driver.
        self._node = Node(self._connection.getsockname()[0], ticket.secret, ticket.timeout)
        self._channel = Channel(self._connection, ticket.timeout)
        self._hosts = [os.environ.get("NM_HOST") or socket.gethostname(), self._node.address[0]]
        self._name = f"worker {task} on {self._hosts[0]}"
        self._identity = {"task": task, "attempt": attempt, "name": self._name, "hosts": self._hosts}
        self._scratch_root = scratch.absolute()
        self._scratch = self._scratch_root / f"terafit-{os.urandom(6).hex()}"
        self._orders: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._ended = threading.Event()
        self._status = "starting"

        self._lock = threading.Lock()
        self._loaded: set[Split] = set()
        self._loading: Split | None = None
        self._unwanted: set[int] = set()
        self._read_bytes = 0
        self._next_progress = self._progress_seconds = 0.0

        self._generation: int | None = None
        self._tree: TreeCommunicator | None = None
        """That the task is working in."""
        self._latest: tuple[int, int, State] | None = None
        """The generation, number and state of the last round."""
        self._outcome: Outcome | None = None
        self._figures = {"reading": 0.0, "computing": 0.0, "waiting": 0.0, "bytes_sent": 0}

    def run(self) -> None:
        try:
            if self._own_process:
                signal.signal(signal.SIGINT, signal.SIG_DFL)  # A kill like any other, not an error.
                self._pulse_while_computing()
                self._forward_warnings()
            self._channel.start(self._on_order, self._on_end)
            self._say("hello", at=self._node.address, **self._identity)
            threading.Thread(target=self._watch, name="watch", daemon=True).start()
            self._obey()
        except BaseException as error:
            self._say("failed", error=self._packed(error))
            self._ended.wait(self._ticket.timeout)
        finally:
            if self._own_process:
                self._ended.wait()
                threading.Event().wait(self._ticket.timeout)  # `_end` is about to end the process.
            self._node.release(sys.maxsize)
            self._node.stop_listening()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _pulse_while_computing(self) -> None:
        """Code that holds the GIL silences the channel's thread. Python's signal handler, in C, needs no GIL:
        it writes a control character to the wake-up descriptor, and the driver takes that as a pulse."""
        signal.signal(signal.SIGVTALRM, lambda *_: None)
        signal.siginterrupt(signal.SIGVTALRM, False)
        signal.set_wakeup_fd(os.dup(self._connection.fileno()), warn_on_full_buffer=False)
        signal.setitimer(signal.ITIMER_VIRTUAL, *[self._channel.pulse_seconds / 2] * 2)

    def _forward_warnings(self) -> None:
        """Nobody reads a container's log."""
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: self._say("note", text=handler.format(record).rstrip())  # type: ignore[method-assign]
        logging.root.addHandler(handler)
        logging.captureWarnings(True)

    def _say(self, kind: str, **fields: Any) -> None:
        self._channel.send({"kind": kind, **fields})

    def _packed(self, error: BaseException) -> Message:
        return failures.pack(failures.explain(error, self._name, self._scratch_root))

    def _watch(self) -> None:
        interval, stall = min(STATUS_SECONDS, self._ticket.timeout), StallWatch(self._ticket.timeout)
        while not self._ended.wait(interval):
            tree = self._tree
            excused = self._status == _IDLE or (tree and tree.is_waiting)
            progress = None if excused else (self._status, self._read_bytes, tree and tree.seconds_waited)
            if stall.is_stalled(interval, progress):
                self._say("stalled", cause=f"it did nothing for {stall.seconds:g} s while {self._status}")
            with suppress(OSError, ValueError):
                self._reporter.set_status(self._status)

    # In the channel's thread

    def _on_order(self, order: Message) -> None:
        match order["kind"]:
            case "exit":
                self._end(0)
            case "drop":
                self._unwanted.add(order["index"])
            case "halt":
                self._node.abandon(order["generation"])
            case "send":
                threading.Thread(target=self._send, args=(order,), name="send", daemon=True).start()
                return
        self._orders.put(order)

    def _on_end(self, cause: str) -> None:
        if self._own_process:
            with suppress(OSError):
                print(f"terafit: {self._name} lost the driver: {cause}", file=sys.stderr, flush=True)
        self._end(1)

    def _end(self, status: int) -> None:
        self._ended.set()
        self._node.abandon(sys.maxsize)
        self._orders.put({"kind": "exit"})
        if self._own_process:  # The main thread may be deep in a kernel, and nothing of its work is wanted.
            shutil.rmtree(self._scratch, ignore_errors=True)
            os._exit(status)

    # In the main thread

    def _obey(self) -> None:
        if (welcome := self._orders.get())["kind"] == "exit":
            return
        self._scratch.mkdir(mode=0o700)
        context = Context(
            scratch=self._scratch,
            threads=welcome["threads"] or machine_cores(),
            memory=process_memory(welcome["memory"]),
            on_read=self._on_read,
            on_note=lambda text: self._say("note", text=text),
            input_bytes=welcome["input_bytes"],
        )
        self._progress_seconds = welcome["progress_seconds"]
        task = build_task(welcome["task"], context)
        self._status = _IDLE
        self._say("ready", latest=None)
        while (order := self._orders.get())["kind"] != "exit" and not self._ended.is_set():
            match order["kind"]:
                case "load":
                    self._load(task, Split.from_json(order["split"]))
                case "drop":
                    self._drop(task, order["index"])
                case "form":
                    self._work(task, order)
                case "halt":
                    self._outcome = None
                    self._node.release(order["generation"])
                    self._say("ready", latest=self._latest and self._latest[:2])
            self._status = _IDLE

    def _on_read(self, count: int) -> None:
        split, generation = self._loading, self._generation
        if (
            self._ended.is_set()
            or (split and split.index in self._unwanted)
            or (generation is not None and self._node.is_abandoned(generation))
        ):
            raise Abandoned
        with self._lock:
            self._read_bytes += count
            if split and time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + self._progress_seconds
                self._say("progress", index=split.index, done_bytes=self._read_bytes)

    def _load(self, task: Task, split: Split) -> None:
        self._status = f"reading split {split.index}"
        self._loading, self._read_bytes = split, 0
        started = time.perf_counter()
        try:
            rows = task.load(split)
        except Exception as error:
            self._say("unloaded", error=self._packed(error))
        else:
            self._loaded.add(split)
            self._say("loaded", rows=rows)
            self._reporter.increment_counter("terafit", "rows read", int(rows))
            self._reporter.increment_counter("terafit", "bytes read", split.size)
        self._loading = None
        self._figures["reading"] += time.perf_counter() - started

    def _drop(self, task: Task, index: int) -> None:
        self._unwanted.discard(index)
        for split in [split for split in self._loaded if split.index == index]:
            self._loaded.remove(split)
            task.drop(split)

    def _work(self, task: Task, order: Message) -> None:
        """A failure leaves the links open until the driver halts the tree, so only neighbours report it."""
        place = Place(**order["place"])
        self._generation = generation = place.generation
        started = time.perf_counter()
        try:
            tree = self._tree = TreeCommunicator(self._node, place, patience=None)
            outcome = self._outcome = self._run_rounds(task, tree, generation, self._recall(tree, order))
            tree.barrier()  # A rank that is in some further collective fails here, rather than waiting.
            self._leave_tree(started)
            verdict = {"rows": outcome.rows, "checksum": outcome.checksum, "writes": bool(outcome.write)}
            summary = None if place.rank else outcome.summary
            self._say("outcome", generation=generation, figures=self._figures, summary=summary, **verdict)
        except LinkError as error:
            self._say("broken", generation=generation, peer=error.peer, cause=str(error))
        except Exception as error:
            self._say("stopped", generation=generation, error=self._packed(error))
        self._leave_tree(started)

    def _leave_tree(self, started: float) -> None:
        tree, self._tree, self._generation = self._tree, None, None
        if tree is None:
            return
        self._figures["computing"] += time.perf_counter() - started - tree.seconds_waited
        self._figures["waiting"] += tree.seconds_waited
        self._figures["bytes_sent"] += tree.bytes_sent

    def _recall(self, tree: TreeCommunicator, order: Message) -> tuple[int, State | None]:
        """The round to go on from, and its state: rank 0's latest, or else the checkpoint's."""
        if not order["resume"]:
            return 0, None
        number, state = self._latest[1:] if self._latest else (0, {})
        if tree.rank == 0 and order["checkpoint"]:
            number, state = self._fetch(**order["checkpoint"])
        layout = [number, [(name, array.dtype.str, array.shape) for name, array in state.items()]]
        offer = np.frombuffer(json.dumps(layout).encode() if tree.rank == 0 else b"", np.uint8)
        number, arrays = json.loads(tree.allgather(offer)[0].tobytes())
        state = {
            name: tree.broadcast(np.empty(shape, dtype) if tree.rank else np.asarray(state[name], order="C"))
            for name, dtype, shape in arrays
        }
        self._latest = order["place"]["generation"], number, state
        return number, {name: array.copy() for name, array in state.items()}  # Ours may be needed again.

    def _run_rounds(
        self, task: Task, tree: TreeCommunicator, generation: int, start: tuple[int, State | None]
    ) -> Outcome:
        number = start[0]
        with closing(task.rounds(tree, start[1])) as rounds:
            while not self._node.is_abandoned(generation):
                self._status = f"in round {number + 1}, as rank {tree.rank} of {tree.size}"
                idle = time.perf_counter() - tree.seconds_waited
                try:
                    done = next(rounds)
                except StopIteration as end:
                    outcome: Outcome = end.value
                    return outcome
                number += 1
                if done.state:  # An empty one has nothing worth going on from.
                    self._latest = generation, number, done.state
                self._say(
                    "round",
                    generation=generation,
                    number=number,
                    busy=time.perf_counter() - tree.seconds_waited - idle if done.even else 0.0,
                    progress=None if tree.rank else done.progress,
                    state_bytes=sum(array.nbytes for array in done.state.values()),
                )
        raise Abandoned

    def _fetch(self, transfer: int, uri: str) -> tuple[int, State]:
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            with self._dial(transfer) as connection:
                receive_file(connection, file)
            file.seek(0)
            return checkpoint.read(file, uri)

    def _dial(self, transfer: int) -> socket.socket:
        with as_link_error():
            connection = self._ticket.dial(transfer)
        connection.settimeout(None)  # The driver's storage may be slow, and the channel watches the driver.
        return connection

    # In a thread of its own

    def _send(self, order: Message) -> None:
        try:
            with tempfile.TemporaryFile(dir=self._scratch) as file:
                self._writer(order["run"])(file)
                with self._dial(order["transfer"]) as connection:
                    send_file(file, connection)
        except LinkError as error:
            self._say("unsent", transfer=order["transfer"], error=failures.pack(ClusterError(str(error))))
        except Exception as error:
            self._say("unsent", transfer=order["transfer"], error=self._packed(error))

    def _writer(self, run: Message | None) -> Callable[[Any], None]:
        """Of the checkpoint if the run's description is given, or else of the model."""
        if run:
            assert self._latest
            _, number, state = self._latest
            return lambda file: checkpoint.write(file, run, number, state)
        assert self._outcome and self._outcome.write
        return self._outcome.write
