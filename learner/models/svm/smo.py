"""Sequential minimal optimisation on a working set, whose kernel matrix fits in the processor's cache.

Pairs are chosen by second-order gain (Fan, Chen and Lin, JMLR 2005). To let the searches run on vectors,
each candidate is one integer: its float32 merit, with the lowest bits replaced by its index.
"""

from typing import Any

import numpy as np

from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import kernel, subroutine, vectorised

MOST_ROWS = 2048
STEPS_A_ROW = 100
"""The most steps on one working set, for each of its rows."""
_INDEX = MOST_ROWS - 1
BARRED = 1e30
"""Taken from the merit of a row whose coefficient is at its bound."""
_LEAST_CURVATURE = 1e-12
F32: Any = np.float32
I32: Any = np.int32


def optimised(
    matrix: Float32s, errors: Floats, coefficients: Floats, low: Floats, high: Floats, tol: float
) -> Floats:
    """Better coefficients with the same sum. It stops once no pair violates the optimum by more than `tol`."""
    assert len(errors) <= MOST_ROWS
    rising, falling = (
        np.where(stuck, F32(BARRED), F32(0)) for stuck in (coefficients >= high, coefficients <= low)
    )
    moved = coefficients.copy()
    steps = STEPS_A_ROW * len(errors)
    _optimise(
        matrix, matrix.diagonal().copy(), errors.astype(F32), rising, falling, moved, low, high, tol, steps
    )
    return moved


@vectorised
def _candidate(merit: Any, index: int) -> Any:
    bits = F32(merit).view(I32)
    ordered = I32(bits ^ I32(I32(bits >> 31) & 0x7FFFFFFF))  # Negative floats sort backwards.
    return I32(I32(ordered & ~_INDEX) | I32(index))


@vectorised
def _shift(errors: Float32s, step: Any, raised: Float32s, lowered: Float32s, rising: Float32s) -> int:
    """Applies a step, and finds the row that most wants to rise."""
    best = _candidate(-np.inf, 0)
    for k in range(len(errors)):
        errors[k] = error = errors[k] - step * (raised[k] - lowered[k])
        best = max(best, _candidate(error - rising[k], k))
    return best & _INDEX  # type: ignore[no-any-return]


@vectorised
def _partner(
    errors: Float32s, i: int, row: Float32s, diagonal: Float32s, falling: Float32s
) -> tuple[int, int]:
    """Of the rows that can fall: the one that gains most with row i, and the one that differs most from it."""
    best = widest = _candidate(-np.inf, 0)
    error, own = errors[i], diagonal[i]
    for k in range(len(errors)):
        gap = error - errors[k] - falling[k]
        curvature = max(own + diagonal[k] - F32(2) * row[k], F32(_LEAST_CURVATURE))
        best = max(best, _candidate(gap * abs(gap) / curvature, k))
        widest = max(widest, _candidate(gap, k))
    return best & _INDEX, widest & _INDEX


@subroutine
def optimise(
    matrix: Float32s,
    diagonal: Float32s,
    errors: Float32s,
    rising: Float32s,
    falling: Float32s,
    coefficients: Floats,
    low: Floats,
    high: Floats,
    tol: float,
    steps: int,
) -> None:
    i = j = 0
    step = 0.0
    for _ in range(steps):
        i = _shift(errors, F32(step), matrix[i], matrix[j], rising)
        j, widest = _partner(errors, i, matrix[i], diagonal, falling)
        if rising[i] or falling[j] or errors[i] - errors[widest] <= tol:
            return
        curvature = max(diagonal[i] + diagonal[j] - 2.0 * matrix[i, j], _LEAST_CURVATURE)
        above, below = high[i] - coefficients[i], coefficients[j] - low[j]
        step = min((errors[i] - errors[j]) / curvature, above, below)
        coefficients[i] = high[i] if step == above else coefficients[i] + step
        coefficients[j] = low[j] if step == below else coefficients[j] - step
        rising[i], falling[i] = BARRED * (coefficients[i] >= high[i]), 0
        rising[j], falling[j] = 0, BARRED * (coefficients[j] <= low[j])


_optimise = kernel(optimise.py_func)  # type: ignore[attr-defined]
