"""The driver's event loop, which registers workers, schedules splits, forms AllReduce trees and handles failures.

Every recovery is the same: halt the tree, assign the splits that have no owner, and form a new tree that starts
from the latest round that any worker holds.
"""

import queue
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from terafit.allreduce.channel import Channel
from terafit.allreduce.tree import positions
from terafit.allreduce.wire import Message
from terafit.jobs import failures
from terafit.jobs.failure_detector import LinkFailureDetector
from terafit.jobs.listener import Listener, Result
from terafit.jobs.membership import AllreduceTree, WorkerHandle
from terafit.jobs.output import Output
from terafit.jobs.protocol import CONTROL
from terafit.jobs.runners.base import Runner
from terafit.jobs.scheduler import Scheduler, host_key
from terafit.jobs.transfers import TransferManager
from terafit.learner.data.splits import Split
from terafit.learner.errors import ClusterError, StorageError

TICK_SECONDS = 0.1
"""How late a timer may be noticed. Events are handled at once."""
MAX_ATTEMPTS = 4
"""The failures at one split or one round that end the run, as with Hadoop's `mapreduce.map.maxattempts`."""
MAX_REPORTS_PER_SECOND = 500
"""The limit on the progress reports of all workers together, so that a large job cannot swamp the driver."""
LOCAL_SPECULATION_SECONDS = 0.5
"""The speculation delay on one machine, where workers start together. On a cluster it is `registration_wait`."""
WAITING_NOTE_SECONDS = 30


class Supervisor:
    """Runs one job to its result. Other threads only post events, so all state belongs to the thread in `run`."""

    def __init__(
        self,
        task: Message,
        splits: Sequence[Split],
        runner: Runner,
        output: Output | None,
        listener: Listener,
    ) -> None:
        where = self._where = runner.where
        self._runner, self._listener = runner, listener
        self._configuration = {
            "task": task,
            "threads": where.threads or runner.threads,
            "memory": runner.memory,
            "input_bytes": sum(split.size for split in splits) // where.workers,
            "progress_seconds": max(TICK_SECONDS, where.workers / MAX_REPORTS_PER_SECOND),
        }
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._channels: list[Channel] = []
        self._workers: dict[Channel, WorkerHandle] = {}
        self._shown_notes: set[str] = set()
        self._shown_bytes: int | None = None

        repeatable = not runner.is_remote and not where.spares
        delay = runner.registration_wait if runner.is_remote else LOCAL_SPECULATION_SECONDS
        self._scheduler = Scheduler[WorkerHandle](splits, where.workers, None if repeatable else delay)
        self._transfers = TransferManager(output, where.timeout, self._post, self._note)
        self._link_failures: LinkFailureDetector[WorkerHandle] = LinkFailureDetector()
        self._failed_attempts: Counter[int | None] = Counter()
        # Without a limit, a task whose rank 0 always works harder would lose one worker after another.
        self._exclusions_left = 0 if repeatable else where.spares + 1 + where.workers // 10

        self._started = self._last_membership_change = time.monotonic()
        self._failed_tasks = self._generation = self._recoveries = 0
        self._job_ended = False
        self._last_cause = ""
        self._tree: AllreduceTree | None = None
        self._link_failure = ""
        """A link failure that is not yet counted as a recovery, since a worker's death may turn out to explain it."""
        self._result: Result | None = None

    def run(self) -> Result:
        while True:
            with suppress(queue.Empty):
                self._events.get(timeout=TICK_SECONDS)()
                for _ in range(self._events.qsize()):
                    self._events.get_nowait()()
            if self._result and self._transfers.is_done:
                return self._result
            self._advance(time.monotonic())

    def stop_workers(self) -> None:
        """Tells all workers to exit. Call it only once no more connections are accepted."""
        self._transfers.cancel()
        for channel in self._channels:
            channel.send({"kind": "exit"})

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    # Called from other threads: new connections, and the runner's `Events`.

    def accept(self, connection: socket.socket, label: int) -> None:
        if label != CONTROL:
            self._post(self._transfers.accept, connection, label)
            return
        self._channels.append(channel := Channel(connection, self._where.timeout))
        channel.start(partial(self._post, self._dispatch, channel), partial(self._post, self._lose, channel))

    def note(self, text: str) -> None:
        self._post(self._note, text)

    def task_failed(self, task: int, cause: str) -> None:
        self._post(self._record_task_failure, f"task {task} gave up: {cause}")

    def job_ended(self, cause: str) -> None:
        self._post(self._record_job_end, cause)

    def fail(self, error: BaseException) -> None:
        self._post(_raise, error)

    def _post(self, handler: Callable[..., None], *arguments: Any) -> None:
        self._events.put(partial(handler, *arguments))

    # Scheduling.

    def _advance(self, now: float) -> None:
        """Checks the timers, assigns splits, and forms a tree once every split has an owner."""
        if self._where.deadline and now - self._started > self._where.deadline:
            raise ClusterError(f"the run was stopped at its deadline of {self._where.deadline:g} s")
        if self._tree:
            return
        for worker in list(self._workers.values()):
            superseded_at = worker.reading.superseded_at if worker.reading else None
            if superseded_at is not None and now - superseded_at > self._where.timeout:
                self._lose(worker.channel, "it is stuck in a split that another worker has finished")
        awaited = self._awaited_workers(now - self._last_membership_change)
        for worker, split in self._scheduler.assign(now, awaited):
            worker.send("load", split=asdict(split))
        if self._shown_bytes != (done := self._scheduler.done_bytes):
            self._shown_bytes = done
            self._listener.reading(done, self._scheduler.total_bytes)
        if not awaited and not self._scheduler.unowned:
            self._form_tree(self._scheduler.tree_members())

    def _awaited_workers(self, waited: float) -> int:
        """Returns how many more workers are worth waiting for. Raises if no worker is registered or can be expected."""
        if not self._workers:
            cause, limit = self._last_cause and f": {self._last_cause}", self._runner.start_timeout
            if self._job_ended:
                raise ClusterError(f"no worker is left to finish the run{cause}")
            if waited > limit:
                raise ClusterError(f"no worker reached the driver in {limit:g} s{cause}")
            if waited > WAITING_NOTE_SECONDS:
                self._note(f"waiting for a worker to start, for up to {limit:g} s")
        if waited > self._runner.registration_wait_with(len(self._workers)) or self._job_ended:
            return 0
        return max(min(self._where.workers, self._where.tasks - self._failed_tasks) - len(self._workers), 0)

    def _form_tree(self, members: list[WorkerHandle]) -> None:
        if not members or not all(worker.is_idle for worker in members):
            return
        self._generation += 1
        tree = self._tree = AllreduceTree(self._generation, members, self._workers.values())
        if len(tree.ranks) < self._where.workers:
            self._note(f"running on {len(tree.ranks)} of the {self._where.workers} workers asked for")
        if self._link_failure:
            self._count_recovery(self._link_failure)
        stored = None if tree.has_state else self._transfers.offer_checkpoint(tree.ranks[0])
        placed = positions(tree.generation, [worker.address for worker in tree.ranks])
        for worker, position in zip(tree.ranks, map(asdict, placed), strict=True):
            worker.send("join", position=position, resume=bool(tree.has_state or stored), checkpoint=stored)

    def _halt_tree(self) -> None:
        if tree := self._tree:
            self._tree = self._result = None
            for worker in tree.ranks:
                worker.ready = False
                worker.send("halt", generation=tree.generation)

    def _note(self, text: str) -> None:
        if text not in self._shown_notes:
            self._shown_notes.add(text)
            self._listener.note(text)

    # Failure handling.

    def _count_recovery(self, text: str) -> None:
        self._recoveries += 1
        self._link_failure = ""
        self._listener.note(text)

    def _lose(self, channel: Channel, cause: str) -> None:
        """Removes a dead or faulty worker, queues its splits again, and halts the tree if that still needs it."""
        if not (worker := self._workers.pop(channel, None)):
            return
        channel.close()
        self._runner.kill_attempt(worker.attempt_id)
        self._last_membership_change = time.monotonic()
        text, attempt = f"lost {worker.name}: {cause}", worker.reading
        self._last_cause = self._last_cause if self._failed_tasks or self._job_ended else text
        if attempt and not attempt.is_superseded and not self._may_retry(attempt.split.index):
            uri = attempt.split.file.uri
            raise ClusterError(f"{MAX_ATTEMPTS} workers failed while reading the same part of {uri}; {text}")
        in_tree = self._tree is not None and worker in self._tree.ranks
        if in_tree or worker.splits or attempt or self._link_failure:
            self._count_recovery(text)
        else:
            self._listener.note(text)
        self._scheduler.remove(worker)
        self._link_failures.reset_counts()
        self._transfers.cancel(worker)
        if in_tree and not (self._result and self._transfers.is_done_or_publishing):
            self._halt_tree()

    def _record_task_failure(self, cause: str) -> None:
        self._failed_tasks += 1
        self._last_cause = cause

    def _record_job_end(self, cause: str) -> None:
        self._job_ended = True
        self._last_cause = cause or self._last_cause

    def _may_retry(self, split_index: int | None) -> bool:
        """Counts a failure to read this split, or with None a failed round, and returns whether attempts are left."""
        self._failed_attempts[split_index] += 1
        return self._failed_attempts[split_index] < MAX_ATTEMPTS

    def _retry_or_raise(self, packed: Message, split_index: int | None) -> None:
        error = failures.unpack(packed)
        if not (isinstance(error, StorageError) and self._may_retry(split_index)):
            raise error
        self._recoveries += 1
        self._note(f"{error}; trying again")

    # Messages from workers.

    def _dispatch(self, channel: Channel, message: Message) -> None:
        """Calls `_on_<kind>`, unless the message comes from a lost worker or concerns a halted tree."""
        if (kind := message.pop("kind")) == "register":
            self._register(channel, **message)
        elif worker := self._workers.get(channel):
            if "generation" not in message:
                getattr(self, f"_on_{kind}")(worker, **message)
            elif self._tree and message.pop("generation") == self._tree.generation:
                getattr(self, f"_on_{kind}")(worker, self._tree, **message)

    def _register(self, channel: Channel, task: int, hosts: list[str], address: Any, **names: Any) -> None:
        keys = frozenset(map(host_key, hosts))
        worker = WorkerHandle(task, keys, address=tuple(address), channel=channel, **names)
        self._workers[channel] = worker
        worker.excluded = self._link_failures.is_excluded(worker)
        self._scheduler.workers.append(worker)
        self._last_membership_change = time.monotonic()
        worker.send("configure", **self._configuration)

    def _on_ready(self, worker: WorkerHandle, last_round: list[int] | None) -> None:
        worker.ready, worker.last_round = True, last_round

    def _on_note(self, _: WorkerHandle, text: str) -> None:
        self._note(text)

    def _on_failed(self, _: WorkerHandle, error: Message) -> None:
        raise failures.unpack(error)

    def _on_stalled(self, worker: WorkerHandle, cause: str) -> None:
        self._lose(worker.channel, cause)

    def _on_progress(self, worker: WorkerHandle, index: int, done_bytes: int) -> None:
        if worker.reading and worker.reading.split.index == index:
            worker.reading.done_bytes = done_bytes

    def _on_loaded(self, worker: WorkerHandle, index: int, rows: int) -> None:
        for other in self._scheduler.commit(worker, rows, time.monotonic()):
            other.send("drop", index=index)
            if other.excluded:
                self._count_recovery(f"{other.name} reads slowly: {worker.name} has taken over its split")

    def _on_load_failed(self, worker: WorkerHandle, index: int, error: Message) -> None:
        if worker.reading and not worker.reading.is_superseded:
            self._retry_or_raise(error, index)
        self._scheduler.abort(worker)

    def _on_send_failed(self, _: WorkerHandle, transfer: int, error: Message) -> None:
        self._transfers.on_worker_error(transfer, failures.unpack(error))

    def _on_round(
        self, worker: WorkerHandle, tree: AllreduceTree, number: int, seconds: float, **report: Any
    ) -> None:
        if report["progress"] is not None:  # Only rank 0 reports progress.
            self._link_failures.reset_counts()
            self._failed_attempts[None] = 0
            self._listener.round(report["progress"])
            if report["state_bytes"]:
                self._transfers.checkpoint_if_due(worker, report["state_bytes"])
        for straggler, seconds_lost in tree.stragglers.record(number, worker, seconds):
            # Moving its splits pays once it has cost more than reading them again would.
            reread_seconds = straggler.input_bytes / (self._scheduler.median_rate(time.monotonic()) or 1)
            if self._exclusions_left and self._tree and seconds_lost > reread_seconds + 1:
                self._exclusions_left -= 1
                self._count_recovery(f"{straggler.name} stays slow: others take over its splits")
                self._halt_tree()
                for split in self._scheduler.exclude(straggler):
                    straggler.send("drop", index=split.index)

    def _on_link_failed(
        self, worker: WorkerHandle, tree: AllreduceTree, peer: int | None, cause: str
    ) -> None:
        ends = [worker] if peer is None else [tree.ranks[peer], worker]
        self._halt_tree()
        self._link_failure = f"a link broke ({cause}): forming a new tree"
        if faulty := self._link_failures.record(*ends):
            self._lose(faulty.channel, f"its links keep failing ({cause})")

    def _on_round_failed(self, _: WorkerHandle, tree: AllreduceTree, error: Message) -> None:
        self._retry_or_raise(error, None)
        self._halt_tree()

    def _on_outcome(self, worker: WorkerHandle, tree: AllreduceTree, **outcome: Any) -> None:
        tree.outcomes[worker] = outcome
        if len(tree.outcomes) == len(tree.ranks):
            self._result = tree.result(self._recoveries)
            root = tree.ranks[0]
            self._transfers.publish_model(root if tree.outcomes[root]["has_model"] else None)


def _raise(error: BaseException) -> None:
    raise error
