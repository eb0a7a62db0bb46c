"""Preconditioned L-BFGS for a smooth convex function, plus an optional L1 penalty.

With the penalty it is OWL-QN (Andrew and Gao, "Scalable Training of L1-Regularized Log-Linear Models", 2007):
a step stays within one orthant, so weights land on exactly zero. Only weights at zero have their direction
tied to the gradient's sign; tying all of them would undo the preconditioner.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.models.linear.batch.preconditioner import Free, Preconditioner
from terafit.learner.models.linear.vectors import dot, dots, elementwise, linear_combination
from terafit.learner.runtime.arrays import Floats

VALUE_NOISE = 1e-14
"""A relative change in the objective that is smaller than this may be rounding error."""
_FLOAT32_HISTORY_SIZE = 1 << 19
"""Past this many weights the history is kept in float32, which halves its memory and the time to read it."""
_MAX_TRIALS = 30
_ARMIJO, _WOLFE = 1e-4, 0.9
"""The usual constants of the Wolfe conditions for quasi-Newton methods: sufficient decrease, and curvature."""
_MAX_OVERSHOOT = 10
"""A rise of more than this many times the predicted decrease says little about the Hessian nearby."""


class Point(NamedTuple):
    """The objective at `x`. `value` includes the L1 penalty, and `gradient` does not."""

    x: Floats
    value: float
    gradient: Floats
    detail: Any
    """Anything that the objective's caller wants back with an accepted point."""


class L1Penalty(NamedTuple):
    """An L1 penalty on all but the first `exempt` coordinates, which are the intercepts."""

    strength: float = 0.0
    exempt: int = 0


class _Correction(NamedTuple):
    """A pair of the history: a step s, and the change y in the gradient that it caused."""

    s: Floats
    y: Floats
    products: list[float]
    """The inner products of y with each step that the history then held, ending with s."""


Objective = Callable[[Floats], Point]
Progress = Iterator[tuple[Point, float, float]]
"""Each accepted point, the further decrease that L-BFGS predicts, and the preconditioner's `unmodelled_decrease`."""


def minimise(
    objective: Objective, point: Point, preconditioner: Preconditioner, l1: L1Penalty, history: int
) -> Progress:
    """Yields the start and then each iterate, until rounding error stops all progress."""
    pairs: deque[_Correction] = deque()
    scale, rejected = 1.0, False
    while True:
        gradient, free = _pseudo_gradient(point, l1)
        direction = _two_loop(gradient, free, pairs, scale, preconditioner)
        derivative = dot(gradient, direction)
        yield point, -derivative / 2, preconditioner.unmodelled_decrease(gradient)
        if free is not None:
            direction[l1.exempt :][((point.x == 0) & (direction * gradient >= 0))[l1.exempt :]] = 0
            derivative = dot(gradient, direction)
        trial = _line_search(objective, point, gradient, direction, derivative, l1, may_rise=not rejected)
        if trial is None:
            if not pairs:
                return
            pairs.clear()
            scale = 1.0
            continue
        del direction, gradient
        dtype: Any = np.float32 if len(point.x) > _FLOAT32_HISTORY_SIZE else np.float64
        s, y = pairs.popleft()[:2] if len(pairs) == history else np.empty((2, len(point.x)), dtype)
        elementwise(np.subtract, trial.x, point.x, s)
        elementwise(np.subtract, trial.gradient, point.gradient, y)
        if free is not None:
            y *= free
        products = dots(y, [*(pair.s for pair in pairs), s])
        squared_norm = preconditioner.squared_norm(y, free)
        if 0 < products[-1] < math.inf and 0 < squared_norm < math.inf:
            pairs.append(_Correction(s, y, products))
            scale = products[-1] / squared_norm
        rejected = trial.value > point.value + VALUE_NOISE * abs(point.value)
        point = point if rejected else trial
        del trial


def _pseudo_gradient(point: Point, l1: L1Penalty) -> tuple[Floats, Free]:
    """Returns the subgradient of least norm, and the coordinates that are free to move."""
    if not l1.strength:
        return point.gradient, None
    x, strength = point.x, l1.strength
    of_penalty = np.where(x == 0, -point.gradient.clip(-strength, strength), strength * np.sign(x))
    of_penalty[: l1.exempt] = 0
    gradient = point.gradient + of_penalty
    return gradient, (x != 0) | (gradient != 0)


def _two_loop(
    gradient: Floats, free: Free, pairs: deque[_Correction], scale: float, preconditioner: Preconditioner
) -> Floats:
    """Returns the search direction. The recursion runs on inner products, so each long vector is read only twice."""
    steps, changes = [pair.s for pair in pairs], [pair.y for pair in pairs]
    ys = [pair.products[-1 - j :] for j, pair in enumerate(pairs)]  # ys[j][i] is change j times step i.
    alphas = [-product for product in dots(gradient, steps)]
    for j in reversed(range(len(pairs))):
        alphas[j] /= ys[j][j]
        for i in range(j):
            alphas[i] -= alphas[j] * ys[j][i]
    terms = ((-scale * alpha, y) for alpha, y in zip(alphas, changes, strict=True))
    direction = linear_combination((-scale, gradient), *terms)
    if free is not None:
        direction *= free
    preconditioner.apply(direction, free)
    factors: list[float] = []
    for j, product in enumerate(dots(direction, changes)):
        for i in range(j):
            product += factors[i] * ys[j][i]
        factors.append(alphas[j] - product / ys[j][j])
    linear_combination((1.0, direction), *zip(factors, steps, strict=True), out=direction)
    return direction if free is None else direction * free


def _line_search(
    objective: Objective,
    start: Point,
    gradient: Floats,
    direction: Floats,
    derivative: float,
    l1: L1Penalty,
    may_rise: bool,
) -> Point | None:
    """Returns a point along the direction that meets the Wolfe conditions, as the first trial usually does.

    With `may_rise`, a first trial that overshoots is returned all the same. Its gradient then enters the history,
    and the next direction both steps back along this line and explores a new one, where backtracking would
    spend a pass on the first alone.
    """
    noise = VALUE_NOISE * abs(start.value)
    if not -derivative > noise:
        return None if l1.strength else _approximate_wolfe_step(objective, start, direction, derivative)
    length, best = 1.0, None
    for _ in range(_MAX_TRIALS):
        x, predicted = linear_combination((length, direction), (1.0, start.x)), derivative * length
        if l1.strength:
            x[l1.exempt :][(x * start.x < 0)[l1.exempt :]] = 0
            predicted = min(dot(gradient, x - start.x), 0.0)
        trial = objective(x)
        change = trial.value - start.value
        if change < _ARMIJO * predicted and (best is None or trial.value < best.value):
            if length < 1 or change > (1 + _WOLFE) / 2 * predicted:
                return trial
            best, length = trial, length * 8
        elif best is not None:
            break
        elif may_rise and length == 1 and not l1.strength and noise < change < -_MAX_OVERSHOOT * derivative:
            return trial
        else:
            # Backtrack to the minimum of the interpolating parabola, or far back if the trial overflowed.
            excess = change - derivative * length
            factor = -derivative * length / (2 * excess) if 0 < excess < math.inf else 0.0
            length *= min(max(factor, 0.02), 0.5)
    return best


def _approximate_wolfe_step(
    objective: Objective, start: Point, direction: Floats, derivative: float
) -> Point | None:
    """Accepts a full step by its directional derivative, where rounding hides the decrease (Hager and Zhang)."""
    if not -derivative > VALUE_NOISE**2 * abs(start.value):
        return None
    trial = objective(start.x + direction)
    level = trial.value <= start.value + VALUE_NOISE * abs(start.value)
    return trial if level and abs(dot(trial.gradient, direction)) < _WOLFE * -derivative else None
