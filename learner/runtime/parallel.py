"""Parallel loops over a worker's cores, whose results do not depend on the threads' timing."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

thread_count = ContextVar("cores", default=1)
"""The threads that the running fit may use, for code that is not handed a count."""
_SLICE_LENGTH = 1 << 16
"""The elements in a slice of `map_slices`: it stays in a core's own cache while several steps are applied to it."""


def _recycle_buffers() -> None:
    """Frees one large buffer, after which glibc reuses smaller ones and stops paging them in afresh."""
    np.empty(30 << 20, np.uint8)


def parallel_for(items: Sequence[Item], threads: int, work: Callable[[Item, int], Result]) -> list[Result]:
    """Returns `work(item, thread)` for each item. Thread k takes the items k, k + threads, and so on, in order.

    This static schedule lets each thread keep sums of its own that do not depend on timing.
    """
    stop = threading.Event()
    results: dict[int, Result] = {}

    def run(thread: int) -> None:
        for index in range(thread, len(items), threads):
            if not stop.is_set():
                results[index] = work(items[index], thread)

    _run_on_threads(min(threads, len(items)), run, stop.set)
    return [results[index] for index in range(len(items))]


def map_slices(length: int, work: Callable[[slice], Result]) -> list[Result]:
    """Returns `work(part)` for slices of a long vector. The slices do not depend on the number of threads."""
    if length <= _SLICE_LENGTH:
        return [work(slice(0, length))]
    return parallel_for(
        range(0, length, _SLICE_LENGTH), thread_count.get(), lambda at, _: work(slice(at, at + _SLICE_LENGTH))
    )


def parallel_ordered(
    items: Iterable[Item], threads: int, work: Callable[[Item, "OrderedSection"], None]
) -> None:
    """Calls `work(item, ordered)` on several threads, like a loop with OpenMP's `ordered` clause.

    What `work` does between `ordered.begin()` and `ordered.end()`, or its return, happens in item order. One thread
    handles an item throughout, so the item stays in that core's cache. The first item to fail decides the error.
    """
    queue = _OrderedQueue(items)

    def run(_: int) -> None:
        while (taken := queue.take()) is not None:
            item, ordered = taken
            try:
                work(item, ordered)
                ordered.end()
            except _Abandoned:
                return
            except Exception:
                if queue.wait_for(ordered):
                    raise

    _run_on_threads(threads, run, queue.abandon)


def _run_on_threads(threads: int, run: Callable[[int], None], stop: Callable[[], None]) -> None:
    """Calls `run(thread)` on this thread and on new ones, and `stop` as soon as any of them fails."""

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
    """Ends the work on an item because an earlier item has failed."""


class _OrderedQueue(Generic[Item]):
    """Hands items to threads, and admits them to their ordered sections one after another."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items, self._indices = iter(items), count()
        self._taking = threading.Lock()
        self._changed = threading.Condition()
        self._serving = 0
        self._abandoned = False

    def take(self) -> tuple[Item, "OrderedSection"] | None:
        with self._taking:
            ordered = OrderedSection(self, next(self._indices))  # type: ignore[arg-type]
            try:
                return None if self._abandoned else (next(self._items), ordered)
            except StopIteration:
                return None
            except Exception:
                if self.wait_for(ordered):
                    raise
                return None

    def wait_for(self, ordered: "OrderedSection") -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._abandoned or self._serving >= ordered.index)
            return not self._abandoned

    def release(self, ordered: "OrderedSection") -> None:
        with self._changed:
            self._serving = max(self._serving, ordered.index + 1)
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._abandoned = True
            self._changed.notify_all()


class OrderedSection:
    """The part of the work on the item at `index` that must run in item order."""

    def __init__(self, queue: _OrderedQueue[object], index: int) -> None:
        self._queue, self.index = queue, index

    def begin(self) -> None:
        """Waits until the ordered sections of all earlier items have ended."""
        if not self._queue.wait_for(self):
            raise _Abandoned

    def end(self) -> None:
        """Lets the next item's section begin."""
        self.begin()
        self._queue.release(self)
