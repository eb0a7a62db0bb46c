"""Trials side by side. Every worker has all the rows, and fits alone in one or more threads: its lanes.

The main threads meanwhile meet every few milliseconds to tell of results. All then know the same, and so deal the
ready steps to the free lanes in the same way. No trial waits for another.
"""

import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator
from terafit.learner.task import Json, Round, State
from terafit.learner.tuning.copies import Copies
from terafit.learner.tuning.schedule import Result, Schedule, Step
from terafit.learner.tuning.states import States
from terafit.learner.tuning.trial import run_step

MEETING_SECONDS = 0.005
"""Between meetings, times the root of the number of workers: each has to read what all the others say."""
OVERDUE_SECONDS = 10.0
_SLOWDOWN = 3
"""A step that has run this many times the longest so far, and `OVERDUE_SECONDS` more, is raced by an idle worker."""


class Lanes:
    """They outlast a tree: what survivors are fitting goes on through a recovery."""

    def __init__(self, lanes: list[Copies], states: States) -> None:
        self.count, self._free, self._states = len(lanes), lanes, states
        self._last: dict[Copies, Step] = {}
        self._running: dict[Step, tuple[Copies, float]] = {}
        self._ended: queue.SimpleQueue[tuple[Result, State | None] | BaseException] = queue.SimpleQueue()
        self._results: list[Result] = []
        self._stopping = threading.Event()

    def run(self, communicator: Communicator, schedule: Schedule) -> Iterator[None]:
        """Yields whenever the schedule has new results."""
        ready = schedule.ready()
        while ready:
            news = allgather_json(communicator, self._news(schedule))
            results = [Result(*result) for each in news for result in each["results"]]
            for result in results:
                schedule.add(result)
            if results:
                ready = schedule.ready()
            for rank, step in _deal(ready, news, schedule):
                state = self._states.fetch(communicator, schedule.origin(step), rank)
                if rank == communicator.rank:
                    self._start(schedule, step, state)
            if results:
                self._states.keep_only(schedule.needed())
                yield
            if ready:
                self._collect(
                    MEETING_SECONDS * math.sqrt(communicator.size) if communicator.size > 1 else None
                )

    def stop(self) -> None:
        self._stopping.set()

    def _news(self, schedule: Schedule) -> Json:
        now = time.monotonic()
        return {
            "results": [result for result in self._results if result.step not in schedule.results],
            "running": [(step, now - since) for step, (_, since) in self._running.items()],
            "free": len(self._free),
            "held": self._states.held() if self._free else [],
        }

    def _start(self, schedule: Schedule, step: Step, state: State | None) -> None:
        """In the lane of its origin, if that is free: a family may have kept more than the state there."""
        lane = max(self._free, key=lambda lane: self._last.get(lane) == schedule.origin(step))
        self._free.remove(lane)
        self._last[lane] = step
        self._running[step] = lane, time.monotonic()
        rounds = run_step(lane, LocalCommunicator(), schedule, step, state)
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
        with suppress(queue.Empty):
            if isinstance(ended := self._ended.get(timeout=seconds), BaseException):
                raise ended
            result, state = ended
            self._results.append(result)
            if state:
                self._states.put(result.step, state)
            self._free.append(self._running.pop(result.step)[0])


def _deal(ready: list[Step], news: list[Json], schedule: Schedule) -> Iterator[tuple[int, Step]]:
    """A step goes to the worker that has its starting state, if that one is free."""
    free = Counter({rank: each["free"] for rank, each in enumerate(news)})
    runners: dict[Step, list[tuple[int, float]]] = {}
    for rank, each in enumerate(news):
        for step, seconds in each["running"]:
            runners.setdefault(Step(*step), []).append((rank, seconds))
    longest = max((result.seconds for result in schedule.results.values()), default=float("inf"))
    for step in sorted(ready, key=lambda step: step in runners) if free.total() else ():
        rivals = dict(runners.get(step, []))
        ranks = [rank for rank, _ in (+free).most_common() if rank not in rivals]
        overdue = len(rivals) < 2 and all(
            age > OVERDUE_SECONDS + _SLOWDOWN * longest for age in rivals.values()
        )
        if ranks and overdue:
            origin = list(schedule.origin(step) or ())
            rank = next((rank for rank in ranks if origin in news[rank]["held"]), ranks[0])
            free[rank] -= 1
            yield rank, step
