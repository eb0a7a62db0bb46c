"""The two-class problem that every solver gets, and what it hands back.

With a coefficient b for each row (its dual variable times its label), the dual is

    maximise  Σ b·target - ½ bᵀKb   where   low <= b <= high   and   Σ b = 0.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json, State


@dataclass(frozen=True)
class Problem:
    """This rank's share of the rows."""

    communicator: Communicator
    rows: Indices
    """Among this rank's points."""
    numbers: Indices
    """Their places in the whole input, in rising order."""
    targets: Floats
    """The label, ±1, less any initial score."""
    bounds: Floats
    """C times the row's weight times its label: a coefficient lies between that and 0."""

    def gathered(self, own: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate(self.communicator.allgather(np.ascontiguousarray(own)))

    def has_turn(self, job: int) -> bool:
        """Whether this rank does a job for all. They take turns, so that none seems slow and is replaced."""
        return job % self.communicator.size == self.communicator.rank

    def listed(self, values: Floats) -> tuple[Indices, Floats]:
        """All ranks' values that are not 0, with their rows' numbers: the form that outlasts a worker."""
        used = np.flatnonzero(values)
        return self.gathered(self.numbers[used]), self.gathered(values[used])

    def own(self, numbers: Indices, values: Floats) -> Floats:
        """The inverse of `listed`."""
        places, found = locate(self.numbers, numbers)
        result = np.zeros(len(self.rows))
        result[places] = values[found]
        return result

    def hinge_loss(self, errors: Floats) -> float:
        """Summed and times C, given each row's target less its score."""
        return allreduce_scalars(self.communicator, np.maximum(self.bounds * errors, 0).sum())[0]


class Solution(NamedTuple):
    """The score of x is `intercept` + Σ coefficient·K(row, x), over the rows with these numbers."""

    numbers: Indices
    coefficients: Floats
    intercept: float
    passes: float
    objective: float
    gap: float
    """The objective is at most this far above its optimum. NaN where the solver cannot tell."""
    converged: bool


class Step(NamedTuple):
    progress: Json
    state: State
    """Of one-dimensional arrays."""


Solving = Generator[Step, None, tuple[Solution, State]]


def locate(own: Indices, wanted: Indices) -> tuple[Indices, Indices]:
    """Where those of `wanted` that are among `own`, which is sorted, lie in each."""
    places = own.searchsorted(wanted)
    found = np.flatnonzero(places < len(own))
    found = found[own[places[found]] == wanted[found]]
    return places[found], found
