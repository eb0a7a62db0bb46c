"""Packed parallel kernel SGD (P-packSVM; Zhu, Chen, Wang, Zhu and Chen, ICDM 2009).

This is Pegasos with a kernel. Each rank keeps the support vectors among its own rows. A *pack* of rows is scored
against all of them with one sum over the ranks; its steps then need only the pack's own kernel matrix.

Before step t, a row that has violated its margin k times has the coefficient bound·k·rows/t. The model is the
mean of all iterates, weighted by t². Its intercept is the weight of a constant feature: the kernel plus 1.
"""

import math
from itertools import pairwise

import numpy as np

from terafit.learner.dataset.points.kernels import Expansion, kernel_square
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.problem import Problem, Solution, Solving, Step
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.compiled import kernel
from terafit.learner.task import State

_PACK = 512


def solve(problem: Problem, gram: KernelGram, settings: KernelSettings, state: State | None) -> Solving:
    descent = _Descent(problem, gram, state)
    while descent.passes < settings.most_passes:
        violations = descent.make_pass(settings.seed)
        state = descent.state()
        figures = {"violating_share": violations, "support_vectors": len(state["numbers"])}
        yield Step({"passes": descent.passes} | figures, state)
    return descent.solution(), descent.state()


class _Descent:
    """Time is counted in passes."""

    def __init__(self, problem: Problem, gram: KernelGram, state: State | None) -> None:
        self._problem, self._gram = problem, gram
        self._rows = int(allreduce_scalars(problem.communicator, len(problem.rows))[0])
        self.passes = int(state["passes"][0]) if state else 0
        self._violations, self._squared_times = (
            problem.own(state["numbers"], state[name]) if state else np.zeros(len(problem.rows))
            for name in ("violations", "squared_times")
        )

    def make_pass(self, seed: int) -> float:
        """Visits the rows in an order that does not depend on the ranks. Returns the share that violate."""
        turns = uniform_draws(self._problem.numbers, seed + (self.passes + 1 << 32))
        order = np.argsort(turns)
        edges = turns[order].searchsorted(np.linspace(0, 1, -(-self._rows // _PACK) + 1))
        time, violations = float(self.passes), 0
        for first, last in pairwise(edges):
            violated = self._pack(order[first:last], turns, time)
            time, violations = time + len(violated) / self._rows, violations + int(violated.sum())
        self.passes += 1
        return violations / self._rows

    def _pack(self, own: Indices, turns: Floats, time: float) -> Floats:
        problem, gram, communicator = self._problem, self._gram, self._problem.communicator
        parts = communicator.allgather(
            np.column_stack([turns[own], problem.targets[own], problem.bounds[own]]).ravel()
        )
        pack_turns, targets, bounds = np.concatenate(parts).reshape(-1, 3).T.copy()
        pack, order = gram.pooled(problem.rows[own]), np.argsort(pack_turns)
        support = np.flatnonzero(self._violations)
        steps = problem.bounds[support] * self._violations[support]
        sums = Expansion(gram.kernel, gram.points[problem.rows[support]], steps / max(time, 1)).at(
            pack, gram.threads
        )
        sums = communicator.allreduce(sums * max(time, 1) + steps.sum())
        times = np.zeros(len(pack))
        if problem.has_turn(round(time * self._rows)):
            square = kernel_square(gram.kernel, pack, gram.threads, doubles=gram.doubles).astype(np.float32)
            _descend(square, order, targets, bounds, sums, time, 1 / self._rows, times)
        first = sum(map(len, parts[: communicator.rank])) // 3
        own_times = communicator.allreduce(times)[first : first + len(own)]
        self._violations[own] += own_times > 0
        self._squared_times[own] += own_times**2
        return np.sign(times)

    def state(self) -> State:
        numbers, violations = self._problem.listed(self._violations)
        squared_times = self._problem.listed(self._squared_times)[1]
        passes = np.array([float(self.passes)])
        return {
            "numbers": numbers,
            "violations": violations,
            "squared_times": squared_times,
            "passes": passes,
        }

    def solution(self) -> Solution:
        problem, end = self._problem, self.passes + 1 / self._rows
        coefficients = problem.bounds * (self._violations * end**2 - self._squared_times) * 1.5 / end**3
        used = np.flatnonzero(coefficients)
        scores = self._gram.sums_over_ranks(problem.rows, problem.rows[used], coefficients[used])
        intercept, square = allreduce_scalars(
            problem.communicator, coefficients.sum(), (coefficients * scores).sum()
        )
        objective = square / 2 + problem.hinge_loss(problem.targets - scores - intercept)
        return Solution(*problem.listed(coefficients), intercept, self.passes, objective, math.nan, False)


@kernel
def _descend(
    square: Float32s,
    order: Indices,
    targets: Floats,
    bounds: Floats,
    sums: Floats,
    time: float,
    tick: float,
    times: Floats,
) -> None:
    """A row's score is its sum over the time. Fills in the times of the rows that violate."""
    for i in order:
        time += tick
        if bounds[i] * (targets[i] * time - sums[i]) > 0:
            times[i] = time
            for j in range(len(sums)):
                sums[j] += bounds[i] * (square[i, j] + 1.0)
