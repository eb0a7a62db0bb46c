"""Detects workers that still send heartbeats but harm the job: those with faulty links, and stragglers."""

from collections import Counter, defaultdict
from statistics import median_low
from typing import Generic

from terafit.jobs.scheduler import STRAGGLER_FACTOR, W

MIN_SLOW_ROUNDS = 3
"""The consecutive slow rounds that make a straggler. Fewer would react sooner, but also to a short pause."""


class LinkFailureDetector(Generic[W]):
    """Finds a worker whose links keep failing. Each failure counts against both ends, since either may be at fault."""

    def __init__(self) -> None:
        self._failures: Counter[W] = Counter()
        self._excluded: set[tuple[int, frozenset[str]]] = set()

    def record(self, *ends: W) -> W | None:
        """Records a failed link, and returns the end with more failures once it has two."""
        self._failures.update(ends)
        worst = max(ends, key=self._failures.__getitem__)
        if self._failures[worst] < 2:
            return None
        self._excluded.add((worst.task, worst.hosts))
        return worst

    def is_excluded(self, worker: W) -> bool:
        """Returns whether this is a faulty worker's retry on the same host, which would fail in the same way."""
        return (worker.task, worker.hosts) in self._excluded

    def reset_counts(self) -> None:
        self._failures.clear()


class StragglerDetector(Generic[W]):
    """Finds the ranks of one tree that compute much longer than the median rank, round after round."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._seconds: defaultdict[int, dict[W, float]] = defaultdict(dict)
        self._streaks: dict[W, tuple[int, float]] = {}
        """For each slow rank, its count of consecutive slow rounds and the seconds that they have cost."""

    def record(self, round_number: int, worker: W, seconds: float) -> list[tuple[W, float]]:
        """Records how long a rank computed. Returns the stragglers, with the seconds that each has cost."""
        self._seconds[round_number][worker] = seconds
        if len(self._seconds[round_number]) < self._ranks:
            return []
        busy = {rank: spent for rank, spent in self._seconds.pop(round_number).items() if rank.input_bytes}
        if len(busy) < 2:
            return []
        median_seconds = median_low(busy.values())
        median_bytes = median_low(rank.input_bytes for rank in busy)
        previous, self._streaks = self._streaks, {}
        for rank, spent in busy.items():
            expected = median_seconds * max(1, rank.input_bytes / median_bytes)
            if spent > STRAGGLER_FACTOR * expected:
                rounds, lost = previous.get(rank, (0, 0.0))
                self._streaks[rank] = rounds + 1, lost + spent - expected
        return [(rank, lost) for rank, (rounds, lost) in self._streaks.items() if rounds >= MIN_SLOW_ROUNDS]
