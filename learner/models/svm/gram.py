"""The kernel matrix of all ranks' rows, of which only small pieces are ever computed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from terafit.learner.dataset.points.kernels import Expansion, Kernel, kernel_square
from terafit.learner.dataset.points.points import Points, gathered
from terafit.learner.models.svm.examples import Examples
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import Communicator

_SHARED_AT_ONCE = 4096


@dataclass(frozen=True)
class KernelGram:
    communicator: Communicator
    kernel: Kernel
    points: Points
    threads: int
    reach: float
    """Coefficients beyond this need float64."""
    doubles: bool

    @classmethod
    def of(cls, examples: Examples, kernel: Kernel, cost: float, threads: int) -> Self:
        communicator, points = examples.communicator, examples.table.points
        with np.errstate(over="ignore"):
            own = [
                -kernel.reach(points) if len(points) else -np.inf,
                cost * examples.row_weights.max(initial=0),
            ]
        reach, largest = (communicator.allreduce(np.array(own), "max") * [-1, 1]).tolist()
        return cls(communicator, kernel, points, threads, reach, max(largest, 1) > reach)

    def pooled(self, rows: Indices) -> Points:
        return gathered(self.communicator, self.points[rows])

    def square(self, pool: Points) -> Float32s:
        square = kernel_square(self.kernel, pool, self.threads, doubles=self.doubles)
        if self.doubles:
            square -= square.mean()  # No step changes the coefficients' sum, so this only saves digits.
        return square.astype(np.float32, copy=False)

    def sums(self, rows: Indices, pool: Points, coefficients: Floats) -> Floats:
        used = np.flatnonzero(coefficients)
        expansion = Expansion(self.kernel, pool[used], coefficients[used], doubles=self.doubles)
        return expansion.at(self.points, self.threads, rows)

    def sums_over_ranks(self, rows: Indices, others: Indices, coefficients: Floats) -> Floats:
        communicator, sums = self.communicator, np.zeros(len(rows))
        step = -(-_SHARED_AT_ONCE // communicator.size)
        for first in range(0, communicator.allreduce(np.array([len(others)]), "max")[0], step):
            pool = self.pooled(others[first : first + step])
            shared = np.concatenate(communicator.allgather(coefficients[first : first + step]))
            sums += self.sums(rows, pool, shared)
        return sums
