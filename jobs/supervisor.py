"""The driver's mind: it hears the workers, deals, forms trees, and decides what each failure means.

Other threads only queue events; all state belongs to the thread in `run`. Every recovery is the same: halt
the tree, deal the splits that have no owner, and form a new tree around the latest round that anyone holds.
"""

import queue
import socket
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from terafit.allreduce.channel import Channel
from terafit.allreduce.tree import places
from terafit.allreduce.wire import Message
from terafit.jobs import failures
from terafit.jobs.courier import Courier
from terafit.jobs.failure_detector import BrokenLinks, SlowRounds
from terafit.jobs.listener import Listener, Result
from terafit.jobs.output import Output
from terafit.jobs.remote import Remote, agreed_result
from terafit.jobs.runners.base import Runner
from terafit.jobs.scheduler import Dealer, host_key
from terafit.jobs.ticket import CONTROL
from terafit.learner.data.splits import Split
from terafit.learner.errors import ClusterError, StorageError

TICK_SECONDS = 0.1
"""Events are handled at once. This only bounds how late a timer is noticed."""
MOST_ATTEMPTS = 4
"""At one split, or at one round, before a failure counts as one that would recur."""
MOST_REPORTS_A_SECOND = 500
LOCAL_LAG_SECONDS = 0.5
WAITING_NOTE_SECONDS = 30


@dataclass
class _Tree:
    generation: int
    ranks: list[Remote]
    slow_rounds: SlowRounds[Remote]
    outcomes: dict[Remote, Message] = field(default_factory=dict)


class Supervisor:
    def __init__(
        self,
        task: Message,
        splits: Sequence[Split],
        runner: Runner,
        output: Output | None,
        listener: Listener,
    ) -> None:
        where = self._where = runner.where
        self._runner = runner
        self._output = output
        self._listener = listener
        self._welcome = {
            "task": task,
            "threads": where.threads or runner.threads,
            "memory": runner.memory,
            "input_bytes": sum(split.size for split in splits) // where.workers,
            "progress_seconds": max(TICK_SECONDS, where.workers / MOST_REPORTS_A_SECOND),
        }
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._channels: list[Channel] = []
        self._remotes: dict[Channel, Remote] = {}
        self._notes: set[str] = set()
        self._shown_bytes: int | None = None

        repeatable = not runner.is_remote and not where.spares
        lag = None if repeatable else runner.grace if runner.is_remote else LOCAL_LAG_SECONDS
        self._dealer: Dealer[Remote] = Dealer(splits, where.workers, lag)
        self._courier = Courier(output, where.timeout, self._events.put, self._note)
        self._broken_links: BrokenLinks[Remote] = BrokenLinks()
        self._failed_attempts: Counter[int | None] = Counter()
        """By split index, or None for the current round."""
        # Bounded, because a task whose rank 0 works harder would otherwise lose one worker after another.
        self._benchings_left = 0 if repeatable else where.spares + 1 + where.workers // 10

        self._started = self._last_change = time.monotonic()
        """The latter is when a worker last came or went."""
        self._tasks_gone = 0
        self._job_ended = False
        self._last_cause = ""
        self._generation = 0
        self._tree: _Tree | None = None
        self._unexplained_break = ""
        """A dead worker's neighbours may notice before the driver does. That is one recovery, not two."""
        self._recoveries = 0
        self._result: Result | None = None

    def run(self) -> Result:
        while not (self._result and self._courier.model_is_settled):
            try:
                self._events.get(timeout=TICK_SECONDS)()
                for _ in range(self._events.qsize()):
                    self._events.get_nowait()()
            except queue.Empty:
                pass
            self._advance(time.monotonic())
        return self._result

    def dismiss(self) -> None:
        """Ends the run for all workers, however it went. No caller may be admitted any more."""
        self._courier.cancel_all()
        for channel in self._channels:
            channel.send({"kind": "exit"})

    def hang_up(self) -> None:
        for channel in self._channels:
            channel.close()

    # From other threads

    def admit(self, connection: socket.socket, label: int) -> None:
        if label != CONTROL:
            self._events.put(partial(self._courier.admit, connection, label))
            return
        self._channels.append(channel := Channel(connection, self._where.timeout))
        channel.start(
            lambda message: self._events.put(partial(self._hear, channel, message)),
            lambda cause: self._events.put(partial(self._lose, channel, cause)),
        )

    def note(self, text: str) -> None:
        self._events.put(partial(self._note, text))

    def task_gave_up(self, task: int, cause: str) -> None:
        self._events.put(partial(self._on_task_gone, f"task {task} gave up: {cause}"))

    def job_ended(self, cause: str) -> None:
        self._events.put(partial(self._on_job_ended, cause))

    def fail(self, error: BaseException) -> None:
        self._events.put(partial(_raise, error))

    # What to do next

    def _advance(self, now: float) -> None:
        if self._result and self._courier.model_is_settled:
            return
        if self._where.deadline and now - self._started > self._where.deadline:
            raise ClusterError(f"the run was stopped at its deadline of {self._where.deadline:g} s")
        if self._tree is None:
            self._lose_stuck_readers(now)
            self._require_workers(now)
            awaited = self._awaited(now)
            for remote, split in self._dealer.deal(now, awaited):
                remote.order("load", split=asdict(split))
            if self._shown_bytes != (done := self._dealer.done_bytes):
                self._shown_bytes = done
                self._listener.reading(done, self._dealer.total_bytes)
            if not awaited and not self._dealer.unowned:
                self._form(self._dealer.members())

    def _awaited(self, now: float) -> int:
        if now - self._last_change > self._runner.grace_for(len(self._remotes)) or self._job_ended:
            return 0
        return max(min(self._where.workers, self._where.tasks - self._tasks_gone) - len(self._remotes), 0)

    def _lose_stuck_readers(self, now: float) -> None:
        for remote in list(self._remotes.values()):
            beaten_at = remote.reading.beaten_at if remote.reading else None
            if beaten_at is not None and now - beaten_at > self._where.timeout:
                self._lose(remote.channel, "it is stuck in a split that another worker has finished")

    def _require_workers(self, now: float) -> None:
        if self._remotes:
            return
        cause = f": {self._last_cause}" if self._last_cause else ""
        if self._job_ended:
            raise ClusterError(f"no worker is left to finish the run{cause}")
        if now - self._last_change > self._runner.patience:
            raise ClusterError(f"no worker reached the driver in {self._runner.patience:g} s{cause}")
        if now - self._last_change > WAITING_NOTE_SECONDS:
            self._note(f"waiting for a worker to start, for up to {self._runner.patience:g} s")

    def _form(self, members: list[Remote]) -> None:
        if not members or not all(remote.is_idle for remote in members):
            return
        members.sort(key=lambda remote: remote.task)
        holders = [
            remote for remote in [*members, *self._remotes.values()] if remote.latest and remote.is_idle
        ]
        holder = max(holders, key=lambda remote: remote.latest or [], default=None)
        ranks = [holder, *(remote for remote in members if remote is not holder)] if holder else members
        if len(ranks) < self._where.workers:
            self._note(f"running on {len(ranks)} of the {self._where.workers} workers asked for")
        if self._unexplained_break:
            self._recover(self._unexplained_break)
        stored = None if holder else self._courier.offer_checkpoint(ranks[0])
        self._generation += 1
        self._tree = _Tree(self._generation, ranks, SlowRounds(len(ranks)))
        for remote, place in zip(
            ranks, places(self._generation, [rank.address for rank in ranks]), strict=True
        ):
            remote.order("form", place=asdict(place), resume=bool(holder or stored), checkpoint=stored)

    def _halt(self) -> None:
        if tree := self._tree:
            self._tree = self._result = None
            for remote in tree.ranks:
                remote.ready = False
                remote.order("halt", generation=tree.generation)

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._listener.note(text)

    def _recover(self, text: str) -> None:
        self._recoveries += 1
        self._unexplained_break = ""
        self._listener.note(text)

    # Workers come and go

    def _hear(self, channel: Channel, message: Message) -> None:
        kind = message.pop("kind")
        if kind == "hello":
            self._on_hello(channel, **message)
        elif remote := self._remotes.get(channel):  # One that was given up is not heard.
            if "generation" not in message:
                getattr(self, f"_on_{kind}")(remote, **message)
            elif self._tree and message.pop("generation") == self._tree.generation:
                getattr(self, f"_on_{kind}")(remote, self._tree, **message)

    def _on_hello(
        self, channel: Channel, task: int, attempt: str, name: str, hosts: list[str], at: Any
    ) -> None:
        remote = Remote(
            task,
            frozenset(map(host_key, hosts)),
            name=name,
            attempt=attempt,
            address=(at[0], at[1]),
            channel=channel,
        )
        remote.benched = self._broken_links.has_convicted(remote)
        self._remotes[channel] = remote
        self._dealer.add(remote)
        self._last_change = time.monotonic()
        remote.order("welcome", **self._welcome)

    def _lose(self, channel: Channel, cause: str) -> None:
        if not (remote := self._remotes.pop(channel, None)):
            return
        channel.close()
        self._runner.discard(remote.attempt)
        self._last_change = time.monotonic()
        text = f"lost {remote.name}: {cause}"
        self._last_cause = self._last_cause if self._tasks_gone or self._job_ended else text
        reading = remote.reading
        if reading and not reading.beaten and self._is_last_attempt(reading.split.index):
            uri = reading.split.file.uri
            raise ClusterError(f"{MOST_ATTEMPTS} workers failed while reading the same part of {uri}; {text}")
        in_tree = self._tree is not None and remote in self._tree.ranks
        if in_tree or remote.held or remote.reading or self._unexplained_break:
            self._recover(text)
        else:
            self._listener.note(text)
        self._dealer.remove(remote)
        self._broken_links.forgive()
        self._courier.forget(remote)
        if in_tree and not (self._result and self._courier.model_is_coming):
            self._halt()

    def _on_task_gone(self, cause: str) -> None:
        self._tasks_gone += 1
        self._last_cause = cause

    def _on_job_ended(self, cause: str) -> None:
        self._job_ended = True
        self._last_cause = cause or self._last_cause

    def _is_last_attempt(self, key: int | None) -> bool:
        self._failed_attempts[key] += 1
        return self._failed_attempts[key] >= MOST_ATTEMPTS

    def _retry_or_raise(self, packed: Message, key: int | None) -> None:
        error = failures.unpack(packed)
        if not isinstance(error, StorageError) or self._is_last_attempt(key):
            raise error
        self._recoveries += 1
        self._note(f"{error}; trying again")

    # What a worker says at any time

    def _on_ready(self, remote: Remote, latest: list[int] | None) -> None:
        remote.ready, remote.latest = True, latest

    def _on_note(self, _: Remote, text: str) -> None:
        self._note(text)

    def _on_failed(self, _: Remote, error: Message) -> None:
        raise failures.unpack(error)

    def _on_stalled(self, remote: Remote, cause: str) -> None:
        self._lose(remote.channel, cause)

    def _on_progress(self, remote: Remote, index: int, done_bytes: int) -> None:
        if remote.reading and remote.reading.split.index == index:
            remote.reading.done_bytes = done_bytes

    def _on_loaded(self, remote: Remote, rows: int) -> None:
        assert remote.reading
        index = remote.reading.split.index
        for loser in self._dealer.finish(remote, rows, time.monotonic()):
            loser.order("drop", index=index)
            if loser.benched:
                self._recover(f"{loser.name} reads slowly: {remote.name} has taken over its split")

    def _on_unloaded(self, remote: Remote, error: Message) -> None:
        assert remote.reading
        if not remote.reading.beaten:
            self._retry_or_raise(error, remote.reading.split.index)
        self._dealer.give_up(remote)

    def _on_unsent(self, _: Remote, transfer: int, error: Message) -> None:
        self._courier.failed_at_worker(transfer, failures.unpack(error))

    # What a rank of the current tree says

    def _on_round(
        self,
        remote: Remote,
        tree: _Tree,
        number: int,
        busy: float,
        progress: Message | None,
        state_bytes: int,
    ) -> None:
        if progress is not None:
            self._broken_links.forgive()
            self._failed_attempts[None] = 0
            self._listener.round(progress)
            if state_bytes:
                self._courier.checkpoint_if_due(remote, state_bytes)
        for slow, seconds_lost in tree.slow_rounds.record(number, remote, busy):
            # Moving its splits pays once it has cost more than reading them again would.
            rereading = slow.held_bytes / (self._dealer.typical_rate(time.monotonic()) or 1)
            if self._benchings_left and self._tree and seconds_lost > rereading + 1:
                self._benchings_left -= 1
                self._recover(f"{slow.name} stays slow: others take over its splits")
                self._halt()
                for split in self._dealer.bench(slow):
                    slow.order("drop", index=split.index)

    def _on_broken(self, remote: Remote, tree: _Tree, peer: int | None, cause: str) -> None:
        ends = [remote] if peer is None else [tree.ranks[peer], remote]
        self._halt()
        self._unexplained_break = f"a link broke ({cause}): forming a new tree"
        if culprit := self._broken_links.culprit(*ends):
            self._lose(culprit.channel, f"its links keep failing ({cause})")

    def _on_stopped(self, _: Remote, tree: _Tree, error: Message) -> None:
        self._retry_or_raise(error, None)
        self._halt()

    def _on_outcome(self, remote: Remote, tree: _Tree, **outcome: Any) -> None:
        tree.outcomes[remote] = outcome
        if len(tree.outcomes) == len(tree.ranks):
            self._result = agreed_result({rank: tree.outcomes[rank] for rank in tree.ranks}, self._recoveries)
            self._courier.collect_model(tree.ranks[0] if tree.outcomes[tree.ranks[0]]["writes"] else None)


def _raise(error: BaseException) -> None:
    raise error
