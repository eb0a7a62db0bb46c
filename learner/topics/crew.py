"""Threads that stay for a whole fit. Its phases can last under a millisecond, too short to start threads for."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


class Crew(ThreadPoolExecutor):
    def __init__(self, size: int) -> None:
        super().__init__(max(size - 1, 1), "crew")
        self.size = size

    def share(self, items: list[Item], work: Callable[[Item, int], object]) -> None:
        """Calls `work(item, member)` on whichever member is free, and waits for none that has yet to wake up."""
        waiting = iter(items)

        def serve(member: int) -> None:
            for item in waiting:
                work(item, member)

        others = [self.submit(serve, member) for member in range(1, min(self.size, len(items)))]
        serve(0)
        for other in others:
            if not other.cancel():
                other.result()
