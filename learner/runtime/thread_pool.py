"""A thread pool that lasts for a whole fit, since steps of under a millisecond are too short to start threads for."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadPool:
    """A pool of `size` threads, of which the calling thread is thread 0."""

    def __init__(self, threads: int) -> None:
        self.size = threads
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "pool")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def map(
        self, work: Callable[[Item, int], Result], items: Sequence[Item], *, parallel: bool = True
    ) -> list[Result]:
        """Returns `work(item, thread)` for each item. A thread takes the next item whenever it is free.

        With `parallel` off, the calling thread does all the work, which suits items too small to hand over.
        """
        results: dict[int, Result] = {}
        waiting = deque(enumerate(items))

        def run(thread: int) -> None:
            try:
                while True:
                    try:
                        index, item = waiting.popleft()
                    except IndexError:
                        return
                    results[index] = work(item, thread)
            finally:
                waiting.clear()

        others = [
            self._pool.submit(run, thread) for thread in range(1, min(self.size, len(items)) * parallel)
        ]
        try:
            run(0)
        finally:
            # A thread that has not woken yet is cancelled, so that nobody waits for it.
            working = [other for other in others if not other.cancel()]
            wait(working)
        for other in working:
            other.result()
        return [results[index] for index in range(len(items))]
