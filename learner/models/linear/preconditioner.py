"""Inverts the model of the Hessian, under a given penalty."""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.models.linear.census import Census
from terafit.learner.models.linear.curvature import Curvature
from terafit.learner.models.linear.vectors import dot, elementwise, factorise, solve, weighted_squares
from terafit.learner.runtime.arrays import Floats, Indices, Mask

Free = Mask | None
"""Which weights may move; None for all."""

_L1_DAMPING = 1e-3
"""Along dependent columns an L1 penalty has slope but no curvature, and undamped steps would be endless."""
_LEAST_PIVOT = 1e-13
_WORST_DEPENDENCE = 1000.0
"""No direction is assumed to be more than this much flatter than its columns are alone."""


class Preconditioner:
    def __init__(
        self, curvature: Curvature, census: Census, l2: float, l1: float, intercept: bool, balanced: bool
    ) -> None:
        """`balanced` keeps each slot's sum over the classes fixed: a multinomial loss cannot see that sum."""
        self._frequent, self._blocks = curvature.frequent, curvature.blocks
        self._l2 = l2
        self._damping, self._balanced = _L1_DAMPING if l1 else 0.0, balanced
        diagonal = curvature.diagonal + (_ridge(curvature.diagonal, l2, census.rows) if l2 and not l1 else l2)
        diagonal[0] = curvature.diagonal[0] * intercept
        self._inverse: Floats = np.divide(1, diagonal, out=diagonal, where=diagonal > 1e-300)
        self._factors: dict[int, tuple[Indices, Floats, Floats]] = {}

    def apply(self, vector: Floats, free: Free) -> None:
        """Multiplies in place by the inverse, restricted to the free weights."""
        table = vector.reshape(len(self._inverse), -1)
        solved = list(self._solve_frequent(table, free))
        elementwise(np.multiply, vector, self._inverse.reshape(-1), vector)
        for place, part in solved:
            table[place] = part
        if self._balanced:
            table -= table.mean(axis=1, keepdims=True)

    def squared_length(self, vector: Floats, free: Free) -> float:
        """The vector times the inverse times the vector."""
        table = vector.reshape(len(self._inverse), -1)
        length = weighted_squares(vector, self._inverse.reshape(-1), math.inf)
        for place, part in self._solve_frequent(table, free):
            length += dot(part - table[place] * self._inverse[place], table[place].astype(np.float64))
        return length

    def hidden_decrease(self, gradient: Floats) -> float:
        """The decrease that may lie along dependences among the infrequent columns, which the model cannot see.

        Only the penalty is sure to curve those directions, so this is their share of the duality gap,
        doubled because such a direction runs through the frequent columns too.
        """
        most = 1 / (self._l2 * _WORST_DEPENDENCE) if self._l2 else math.inf
        table, seen = gradient.reshape(len(self._inverse), -1), np.append(self._frequent, 0)
        everywhere = weighted_squares(gradient, self._inverse.reshape(-1), most)
        among_seen = weighted_squares(table[seen].reshape(-1), self._inverse[seen].reshape(-1), most)
        return _WORST_DEPENDENCE * (everywhere - among_seen)

    def _solve_frequent(self, table: Floats, free: Free) -> Iterator[tuple[tuple[Indices, int], Floats]]:
        chosen = np.arange(len(self._frequent))
        for output in range(table.shape[1]):
            if free is not None:
                chosen = np.flatnonzero(free.reshape(table.shape)[self._frequent, output])
            scales, factor = self._factor(output, chosen)
            place = self._frequent[chosen], output
            part = table[place] * scales
            solve(factor, part)
            yield place, part * scales

    def _factor(self, output: int, chosen: Indices) -> tuple[Floats, Floats]:
        if output not in self._factors or not np.array_equal(self._factors[output][0], chosen):
            scales = np.sqrt(self._inverse[self._frequent[chosen], output])
            factor = self._blocks[output][np.ix_(chosen, chosen)] * np.outer(
                scales / (1 + self._damping), scales
            )
            np.fill_diagonal(factor, 1)
            factorise(factor, _LEAST_PIVOT)
            self._factors[output] = chosen, scales, factor
        return self._factors[output][1:]


def _ridge(diagonal: Floats, l2: float, rows: float) -> float:
    """The penalty, raised until the model claims fewer stiff directions than the rows can supply.

    With more columns than rows, most directions feel the penalty alone. Scaling those by the diagonal would
    spread a single eigenvalue over a wide range, and L-BFGS would need two or three times the passes.
    """
    sample = diagonal.reshape(-1)[:: max(diagonal.size // 10_000, 1) | 1]
    while (sample / (sample + l2)).mean() * len(diagonal) > rows / 2:
        l2 *= 2
    return l2
