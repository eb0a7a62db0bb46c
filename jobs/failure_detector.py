"""Telling which worker to do without, when all of them still answer the driver."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median_low
from typing import Generic

from terafit.jobs.scheduler import SLOWDOWN, R

ROUNDS_TO_JUDGE = 3


class BrokenLinks(Generic[R]):
    """Either end of a link may be at fault, so both take a strike. The guilty one goes on collecting them."""

    def __init__(self) -> None:
        self._strikes: Counter[R] = Counter()
        self._convicted: set[tuple[int, frozenset[str]]] = set()

    def culprit(self, *ends: R) -> R | None:
        """Notes a broken link. One break is forgiven; after that, the end with more strikes must go."""
        self._strikes.update(ends)
        worst = max(ends, key=self._strikes.__getitem__)
        if self._strikes[worst] < 2:
            return None
        self._convicted.add((worst.task, worst.hosts))
        return worst

    def has_convicted(self, newcomer: R) -> bool:
        """Whether it is the retry of a culprit on the same host, which would fail in the same way."""
        return (newcomer.task, newcomer.hosts) in self._convicted

    def forgive(self) -> None:
        self._strikes.clear()


@dataclass
class _Streak:
    rounds: int = 0
    seconds_lost: float = 0.0


@dataclass
class SlowRounds(Generic[R]):
    """Finds the rank that holds up round after round of one tree."""

    ranks: int
    _busy: defaultdict[int, dict[R, float]] = field(default_factory=lambda: defaultdict(dict))
    _streaks: dict[R, _Streak] = field(default_factory=dict)

    def record(self, number: int, reader: R, seconds: float) -> list[tuple[R, float]]:
        """Notes how long a rank computed. Returns those that stay slow, with the seconds each has cost."""
        self._busy[number][reader] = seconds
        if len(self._busy[number]) < self.ranks:
            return []
        busy = {reader: seconds for reader, seconds in self._busy.pop(number).items() if reader.held_bytes}
        if len(busy) < 2:
            return []
        usual_seconds = median_low(busy.values())
        usual_bytes = median_low(reader.held_bytes for reader in busy)
        streaks = {}
        for reader, seconds in busy.items():
            expected = usual_seconds * max(1, reader.held_bytes / usual_bytes)
            if seconds > SLOWDOWN * expected:
                before = self._streaks.get(reader, _Streak())
                streaks[reader] = _Streak(before.rounds + 1, before.seconds_lost + seconds - expected)
        self._streaks = streaks
        return [
            (reader, streak.seconds_lost)
            for reader, streak in streaks.items()
            if streak.rounds >= ROUNDS_TO_JUDGE
        ]
