"""The kernel matrix of all ranks' rows, of which only small pieces are ever computed."""

from dataclasses import dataclass

import numpy as np

from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Floats, Positions
from terafit.learner.points.kernels import Expansion, Kernel, kernel_square
from terafit.learner.points.points import Points, Singles, gathered

_SHARED_AT_ONCE = 4096


@dataclass(frozen=True)
class KernelGram:
    communicator: Communicator
    kernel: Kernel
    points: Points
    threads: int

    def pooled(self, rows: Positions) -> Points:
        return gathered(self.communicator, self.points[rows])

    def square(self, pool: Points, coefficient: float) -> Singles:
        doubles = self.kernel.needs_doubles(pool, coefficient)
        square = kernel_square(self.kernel, pool, self.threads, doubles=doubles)
        if doubles:
            square -= square.mean()  # No step changes the coefficients' sum, so this only saves digits.
        return square.astype(np.float32, copy=False)

    def sums(self, rows: Positions, pool: Points, coefficients: Floats) -> Floats:
        used = np.flatnonzero(coefficients)
        return Expansion(self.kernel, pool[used], coefficients[used]).at(self.points, self.threads, rows)

    def sums_over_ranks(self, rows: Positions, others: Positions, coefficients: Floats) -> Floats:
        communicator, sums = self.communicator, np.zeros(len(rows))
        step = -(-_SHARED_AT_ONCE // communicator.size)
        for first in range(0, communicator.allreduce(np.array([len(others)]), "max")[0], step):
            pool = self.pooled(others[first : first + step])
            shared = np.concatenate(communicator.allgather(coefficients[first : first + step]))
            sums += Expansion(self.kernel, pool, shared).at(self.points, self.threads, rows)
        return sums
