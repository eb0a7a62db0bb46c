"""A worker's threads, kept for a whole fit: a tree needs them several times in a few milliseconds."""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Crew:
    def __init__(self, threads: int) -> None:
        self.size = threads
        self._orders: list[SimpleQueue[Callable[[int], None] | None]] = [
            SimpleQueue() for _ in range(1, threads)
        ]
        self._endings: SimpleQueue[BaseException | None] = SimpleQueue()

    def __enter__(self) -> Self:
        for hand in range(1, self.size):
            threading.Thread(target=self._serve, args=[hand], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for orders in self._orders:
            orders.put(None)

    def map(
        self, work: Callable[[Item, int], Result], items: Sequence[Item], *, share: bool = True
    ) -> list[Result]:
        """Calls `work(item, hand)`. Each hand is a thread that takes the next item whenever it is free.

        Without `share`, this thread takes them all.
        """
        results: dict[int, Result] = {}
        waiting = list(enumerate(items))[::-1]

        def run(hand: int) -> None:
            try:
                while True:
                    try:
                        place, item = waiting.pop()
                    except IndexError:
                        return
                    results[place] = work(item, hand)
            finally:
                waiting.clear()

        helping = self._orders[: max(len(items) - 1, 0) * share]
        for orders in helping:
            orders.put(run)
        try:
            run(0)
        finally:
            failures = [failure for _ in helping if (failure := self._endings.get())]
        if failures:
            raise failures[0]
        return [results[place] for place in range(len(items))]

    def _serve(self, hand: int) -> None:
        while run := self._orders[hand - 1].get():
            try:
                run(hand)
                self._endings.put(None)
            except BaseException as failure:
                self._endings.put(failure)
