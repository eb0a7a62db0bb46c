"""Arithmetic on replicated state. It runs in a fixed order, without BLAS, so every processor gets the same bits."""

import math

import numpy as np

from terafit.learner.compiled import inline, kernel
from terafit.learner.data.block import Floats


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


@kernel
def dot(a: Floats, b: Floats) -> float:
    return _dot(a, b)


@kernel
def weighted_squares(vector: Floats, weights: Floats, most: float) -> float:
    """Σ min(weight, most)·element²."""
    even = odd = 0.0
    for half in range(len(vector) // 2):
        even += min(weights[2 * half], most) * vector[2 * half] * vector[2 * half]
        odd += min(weights[2 * half + 1], most) * vector[2 * half + 1] * vector[2 * half + 1]
    return even + odd + (min(weights[-1], most) * vector[-1] * vector[-1] if len(vector) % 2 else 0.0)


@kernel
def add_scaled(target: Floats, factor: float, vector: Floats) -> None:
    _add_scaled(target, factor, vector)


@kernel
def factorise(matrix: Floats, least_pivot: float) -> None:
    """Overwrites the upper triangle of a symmetric matrix of unit diagonal with U, where it equals UᵀU."""
    for row in range(len(matrix)):
        for above in range(row):
            _add_scaled(matrix[row, row:], -matrix[above, row], matrix[above, row:])
        # A column that others explain entirely is left standing alone, with the curvature that it has alone.
        dependent = matrix[row, row] < least_pivot
        scale = 0.0 if dependent else 1 / math.sqrt(matrix[row, row])
        for column in range(row, len(matrix)):
            matrix[row, column] *= scale
        if dependent:
            matrix[row, row] = 1.0


@kernel
def solve(factor: Floats, vector: Floats) -> None:
    """Overwrites v with the x for which UᵀU x = v."""
    for row in range(len(vector)):
        vector[row] /= factor[row, row]
        _add_scaled(vector[row + 1 :], -vector[row], factor[row, row + 1 :])
    for row in range(len(vector) - 1, -1, -1):
        vector[row] = (vector[row] - _dot(factor[row, row + 1 :], vector[row + 1 :])) / factor[row, row]
