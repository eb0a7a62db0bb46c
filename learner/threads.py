"""Ways to use a worker's cores, all with results that do not depend on timing."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

cores = ContextVar("cores", default=1)
_CHUNK = 1 << 16
"""Elements: a chunk stays in a core's own cache while several steps are applied to it."""


def _recycle_buffers() -> None:
    """Once glibc has freed a buffer of this size, it reuses smaller ones and stops paging them in afresh."""
    np.empty(30 << 20, np.uint8)


def in_lanes(items: list[Item], lanes: int, work: Callable[[Item, int], None]) -> None:
    """Calls `work(item, lane)`. Lane k is a thread that takes the items k, k + lanes, ... in order."""
    stop = threading.Event()

    def run(lane: int) -> None:
        for item in items[lane::lanes]:
            if not stop.is_set():
                work(item, lane)

    _together(min(lanes, len(items)), run, stop.set)


def in_chunks(length: int, work: Callable[[slice], Result]) -> list[Result]:
    """Calls `work` on slices of a long vector, on `cores` threads. The slices do not depend on their number."""
    if length <= _CHUNK:
        return [work(slice(0, length))]
    starts = list(range(0, length, _CHUNK))
    results: dict[int, Result] = {}
    in_lanes(starts, cores.get(), lambda at, _: results.__setitem__(at, work(slice(at, at + _CHUNK))))
    return [results[at] for at in starts]


def in_order(items: Iterable[Item], threads: int, work: Callable[[Item, "Turn"], None]) -> None:
    """Calls `work(item, turn)` on several threads. What it does within its turn happens in item order.

    One thread sees an item through, so the item stays in that core's cache. The first item to fail decides
    the error.
    """
    queue = _Queue(items)

    def run(_: int) -> None:
        while (taken := queue.take()) is not None:
            item, turn = taken
            try:
                work(item, turn)
                turn.end()
            except _Abandoned:
                return
            except Exception:
                if queue.wait_for(turn):
                    raise

    _together(threads, run, queue.abandon)


def _together(threads: int, run: Callable[[int], None], stop: Callable[[], None]) -> None:
    def guarded(thread: int) -> None:
        try:
            run(thread)
        except BaseException:
            stop()
            raise

    _recycle_buffers()
    with ThreadPoolExecutor(max(threads - 1, 1)) as pool:
        try:
            others = [pool.submit(copy_context().run, guarded, thread) for thread in range(1, threads)]
            run(0)
            for other in others:
                other.result()
        finally:
            stop()


class _Abandoned(Exception):
    """An earlier item failed."""


class _Queue(Generic[Item]):
    def __init__(self, items: Iterable[Item]) -> None:
        self._items, self._tickets = iter(items), count()
        self._taking = threading.Lock()
        self._changed = threading.Condition()
        self._serving = 0
        self._abandoned = False

    def take(self) -> tuple[Item, "Turn"] | None:
        with self._taking:
            turn = Turn(self, next(self._tickets))  # type: ignore[arg-type]
            try:
                return None if self._abandoned else (next(self._items), turn)
            except StopIteration:
                return None
            except Exception:
                if self.wait_for(turn):
                    raise
                return None

    def wait_for(self, turn: "Turn") -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or self._serving >= turn.ticket)
            return not self._abandoned

    def release(self, turn: "Turn") -> None:
        with self._changed:
            self._serving = max(self._serving, turn.ticket + 1)
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()


class Turn:
    def __init__(self, queue: _Queue[object], ticket: int) -> None:
        self._queue, self.ticket = queue, ticket

    def begin(self) -> None:
        """Waits until all earlier items have had their turn."""
        if not self._queue.wait_for(self):
            raise _Abandoned

    def end(self) -> None:
        self.begin()
        self._queue.release(self)
