"""The low-rank solver: K ≈ HHᵀ by row-parallel incomplete Cholesky (PSVM; Chang et al., 2008).

Each rank holds its own rows of H. H grows by blocks of columns, and the problem is solved again after each.
Where PSVM pivots on the largest diagonal, this takes the support vectors that would lower the objective most.
The pivots alone make up the model.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from terafit.learner.dataset.points.kernels import Expansion, KernelAnchors
from terafit.learner.dataset.points.points import Points, joined
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.svm.decomposition import Decomposition
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.problem import Problem, Solving, Step, locate
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import State

_SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 384
_CANDIDATES_A_PIVOT = 3
_LEAST_RESIDUAL = 1e-5
"""Of a pivot, as a share of its diagonal. Below it, rounding would outweigh what the pivot adds."""
_ROUGH_TOL, _ROUGH_PASSES = 0.2, 2
"""Enough to choose the next block by."""
_TILE = 1 << 17
_ROWS_AT_ONCE = 1 << 13


def solve(problem: Problem, gram: KernelGram, settings: KernelSettings, state: State | None) -> Solving:
    factor = _Factor(problem, gram, settings.rank)
    if state:
        factor.extend(state["pivots"])
    coefficients = problem.own(state["numbers"], state["coefficients"]) if state else None
    while True:
        block = factor.best_pivots(coefficients, settings.seed)
        factor.extend(block)
        last = not len(block) or len(factor.pivots) >= factor.most
        solver = Decomposition(problem, factor.gram(), state, settings.seed)
        limit = settings.most_passes if last else min(solver.passes + _ROUGH_PASSES, settings.most_passes)
        solving = solver.solve(settings.tol if last else max(_ROUGH_TOL, settings.tol), limit)
        solution, state = yield from _with_pivots(solving, factor.pivots)
        coefficients = solver.coefficients
        if last:
            return solution._replace(
                numbers=factor.pivots, coefficients=factor.of_pivots(coefficients)
            ), state
        figures = {"passes": round(solution.passes, 2), "support_vectors": len(factor.pivots)}
        yield Step(figures | {"objective": solution.objective}, state)


def _with_pivots(solving: Solving, pivots: Indices) -> Solving:
    while True:
        try:
            step = next(solving)
        except StopIteration as end:
            return end.value[0], end.value[1] | {"pivots": pivots}
        yield Step(step.progress | {"support_vectors": len(pivots)}, step.state | {"pivots": pivots})


@dataclass(frozen=True)
class _FactoredGram:
    """HHᵀ. It takes rows as the kernel's own matrix does, though H has only the problem's."""

    communicator: Communicator
    factor: Float32s
    rows: Indices
    threads: int

    def pooled(self, rows: Indices) -> Float32s:
        parts = self.communicator.allgather(self.factor[self.rows.searchsorted(rows)].ravel())
        return np.concatenate(parts).reshape(-1, self.factor.shape[1])

    def square(self, pool: Float32s) -> Float32s:
        centred = pool - pool.mean(
            axis=0
        )  # No step changes the coefficients' sum, so this only saves digits.
        return np.asarray(centred @ centred.T)

    def sums(self, rows: Indices, pool: Float32s, coefficients: Floats) -> Floats:
        return self._times(rows, coefficients @ pool)

    def sums_over_ranks(self, rows: Indices, others: Indices, coefficients: Floats) -> Floats:
        return self._times(rows, self.weights(others, coefficients))

    def weights(self, rows: Indices, coefficients: Floats) -> Floats:
        """A collective: Hᵀb."""
        weights, places = np.zeros(self.factor.shape[1]), self.rows.searchsorted(rows)
        for part in self._tiles(len(rows)):
            weights += coefficients[part] @ self.factor[places[part]]
        return self.communicator.allreduce(weights)

    def _times(self, rows: Indices, weights: Floats) -> Floats:
        sums, places, singles = np.empty(len(rows)), self.rows.searchsorted(rows), weights.astype(np.float32)

        def fill(part: slice, _: int) -> None:
            sums[part] = self.factor[part if len(rows) == len(self.rows) else places[part]] @ singles

        parallel_for(self._tiles(len(rows)), self.threads, fill)
        return sums

    def _tiles(self, rows: int) -> list[slice]:
        step = _TILE // self.factor.shape[1] + 1
        return [slice(first, first + step) for first in range(0, rows, step)]


class _Factor:
    """With L the Cholesky factor of the pivots' own kernel matrix, H is K(rows, pivots) L⁻ᵀ."""

    def __init__(self, problem: Problem, gram: KernelGram, rank: int) -> None:
        self._problem, self._kernel_gram, self._communicator = problem, gram, problem.communicator
        self._rows = int(allreduce_scalars(problem.communicator, len(problem.rows))[0])
        self.most = min(rank, self._rows)
        self.pivots = np.empty(0, np.int64)
        self._points = gram.points[:0]
        self._inverse = np.zeros((self.most, self.most))
        self._factor = np.zeros((len(problem.rows), self.most), np.float32)

    def gram(self) -> _FactoredGram:
        used = self._factor[:, : len(self.pivots) or 1]  # A kernel of all zeros has no pivot.
        return _FactoredGram(self._communicator, used, self._problem.rows, self._kernel_gram.threads)

    def of_pivots(self, coefficients: Floats) -> Floats:
        """The pivots' coefficients that give the same scores as these of all rows."""
        used, count = np.flatnonzero(coefficients), len(self.pivots)
        weights = self.gram().weights(self._problem.rows[used], coefficients[used])
        return self._communicator.broadcast(weights[:count] @ self._inverse[:count, :count])

    def extend(self, pivots: Indices) -> None:
        for first in range(0, len(pivots), _LARGEST_BLOCK):
            self._add_block(pivots[first : first + _LARGEST_BLOCK])

    def _add_block(self, pivots: Indices) -> None:
        gram, old = self._kernel_gram, len(self.pivots)
        new, points = old + len(pivots), self._pool(pivots)
        lines = np.zeros((len(pivots), new))
        if self._problem.has_turn(int(pivots[0])):
            explained, residual = self._split(points)
            inverse = np.linalg.inv(np.linalg.cholesky(residual))
            lines[:, :old], lines[:, old:] = -inverse @ explained @ self._inverse[:old, :old], inverse
        self._inverse[old:new, :new] = self._communicator.allreduce(lines)
        self.pivots, self._points = np.concatenate([self.pivots, pivots]), joined([self._points, points])
        columns = Expansion(gram.kernel, self._points, lines.T)
        for first in range(0, len(self._factor), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            self._factor[part, old:new] = columns.at(gram.points, gram.threads, self._problem.rows[part])

    def best_pivots(self, coefficients: Floats | None, seed: int) -> Indices:
        """The next block, from a random draw of support vectors. It is empty once they have nothing to add."""
        problem, gram, rank = self._problem, self._kernel_gram, len(self.pivots)
        count = min(max(rank // 2, _SMALLEST_BLOCK), _LARGEST_BLOCK, self.most - rank)
        if count <= 0:
            return self.pivots[:0]
        eligible = np.ones(len(problem.rows), bool) if coefficients is None else coefficients != 0
        eligible[locate(problem.numbers, self.pivots)[0]] = False
        draw = partial(_drawn, count=_CANDIDATES_A_PIVOT * count, seed=seed + 1 + rank)
        candidates = draw(problem.gathered(draw(problem.numbers[eligible])))
        points, slopes = self._pool(candidates), None
        if coefficients is not None:
            used = np.flatnonzero(coefficients)
            own = Expansion(gram.kernel, gram.points[problem.rows[used]], coefficients[used], doubles=True)
            approximate = Expansion(gram.kernel, self._points, self.of_pivots(coefficients), doubles=True)
            slopes = self._communicator.allreduce(own.at(points, gram.threads)) - approximate.at(
                points, gram.threads
            )
        chosen = np.empty(0, np.int64)
        if problem.has_turn(int(candidates.sum())):
            floors = _LEAST_RESIDUAL * gram.kernel.diagonal(points.norms)
            chosen = _greedy(self._split(points)[1], floors, slopes, count)
        return problem.gathered(candidates[chosen])

    def _pool(self, numbers: Indices) -> Points:
        """The points of these rows, in this order."""
        places, found = locate(self._problem.numbers, numbers)
        return self._kernel_gram.pooled(self._problem.rows[places])[np.argsort(self._problem.gathered(found))]

    def _split(self, points: Points) -> tuple[Floats, Floats]:
        """Their rows of H, and what those leave of their kernel matrix."""
        anchors, count = KernelAnchors(self._kernel_gram.kernel, points, doubles=True), len(self.pivots)
        explained = (self._inverse[:count, :count] @ anchors.values(self._points)).T
        return explained, anchors.values(points) - explained @ explained.T


def _drawn(numbers: Indices, count: int, seed: int) -> Indices:
    return numbers[np.argsort(uniform_draws(numbers, seed))[:count]]


def _greedy(residual: Floats, floors: Floats, slopes: Floats | None, count: int) -> Indices:
    """Pivoted Cholesky. A pivot lowers the objective by about its slope squared over its residual."""
    diagonal, columns, chosen = residual.diagonal().copy(), np.empty((count, len(residual))), []
    for step in range(count):
        if not (usable := diagonal > floors).any():
            break
        gains = diagonal if slopes is None else slopes**2 / np.where(usable, diagonal, 1)
        chosen.append(pivot := int(np.where(usable, gains, -1).argmax()))
        column = (residual[pivot] - columns[:step, pivot] @ columns[:step]) / np.sqrt(diagonal[pivot])
        columns[step] = column
        diagonal -= column**2
        if slopes is not None:
            slopes = slopes - column * (slopes[pivot] / column[pivot])
    return np.array(chosen, np.int64)
