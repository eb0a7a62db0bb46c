"""The batch solver: L-BFGS, restarted now and then under a preconditioner made from a fresh Hessian approximation.

Losses with a kink are solved by the method of multipliers: L-BFGS minimises a smooth lower bound, and the rows'
dual variables are then updated so that the bound touches the loss where the rows now lie.

The distance to the optimum is the gap between the loss and that bound, plus the lesser of two gradient tests:
the duality gap ‖g‖²/(2 l2), and the Newton decrement. The decrement rests on an estimated Hessian, so it is
multiplied by the worst factor by which it has fallen short in this fit, and by a margin; and for the
columns whose correlations that estimate leaves out, the duality gap is a floor under it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from terafit.learner.losses.base import Loss
from terafit.learner.models.linear.batch.hessian import HessianApproximation, approximate_hessian
from terafit.learner.models.linear.batch.hessian_plan import HessianPlan
from terafit.learner.models.linear.batch.lbfgs import L1Penalty, Point, Progress, minimise
from terafit.learner.models.linear.batch.objective import CentredObjective, Evaluation, evaluate
from terafit.learner.models.linear.batch.preconditioner import Preconditioner
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.vectors import dot
from terafit.learner.runtime.arrays import Floats

_MARGIN, _KINKED_MARGIN = 5.0, 40.0
"""Safety factors on the decrement. Runs between dual updates are too short to show how far it falls short."""
_NEARLY_CONVERGED = 1e-4
"""Once the relative decrement is below this the Hessian hardly changes, so restarts become rarer."""
_SUBPROBLEM_ACCURACY = 0.01
"""Duals are updated once the bound is minimised to this share of what the update gains. At 0.1 they can thrash."""


class Problem(NamedTuple):
    """The parts of an optimisation problem that stay the same from one L2 penalty, or one fold, to the next."""

    plan: HessianPlan
    intercept: bool
    l1: float
    centre: Floats | None
    """The weights at which the penalties are least, if not 0. The solver then works on the distance from them."""
    score_unit: float
    """The size of a typical error in a score."""
    min_objective: float
    """Gaps are relative to the objective, or to this if it is more."""
    history: int


class Iterate(NamedTuple):
    """The weights after a step of any solver that converges, and how near they are to the optimum."""

    weights: Floats
    objective: float
    gap: float
    """How far above the optimum the objective may be, as a share of it."""
    measured: bool = True
    """Whether the objective was computed at these very weights, and is no estimate."""


class PathLimits(NamedTuple):
    """A solver's limits under `--l2 auto`: the first and the weakest penalty to try, and the passes for each.

    The penalties are for standardised columns and rows of weight 1.
    """

    first: float
    weakest: float
    passes_each: int


class BatchSolver:
    """Minimises the objective by L-BFGS, each call going on from the last. A subclass may override `_minimise`."""

    max_passes = math.inf
    path_limits = PathLimits(first=32.0, weakest=1e-4, passes_each=25)

    def __init__(
        self, dataset: Dataset, problem: Problem, weights: Floats, hessian: HessianApproximation | None = None
    ) -> None:
        self._dataset, self.problem, self.hessian = dataset, problem, hessian
        loss = dataset.targets.loss
        self._loss = loss._replace(width=problem.score_unit) if loss.kinked else loss
        self._zero_sum = loss.multiclass and not problem.l1
        self.passes = self._hessian_pass = self._duals_pass = 0
        self._restart_interval = 2 * problem.plan.cost
        self._last_dual_move = self._loss_at_hessian = 0.0
        self._check_preconditioner: Preconditioner | None = None
        self.current = self._evaluate(self._distance(weights))
        """The loss at the last iterate. Its weights are the distance from the penalty's centre."""

    @property
    def weights(self) -> Floats:
        return self._uncentre(self.current.weights)

    def reuse(self, dataset: Dataset) -> Self:
        """Readies the solver for another fit to the same rows, which counts its passes from 0."""
        self._dataset, self._restart_interval = dataset, 2 * self.problem.plan.cost
        self._hessian_pass -= self.passes
        self._duals_pass -= self.passes
        self.passes = 0
        return self

    def iterates(self, l2: float) -> Iterator[Iterate]:
        """Yields every iterate under this penalty. It ends only when rounding error stops all progress."""
        problem, decrements = self.problem, DecrementHistory()
        while True:
            hessian = self.hessian or self._update_hessian()
            fresh, start = self._hessian_pass == self.passes, self.current.smooth_loss
            objective = CentredObjective(self._evaluate, hessian.means, l2, problem.l1)
            steps = self._minimise(objective, objective.point_of(self.current), self._invert(hessian, l2))
            stalled = True
            del hessian, objective
            for point, decrement, unmodelled in steps:
                moved, self.current = point.detail is not self.current, point.detail
                decrements.add(point.value, decrement)
                yield self._iterate(point, decrements.shortfall * decrement, unmodelled, l2)
                duals_due = moved and decrement < _SUBPROBLEM_ACCURACY * self.current.dual_move
                stale = self._hessian_is_old(point, decrement) and not decrements.falling_fast
                if duals_due or stale:
                    stalled = False
                    break
            del steps, point  # They hold L-BFGS's history, whose memory the next pass needs.
            if stalled and fresh and self.current.smooth_loss == start and not self.current.dual_move:
                return
            if self._loss.kinked and (duals_due or stalled):
                self._update_duals()
                decrements.clear()
            if stale or stalled:
                self.hessian = None

    def gaps(self, l2: float) -> Iterator[float]:
        return (iterate.gap for iterate in self.iterates(l2))

    def check(self, weights: Floats, l2: float, decrements: "DecrementHistory") -> Iterate:
        """Returns the objective and the gap at weights that another method found, by this solver's stopping test."""
        self.current = self._evaluate(self._distance(weights))
        if not 0.9 * self._loss_at_hessian <= self.current.loss <= 1.1 * self._loss_at_hessian:
            self.hessian = None
        if self._check_preconditioner is None or self.hessian is None:
            self._check_preconditioner = self._invert(self.hessian or self._update_hessian(), l2)
        assert self.hessian
        objective = CentredObjective(self._evaluate, self.hessian.means, l2, self.problem.l1)
        steps = self._minimise(objective, objective.point_of(self.current), self._check_preconditioner)
        point, decrement, unmodelled = next(steps)
        decrements.add(point.value, decrement)
        return self._iterate(point, decrements.shortfall * decrement, unmodelled, l2)

    def _minimise(
        self, objective: CentredObjective, point: Point, preconditioner: Preconditioner
    ) -> Progress:
        l1 = L1Penalty(self.problem.l1, self.current.weights.shape[1])
        return minimise(objective, point, preconditioner, l1, self.problem.history)

    def _hessian_is_old(self, point: Point, decrement: float) -> bool:
        """Returns whether to restart L-BFGS under a new Hessian.

        It waits longer while the objective hardly changes, since L-BFGS's history is then worth more.
        """
        informative = self.problem.plan.complete or self._loss.kinked
        changed = informative and decrement > _NEARLY_CONVERGED * point.value
        patience = 1 if changed or self.current.loss < 0.8 * self._loss_at_hessian else 4
        return self.passes - self._hessian_pass > self._restart_interval * patience

    def _iterate(self, point: Point, decrement: float, unmodelled: float, l2: float) -> Iterate:
        smoothing, problem = self.current.loss - self.current.smooth_loss, self.problem
        gap = max(decrement * (_KINKED_MARGIN if self._loss.kinked else _MARGIN), unmodelled)
        if l2 and not problem.l1 and self.hessian:
            outputs = self.current.weights.shape[1]
            free, penalised = point.gradient[:outputs], point.gradient[outputs:]
            of_intercept = _MARGIN * dot(free, free / self.hessian.diagonal[0]) * problem.intercept
            gap = min(gap, (dot(penalised, penalised) / l2 + of_intercept) / 2)
        objective = point.value + smoothing
        return Iterate(self.weights, objective, (smoothing + gap) / max(objective, problem.min_objective))

    def _invert(self, hessian: HessianApproximation, l2: float) -> Preconditioner:
        problem = self.problem
        return Preconditioner(hessian, problem.plan.rows, l2, problem.l1, problem.intercept, self._zero_sum)

    def _distance(self, weights: Floats) -> Floats:
        weights = weights if self.problem.centre is None else weights - self.problem.centre
        return weights - weights.mean(axis=1, keepdims=True) if self._zero_sum else weights

    def _uncentre(self, distance: Floats) -> Floats:
        return distance if self.problem.centre is None else distance + self.problem.centre

    def _evaluate(self, distance: Floats, duals_from: Loss | None = None) -> Evaluation:
        self.passes += 1
        found = evaluate(self._dataset, self._loss, self._uncentre(distance), duals_from)
        return found._replace(weights=distance)

    def _update_hessian(self) -> HessianApproximation:
        plan, intercept = self.problem.plan, self.problem.intercept
        if self._hessian_pass and (not plan.complete or self._loss.quadratic):
            self._restart_interval *= 2  # A restart loses L-BFGS's history, which matters more later.
        self.hessian = approximate_hessian(self._dataset, self._loss, self.weights, plan, intercept)
        self.passes = self._hessian_pass = self.passes + 1
        self._loss_at_hessian = self.current.loss
        return self.hessian

    def _update_duals(self) -> None:
        """Updates the rows' duals by the method of multipliers, and narrows the smoothing if they converge slowly.

        Narrower smoothing needs fewer updates, but makes the minimisation between them harder.
        """
        before, slow = self._loss, self.current.dual_move > 0.3 * self._last_dual_move
        if slow and self.passes - self._duals_pass < 20 and before.width > 1e-6 * self.problem.score_unit:
            self._loss, self.hessian = before._replace(width=0.4 * before.width), None
        self._last_dual_move = self.current.dual_move
        self.current = self._evaluate(self.current.weights, duals_from=before)
        self._duals_pass = self.passes


class DecrementHistory:
    """Compares the decrease that each iterate's Newton decrement predicted with the decrease that has followed."""

    def __init__(self) -> None:
        self.shortfall = 1.0
        """The largest factor by which a prediction has been too small."""
        self._seen: list[tuple[float, float]] = []

    def add(self, value: float, decrement: float) -> None:
        noise = 1e-13 * abs(value)
        factors = ((before - value) / guess for before, guess in self._seen[-200:] if guess > noise)
        self.shortfall = max(self.shortfall, max(factors, default=0.0))
        self._seen.append((value, decrement))

    def clear(self) -> None:
        self._seen.clear()

    @property
    def falling_fast(self) -> bool:
        return len(self._seen) > 2 and self._seen[-1][1] < 0.1 * self._seen[-3][1]
