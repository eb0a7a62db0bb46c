"""`--solver cg`: preconditioned nonlinear conjugate gradient, by Polak and Ribière's rule (1969).

It keeps one earlier direction where L-BFGS keeps many, and needs a more accurate line search: two passes a step or so.
"""

import math
from functools import partial

from terafit.learner.models.linear.batch.lbfgs import VALUE_NOISE, Objective, Point, Progress
from terafit.learner.models.linear.batch.preconditioner import Preconditioner
from terafit.learner.models.linear.batch.solver import BatchSolver
from terafit.learner.models.linear.solvers.convergence import batch_steps, converge
from terafit.learner.models.linear.vectors import dot, linear_combination
from terafit.learner.runtime.arrays import Floats

_WOLFE = 0.1
"""The usual constant of the strong Wolfe condition for conjugate gradient, which needs accurate line searches."""
_MAX_TRIALS = 20


class ConjugateGradient(BatchSolver):
    """The batch solver with nonlinear conjugate gradient in place of L-BFGS."""

    def _minimise(self, objective: Objective, point: Point, preconditioner: Preconditioner) -> Progress:
        direction, last_gradient, last_square, length = None, point.gradient, 0.0, 1.0
        while True:
            scaled = point.gradient.copy()
            preconditioner.apply(scaled)
            square = dot(point.gradient, scaled)
            yield point, square / 2, preconditioner.unmodelled_decrease(point.gradient)
            if not square > VALUE_NOISE * abs(point.value):
                return
            beta = 0.0 if direction is None else max((square - dot(last_gradient, scaled)) / last_square, 0.0)
            if direction is None or beta * dot(point.gradient, direction) > square / 2:
                direction, beta = scaled, 0.0
            direction = linear_combination((-1.0, scaled), (beta, direction))
            better, length = self._search(objective, point, direction, length)
            if better is point:
                return
            last_gradient, last_square, point = point.gradient, square, better

    def _search(self, objective: Objective, start: Point, line: Floats, length: float) -> tuple[Point, float]:
        """Returns a point that meets the strong Wolfe conditions, and its step length, by bracketed secant steps."""
        first = dot(start.gradient, line)
        low, at_low, high, best = 0.0, first, math.inf, (start, length)
        for _ in range(_MAX_TRIALS):
            trial = objective(linear_combination((length, line), (1.0, start.x)))
            derivative = dot(trial.gradient, line) if trial.value < math.inf else math.inf
            if trial.value < best[0].value:
                best = trial, length
                if abs(derivative) <= -_WOLFE * first:
                    break
            if self.passes >= self.max_passes:
                break
            root = low + (length - low) * at_low / (at_low - derivative) if derivative > at_low else math.inf
            if derivative < 0:
                low, at_low = length, derivative
            else:
                high = length
            # Safeguards: each trial shrinks the bracket, and extrapolation is bounded.
            margin = 0.02 * (high - low)
            length = min(root, 20 * low) if high == math.inf else min(max(root, low + margin), high - margin)
        return best


solve = partial(
    converge, stage="conjugate gradient", method=partial(batch_steps, solver_class=ConjugateGradient)
)
