"""Packed parallel kernel SGD (P-packSVM; Zhu, Chen, Wang, Zhu and Chen, ICDM 2009). It exists for comparison.

This is Pegasos with a kernel. Each rank keeps the support vectors among its own rows. A *pack* of rows is scored
against all of them with one sum over the ranks; its steps then need only the pack's own kernel matrix.

Before step t, a row that has violated its margin k times has the coefficient bound·k·rows/t. The model is the
mean of all iterates, weighted by t². Its intercept is the weight of a constant feature: the kernel plus 1.
"""

import math
from itertools import pairwise

import numpy as np

from terafit.learner.dataset.points.kernel_functions import KernelExpansion, kernel_matrix
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.models.svm.solvers.problem import Problem, Solution, Solving
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.compiled import kernel
from terafit.learner.task import Round, State

_PACK_ROWS = 512
"""Larger packs take fewer collectives, but their own kernel matrix grows as the square."""


def solve(problem: Problem, gram: KernelGram, settings: KernelSettings, state: State | None) -> Solving:
    """Makes `--passes` passes over the rows, with a round after each."""
    pegasos = _Pegasos(problem, gram, state)
    while pegasos.passes < settings.max_passes:
        share, state = pegasos.run_pass(settings.seed), pegasos.state()
        progress = {"passes": pegasos.passes, "violating_share": share}
        yield Round(progress | {"support_vectors": len(state["row_ids"])}, state)
    return pegasos.solution(), pegasos.state()


class _Pegasos:
    """Keeps each row's count of margin violations, and the sum of their squared times. Time is measured in passes."""

    def __init__(self, problem: Problem, gram: KernelGram, state: State | None) -> None:
        self._problem, self._gram, self._total_rows = problem, gram, problem.count_rows()
        self.passes = int(state["passes"][0]) if state else 0
        self._violations, self._squared_times = (
            problem.from_sparse(state["row_ids"], state[name]) if state else np.zeros(len(problem.rows))
            for name in ("violations", "squared_times")
        )

    def run_pass(self, seed: int) -> float:
        """Visits the rows in an order that does not depend on the ranks, and returns the share that violate."""
        draws = uniform_draws(self._problem.row_ids, seed + (self.passes + 1 << 32))
        order, time, violations = np.argsort(draws), float(self.passes), 0
        edges = draws[order].searchsorted(np.linspace(0, 1, -(-self._total_rows // _PACK_ROWS) + 1))
        for first, last in pairwise(edges):
            times = self._run_pack(order[first:last], draws, time)
            time, violations = time + len(times) / self._total_rows, violations + int(np.count_nonzero(times))
        self.passes += 1
        return violations / self._total_rows

    def _run_pack(self, rows: Indices, draws: Floats, time: float) -> Floats:
        """Takes the steps of these rows of all ranks, and returns when each violated its margin, or 0."""
        problem, gram, communicator = self._problem, self._gram, self._problem.communicator
        columns, local = problem.allgather_columns(draws[rows], problem.targets[rows], problem.bounds[rows])
        pack, support = gram.gather(problem.rows[rows]), np.flatnonzero(self._violations)
        steps, times = problem.bounds[support] * self._violations[support], np.zeros(len(pack))
        expansion = KernelExpansion(gram.kernel, gram.points[problem.rows[support]], steps / max(time, 1))
        sums = communicator.allreduce(expansion.at(pack, gram.threads) * max(time, 1) + steps.sum())
        if problem.has_turn(round(time * self._total_rows)):
            matrix = kernel_matrix(gram.kernel, pack, gram.threads, float64=gram.float64).astype(np.float32)
            _steps(matrix, np.argsort(columns[0]), columns[1:], sums, time, 1 / self._total_rows, times)
        communicator.allreduce(times)
        self._violations[rows] += times[local] > 0
        self._squared_times[rows] += times[local] ** 2
        return times

    def state(self) -> State:
        row_ids, violations = self._problem.to_sparse(self._violations)
        squares, passes = self._problem.to_sparse(self._squared_times)[1], np.array([float(self.passes)])
        return {"row_ids": row_ids, "violations": violations, "squared_times": squares, "passes": passes}

    def solution(self) -> Solution:
        """A collective that returns the weighted mean of the iterates."""
        problem, end = self._problem, self.passes + 1 / self._total_rows
        coefficients = problem.bounds * (self._violations * end**2 - self._squared_times) * 1.5 / end**3
        used = np.flatnonzero(coefficients)
        scores = self._gram.global_sums(problem.rows, problem.rows[used], coefficients[used])
        sums = coefficients.sum(), (coefficients * scores).sum()
        intercept, quadratic = allreduce_scalars(problem.communicator, *sums)
        objective = quadratic / 2 + problem.hinge_loss(problem.targets - scores - intercept)
        return Solution(*problem.to_sparse(coefficients), intercept, self.passes, objective, math.nan, False)


@kernel
def _steps(
    matrix: Float32s, order: Indices, pack: Floats, sums: Floats, time: float, tick: float, out: Floats
) -> None:
    """Writes the time at which each row violates its margin. A row's score is `sums[i] / time`."""
    targets, bounds = pack[0], pack[1]
    for i in order:
        time += tick
        if bounds[i] * (targets[i] * time - sums[i]) > 0:
            out[i] = time
            for j in range(len(sums)):
                sums[j] += bounds[i] * (matrix[i, j] + 1.0)
