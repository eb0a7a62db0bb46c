"""Who reads which split. No sockets and no clock here: the supervisor brings the events and the time."""

import heapq
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median_high
from typing import Generic, TypeVar

from terafit.learner.data.splits import Split

SLOWDOWN = 3
"""How many times slower than the typical worker one must be to count as slow."""


@dataclass(eq=False)
class Reading:
    split: Split
    since: float
    done_bytes: int = 0
    beaten_at: float | None = None
    """When another worker finished this split first."""

    @property
    def beaten(self) -> bool:
        return self.beaten_at is not None


@dataclass(eq=False)
class Reader:
    task: int
    hosts: frozenset[str]
    """As `host_key` spells them."""
    held: dict[Split, int] = field(default_factory=dict)
    """The splits that it owns, and their rows."""
    held_bytes: int = 0
    reading: Reading | None = None
    seated: bool = False
    """Whether it shares the work. If not, it is a spare."""
    benched: bool = False
    """It proved slow, and gets more work only if nobody else is left."""
    lifetime_bytes: int = 0
    lifetime_seconds: float = 0.0

    @property
    def load(self) -> int:
        return self.held_bytes + (self.reading.split.size if self.reading else 0)

    def rate(self, now: float) -> float:
        done, seconds = self.lifetime_bytes, self.lifetime_seconds
        if self.reading:
            done, seconds = done + self.reading.done_bytes, seconds + now - self.reading.since
        return done / max(seconds, 1e-6)

    def is_near(self, split: Split) -> bool:
        return any(host_key(host) in self.hosts for host in split.hosts)


R = TypeVar("R", bound=Reader)


def host_key(host: str) -> str:
    """HDFS and a node's own system may disagree on whether its name includes the domain."""
    return host if host[:1].isdigit() else host.lower().partition(".")[0]


def balance(splits: Iterable[Split], workers: int) -> list[list[Split]]:
    """Shares of about equal bytes, each in input order: the largest split goes to the lightest share."""
    shares: list[list[Split]] = [[] for _ in range(workers)]
    loads = [(0, task) for task in range(workers)]
    for split in sorted(splits, key=lambda split: -split.size):
        load, task = loads[0]
        shares[task].append(split)
        heapq.heapreplace(loads, (load + split.size, task))
    return [sorted(share, key=lambda split: split.index) for share in shares]


class Dealer(Generic[R]):
    """Gives every split exactly one owner: the first to finish it.

    With `lag` None the deal is fixed in advance and nobody is raced, so that it repeats. Otherwise it goes
    split by split, and a worker that is slow and `lag` seconds behind is raced.
    """

    def __init__(self, splits: Sequence[Split], workers: int, lag: float | None) -> None:
        self.readers: list[R] = []
        self.total_bytes = sum(split.size for split in splits)
        self.unowned = len(splits)
        self._workers = workers
        self._lag = lag
        self._takers: set[R] = set()
        self._pool: OrderedDict[Split, None] = OrderedDict()
        self._pool_by_host: defaultdict[str, deque[Split]] = defaultdict(deque)
        self._reserved: dict[int, deque[Split]] = {}
        if lag is None:
            self._reserved = dict(enumerate(map(deque, balance(splits, workers))))
        else:
            self._put_back(splits)

    @property
    def done_bytes(self) -> int:
        furthest: dict[int, int] = {}
        for reading in self._readings():
            index = reading.split.index
            furthest[index] = max(furthest.get(index, 0), min(reading.done_bytes, reading.split.size))
        return sum(reader.held_bytes for reader in self.readers) + sum(furthest.values())

    def add(self, reader: R) -> None:
        self.readers.append(reader)

    def remove(self, reader: R) -> None:
        self.readers.remove(reader)
        self.give_up(reader)
        self.bench(reader)

    def bench(self, reader: R) -> list[Split]:
        """Takes away all that the reader has, and returns what it must drop."""
        splits = list(reader.held)
        reader.held, reader.held_bytes = {}, 0
        reader.seated, reader.benched = False, True
        self.unowned += len(splits)
        self._put_back([*splits, *self._reserved.pop(reader.task, [])])
        return splits

    def give_up(self, reader: R) -> None:
        """The reader did not finish its split."""
        reading, reader.reading = reader.reading, None
        if reading and not reading.beaten and all(other.split != reading.split for other in self._readings()):
            if reader.task in self._reserved:
                self._reserved[reader.task].appendleft(reading.split)
            else:
                self._put_back([reading.split])

    def finish(self, reader: R, rows: int, now: float) -> list[R]:
        """The reader has loaded its split. Returns those who lost the race for it, and must drop it."""
        reading, reader.reading = reader.reading, None
        if reading is None or reading.beaten:
            return []
        reader.held[reading.split] = rows
        reader.held_bytes += reading.split.size
        reader.lifetime_bytes += reading.split.size
        reader.lifetime_seconds += now - reading.since
        reader.seated = True
        self.unowned -= 1
        losers = []
        for other in self.readers:
            if (
                other.reading
                and other.reading.split.index == reading.split.index
                and not other.reading.beaten
            ):
                other.reading.beaten_at = now
                other.benched |= other.reading.since < reading.since
                losers.append(other)
        return losers

    def deal(self, now: float, awaited: int) -> list[tuple[R, Split]]:
        """New work for idle readers. A share is kept for each of the `awaited` workers yet to come."""
        if not awaited:
            for task in self._reserved.keys() - {reader.task for reader in self.readers}:
                self._put_back(self._reserved.pop(task))
        slow = self._slow_readers(now)
        takers = self._seat(slow)
        share = self.total_bytes / max(len(takers) + awaited, 1)
        lightest = None if awaited else min(takers, key=lambda reader: reader.load, default=None)
        races = self._worth_racing(slow, now)
        dealt = []
        for reader in [
            *takers,
            *(reader for reader in self.readers if not (reader.seated or reader.benched)),
        ]:
            if reader.reading:
                continue
            split = None if reader.held else next(races, None)  # A spare's first job is to relieve the slow.
            if reader.seated and not split:
                split = self._next(reader, share, reader is lightest)
            if split := split or next(races, None):
                reader.reading = Reading(split, now)
                dealt.append((reader, split))
        return dealt

    def members(self) -> list[R]:
        """Those who make up the tree: all owners, then others with a seat until there are enough."""
        owners = [reader for reader in self.readers if reader.held]
        others = [reader for reader in self.readers if not reader.held and reader in self._takers]
        return owners + others[: max(self._workers - len(owners), 0)]

    def typical_rate(self, now: float) -> float:
        return median_high([rate for reader in self.readers if (rate := reader.rate(now))] or [0.0])

    def _readings(self) -> Iterator[Reading]:
        return (reader.reading for reader in self.readers if reader.reading and not reader.reading.beaten)

    def _put_back(self, splits: Iterable[Split]) -> None:
        def order(split: Split) -> tuple[int, int]:
            return (-split.size if self._workers > 1 else 0, split.index)

        if splits := sorted(splits, key=order):
            self._pool = OrderedDict.fromkeys(heapq.merge(self._pool, splits, key=order))
        for split in splits if self._workers > 1 else []:
            for host in split.hosts:
                self._pool_by_host[host_key(host)].append(split)

    def _seat(self, slow: list[R]) -> list[R]:
        """Fills empty seats with spares, and returns the readers that take new splits."""
        fit = [reader for reader in self.readers if not reader.benched and reader not in slow]
        takers = [reader for reader in fit if reader.seated]
        takers += [reader for reader in fit if not reader.seated][: max(self._workers - len(takers), 0)]
        takers = takers or self.readers[:]
        for reader in takers:
            reader.seated = True
        self._takers = set(takers)
        return takers

    def _next(self, reader: R, share: float, lightest: bool) -> Split | None:
        if reserved := self._reserved.get(reader.task):
            return reserved.popleft()
        if not self._pool:
            return None
        split = self._nearby(reader) or next(iter(self._pool))
        if reader.held_bytes and not lightest and reader.held_bytes + split.size / 2 > share:
            return None
        del self._pool[split]
        return split

    def _nearby(self, reader: R) -> Split | None:
        for host in reader.hosts:
            nearby = self._pool_by_host[host]
            while nearby and nearby[0] not in self._pool:
                nearby.popleft()
            if nearby:
                return nearby[0]
        return None

    def _slow_readers(self, now: float) -> list[R]:
        if self._lag is None or not (rate := self.typical_rate(now)):
            return []
        slow = []
        for reader in self.readers:
            if reading := reader.reading:
                # Progress is reported in steps, so the first is taken on trust.
                credited = max(reading.done_bytes, reading.split.size / (4 if reading.done_bytes else 2))
                if now - reading.since > self._lag + SLOWDOWN * credited / rate:
                    slow.append(reader)
        return slow

    def _worth_racing(self, slow: list[R], now: float) -> Iterator[Split]:
        """The splits that a typical worker would finish sooner from the start, and that nobody fit reads."""
        for reader in slow:
            reading = reader.reading
            if reading is None or reading.beaten:
                continue
            rivals = [
                other for other in self.readers if other.reading and other.reading.split == reading.split
            ]
            size, done = reading.split.size, max(reading.done_bytes, 1)
            remaining = (now - reading.since) * max(size - done, size / 10) / done
            if all(rival in slow for rival in rivals) and remaining > size / self.typical_rate(now):
                yield reading.split
