"""A weight beside its optimiser's state, and the inner loops that the online rules share.

Each weight is kept in units of its feature's largest magnitude so far, so float32 serves columns of any scale.
"""

import math
from typing import Any

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.runtime.arrays import Float32s
from terafit.learner.runtime.compiled import inline, vectorised
from terafit.learner.runtime.intrinsics import U64, prefetch, unlikely

F32: Any = np.float32

WEIGHT, SQUARES, INVERSE_SCALE, SHARE = range(4)
"""A cell's fields. `SQUARES` sums the squared gradients. `INVERSE_SCALE` is 0 for a feature not yet seen, and
-1 where a starting weight awaits its scale. `SHARE` is one over the weight of all rows with the feature."""
CELL = 4
LANES = 16
_AHEAD = 384


@inline
def score_row(cells: Float32s, stride: Any, rows: Rows, begin: int, end: int) -> Any:
    even, odd = cells[WEIGHT] * cells[INVERSE_SCALE], F32(0)  # Two sums, so that neither waits for the other.
    for i in range(begin, end - 1, 2):
        even += _term(cells, stride, rows, U64(i))
        odd += _term(cells, stride, rows, U64(i + 1))
    return even + odd + (_term(cells, stride, rows, U64(end - 1)) if (end - begin) % 2 else F32(0))


@inline
def _term(cells: Float32s, stride: Any, rows: Rows, i: Any) -> Any:
    prefetch(cells, stride * rows.slots[min(i + U64(_AHEAD), U64(len(rows.slots) - 1))])
    at = stride * rows.slots[i]
    return cells[at] * (cells[at + U64(INVERSE_SCALE)] * F32(rows.values[i]))


@inline
def adapt(cells: Float32s, at: Any, value: Any, square: Any) -> tuple[Any, Any]:
    """Takes in one feature's gradient. Returns its scaled value and its sum of squares."""
    inverse = cells[at + U64(INVERSE_SCALE)]
    x = value * inverse
    if unlikely((inverse <= F32(0)) | (abs(x) > F32(1.000001))):
        # A weight that keeps its place in units of a grown scale has shrunk, as the rule demands.
        if inverse <= 0:
            cells[at] *= inverse * abs(value)
        else:
            cells[at + U64(SQUARES)] /= x * x
        cells[at + U64(INVERSE_SCALE)] = F32(1) / abs(value)
        x = F32(1) if value > 0 else F32(-1)
    squares = cells[at + U64(SQUARES)] + square * x * x
    cells[at + U64(SQUARES)] = squares
    return x, squares


@vectorised
def root_rates(inputs: Float32s, steps: Float32s, count: int) -> tuple[Any, Any]:
    """Turns each sum of squares into the input times its learning rate. Returns Σ input² and Σ input·step."""
    for i in range(LANES):  # Padding to whole vectors spares the loop a slow tail.
        inputs[U64(count + i)] = steps[U64(count + i)] = 0
    length = effect = F32(0)
    for i in range((count + LANES - 1) // LANES * LANES):
        steps[i] = inputs[i] / math.sqrt(steps[i] + F32(1e-30))
        length += inputs[i] * inputs[i]
        effect += inputs[i] * steps[i]
    return length, effect
