"""How a search divides its budget among trials. The driver imports this module, so it imports nothing heavy.

Successive halving (Jamieson and Talwalkar 2016) gives many trials a small budget, and the best third of them three
times as much, rung by rung. Hyperband (Li et al. 2018) runs several such brackets, each from a higher rung than
the last, in case small budgets mislead. Random search is one bracket that starts at the top.
"""

import math
from itertools import cycle
from typing import NamedTuple

from terafit.learner.models.settings import Budget


class Bracket(NamedTuple):
    """One run of successive halving: the indices of its trials, and the rung at which they start."""

    trials: range
    lowest: int
    """The rung at which the trials start."""

    def survivors(self, rung: int, factor: int) -> int:
        """Returns how many of the bracket's trials reach this rung."""
        return max(int(len(self.trials) // factor ** (rung - self.lowest)), 1)


def rungs(budget: Budget, factor: int) -> list[int]:
    """Returns the budget of each rung, from the lowest."""
    found = [budget.maximum]
    while (lower := round(budget.maximum / factor ** len(found))) >= budget.minimum and lower < found[-1]:
        found.append(lower)
    return found[::-1]


def bracket_sizes(strategy: str, top: int, factor: int) -> list[int]:
    """Returns the number of trials in each bracket of one full cycle. Hyperband's brackets each cost about the same."""
    if strategy == "hyperband":
        return [math.ceil((top + 1) / (cuts + 1) * factor**cuts) for cuts in range(top, -1, -1)]
    return [factor**top]


def make_brackets(strategy: str, trials: int, top: int, factor: int) -> list[Bracket]:
    """Divides the trials among brackets. A bracket with too few trials for all its halvings starts at a higher rung."""
    sizes = bracket_sizes(strategy, top, factor) if strategy == "hyperband" else [trials]
    found, first = [], 0
    for lowest, size in cycle(enumerate(sizes)):
        size = min(size, trials - first)
        while lowest < top and factor ** (top - lowest) > size:
            lowest += 1
        found.append(Bracket(range(first, first := first + size), lowest))
        if first == trials:
            break
    return found
