"""Linear algebra on replicated state. It runs in a fixed order, without BLAS, so every processor gets the same bits."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.parallel import map_slices


@inline
def _dot(a: Floats, b: Floats) -> float:
    s0 = s1 = s2 = s3 = 0.0
    for quarter in range(len(a) // 4):
        i = 4 * quarter
        s0 += np.float64(a[i]) * b[i]
        s1 += np.float64(a[i + 1]) * b[i + 1]
        s2 += np.float64(a[i + 2]) * b[i + 2]
        s3 += np.float64(a[i + 3]) * b[i + 3]
    for i in range(len(a) - len(a) % 4, len(a)):
        s0 += np.float64(a[i]) * b[i]
    return (s0 + s1) + (s2 + s3)


@inline
def _add_scaled(target: Floats, factor: float, vector: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * vector[i]


def dots(vector: Floats, others: Sequence[Floats]) -> list[float]:
    """Returns the inner product of the vector with each of the others, reading the vector from memory only once."""
    parts = map_slices(len(vector), lambda part: [_dot_kernel(other[part], vector[part]) for other in others])
    return [reduce(add, column) for column in zip(*parts, strict=True)]


def dot(a: Floats, b: Floats) -> float:
    return dots(b, [a])[0]


def weighted_squares(vector: Floats, weights: Floats, cap: float) -> float:
    """Returns Σ min(weight, cap)·element²."""
    return reduce(
        add, map_slices(len(vector), lambda part: _weighted_squares(vector[part], weights[part], cap))
    )


def linear_combination(*terms: tuple[float, Floats], out: Floats | None = None) -> Floats:
    """Returns Σ factor·vector over the (factor, vector) terms. `out` may be the first of the vectors."""
    (factor, first), *rest = terms
    result = np.empty(len(first)) if out is None else out

    def work(part: slice) -> None:
        np.multiply(first[part], factor, out=result[part])
        for other_factor, other in rest:
            _add_scaled_kernel(result[part], other_factor, other[part])

    map_slices(len(result), work)
    return result


def elementwise(operation: np.ufunc, a: Floats, b: Floats, out: Floats) -> None:
    """Applies a binary ufunc to long vectors, on all threads."""
    map_slices(len(out), lambda part: operation(a[part], b[part], out=out[part]))


@kernel
def _dot_kernel(a: Floats, b: Floats) -> float:
    return _dot(a, b)


@kernel
def _add_scaled_kernel(target: Floats, factor: float, vector: Floats) -> None:
    _add_scaled(target, factor, vector)


@kernel
def _weighted_squares(vector: Floats, weights: Floats, cap: float) -> float:
    even = odd = 0.0
    for half in range(len(vector) // 2):
        even += min(weights[2 * half], cap) * vector[2 * half] * vector[2 * half]
        odd += min(weights[2 * half + 1], cap) * vector[2 * half + 1] * vector[2 * half + 1]
    return even + odd + (min(weights[-1], cap) * vector[-1] * vector[-1] if len(vector) % 2 else 0.0)


@kernel
def cholesky(matrix: Floats, min_pivot: float) -> None:
    """Overwrites a symmetric matrix's upper triangle with its Cholesky factor U. The diagonal must start as ones."""
    for row in range(len(matrix)):
        for above in range(row):
            _add_scaled(matrix[row, row:], -matrix[above, row], matrix[above, row:])
        # A column that is collinear with earlier ones is treated as if it were uncorrelated with later ones.
        dependent = matrix[row, row] < min_pivot
        scale = 0.0 if dependent else 1 / math.sqrt(matrix[row, row])
        for column in range(row, len(matrix)):
            matrix[row, column] *= scale
        if dependent:
            matrix[row, row] = 1.0


@kernel
def cholesky_solve(factor: Floats, vector: Floats) -> None:
    """Overwrites the vector v with the x for which UᵀU x = v, where U is the upper triangle of `factor`."""
    for row in range(len(vector)):
        vector[row] /= factor[row, row]
        _add_scaled(vector[row + 1 :], -vector[row], factor[row, row + 1 :])
    for row in range(len(vector) - 1, -1, -1):
        vector[row] = (vector[row] - _dot(factor[row, row + 1 :], vector[row + 1 :])) / factor[row, row]
