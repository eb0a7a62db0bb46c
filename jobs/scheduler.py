"""Assigns splits to workers, with data locality and speculative execution. It has no sockets and no clock."""

import heapq
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median_high
from typing import Generic, TypeVar

from terafit.learner.data.splits import Split

STRAGGLER_FACTOR = 3
"""A straggler is this many times slower than the median. Less would react sooner, but reread more in vain."""


@dataclass(eq=False)
class SplitAttempt:
    """One worker's attempt at reading one split."""

    split: Split
    started: float
    done_bytes: int = 0
    superseded_at: float | None = None
    """When another attempt at this split finished first."""

    @property
    def is_superseded(self) -> bool:
        return self.superseded_at is not None


@dataclass(eq=False)
class WorkerState:
    """What the scheduler knows of a worker."""

    task: int
    hosts: frozenset[str]
    """Its host's names, as `host_key` returns them."""
    splits: dict[Split, int] = field(default_factory=dict)
    """The splits that it owns, with their row counts."""
    input_bytes: int = 0
    reading: SplitAttempt | None = None
    active: bool = False
    """Whether it shares the work. If not, it is a spare."""
    excluded: bool = False
    """Whether it proved slow or faulty, and so gets work only if no other worker is left."""
    lifetime_bytes: int = 0
    lifetime_seconds: float = 0.0

    @property
    def load(self) -> int:
        return self.input_bytes + (self.reading.split.size if self.reading else 0)

    def rate(self, now: float) -> float:
        """Returns the bytes per second at which it has read so far."""
        done, seconds = self.lifetime_bytes, self.lifetime_seconds
        if self.reading:
            done, seconds = done + self.reading.done_bytes, seconds + now - self.reading.started
        return done / max(seconds, 1e-6)

    def is_local(self, split: Split) -> bool:
        return any(host_key(host) in self.hosts for host in split.hosts)


W = TypeVar("W", bound=WorkerState)


def host_key(host: str) -> str:
    """Returns an IP address as it is, and a name without its domain, which HDFS and the node may disagree on."""
    return host if host[:1].isdigit() else host.lower().partition(".")[0]


def balance(splits: Iterable[Split], workers: int) -> list[list[Split]]:
    """Divides the splits among the workers, largest first to the least loaded. Each share is in input order."""
    shares: list[list[Split]] = [[] for _ in range(workers)]
    loads = [(0, task) for task in range(workers)]
    for split in sorted(splits, key=lambda split: -split.size):
        load, task = loads[0]
        shares[task].append(split)
        heapq.heapreplace(loads, (load + split.size, task))
    return [sorted(share, key=lambda split: split.index) for share in shares]


class Scheduler(Generic[W]):
    """Gives every split exactly one owner: the first worker to finish reading it.

    If `speculation_delay` is None, the assignment is fixed in advance, so that a run is reproducible. Otherwise workers
    take one split at a time, and once a straggler is that many seconds behind, another may read its split too.
    """

    def __init__(self, splits: Sequence[Split], workers: int, speculation_delay: float | None) -> None:
        self.workers: list[W] = []
        self.total_bytes = sum(split.size for split in splits)
        self.unowned = len(splits)
        self._requested_workers, self._speculation_delay = workers, speculation_delay
        self._eligible: set[W] = set()
        self._pending: OrderedDict[Split, None] = OrderedDict()
        self._pending_by_host: defaultdict[str, deque[Split]] = defaultdict(deque)
        self._reserved: dict[int, deque[Split]] = {}
        if speculation_delay is None:
            self._reserved = dict(enumerate(map(deque, balance(splits, workers))))
        else:
            self._enqueue(splits)

    @property
    def done_bytes(self) -> int:
        furthest: dict[int, int] = {}
        for attempt in self._live_attempts():
            index = attempt.split.index
            furthest[index] = max(furthest.get(index, 0), min(attempt.done_bytes, attempt.split.size))
        return sum(worker.input_bytes for worker in self.workers) + sum(furthest.values())

    def remove(self, worker: W) -> None:
        self.workers.remove(worker)
        self.abort(worker)
        self.exclude(worker)

    def exclude(self, worker: W) -> list[Split]:
        """Marks the worker as slow or faulty, and queues all its splits again. Returns those that it must drop."""
        splits = list(worker.splits)
        worker.splits, worker.input_bytes, worker.active, worker.excluded = {}, 0, False, True
        self.unowned += len(splits)
        self._enqueue([*splits, *self._reserved.pop(worker.task, [])])
        return splits

    def abort(self, worker: W) -> None:
        """Ends the worker's attempt, and queues its split again unless another attempt covers it."""
        attempt, worker.reading = worker.reading, None
        others = (other.split for other in self._live_attempts())
        if attempt and not attempt.is_superseded and attempt.split not in others:
            if worker.task in self._reserved:
                self._reserved[worker.task].appendleft(attempt.split)
            else:
                self._enqueue([attempt.split])

    def commit(self, worker: W, rows: int, now: float) -> list[W]:
        """Makes the worker the owner of the split that it has read. Returns the other workers still reading it."""
        attempt, worker.reading = worker.reading, None
        if attempt is None or attempt.is_superseded:
            return []
        worker.splits[attempt.split] = rows
        worker.input_bytes += attempt.split.size
        worker.lifetime_bytes += attempt.split.size
        worker.lifetime_seconds += now - attempt.started
        worker.active = True
        self.unowned -= 1
        superseded = []
        for other in self.workers:
            if (
                (rival := other.reading)
                and rival.split.index == attempt.split.index
                and not rival.is_superseded
            ):
                rival.superseded_at = now
                other.excluded |= rival.started < attempt.started
                superseded.append(other)
        return superseded

    def assign(self, now: float, awaited: int) -> list[tuple[W, Split]]:
        """Returns new attempts for idle workers. A share is kept for each of the `awaited` workers yet to register."""
        if not awaited:
            for task in self._reserved.keys() - {worker.task for worker in self.workers}:
                self._enqueue(self._reserved.pop(task))
        stragglers = self._stragglers(now)
        eligible = self._activate(stragglers)
        share = self.total_bytes / max(len(eligible) + awaited, 1)
        least_loaded = None if awaited else min(eligible, key=lambda worker: worker.load, default=None)
        speculative = self._speculative_splits(stragglers, now)
        assigned = []
        for worker in eligible + [spare for spare in self.workers if not (spare.active or spare.excluded)]:
            if worker.reading:
                continue
            split = None if worker.splits else next(speculative, None)  # A spare speculates first.
            if worker.active and not split:
                split = self._dequeue(worker, share, worker is least_loaded)
            if split := split or next(speculative, None):
                worker.reading = SplitAttempt(split, now)
                assigned.append((worker, split))
        return assigned

    def tree_members(self) -> list[W]:
        """Returns the workers that form the tree: all owners of splits, then active ones until there are enough."""
        owners = [worker for worker in self.workers if worker.splits]
        others = [worker for worker in self.workers if not worker.splits and worker in self._eligible]
        return owners + others[: max(self._requested_workers - len(owners), 0)]

    def median_rate(self, now: float) -> float:
        return median_high([rate for worker in self.workers if (rate := worker.rate(now))] or [0.0])

    def _live_attempts(self) -> Iterator[SplitAttempt]:
        return (each.reading for each in self.workers if each.reading and not each.reading.is_superseded)

    def _enqueue(self, splits: Iterable[Split]) -> None:
        """Queues splits by falling size, which evens out the load; or for a single worker, in input order."""

        def priority(split: Split) -> tuple[int, int]:
            return (-split.size if self._requested_workers > 1 else 0, split.index)

        if splits := sorted(splits, key=priority):
            self._pending = OrderedDict.fromkeys(heapq.merge(self._pending, splits, key=priority))
        for split in splits if self._requested_workers > 1 else []:
            for host in split.hosts:
                self._pending_by_host[host_key(host)].append(split)

    def _activate(self, stragglers: list[W]) -> list[W]:
        """Activates spares until there are enough healthy workers, and returns those that may take new splits."""
        healthy = [worker for worker in self.workers if not worker.excluded and worker not in stragglers]
        eligible = [worker for worker in healthy if worker.active]
        missing = max(self._requested_workers - len(eligible), 0)
        eligible = eligible + [worker for worker in healthy if not worker.active][:missing] or self.workers[:]
        for worker in eligible:
            worker.active = True
        self._eligible = set(eligible)
        return eligible

    def _dequeue(self, worker: W, share: float, is_least_loaded: bool) -> Split | None:
        """Returns the worker's next split, a local one if possible, unless most of it would exceed its share."""
        if reserved := self._reserved.get(worker.task):
            return reserved.popleft()
        if not self._pending:
            return None
        split = self._local_split(worker) or next(iter(self._pending))
        if worker.input_bytes and not is_least_loaded and worker.input_bytes + split.size / 2 > share:
            return None
        del self._pending[split]
        return split

    def _local_split(self, worker: W) -> Split | None:
        for host in worker.hosts:
            local = self._pending_by_host[host]
            while local and local[0] not in self._pending:
                local.popleft()
            if local:
                return local[0]
        return None

    def _stragglers(self, now: float) -> list[W]:
        if self._speculation_delay is None or not (rate := self.median_rate(now)):
            return []
        stragglers = []
        for worker in self.workers:
            if attempt := worker.reading:
                # Progress is reported in steps, so an attempt is credited with some before it reports any.
                credited = max(attempt.done_bytes, attempt.split.size / (4 if attempt.done_bytes else 2))
                if now - attempt.started > self._speculation_delay + STRAGGLER_FACTOR * credited / rate:
                    stragglers.append(worker)
        return stragglers

    def _speculative_splits(self, stragglers: list[W], now: float) -> Iterator[Split]:
        """Yields the splits that only stragglers read, and that a median worker would finish sooner from the start."""
        for worker in stragglers:
            if not (attempt := worker.reading) or attempt.is_superseded:
                continue
            readers = [each for each in self.workers if each.reading and each.reading.split == attempt.split]
            size, done = attempt.split.size, max(attempt.done_bytes, 1)
            # A tenth always counts as left, so that a worker which hangs at the very end is relieved too.
            seconds_left = (now - attempt.started) * max(size - done, size / 10) / done
            if all(each in stragglers for each in readers) and seconds_left > size / self.median_rate(now):
                yield attempt.split
