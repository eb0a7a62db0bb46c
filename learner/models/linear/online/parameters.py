"""The layout of the online learners' parameters, and the inner loops on them that all update rules share.

As in VW, each weight lies beside its optimiser's state, so that one cache line serves an update. A weight is stored
times its feature's scale, the largest magnitude so far, which lets float32 serve columns of any scale.
"""

import math
from typing import Any

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import F32, U64, inline, vectorised
from terafit.learner.runtime.intrinsics import prefetch, unlikely
from terafit.learner.runtime.simd import LANES

N_FIELDS = 4
WEIGHT, SQUARES, INVERSE_SCALE, PENALTY_SHARE = range(N_FIELDS)
"""The fields for each slot and output. `SQUARES` sums the squared gradients. `INVERSE_SCALE` is 0 for a feature not yet
seen, and -1 where a starting weight awaits its scale. `PENALTY_SHARE` is 1 over the weight of the feature's rows."""
_PREFETCH_DISTANCE = 384
"""How many entries ahead parameters are prefetched. It must span memory's latency without overrunning the cache."""


def row_buffers(rows: Rows, count: int) -> Float32s:
    """Returns `count` arrays that can each hold a number for every feature of any one row, and SIMD padding."""
    return np.empty((count, int(np.diff(rows.starts).max(initial=0)) + 1 + LANES), F32)


@inline
def score_row(params: Float32s, stride: Any, rows: Rows, begin: int, end: int) -> Any:
    """Returns the intercept plus the weighted sum of the entries from `begin` up to `end`."""
    even, odd = params[WEIGHT] * params[INVERSE_SCALE], F32(0)  # With two sums, neither waits for the other.
    for i in range(begin, end - 1, 2):
        even += _term(params, stride, rows, U64(i))
        odd += _term(params, stride, rows, U64(i + 1))
    return even + odd + (_term(params, stride, rows, U64(end - 1)) if (end - begin) % 2 else F32(0))


@inline
def _term(params: Float32s, stride: Any, rows: Rows, i: Any) -> Any:
    prefetch(params, stride * rows.slots[min(i + U64(_PREFETCH_DISTANCE), U64(len(rows.slots) - 1))])
    at = stride * rows.slots[i]
    return params[at] * (params[at + U64(INVERSE_SCALE)] * F32(rows.values[i]))


@inline
def observe(params: Float32s, at: Any, value: Any, square: Any) -> tuple[Any, Any]:
    """Updates a feature's scale and sum of squares, given the square of its row's gradient.

    Returns the feature's value over its scale, and the new sum of squares.
    """
    inverse = params[at + U64(INVERSE_SCALE)]
    x = value * inverse
    if unlikely((inverse <= F32(0)) | (abs(x) > F32(1.000001))):
        # When a scale grows the stored weight stays, so the real one shrinks, as the normalized rule demands.
        if inverse <= 0:
            params[at] *= inverse * abs(value)
        else:
            params[at + U64(SQUARES)] /= x * x
        params[at + U64(INVERSE_SCALE)] = F32(1) / abs(value)
        x = F32(1) if value > 0 else F32(-1)
    squares = params[at + U64(SQUARES)] + square * x * x
    params[at + U64(SQUARES)] = squares
    return x, squares


@vectorised
def adagrad_steps(inputs: Float32s, steps: Float32s, count: int) -> tuple[Any, Any]:
    """Replaces each sum of squares in `steps` by input / √sum. Returns Σ input² and Σ input·step."""
    for i in range(LANES):  # Padding to whole vectors spares the loop a slow tail.
        inputs[U64(count + i)] = steps[U64(count + i)] = 0
    norm = sensitivity = F32(0)
    for i in range((count + LANES - 1) // LANES * LANES):
        steps[i] = inputs[i] / math.sqrt(steps[i] + F32(1e-30))
        norm += inputs[i] * inputs[i]
        sensitivity += inputs[i] * steps[i]
    return norm, sensitivity
