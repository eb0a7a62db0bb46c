"""Sequential minimal optimisation (SMO) on a working set, whose kernel matrix fits in the processor's cache.

Pairs are chosen by second-order gain (Fan, Chen and Lin, JMLR 2005). To let the searches vectorise, each
candidate is one integer key: its float32 score, with the lowest bits replaced by its index.
"""

from typing import Any

import numpy as np

from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import F32, I32, kernel, subroutine, vectorised

MAX_WORKING_SET = 2048
"""The most rows in a working set. It is a power of two, whose indices leave a key 12 bits of a score's mantissa."""
_INDEX_BITS = MAX_WORKING_SET - 1
_MAX_STEPS_PER_ROW = 100
"""This ends a solve that rounding keeps from converging. LIBSVM's limit is the same for many rows."""
_AT_BOUND = 1e30
"""This is subtracted from the score of a row whose coefficient cannot move in that direction."""
_MIN_QUADRATIC = 1e-12
"""The floor on a pair's second derivative, which LIBSVM calls TAU."""


def solve_working_set(
    matrix: Float32s, gradient: Floats, coefficients: Floats, low: Floats, high: Floats, tol: float
) -> Floats:
    """Returns coefficients of the same sum, with which no pair violates the optimality conditions by over `tol`."""
    assert len(gradient) <= MAX_WORKING_SET
    result, scratch = coefficients.copy(), np.empty((3, len(gradient)), F32)
    _run_smo(matrix, gradient.astype(F32), result, low, high, tol, scratch)
    return result


@vectorised
def _key(score: Any, index: int) -> Any:
    """Returns an int32 that sorts as the score does, and whose lowest bits are the index."""
    bits = F32(score).view(I32)
    ordered = I32(bits ^ I32(I32(bits >> 31) & 0x7FFFFFFF))  # Negative floats sort backwards.
    return I32(I32(ordered & ~_INDEX_BITS) | I32(index))


@vectorised
def _update_and_select(gradient: Float32s, step: Any, k_i: Float32s, k_j: Float32s, at_high: Float32s) -> int:
    """Applies the last step to the gradient, and returns the row of highest gradient whose coefficient can rise."""
    best = _key(-np.inf, 0)
    for k in range(len(gradient)):
        gradient[k] = value = gradient[k] - step * (k_i[k] - k_j[k])
        best = max(best, _key(value - at_high[k], k))
    return best & _INDEX_BITS  # type: ignore[no-any-return]


@vectorised
def _select_partner(gradient: Float32s, i: int, k_i: Float32s, diagonal: Float32s, at_low: Float32s) -> Any:
    """Returns two rows whose coefficients can fall: the best partner for row i, and the one of lowest gradient."""
    best = lowest = _key(-np.inf, 0)
    gradient_i, k_ii = gradient[i], diagonal[i]
    for k in range(len(gradient)):
        violation = gradient_i - gradient[k] - at_low[k]
        quadratic = max(k_ii + diagonal[k] - F32(2) * k_i[k], F32(_MIN_QUADRATIC))
        best = max(best, _key(violation * abs(violation) / quadratic, k))
        lowest = max(lowest, _key(violation, k))
    return best & _INDEX_BITS, lowest & _INDEX_BITS


@subroutine
def run_smo(
    matrix: Float32s,
    gradient: Float32s,
    coefficients: Floats,
    low: Floats,
    high: Floats,
    tol: float,
    scratch: Any,
) -> None:
    """Optimises the coefficients and their gradient in place. `scratch` has three float32 rows of their length."""
    diagonal, at_high, at_low = scratch[0], scratch[1], scratch[2]
    for k in range(len(gradient)):
        diagonal[k] = matrix[k, k]
        at_high[k] = _AT_BOUND * (coefficients[k] >= high[k])
        at_low[k] = _AT_BOUND * (coefficients[k] <= low[k])
    i, j, step = 0, 0, 0.0
    for _ in range(_MAX_STEPS_PER_ROW * len(gradient)):
        i = _update_and_select(gradient, F32(step), matrix[i], matrix[j], at_high)
        j, lowest = _select_partner(gradient, i, matrix[i], diagonal, at_low)
        if at_high[i] or at_low[j] or gradient[i] - gradient[lowest] <= tol:
            return
        quadratic = max(diagonal[i] + diagonal[j] - 2.0 * matrix[i, j], _MIN_QUADRATIC)
        above, below = high[i] - coefficients[i], coefficients[j] - low[j]
        step = min((gradient[i] - gradient[j]) / quadratic, above, below)
        coefficients[i] = high[i] if step == above else coefficients[i] + step
        coefficients[j] = low[j] if step == below else coefficients[j] - step
        at_high[i], at_low[i] = _AT_BOUND * (coefficients[i] >= high[i]), 0
        at_high[j], at_low[j] = 0, _AT_BOUND * (coefficients[j] <= low[j])


_run_smo = kernel(run_smo.py_func)  # type: ignore[attr-defined]
