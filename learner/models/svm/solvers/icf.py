"""The low-rank solver: K ≈ HHᵀ by row-parallel incomplete Cholesky factorisation (PSVM; Chang et al., 2008).

Each rank holds its own rows of H. H grows by blocks of columns, and the problem is solved again after each.
Where PSVM pivots on the largest diagonal, this takes the support vectors that would lower the objective most.
The pivots alone make up the model.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from terafit.learner.dataset.points.kernel_functions import KernelColumns, KernelExpansion
from terafit.learner.dataset.points.matrix import Points, concatenate_points, gather_points
from terafit.learner.dataset.points.products import slices
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.models.svm.solvers.decomposition import Decomposition
from terafit.learner.models.svm.solvers.problem import Problem, Solving, locate
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.task import Round, State, map_rounds

_MIN_BLOCK, _MAX_BLOCK = 64, 384
"""The pivots that are added at a time. Smaller blocks are better chosen, and larger ones take fewer solves."""
_CANDIDATES_PER_PIVOT = 3
"""More candidates give better pivots, but their kernel matrix grows as the square."""
_MIN_RESIDUAL = 1e-5
"""A pivot's residual, as a share of its diagonal. Below it, rounding would outweigh what the pivot adds."""
_INTERIM_TOL, _INTERIM_PASSES = 0.2, 2
"""Solves before the last stop early, since they only guide the choice of the next block."""
_TILE, _MAX_ROWS = 1 << 17, 1 << 13
"""The values of H that are multiplied at a time, and the rows of H that are computed at a time."""


def solve(problem: Problem, gram: KernelGram, settings: KernelSettings, state: State | None) -> Solving:
    """Adds blocks of pivots up to `--rank`, and solves the problem on H after each block."""
    factor = _CholeskyFactor(problem, gram, settings.rank)
    if state:
        factor.extend(state["pivots"])
    coefficients = problem.from_sparse(state["row_ids"], state["coefficients"]) if state else None

    def with_pivots(done: Round) -> Round:
        pivots = factor.pivots
        return Round(done.progress | {"support_vectors": len(pivots)}, done.state | {"pivots": pivots})

    while True:
        factor.extend(block := factor.next_pivots(coefficients, settings.seed))
        solver = Decomposition(problem, factor.gram(), state, settings.seed)
        tol, max_passes = settings.tol, float(settings.max_passes)
        if not (last := not len(block) or len(factor.pivots) >= factor.max_rank):
            tol, max_passes = max(_INTERIM_TOL, tol), min(solver.passes + _INTERIM_PASSES, max_passes)
        solution, state = yield from map_rounds(solver.solve(tol, max_passes), with_pivots)
        coefficients, state = solver.coefficients, state | {"pivots": factor.pivots}
        if last:
            return solution._replace(row_ids=factor.pivots, coefficients=factor.project(coefficients)), state
        progress = {"passes": round(solution.passes, 2), "support_vectors": len(factor.pivots)}
        yield Round(progress | {"objective": solution.objective}, state)


@dataclass(frozen=True)
class _LowRankGram:
    """HHᵀ as a `Gram`. `factor` is H, with one row for each of this rank's `rows`."""

    communicator: Communicator
    factor: Float32s
    rows: Indices
    threads: int

    def gather(self, rows: Indices) -> Float32s:
        parts = self.communicator.allgather(self.factor[self.rows.searchsorted(rows)].ravel())
        return np.concatenate(parts).reshape(-1, self.factor.shape[1])

    def submatrix(self, gathered: Float32s) -> Float32s:
        centred = gathered - gathered.mean(axis=0)  # The coefficients sum to 0, so this only saves digits.
        return np.asarray(centred @ centred.T)

    def sums(self, rows: Indices, gathered: Float32s, coefficients: Floats) -> Floats:
        return self._times(rows, coefficients @ gathered)

    def global_sums(self, rows: Indices, others: Indices, coefficients: Floats) -> Floats:
        return self._times(rows, self.weights(others, coefficients))

    def weights(self, rows: Indices, coefficients: Floats) -> Floats:
        """A collective that returns Hᵀb, the weights of the equivalent linear model on H."""
        weights, indices = np.zeros(self.factor.shape[1]), self.rows.searchsorted(rows)
        for part in self._tiles(len(rows)):
            weights += coefficients[part] @ self.factor[indices[part]]
        return self.communicator.allreduce(weights)

    def _times(self, rows: Indices, weights: Floats) -> Floats:
        sums, indices, rounded = np.empty(len(rows)), self.rows.searchsorted(rows), weights.astype(np.float32)

        def fill(part: slice, _: int) -> None:
            sums[part] = self.factor[part if len(rows) == len(self.rows) else indices[part]] @ rounded

        parallel_for(self._tiles(len(rows)), self.threads, fill)
        return sums

    def _tiles(self, rows: int) -> list[slice]:
        return slices(rows, _TILE // self.factor.shape[1] + 1)


class _CholeskyFactor:
    """H = K(rows, pivots) L⁻ᵀ, where L is the Cholesky factor of K(pivots, pivots). `pivots` are row ids."""

    def __init__(self, problem: Problem, gram: KernelGram, rank: int) -> None:
        self._problem, self._exact, self._communicator = problem, gram, problem.communicator
        self.max_rank, self.pivots = min(rank, problem.count_rows()), np.empty(0, np.int64)
        self._points, self._inverse = gram.points[:0], np.zeros((self.max_rank, self.max_rank))
        self._factor = np.zeros((len(problem.rows), self.max_rank), np.float32)

    def gram(self) -> _LowRankGram:
        used = self._factor[:, : len(self.pivots) or 1]  # A kernel of all zeros has no pivot.
        return _LowRankGram(self._communicator, used, self._problem.rows, self._exact.threads)

    def project(self, coefficients: Floats) -> Floats:
        """A collective that returns the pivots' coefficients that give the same scores as these per-row ones."""
        used, count = np.flatnonzero(coefficients), len(self.pivots)
        weights = self.gram().weights(self._problem.rows[used], coefficients[used])
        return self._communicator.broadcast(weights[:count] @ self._inverse[:count, :count])

    def extend(self, pivots: Indices) -> None:
        """A collective that adds a column to H for each of these pivots."""
        gram, rows = self._exact, self._problem.rows
        for block in (pivots[part] for part in slices(len(pivots), _MAX_BLOCK)):
            old, new, points = len(self.pivots), len(self.pivots) + len(block), self._gather(block)
            lines = np.zeros((len(block), new))
            if self._problem.has_turn(int(block[0])):
                explained, residual = self._decompose(points)
                inverse = np.linalg.inv(np.linalg.cholesky(residual))
                lines[:, :old], lines[:, old:] = -inverse @ explained @ self._inverse[:old, :old], inverse
            self._inverse[old:new, :new] = self._communicator.allreduce(lines)
            self.pivots = np.append(self.pivots, block)
            self._points = concatenate_points([self._points, points])
            columns = KernelExpansion(gram.kernel, self._points, lines.T)
            for part in slices(len(rows), _MAX_ROWS):
                self._factor[part, old:new] = columns.at(gram.points, gram.threads, rows[part])

    def next_pivots(self, coefficients: Floats | None, seed: int) -> Indices:
        """A collective that picks the next block of pivots from a random sample of the support vectors.

        The block is empty at the maximum rank, or once no candidate would improve the factor.
        """
        problem, gram, rank = self._problem, self._exact, len(self.pivots)
        count = min(max(rank // 2, _MIN_BLOCK), _MAX_BLOCK, self.max_rank - rank)
        if count <= 0:
            return self.pivots[:0]
        eligible = np.ones(len(problem.rows), bool) if coefficients is None else coefficients != 0
        eligible[locate(problem.row_ids, self.pivots)[0]] = False
        sample = partial(_sample, count=_CANDIDATES_PER_PIVOT * count, seed=seed + 1 + rank)
        candidates = sample(problem.allgather(sample(problem.row_ids[eligible])))
        points, gradient, chosen = self._gather(candidates), None, np.empty(0, np.int64)
        if coefficients is not None:
            used = np.flatnonzero(coefficients)
            support = gram.points[problem.rows[used]]
            exact = KernelExpansion(gram.kernel, support, coefficients[used], float64=True)
            low_rank = KernelExpansion(gram.kernel, self._points, self.project(coefficients), float64=True)
            gradient = self._communicator.allreduce(exact.at(points, gram.threads))
            gradient -= low_rank.at(points, gram.threads)
        if problem.has_turn(int(candidates.sum())):
            floors = _MIN_RESIDUAL * gram.kernel.diagonal(points.norms)
            chosen = _pivoted_cholesky(self._decompose(points)[1], floors, gradient, count)
        return problem.allgather(candidates[chosen])

    def _gather(self, row_ids: Indices) -> Points:
        """A collective that returns the points of these rows, in this order."""
        local, found = locate(self._problem.row_ids, row_ids)
        rows = self._problem.rows[local]
        points, (order,) = gather_points(self._communicator, self._exact.points[rows], found)
        return points[np.argsort(order)]

    def _decompose(self, points: Points) -> tuple[Floats, Floats]:
        """Returns the points' rows of H, and the residual that those leave of their kernel matrix."""
        columns, count = KernelColumns(self._exact.kernel, points, float64=True), len(self.pivots)
        explained = (self._inverse[:count, :count] @ columns.at(self._points)).T
        return explained, columns.at(points) - explained @ explained.T


def _sample(row_ids: Indices, count: int, seed: int) -> Indices:
    return row_ids[np.argsort(uniform_draws(row_ids, seed))[:count]]


def _pivoted_cholesky(residual: Floats, floors: Floats, gradient: Floats | None, count: int) -> Indices:
    """Returns up to `count` pivots. Each lowers the objective by about its squared gradient over its residual."""
    diagonal, columns, chosen = residual.diagonal().copy(), np.empty((count, len(residual))), []
    for step in range(count):
        if not (usable := diagonal > floors).any():
            break
        gains = diagonal if gradient is None else gradient**2 / np.where(usable, diagonal, 1)
        chosen.append(pivot := int(np.where(usable, gains, -1).argmax()))
        column = (residual[pivot] - columns[:step, pivot] @ columns[:step]) / np.sqrt(diagonal[pivot])
        columns[step] = column
        diagonal -= column**2
        if gradient is not None:
            gradient = gradient - column * (gradient[pivot] / column[pivot])
    return np.array(chosen, np.int64)
