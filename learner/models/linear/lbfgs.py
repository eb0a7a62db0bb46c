"""Preconditioned L-BFGS for a convex, smooth f, plus an optional L1 penalty.

With the penalty it is OWL-QN (Andrew and Gao, "Scalable Training of L1-Regularized Log-Linear Models", 2007):
a step stays within one orthant, so weights land on exactly zero. Only weights at zero have their direction
tied to the gradient's sign; tying all of them would undo the preconditioner.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.models.linear.preconditioner import Free, Preconditioner
from terafit.learner.models.linear.vectors import combination, dot, dots, elementwise
from terafit.learner.runtime.arrays import Floats

_LARGE = 1 << 19
"""Past this many weights, the history is kept in float32."""
VALUE_NOISE = 1e-14
_MOST_TRIALS = 30
_ENOUGH_DECREASE = 1e-4
_MILD = 10
"""An overshoot beyond this many times the promised decrease says little about the curvature nearby."""
_FLAT_ENOUGH = 0.9


class Point(NamedTuple):
    x: Floats
    value: float
    """With the L1 penalty."""
    gradient: Floats
    """Without it."""
    detail: Any
    """Whatever the objective wants handed back."""


class L1(NamedTuple):
    strength: float
    exempt: int
    """So many leading coordinates are not penalised."""


class _Pair(NamedTuple):
    step: Floats
    change: Floats
    """In the gradient."""
    overlaps: list[float]
    """The change times each step of the history as it then was, ending with this pair's own."""


def minimise(
    objective: Callable[[Floats], Point], point: Point, preconditioner: Preconditioner, l1: L1, history: int
) -> Iterator[tuple[Point, float, float]]:
    """Yields each point, the first included, with the decrease that its model still promises, and that it may miss.

    It ends when rounding error stops all progress.
    """
    pairs: deque[_Pair] = deque()
    scale, stayed = 1.0, False
    while True:
        gradient, free = _steepest(point, l1)
        direction = _direction(gradient, free, pairs, scale, preconditioner)
        slope = dot(gradient, direction)
        yield point, -slope / 2, preconditioner.hidden_decrease(gradient)
        if free is not None:
            direction[l1.exempt :][((point.x == 0) & (direction * gradient >= 0))[l1.exempt :]] = 0
            slope = dot(gradient, direction)
        better = _search(objective, point, gradient, direction, slope, l1, may_stay=not stayed)
        if better is None:
            if not pairs:
                return
            pairs.clear()
            scale = 1.0
            continue
        del direction, gradient
        kind: Any = np.float32 if len(point.x) > _LARGE else np.float64
        step, change = pairs.popleft()[:2] if len(pairs) == history else np.empty((2, len(point.x)), kind)
        elementwise(np.subtract, better.x, point.x, step)
        elementwise(np.subtract, better.gradient, point.gradient, change)
        if free is not None:
            change *= free
        overlaps = dots(change, [*(pair.step for pair in pairs), step])
        length = preconditioner.squared_length(change, free)
        if 0 < overlaps[-1] < math.inf and 0 < length < math.inf:
            pairs.append(_Pair(step, change, overlaps))
            scale = overlaps[-1] / length
        stayed = better.value > point.value + VALUE_NOISE * abs(point.value)
        point = point if stayed else better
        del better


def _steepest(point: Point, l1: L1) -> tuple[Floats, Free]:
    """The subgradient of least length, and which coordinates can move."""
    if not l1.strength:
        return point.gradient, None
    pull = np.where(
        point.x == 0, -point.gradient.clip(-l1.strength, l1.strength), l1.strength * np.sign(point.x)
    )
    pull[: l1.exempt] = 0
    gradient = point.gradient + pull
    return gradient, (point.x != 0) | (gradient != 0)


def _direction(
    gradient: Floats, free: Free, pairs: deque[_Pair], scale: float, preconditioner: Preconditioner
) -> Floats:
    """The two-loop recursion, carried out on inner products so that each long vector is read only twice."""
    count = len(pairs)
    overlaps = [pair.overlaps[-1 - j :] for j, pair in enumerate(pairs)]  # [j][i] is change j times step i.
    alphas = [-product for product in dots(gradient, [pair.step for pair in pairs])]
    for j in reversed(range(count)):
        alphas[j] /= overlaps[j][j]
        for i in range(j):
            alphas[i] -= alphas[j] * overlaps[j][i]
    changes = [pair.change for pair in pairs]
    direction = combination(
        (-scale, gradient), *((-scale * a, y) for a, y in zip(alphas, changes, strict=True))
    )
    if free is not None:
        direction *= free
    preconditioner.apply(direction, free)
    shares: list[float] = []
    for j, product in enumerate(dots(direction, changes)):
        for i in range(j):
            product += shares[i] * overlaps[j][i]
        shares.append(alphas[j] - product / overlaps[j][j])
    combination((1.0, direction), *zip(shares, (pair.step for pair in pairs), strict=True), out=direction)
    return direction if free is None else direction * free


def _search(
    objective: Callable[[Floats], Point],
    start: Point,
    gradient: Floats,
    direction: Floats,
    slope: float,
    l1: L1,
    *,
    may_stay: bool,
) -> Point | None:
    """A point along the direction that meets Wolfe's conditions. The first trial usually does.

    With `may_stay`, a first trial that overshoots is returned all the same. Its gradient then enters the history,
    and the next direction both steps back along this line and explores a new one, where backtracking would
    spend a pass on the first alone.
    """
    if not -slope > VALUE_NOISE * abs(start.value):
        return None if l1.strength else _step_by_slope(objective, start, direction, slope)
    length, best = 1.0, None
    for _ in range(_MOST_TRIALS):
        x = combination((length, direction), (1.0, start.x))
        promised = slope * length
        if l1.strength:
            x[l1.exempt :][(x * start.x < 0)[l1.exempt :]] = 0
            promised = min(dot(gradient, x - start.x), 0.0)
        trial = objective(x)
        gain = trial.value - start.value
        if gain < _ENOUGH_DECREASE * promised and (best is None or trial.value < best.value):
            if length < 1 or gain > (1 + _FLAT_ENOUGH) / 2 * promised:
                return trial
            best, length = trial, length * 8
        elif best is not None:
            break
        elif (
            may_stay
            and length == 1
            and not l1.strength
            and VALUE_NOISE * abs(start.value) < gain < -_MILD * slope
        ):
            return trial
        else:
            # The lowest point of the parabola through what is known; far back if the trial overflowed.
            excess = gain - slope * length
            length *= min(max(-slope * length / (2 * excess), 0.02), 0.5) if 0 < excess < math.inf else 0.02
    return best


def _step_by_slope(
    objective: Callable[[Floats], Point], start: Point, direction: Floats, slope: float
) -> Point | None:
    """Where the value no longer shows a decrease, the slope still does (Hager and Zhang's approximate Wolfe)."""
    if not -slope > VALUE_NOISE**2 * abs(start.value):
        return None
    trial = objective(start.x + direction)
    level = trial.value <= start.value + VALUE_NOISE * abs(start.value)
    return trial if level and abs(dot(trial.gradient, direction)) < 0.9 * -slope else None
