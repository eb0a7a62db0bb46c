"""The exact solver: parallel decomposition with shrinking (Joachims 1999; Zanni, Serafini and Zanghirati 2006).

In each step the ranks pool the rows that violate the optimum most. One optimises that working set, and every
rank brings its own rows' errors up to date. Only the working set's square of the kernel matrix is ever stored.
It stops as LIBSVM does, once no pair of rows violates the optimum by more than `tol`.
"""

from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.svm import smo
from terafit.learner.models.svm.gram import KernelGram
from terafit.learner.models.svm.problem import Problem, Solution, Solving, Step
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.task import State

_LEAST_SET = 256
"""Rows. The working set grows with the free support vectors, which take up to half of it."""
_STEPS_A_ROUND = 32
_SHRINK_TO = 0.6
_LEFT_BY_A_STEP, _LEFT_BY_SHRINKING = 0.1, 0.01
"""Of the violation, what a working set or a shrunken problem may keep: more accuracy would soon be undone."""


class Gram(Protocol):
    """The kernel matrix, a piece at a time. Rows are places among this rank's points."""

    def pooled(self, rows: Indices) -> Any:
        """A collective: these rows of all ranks, in rank order."""

    def square(self, pool: Any) -> Float32s:
        """Up to terms that no step can see."""

    def sums(self, rows: Indices, pool: Any, coefficients: Floats) -> Floats:
        """Σ coefficient·K(row, pooled row), for each row."""

    def sums_over_ranks(self, rows: Indices, others: Indices, coefficients: Floats) -> Floats:
        """A collective: the same, over the `others` of all ranks, however many they are."""


class _Survey(NamedTuple):
    highest: float
    """Of the errors of rows whose coefficients can rise."""
    lowest: float
    """Of those that can fall."""
    rows: int
    chosen: Indices
    """This rank's part of the next working set."""
    suspects: Indices
    """Its rows that violate the optimum, and so cannot be set aside."""
    all_suspects: int

    @property
    def violation(self) -> float:
        return self.highest - self.lowest


def solve(problem: Problem, gram: KernelGram, settings: KernelSettings, state: State | None) -> Solving:
    """Under a huge C, coefficients often stay small. So float32 goes first, and is enough if none meets its reach."""
    limits = settings.tol, settings.most_passes

    def within_reach() -> bool:
        return bool(np.abs(state["coefficients"] if state else []).max(initial=1) < gram.reach)

    if gram.doubles and within_reach():
        quick = Decomposition(problem, replace(gram, doubles=False), state, settings.seed, gram.reach)
        solution, state = yield from quick.solve(*limits)
        if within_reach():
            return solution, state
    return (yield from Decomposition(problem, gram, state, settings.seed).solve(*limits))


class Decomposition:
    def __init__(
        self, problem: Problem, gram: Gram, state: State | None, seed: int, cap: float = np.inf
    ) -> None:
        self._problem, self._gram = problem, gram
        self._low, self._high = problem.bounds.clip(-cap, 0), problem.bounds.clip(0, cap)
        self._rows = allreduce_scalars(problem.communicator, len(problem.rows))[0]
        self._entered = np.zeros(len(problem.rows))
        """The last step that each row was in. A half more for a newcomer, who is so the likelier to stay."""
        self._steps, self._size = 0, _LEAST_SET
        self.passes = float(state["passes"][0]) if state else 0.0
        self.coefficients = np.zeros(len(problem.rows))
        self._errors = problem.targets + 1e-10 * uniform_draws(problem.numbers, seed)  # Ties break at random.
        if state:
            self.coefficients = problem.own(state["numbers"], state["coefficients"])
            self._catch_up(np.arange(len(problem.rows)), np.arange(len(problem.rows)), self.coefficients)

    def solve(self, tol: float, most_passes: float) -> Solving:
        last = yield from self._solve(np.arange(len(self._errors)), tol, most_passes)
        state = self._state()
        intercept = self._intercept(last)
        targets, errors = self._problem.targets, self._errors
        sums = (float(self.coefficients @ vector) for vector in (targets, targets - errors))
        linear, square = allreduce_scalars(self._problem.communicator, *sums)
        objective = square / 2 + self._problem.hinge_loss(errors - intercept)
        gap = max(objective - (linear - square / 2), 0.0)
        figures = self.passes, objective, gap, bool(last.violation <= tol)
        return Solution(state["numbers"], state["coefficients"], intercept, *figures), state

    def _solve(self, active: Indices, tol: float, most_passes: float) -> Generator[Step, None, _Survey]:
        """Optimises the active rows alone. Only their errors are kept current."""
        may_shrink = False
        while (survey := self._survey(active)).violation > tol and self.passes < most_passes:
            if may_shrink and survey.all_suspects < _SHRINK_TO * survey.rows and survey.rows > self._size:
                kept = active[survey.suspects]
                before = self.coefficients[kept]
                yield from self._solve(kept, max(tol, _LEFT_BY_SHRINKING * survey.violation), most_passes)
                self._catch_up(np.delete(active, survey.suspects), kept, self.coefficients[kept] - before)
                continue
            self._step(active, survey, tol)
            may_shrink = True
            if not self._steps % _STEPS_A_ROUND:
                state = self._state()
                figures = {"violation": survey.violation, "support_vectors": len(state["numbers"])}
                yield Step({"passes": round(self.passes, 2)} | figures, state)
        return survey

    def _survey(self, active: Indices) -> _Survey:
        communicator = self._problem.communicator
        errors, coefficients = self._errors[active], self.coefficients[active]
        rising, falling = coefficients < self._high[active], coefficients > self._low[active]
        ups, downs = np.where(rising, errors, -np.inf), np.where(falling, -errors, -np.inf)
        extremes = np.array([ups.max(initial=-np.inf), downs.max(initial=-np.inf)])
        highest, lowest = communicator.allreduce(extremes, "max") * [1, -1]
        free = np.flatnonzero(rising & falling)
        suspects = np.flatnonzero((ups >= lowest) | (downs >= -highest))
        rows, all_free, all_suspects = map(
            int, allreduce_scalars(communicator, len(active), len(free), len(suspects))
        )
        self._size = size = min(max(all_free, _LEAST_SET), smo.MOST_ROWS)
        chosen = np.full(len(active), rows <= size)
        if rows > size:
            kept = min(all_free, size // 2)
            chosen[free[self._best(self._entered[active[free]], kept)]] = True
            for merits in ups, downs:
                best = self._best(merits[suspects], (size - kept) // 2)
                chosen[suspects[best]] = True
        return _Survey(highest, lowest, rows, np.flatnonzero(chosen), suspects, all_suspects)

    def _best(self, merits: Floats, count: int) -> Indices:
        """This rank's share of the `count` highest finite merits of all ranks."""
        communicator = self._problem.communicator
        own = _highest(merits, count)
        offers = communicator.allgather(merits[own])
        if communicator.size == 1:
            return own
        first = sum(map(len, offers[: communicator.rank]))
        won = np.argsort(-np.concatenate(offers), kind="stable")[:count] - first
        return own[won[(won >= 0) & (won < len(own))]]

    def _step(self, active: Indices, survey: _Survey, tol: float) -> None:
        problem, chosen = self._problem, active[survey.chosen]
        pool = self._gram.pooled(problem.rows[chosen])
        own = np.column_stack(
            [part[chosen] for part in (self._errors, self.coefficients, self._low, self._high)]
        )
        parts = problem.communicator.allgather(own.ravel())
        errors, before, low, high = np.concatenate(parts).reshape(-1, 4).T.copy()
        after = np.zeros_like(before)
        if problem.has_turn(self._steps):
            left = _LEFT_BY_A_STEP * survey.violation if len(before) < survey.rows else 0
            errors -= (survey.highest + survey.lowest) / 2
            after = smo.optimised(self._gram.square(pool), errors, before, low, high, max(left, 0.9 * tol))
        problem.communicator.allreduce(after)
        first = sum(map(len, parts[: problem.communicator.rank])) // 4
        self.coefficients[chosen] = after[first : first + len(chosen)]
        self._errors[active] -= self._gram.sums(problem.rows[active], pool, after - before)
        self._steps += 1
        self._entered[chosen] = self._steps + (self._entered[chosen] < self._steps - 1) / 2
        self.passes += len(before) / self._rows

    def _catch_up(self, stale: Indices, others: Indices, changes: Floats) -> None:
        rows, changed = self._problem.rows, np.flatnonzero(changes)
        self._errors[stale] -= self._gram.sums_over_ranks(
            rows[stale], rows[others[changed]], changes[changed]
        )

    def _intercept(self, survey: _Survey) -> float:
        free = (self.coefficients > self._low) & (self.coefficients < self._high)
        errors, count = allreduce_scalars(self._problem.communicator, self._errors[free].sum(), free.sum())
        return errors / count if count else float(survey.highest + survey.lowest) / 2

    def _state(self) -> State:
        numbers, coefficients = self._problem.listed(self.coefficients)
        return {"numbers": numbers, "coefficients": coefficients, "passes": np.array([self.passes])}


def _highest(merits: Floats, count: int) -> Indices:
    finite = np.flatnonzero(merits > -np.inf)
    return finite[np.argpartition(-merits[finite], count)[:count]] if count < len(finite) else finite
