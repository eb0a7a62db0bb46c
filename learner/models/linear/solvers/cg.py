"""`--solver cg`: preconditioned nonlinear conjugate gradient, by Polak and Ribière's rule.

It keeps one earlier direction where L-BFGS keeps many, and needs a closer line search: about two passes a step.
"""

import math
from collections.abc import Iterator
from functools import partial

from terafit.learner.models.linear.batch import BatchSolver, Penalised
from terafit.learner.models.linear.lbfgs import VALUE_NOISE, Point
from terafit.learner.models.linear.preconditioner import Preconditioner
from terafit.learner.models.linear.solvers.exact import converge, descent
from terafit.learner.models.linear.vectors import combination, dot
from terafit.learner.runtime.arrays import Floats

_FLAT_ENOUGH = 0.1
_MOST_TRIALS = 20


class ConjugateGradient(BatchSolver):
    def _minimise(
        self, objective: Penalised, point: Point, preconditioner: Preconditioner
    ) -> Iterator[tuple[Point, float, float]]:
        direction, before, earlier_square, length = None, point.gradient, 0.0, 1.0
        while True:
            scaled = point.gradient.copy()
            preconditioner.apply(scaled, None)
            square = dot(point.gradient, scaled)
            yield point, square / 2, preconditioner.hidden_decrease(point.gradient)
            if not square > VALUE_NOISE * abs(point.value):
                return
            kept = 0.0 if direction is None else max((square - dot(before, scaled)) / earlier_square, 0.0)
            if direction is None or kept * dot(point.gradient, direction) > square / 2:
                direction, kept = scaled, 0.0
            direction = combination((-1.0, scaled), (kept, direction))
            better, length = _search(objective, point, direction, length)
            if better is point:
                return
            before, earlier_square, point = point.gradient, square, better


def _search(objective: Penalised, start: Point, direction: Floats, length: float) -> tuple[Point, float]:
    """Secant steps on the slope, within a bracket, until the strong Wolfe conditions hold."""
    slope = dot(start.gradient, direction)
    low, low_slope, high, best = 0.0, slope, math.inf, (start, length)
    for _ in range(_MOST_TRIALS):
        trial = objective(combination((length, direction), (1.0, start.x)))
        trial_slope = dot(trial.gradient, direction) if trial.value < math.inf else math.inf
        if trial.value < best[0].value:
            best = trial, length
            if abs(trial_slope) <= -_FLAT_ENOUGH * slope:
                break
        if objective.spent():
            break
        root = (
            low + (length - low) * low_slope / (low_slope - trial_slope)
            if trial_slope > low_slope
            else math.inf
        )
        if trial_slope < 0:
            low, low_slope = length, trial_slope
        else:
            high = length
        margin = 0.02 * (high - low)
        length = min(root, 20 * low) if high == math.inf else min(max(root, low + margin), high - margin)
    return best


solve = partial(converge, stage="conjugate gradient", method=partial(descent, kind=ConjugateGradient))
