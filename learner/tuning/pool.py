"""Running trials in parallel. Every worker has all the rows, and fits trials on its own, on one thread or several.

The workers' main threads exchange their status every few milliseconds. All then have the same statuses, and so
assign the ready steps to the free threads in the same way. A step fits one trial with one rung's budget. No trial waits
for another.
"""

import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from terafit.learner.runtime.communicator import Communicator, LocalCommunicator, allgather_json
from terafit.learner.task import Json, Round, State
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.state_cache import StateCache
from terafit.learner.tuning.trainers import TrainerCache
from terafit.learner.tuning.trial import run_step

_POLL_SECONDS = 0.005
"""The pause between exchanges is this times √workers, since each worker reads the status of all others."""
OVERDUE_SECONDS = 10.0
_SLOWDOWN = 3
"""Speculative execution: a step that has run this many times as long as any finished one, plus `OVERDUE_SECONDS`, may
be on a slow node, so one idle worker starts it too."""


class TrialPool:
    """One worker's threads for trials. It outlives the AllReduce tree, so running trials go on through a recovery."""

    def __init__(self, caches: list[TrainerCache], states: StateCache) -> None:
        self.count, self._free, self._states = len(caches), caches, states
        self._last: dict[TrainerCache, Step] = {}
        self._running: dict[Step, tuple[TrainerCache, float]] = {}
        self._ended: queue.SimpleQueue[tuple[Result, State | None] | BaseException] = queue.SimpleQueue()
        self._results: list[Result] = []
        self._stopping = threading.Event()

    def run(self, communicator: Communicator, schedule: Schedule) -> Iterator[None]:
        """Runs the schedule to its end, and yields whenever it has new results. All ranks must call it together."""
        ready = schedule.ready()
        while ready:
            statuses = allgather_json(communicator, self._status(schedule))
            results = [Result(*result) for each in statuses for result in each["results"]]
            for result in results:
                schedule.add(result)
            if results:
                ready = schedule.ready()
            for rank, step in _assign(ready, statuses, schedule):
                state = self._states.fetch(communicator, schedule.origin(step), rank)
                if rank == communicator.rank:
                    self._start(schedule, step, state)
            if results:
                self._states.keep_only(schedule.needed())
                yield
            if ready:
                size = communicator.size
                self._collect(_POLL_SECONDS * math.sqrt(size) if size > 1 else None)

    def stop(self) -> None:
        self._stopping.set()

    def _status(self, schedule: Schedule) -> Json:
        now = time.monotonic()
        return {
            "results": [result for result in self._results if result.step not in schedule.results],
            "running": [(step, now - since) for step, (_, since) in self._running.items()],
            "free": len(self._free),
            "states": self._states.steps() if self._free else [],
        }

    def _start(self, schedule: Schedule, step: Step, state: State | None) -> None:
        """Starts a step on a new thread, preferring the trainers that ran the step it continues, for their caches."""
        trainers = max(self._free, key=lambda trainers: self._last.get(trainers) == schedule.origin(step))
        self._free.remove(trainers)
        self._last[trainers] = step
        self._running[step] = trainers, time.monotonic()
        rounds = run_step(trainers, LocalCommunicator(), schedule, step, state)
        threading.Thread(target=self._work, args=(rounds,), name="trial", daemon=True).start()

    def _work(self, rounds: Generator[Round, None, tuple[Result, State | None]]) -> None:
        with closing(rounds):
            try:
                while not self._stopping.is_set():
                    next(rounds)
            except StopIteration as end:
                self._ended.put(end.value)
            except BaseException as error:
                self._ended.put(error)

    def _collect(self, seconds: float | None) -> None:
        """Waits for one step to end: up to `seconds`, or with None until it does."""
        with suppress(queue.Empty):
            if isinstance(ended := self._ended.get(timeout=seconds), BaseException):
                raise ended
            result, state = ended
            self._results.append(result)
            if state:
                self._states.put(result.step, state)
            self._free.append(self._running.pop(result.step)[0])


def _assign(ready: list[Step], statuses: list[Json], schedule: Schedule) -> Iterator[tuple[int, Step]]:
    """Yields a rank for each step that can start. It prefers the rank that has the step's starting state."""
    free = Counter({rank: each["free"] for rank, each in enumerate(statuses)})
    running_on: dict[Step, list[tuple[int, float]]] = {}
    for rank, each in enumerate(statuses):
        for step, seconds in each["running"]:
            running_on.setdefault(Step(*step), []).append((rank, seconds))
    longest = max((result.seconds for result in schedule.results.values()), default=float("inf"))
    for step in sorted(ready, key=lambda step: step in running_on) if free.total() else ():
        running = dict(running_on.get(step, []))
        ranks = [rank for rank, _ in (+free).most_common() if rank not in running]
        overdue = all(age > OVERDUE_SECONDS + _SLOWDOWN * longest for age in running.values())
        if ranks and overdue and len(running) < 2:
            origin = list(schedule.origin(step) or ())
            rank = next((rank for rank in ranks if origin in statuses[rank]["states"]), ranks[0])
            free[rank] -= 1
            yield rank, step
