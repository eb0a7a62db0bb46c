"""The exact solver: parallel decomposition with shrinking (Joachims 1999; Zanni, Serafini and Zanghirati 2006).

In each step the ranks gather the rows that violate the optimality conditions most. One rank optimises that
working set by SMO, and every rank updates the gradient of its own rows. Only the working set's block of the kernel
matrix is ever stored. It stops as LIBSVM does, once no pair of rows violates the conditions by more than `tol`.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.models.svm.solvers.problem import Problem, Solution, Solving
from terafit.learner.models.svm.solvers.smo import MAX_WORKING_SET, solve_working_set
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Round, Rounds, State

_MIN_WORKING_SET = 256
"""The working set grows from this many rows with the free support vectors, which take up to half of it."""
_STEPS_PER_ROUND = 32
"""Each round gathers all non-zero coefficients, so rounds are rarer than steps."""
_MAX_SHRUNK_SHARE = 0.6
"""Shrinking must keep less than this share of the rows, to repay reconstructing the others' gradient."""
_STEP_TOL, _SHRUNK_TOL = 0.1, 0.01
"""The shares of the violation that a working set and a shrunk problem may keep. More accuracy would be undone."""


class Gram(Protocol):
    """A kernel matrix that is computed a block at a time. `rows` are indices among this rank's points."""

    def gather(self, rows: Indices) -> Any:
        """A collective that gathers all ranks' `rows` in rank order, in the form that `submatrix` and `sums` take."""

    def submatrix(self, gathered: Any) -> Float32s:
        """Returns the gathered rows' kernel matrix, up to terms that cancel because the coefficients sum to 0."""

    def sums(self, rows: Indices, gathered: Any, coefficients: Floats) -> Floats:
        """Returns Σ coefficient·K(row, gathered row), for each row."""

    def global_sums(self, rows: Indices, others: Indices, coefficients: Floats) -> Floats:
        """A collective that returns those sums over the `others` of all ranks, however many they are."""


class _Selection(NamedTuple):
    """The next working set, and how far the active rows are from optimal. Indices are into the active rows."""

    highest: float
    """The highest gradient of a row whose coefficient can rise: m in LIBSVM's paper."""
    lowest: float
    """The lowest gradient of a row whose coefficient can fall: M there."""
    working_set: Indices
    violators: Indices
    """The rows that are part of a violating pair, which shrinking must keep."""
    total_rows: int
    total_violators: int

    @property
    def violation(self) -> float:
        return self.highest - self.lowest


def solve(problem: Problem, gram: KernelGram, settings: KernelSettings, state: State | None) -> Solving:
    """Solves the problem. It tries float32 even where C calls for float64, as coefficients often stay far below C."""

    def fits_float32() -> bool:
        return bool(np.abs(state["coefficients"] if state else []).max(initial=1) < gram.float32_limit)

    if gram.float64 and fits_float32():
        float32 = replace(gram, float64=False)
        capped = Decomposition(problem, float32, state, settings.seed, cap=gram.float32_limit)
        solution, state = yield from capped.solve(settings.tol, settings.max_passes)
        if fits_float32():
            return solution, state
    solver = Decomposition(problem, gram, state, settings.seed)
    return (yield from solver.solve(settings.tol, settings.max_passes))


class Decomposition:
    """The solver's state on one rank. No coefficient's magnitude may exceed `cap`."""

    def __init__(self, problem: Problem, gram: Gram, state: State | None, seed: int, cap: float = np.inf):
        self._problem, self._gram, self._total_rows = problem, gram, problem.count_rows()
        self._low, self._high = problem.bounds.clip(-cap, 0), problem.bounds.clip(0, cap)
        self._last_step = np.zeros(len(problem.rows))
        """The last step that each row was in, plus ½ if it was new there, which makes it likelier to stay."""
        self._steps, self._set_size = 0, _MIN_WORKING_SET
        self.passes = float(state["passes"][0]) if state else 0.0
        self.coefficients = np.zeros(len(problem.rows))
        self._gradient = problem.targets + 1e-10 * uniform_draws(problem.row_ids, seed)  # This breaks ties.
        if state:
            self.coefficients = problem.from_sparse(state["row_ids"], state["coefficients"])
            self._reconstruct_gradient(rows := np.arange(len(problem.rows)), rows, self.coefficients)

    def solve(self, tol: float, max_passes: float) -> Solving:
        last = yield from self._optimise(np.arange(len(self._gradient)), tol, max_passes)
        problem, state, intercept = self._problem, self._state(), self._intercept(last)
        sums = (float(self.coefficients @ v) for v in (problem.targets, problem.targets - self._gradient))
        linear, quadratic = allreduce_scalars(problem.communicator, *sums)
        objective = quadratic / 2 + problem.hinge_loss(self._gradient - intercept)
        gap = max(objective - (linear - quadratic / 2), 0.0)
        metrics = self.passes, objective, gap, bool(last.violation <= tol)
        return Solution(state["row_ids"], state["coefficients"], intercept, *metrics), state

    def _optimise(self, active: Indices, tol: float, max_passes: float) -> Rounds[_Selection]:
        """Optimises the active rows, and keeps only their gradient current. It shrinks by calling itself."""
        may_shrink = False
        while (found := self._select(active)).violation > tol and self.passes < max_passes:
            few_violators = found.total_violators < _MAX_SHRUNK_SHARE * found.total_rows
            if may_shrink and few_violators and found.total_rows > self._set_size:
                kept, shrunk = active[found.violators], np.delete(active, found.violators)
                before = self.coefficients[kept]
                yield from self._optimise(kept, max(tol, _SHRUNK_TOL * found.violation), max_passes)
                self._reconstruct_gradient(shrunk, kept, self.coefficients[kept] - before)
                continue
            self._step(active, found, tol)
            may_shrink = True
            if not self._steps % _STEPS_PER_ROUND:
                state = self._state()
                progress = {"passes": round(self.passes, 2), "violation": found.violation}
                yield Round(progress | {"support_vectors": len(state["row_ids"])}, state)
        return found

    def _select(self, active: Indices) -> _Selection:
        """Chooses the next working set: the most recently added free rows, and the worst violators on each side.

        A row is free if its coefficient is strictly between its bounds.
        """
        communicator = self._problem.communicator
        gradient, coefficients = self._gradient[active], self.coefficients[active]
        can_rise, can_fall = coefficients < self._high[active], coefficients > self._low[active]
        ups, downs = np.where(can_rise, gradient, -np.inf), np.where(can_fall, -gradient, -np.inf)
        extremes = np.array([ups.max(initial=-np.inf), downs.max(initial=-np.inf)])
        highest, lowest = communicator.allreduce(extremes, "max") * [1, -1]
        free = np.flatnonzero(can_rise & can_fall)
        violators = np.flatnonzero((ups >= lowest) | (downs >= -highest))
        totals = allreduce_scalars(communicator, len(active), len(free), len(violators))
        total_rows, total_free, total_violators = map(int, totals)
        self._set_size = size = min(max(total_free, _MIN_WORKING_SET), MAX_WORKING_SET)
        chosen = np.full(len(active), total_rows <= size)
        if total_rows > size:
            kept = min(total_free, size // 2)
            chosen[free[self._top(self._last_step[active[free]], kept)]] = True
            for side in ups, downs:
                chosen[violators[self._top(side[violators], (size - kept) // 2)]] = True
        return _Selection(highest, lowest, np.flatnonzero(chosen), violators, total_rows, total_violators)

    def _top(self, values: Floats, count: int) -> Indices:
        """Returns the indices of this rank's share of the `count` highest finite values of all ranks."""
        communicator, local = self._problem.communicator, np.flatnonzero(values > -np.inf)
        if count < len(local):
            local = local[np.argpartition(-values[local], count)[:count]]
        if communicator.size == 1:
            return local
        parts = communicator.allgather(values[local])
        first = sum(map(len, parts[: communicator.rank]))
        best = np.argsort(-np.concatenate(parts), kind="stable")[:count] - first
        return local[best[(best >= 0) & (best < len(local))]]

    def _step(self, active: Indices, found: _Selection, tol: float) -> None:
        """Optimises one working set, on the rank whose turn it is, and updates the active rows' gradient."""
        problem, chosen = self._problem, active[found.working_set]
        gathered = self._gram.gather(problem.rows[chosen])
        columns = (column[chosen] for column in (self._gradient, self.coefficients, self._low, self._high))
        (gradient, before, low, high), local = problem.allgather_columns(*columns)
        after = np.zeros_like(before)
        if problem.has_turn(self._steps):
            set_tol = max(_STEP_TOL * found.violation if len(before) < found.total_rows else 0, 0.9 * tol)
            gradient -= (found.highest + found.lowest) / 2  # Centring saves digits in float32.
            after = solve_working_set(self._gram.submatrix(gathered), gradient, before, low, high, set_tol)
        self.coefficients[chosen] = problem.communicator.allreduce(after)[local]
        self._gradient[active] -= self._gram.sums(problem.rows[active], gathered, after - before)
        self._steps += 1
        self._last_step[chosen] = self._steps + (self._last_step[chosen] < self._steps - 1) / 2
        self.passes += len(before) / self._total_rows

    def _reconstruct_gradient(self, stale: Indices, others: Indices, changes: Floats) -> None:
        """Updates the gradient of the `stale` rows for these changes to the coefficients of `others`."""
        rows, changed = self._problem.rows, np.flatnonzero(changes)
        self._gradient[stale] -= self._gram.global_sums(rows[stale], rows[others[changed]], changes[changed])

    def _intercept(self, found: _Selection) -> float:
        free = (self.coefficients > self._low) & (self.coefficients < self._high)
        total, count = allreduce_scalars(self._problem.communicator, self._gradient[free].sum(), free.sum())
        return total / count if count else float(found.highest + found.lowest) / 2

    def _state(self) -> State:
        row_ids, coefficients = self._problem.to_sparse(self.coefficients)
        return {"row_ids": row_ids, "coefficients": coefficients, "passes": np.array([self.passes])}
