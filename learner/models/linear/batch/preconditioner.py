"""The preconditioner of the batch solvers: the inverse of the approximate Hessian plus the L2 penalty."""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.models.linear.batch.hessian import HessianApproximation
from terafit.learner.models.linear.vectors import cholesky, cholesky_solve, dot, elementwise, weighted_squares
from terafit.learner.runtime.arrays import Floats, Indices, Mask

Free = Mask | None
"""Marks the weights that an L1 penalty lets move. None stands for all of them."""

_L1_DAMPING = 1e-3
"""Along collinear columns an L1 penalty has a gradient but no Hessian, and undamped steps would be endless."""
_MIN_PIVOT = 1e-13
"""A smaller pivot of a correlation matrix is rounding error, and marks a column as collinear with earlier ones."""
_MAX_COLLINEARITY = 1000.0
"""No direction is assumed to be more than this many times flatter than its columns are alone."""


class Preconditioner:
    """A diagonal matrix with a dense block for the frequent columns, which acts on flattened weight tables.

    With `zero_sum`, steps keep each slot's sum over the classes fixed, since softmax is invariant to that sum.
    """

    def __init__(
        self,
        hessian: HessianApproximation,
        rows: float,
        l2: float,
        l1: float,
        intercept: bool,
        zero_sum: bool,
    ) -> None:
        self._frequent, self._blocks, self._l2 = hessian.frequent, hessian.blocks, l2
        self._damping, self._zero_sum = _L1_DAMPING if l1 else 0.0, zero_sum
        diagonal = hessian.diagonal + (_ridge(hessian.diagonal, l2, rows) if l2 and not l1 else l2)
        diagonal[0] = hessian.diagonal[0] * intercept
        self._inverse: Floats = np.divide(1, diagonal, out=diagonal, where=diagonal > 1e-300)
        self._factors: dict[int, tuple[Indices, Floats, Floats]] = {}

    def apply(self, vector: Floats, free: Free = None) -> None:
        """Multiplies the vector in place by the inverse Hessian, restricted to the free weights."""
        table = vector.reshape(len(self._inverse), -1)
        solved = list(self._solve_blocks(table, free))
        elementwise(np.multiply, vector, self._inverse.reshape(-1), vector)
        for index, part in solved:
            table[index] = part
        if self._zero_sum:
            table -= table.mean(axis=1, keepdims=True)

    def squared_norm(self, vector: Floats, free: Free = None) -> float:
        """Returns vᵀH⁻¹v for the vector v and the approximate Hessian H."""
        table = vector.reshape(len(self._inverse), -1)
        total = weighted_squares(vector, self._inverse.reshape(-1), math.inf)
        for index, part in self._solve_blocks(table, free):
            total += dot(part - table[index] * self._inverse[index], table[index].astype(np.float64))
        return total

    def unmodelled_decrease(self, gradient: Floats) -> float:
        """Bounds the decrease in the objective that the preconditioner misses if infrequent columns are collinear.

        The diagonal ignores their correlations. Only the penalty is sure to add curvature in those directions, so this
        is their share of the duality gap, doubled because such a direction runs through the frequent columns too.
        """
        cap = 1 / (self._l2 * _MAX_COLLINEARITY) if self._l2 else math.inf
        table, modelled = gradient.reshape(len(self._inverse), -1), np.append(self._frequent, 0)
        of_all = weighted_squares(gradient, self._inverse.reshape(-1), cap)
        of_modelled = weighted_squares(table[modelled].reshape(-1), self._inverse[modelled].reshape(-1), cap)
        return _MAX_COLLINEARITY * (of_all - of_modelled)

    def _solve_blocks(self, table: Floats, free: Free) -> Iterator[tuple[tuple[Indices, int], Floats]]:
        """Yields, for each output, the index of the dense block's weights that may move, and the step for them."""
        chosen = np.arange(len(self._frequent))
        for output in range(table.shape[1]):
            if free is not None:
                chosen = np.flatnonzero(free.reshape(table.shape)[self._frequent, output])
            scales, factor = self._factor(output, chosen)
            index = self._frequent[chosen], output
            part = table[index] * scales
            cholesky_solve(factor, part)
            yield index, part * scales

    def _factor(self, output: int, chosen: Indices) -> tuple[Floats, Floats]:
        """Returns the scales that give the chosen columns' block a unit diagonal, and its cached Cholesky factor."""
        if output not in self._factors or not np.array_equal(self._factors[output][0], chosen):
            scales = np.sqrt(self._inverse[self._frequent[chosen], output])
            factor = self._blocks[output][np.ix_(chosen, chosen)]
            factor *= np.outer(scales / (1 + self._damping), scales)
            np.fill_diagonal(factor, 1)
            cholesky(factor, _MIN_PIVOT)
            self._factors[output] = chosen, scales, factor
        return self._factors[output][1:]


def _ridge(diagonal: Floats, l2: float, rows: float) -> float:
    """Returns the ridge for the preconditioner's diagonal: `l2`, doubled until the degrees of freedom are ≤ rows / 2.

    With more columns than rows, most directions have no curvature but the penalty's. Scaling those by the diagonal
    would spread a single eigenvalue over a wide range, and L-BFGS would need two or three times the passes.
    """
    sample = diagonal.reshape(-1)[:: max(diagonal.size // 10_000, 1) | 1]
    while (sample / (sample + l2)).mean() * len(diagonal) > rows / 2:
        l2 *= 2
    return l2
