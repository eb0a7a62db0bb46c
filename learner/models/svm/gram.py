"""The Gram (kernel) matrix of all ranks' rows, of which only small blocks are ever computed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from terafit.learner.dataset.points.kernel_functions import Kernel, KernelExpansion, kernel_matrix
from terafit.learner.dataset.points.matrix import Points, gather_points
from terafit.learner.dataset.points.products import slices
from terafit.learner.models.svm.dataset import TrainingSet
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import Communicator

_MAX_GATHERED_ROWS = 4096
"""The most points of all ranks that `global_sums` holds at a time."""


@dataclass(frozen=True)
class KernelGram:
    """Computes blocks of the exact kernel matrix on demand. It implements the decomposition solver's `Gram`."""

    communicator: Communicator
    kernel: Kernel
    points: Points
    threads: int
    float32_limit: float
    """Coefficients beyond this need kernel values in float64."""
    float64: bool

    @classmethod
    def of(cls, data: TrainingSet, kernel: Kernel, cost: float, threads: int) -> Self:
        """A collective that builds the matrix, in float64 if this C lets a coefficient exceed `float32_limit`."""
        points = data.local.points
        with np.errstate(over="ignore"):
            limit = kernel.float32_limit(points) if len(points) else np.inf
            local = np.array([-limit, cost * data.weights.max(initial=0)])
        limit, largest = (data.communicator.allreduce(local, "max") * [-1, 1]).tolist()
        return cls(data.communicator, kernel, points, threads, limit, max(largest, 1) > limit)

    def gather(self, rows: Indices) -> Points:
        return gather_points(self.communicator, self.points[rows])[0]

    def submatrix(self, gathered: Points) -> Float32s:
        matrix = kernel_matrix(self.kernel, gathered, self.threads, float64=self.float64)
        if self.float64:
            matrix -= matrix.mean()  # No step changes the coefficients' sum, so this only saves digits.
        return matrix.astype(np.float32, copy=False)

    def sums(self, rows: Indices, gathered: Points, coefficients: Floats) -> Floats:
        used = np.flatnonzero(coefficients)
        expansion = KernelExpansion(self.kernel, gathered[used], coefficients[used], self.float64)
        return expansion.at(self.points, self.threads, rows)

    def global_sums(self, rows: Indices, others: Indices, coefficients: Floats) -> Floats:
        communicator, sums = self.communicator, np.zeros(len(rows))
        longest = int(communicator.allreduce(np.array([len(others)]), "max")[0])
        for part in slices(longest, -(-_MAX_GATHERED_ROWS // communicator.size)):
            gathered, (shared,) = gather_points(communicator, self.points[others[part]], coefficients[part])
            sums += self.sums(rows, gathered, shared)
        return sums
