"""The batch solver: minimises Σ weight·loss + (l2/2)‖w‖² + l1‖w‖₁, with the intercept unpenalised.

It alternates between measuring the curvature and a stint of L-BFGS under that preconditioner. Losses with a
kink are solved by the method of multipliers: L-BFGS minimises a smooth lower bound, which is then moved to
touch the loss where the rows now lie.

The distance to the optimum is the gap between the loss and that bound, plus the lesser of two gradient tests:
the duality gap ‖g‖²/(2 l2), and the Newton decrement. The decrement rests on an estimated Hessian, so it is
multiplied by the worst factor by which it has fallen short in this fit, and by a margin; and for the
columns whose correlations that estimate leaves out, the duality gap is a floor under it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from terafit.learner.losses import MULTINOMIAL, SQUARED, Loss
from terafit.learner.models.linear.census import Census
from terafit.learner.models.linear.curvature import Curvature, measure_curvature
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.lbfgs import L1, Point, minimise
from terafit.learner.models.linear.objective import Evaluation, evaluate
from terafit.learner.models.linear.preconditioner import Preconditioner
from terafit.learner.models.linear.vectors import combination, dot
from terafit.learner.runtime.arrays import Floats

MARGIN = 5.0
KINKED_MARGIN = 40.0
"""Stints between moves of the bound are too short to show how far the decrement falls short."""
_CLOSE = 1e-4
_BOUND_ACCURACY = 0.01
"""The bound moves once it is minimised to this share of what the move will gain. At 0.1 the duals can thrash."""


@dataclass(frozen=True)
class Problem:
    """All that stays the same from one penalty, or one choice of rows, to the next."""

    census: Census
    intercept: bool
    l1: float
    centre: Floats | None
    """Where the penalties are least, if not at 0. The solver then works on the distance from there."""
    unit: float
    """A typical error in a score."""
    floor: float
    """Gaps are relative to the objective, or to this if it is more."""
    history: int


class Iterate(NamedTuple):
    weights: Floats
    objective: float
    gap: float
    """How far above the optimum the objective may be, as a share of it."""
    measured: bool = True
    """Whether the objective is that of these very weights, and no estimate."""


class PathLimits(NamedTuple):
    """How `--l2 auto` is to use a solver. Penalties are those for columns of size 1 and rows of weight 1."""

    first: float
    weakest: float
    passes: int
    """For each penalty."""


class BatchSolver:
    """Each `descend` goes on from where the last one was left. A subclass may put another method in L-BFGS's place."""

    most_passes = math.inf
    path = PathLimits(first=32.0, weakest=1e-4, passes=25)

    def __init__(
        self, examples: Examples, problem: Problem, weights: Floats, curvature: Curvature | None = None
    ) -> None:
        self._examples, self._problem = examples, problem
        loss = examples.targets.loss
        self._loss = loss._replace(width=problem.unit) if loss.kinked else loss
        self._balanced = loss.kind == MULTINOMIAL and not problem.l1
        self.curvature = curvature
        self.passes = self._measured_at = self._moved_at = 0
        self._stint = 2 * problem.census.work
        self._last_dual_move = self._measured_loss = 0.0
        self._precondition: Preconditioner | None = None
        self._at = self._evaluate(self._distance(weights))

    @property
    def weights(self) -> Floats:
        return self._uncentred(self._at.weights)

    @property
    def census(self) -> Census:
        return self._problem.census

    def carried_over(self, examples: Examples) -> Self:
        """For another fit to the same rows, which counts its passes from 0."""
        self._examples, self._stint = examples, 2 * self.census.work
        self._measured_at -= self.passes
        self._moved_at -= self.passes
        self.passes = 0
        return self

    def descend(self, l2: float) -> Iterator[Iterate]:
        """Yields every iterate. It ends only when rounding error stops all progress."""
        problem, chunk = self._problem, TrackRecord()
        while True:
            curvature = self.curvature or self._measure()
            fresh, start = self._measured_at == self.passes, self._at.smooth_loss
            penalised = Penalised(self._evaluate, curvature.means, l2, problem.l1, self._spent)
            precondition = self._preconditioner(curvature, l2)
            stalled = True
            del curvature
            for point, decrement, hidden in self._minimise(penalised, penalised.at(self._at), precondition):
                moved = point.detail is not self._at
                self._at = point.detail
                chunk.add(point.value, decrement)
                yield self._iterate(point, chunk.shortfall * decrement, hidden, l2)
                ripe = moved and decrement < _BOUND_ACCURACY * self._at.dual_move
                # While the objective hardly changes nor does the curvature, and the history is worth more.
                changed = decrement > _CLOSE * point.value and (problem.census.complete or self._loss.kinked)
                stint = self._stint * (1 if changed or self._at.loss < 0.8 * self._measured_loss else 4)
                stale = self.passes - self._measured_at > stint and not chunk.quick
                if ripe or stale:
                    stalled = False
                    break
            del penalised, precondition, point
            if stalled and fresh and self._at.smooth_loss == start and not self._at.dual_move:
                return
            if self._loss.kinked and (ripe or stalled):
                self._move_bound()
                chunk.forget()
            if stale or stalled:
                self.curvature = None

    def gaps(self, l2: float) -> Iterator[float]:
        return (iterate.gap for iterate in self.descend(l2))

    def evaluator(self, weights: Floats, l2: float, chunk: "TrackRecord") -> Iterate:
        """Of another method's iterate. The curvature is measured anew once the loss has changed much."""
        self._at = self._evaluate(self._distance(weights))
        if not 0.9 * self._measured_loss <= self._at.loss <= 1.1 * self._measured_loss:
            self.curvature = None
        if self._precondition is None or self.curvature is None:
            self._precondition = self._preconditioner(self.curvature or self._measure(), l2)
        assert self.curvature
        penalised = Penalised(self._evaluate, self.curvature.means, l2, self._problem.l1)
        point, decrement, hidden = next(self._minimise(penalised, penalised.at(self._at), self._precondition))
        chunk.add(point.value, decrement)
        return self._iterate(point, chunk.shortfall * decrement, hidden, l2)

    @property
    def evaluation(self) -> Evaluation:
        """Of the loss at the last iterate. Its weights are the distance from the penalty's centre."""
        return self._at

    def _distance(self, weights: Floats) -> Floats:
        weights = weights if self._problem.centre is None else weights - self._problem.centre
        return weights - weights.mean(axis=1, keepdims=True) if self._balanced else weights

    def _preconditioner(self, curvature: Curvature, l2: float) -> Preconditioner:
        problem = self._problem
        return Preconditioner(curvature, problem.census, l2, problem.l1, problem.intercept, self._balanced)

    def _minimise(
        self, objective: "Penalised", point: Point, preconditioner: Preconditioner
    ) -> Iterator[tuple[Point, float, float]]:
        l1 = L1(self._problem.l1, self._at.weights.shape[1])
        return minimise(objective, point, preconditioner, l1, self._problem.history)

    def _spent(self) -> bool:
        return self.passes >= self.most_passes

    def _iterate(self, point: Point, decrement: float, hidden: float, l2: float) -> Iterate:
        rounding = self._at.loss - self._at.smooth_loss
        gap = max(decrement * (KINKED_MARGIN if self._loss.kinked else MARGIN), hidden)
        if l2 and not self._problem.l1 and self.curvature:
            outputs = self._at.weights.shape[1]
            free, penalised = point.gradient[:outputs], point.gradient[outputs:]
            of_intercept = MARGIN * dot(free, free / self.curvature.diagonal[0]) * self._problem.intercept
            gap = min(gap, (dot(penalised, penalised) / l2 + of_intercept) / 2)
        objective = point.value + rounding
        return Iterate(self.weights, objective, (rounding + gap) / max(objective, self._problem.floor))

    def _uncentred(self, distance: Floats) -> Floats:
        return distance if self._problem.centre is None else distance + self._problem.centre

    def _evaluate(self, distance: Floats, duals_from: Loss | None = None) -> Evaluation:
        self.passes += 1
        return evaluate(self._examples, self._loss, self._uncentred(distance), duals_from)._replace(
            weights=distance
        )

    def _measure(self) -> Curvature:
        census = self._problem.census
        if self._measured_at and (not census.complete or self._loss.kind == SQUARED):
            self._stint *= 2  # Each measurement costs L-BFGS its history, which matters more as time goes on.
        self.curvature = measure_curvature(
            self._examples, self._loss, self.weights, census, self._problem.intercept
        )
        self.passes = self._measured_at = self.passes + 1
        self._measured_loss = self._at.loss
        return self.curvature

    def _move_bound(self) -> None:
        """A narrower parabola makes the duals converge sooner, but each bound harder to minimise."""
        initial_model = self._loss
        slow = self._at.dual_move > 0.3 * self._last_dual_move
        if slow and self.passes - self._moved_at < 20 and initial_model.width > 1e-6 * self._problem.unit:
            self._loss, self.curvature = initial_model._replace(width=0.4 * initial_model.width), None
        self._last_dual_move = self._at.dual_move
        self._at = self._evaluate(self._at.weights, duals_from=initial_model)
        self._moved_at = self.passes


class TrackRecord:
    """Compares the decrease that each iterate promised with the decrease that has followed."""

    def __init__(self) -> None:
        self.shortfall = 1.0
        self._promises: list[tuple[float, float]] = []

    def add(self, value: float, decrement: float) -> None:
        noise = 1e-13 * abs(value)
        factors = (
            (before - value) / promised for before, promised in self._promises[-200:] if promised > noise
        )
        self.shortfall = max(self.shortfall, max(factors, default=0.0))
        self._promises.append((value, decrement))

    def forget(self) -> None:
        self._promises.clear()

    @property
    def quick(self) -> bool:
        return len(self._promises) > 2 and self._promises[-1][1] < 0.1 * self._promises[-3][1]


class Penalised:
    """The objective as L-BFGS sees it: flat vectors, in which the intercept is the score of an average row."""

    def __init__(
        self,
        evaluate: Callable[[Floats], Evaluation],
        means: Floats,
        l2: float,
        l1: float,
        spent: Callable[[], bool] = bool,
    ) -> None:
        self._evaluate, self._means, self._l2, self._l1 = evaluate, means, l2, l1
        self.spent = spent
        """Whether the passes have run out."""

    def __call__(self, x: Floats) -> Point:
        return self._point(x, self._evaluate(self.weights_at(x)))

    def weights_at(self, x: Floats) -> Floats:
        weights = combination((1.0, x)).reshape(self._means.shape)
        weights[0] -= self._average_scores(weights)
        return weights

    def hessian_product(self, of_loss: Callable[[Floats], Floats], x: Floats) -> Floats:
        return self._gradient(x, of_loss(self.weights_at(x)))

    def at(self, evaluation: Evaluation) -> Point:
        x = evaluation.weights.copy()
        x[0] += self._average_scores(x)
        return self._point(x.reshape(-1), evaluation)

    def _average_scores(self, weights: Floats) -> Floats:
        if weights.shape[1] == 1:
            return np.array([dot(self._means.reshape(-1), weights.reshape(-1))])
        return np.array((self._means * weights).sum(axis=0))

    def _gradient(self, x: Floats, of_loss: Floats) -> Floats:
        of_intercept, outputs = of_loss[0], self._means.shape[1]
        centring = (-of_intercept[0], self._means) if outputs == 1 else (-1.0, self._means * of_intercept)
        gradient = combination(
            (centring[0], centring[1].reshape(-1)), (1.0, of_loss.reshape(-1)), (self._l2, x)
        )
        gradient[:outputs] = of_intercept
        return gradient

    def _point(self, x: Floats, evaluation: Evaluation) -> Point:
        value = evaluation.smooth_loss + penalty(x[self._means.shape[1] :], self._l1, self._l2)
        gradient = self._gradient(x, evaluation.gradient)
        return Point(x, value if math.isfinite(value) else math.inf, gradient, evaluation)


def penalty(weights: Floats, l1: float, l2: float) -> float:
    flat = weights.reshape(-1)
    return (l2 / 2 * dot(flat, flat) if l2 else 0.0) + (l1 * float(np.abs(flat).sum()) if l1 else 0.0)
