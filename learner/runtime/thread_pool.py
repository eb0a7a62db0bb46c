"""Threads that stay for a whole fit whose phases, under a millisecond each, are too short to start threads for."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class ThreadPool:
    def __init__(self, threads: int) -> None:
        self.size = threads
        self._pool = ThreadPoolExecutor(max(threads - 1, 1), "crew")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def map(
        self, work: Callable[[Item, int], Result], items: Sequence[Item], *, share: bool = True
    ) -> list[Result]:
        """Calls `work(item, thread)`. Each hand is a thread that takes the next item whenever it is free.

        Without `share`, this thread takes them all.
        """
        results: dict[int, Result] = {}
        waiting = deque(enumerate(items))

        def run(thread: int) -> None:
            try:
                while True:
                    try:
                        place, item = waiting.popleft()
                    except IndexError:
                        return
                    results[place] = work(item, thread)
            finally:
                waiting.clear()

        others = [self._pool.submit(run, thread) for thread in range(1, min(self.size, len(items)) * share)]
        try:
            run(0)
        finally:
            working = [
                other for other in others if not other.cancel()
            ]  # None is awaited that has yet to wake.
            wait(working)
        for other in working:
            other.result()
        return [results[place] for place in range(len(items))]
