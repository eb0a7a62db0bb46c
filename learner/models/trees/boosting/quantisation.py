"""Quantised gradients: turning float32 gradients and Hessians into the integers of gradient pairs.

Gradients are rounded stochastically, so that they stay unbiased (Shi, Ke, Chen, Zheng and Liu, "Quantized Training of
Gradient Boosting Decision Trees", 2022).
"""

import numpy as np

from terafit.learner.models.trees.draws import row_draw
from terafit.learner.models.trees.growing.gradient_pairs import decode_weight, encode_weight, float_bits
from terafit.learner.runtime.arrays import Float32s, Int32s, Int64s, UInt32s
from terafit.learner.runtime.compiled import I64, kernel

_INFINITY_BITS = np.int32(0x7F800000)


def find_extremes(derivatives: Float32s, rows: slice) -> tuple[float, float, float]:
    """Returns some rows' largest absolute gradient, largest Hessian, and smallest positive Hessian negated."""
    _find_extremes(derivatives.view(np.int32), rows.start, rows.stop, extremes := np.empty(3, np.int32))
    max_gradient, max_hessian, min_hessian = extremes.view(np.float32).tolist()
    return max_gradient, max_hessian, -min_hessian


@kernel
def _find_extremes(bits: Int32s, begin: int, end: int, out: Int32s) -> None:
    """Writes the extremes for `find_extremes`. It compares the floats' bits, since an integer maximum vectorises."""
    max_gradient, max_hessian, min_hessian = np.int32(0), np.int32(0), _INFINITY_BITS
    for output in range(bits.shape[1]):
        gradients, hessians = bits[0, output, begin:end], bits[1, output, begin:end]
        for row in range(len(gradients)):
            max_gradient = max(max_gradient, np.int32(gradients[row] & 0x7FFFFFFF))
            max_hessian = max(max_hessian, hessians[row])
            min_hessian = min(min_hessian, hessians[row] if hessians[row] else _INFINITY_BITS)
    out[0], out[1], out[2] = max_gradient, max_hessian, min_hessian


@kernel
def quantise(
    gradients: Float32s,
    hessians: Float32s,
    row_ids: UInt32s,
    seed: int,
    limit: int,
    scales: tuple[float, float],
    pairs: Int64s,
) -> None:
    """Writes each row's scaled and rounded gradient and Hessian as a `GRADIENTS` pair.

    For row subsampling, a row whose 32-bit random draw is `limit` or more gets the pair 0.
    """
    for row in range(len(pairs)):
        draw = I64(row_draw(row_ids[row], seed))
        gradient = np.int32(np.floor(gradients[row] * scales[0] + (draw & 0xFFF) / 0x1000))
        weight = max(np.int32(hessians[row] * scales[1] + 0.5), np.int32(1))
        pairs[row] = I64(gradient) << 32 | weight if (hessians[row] > 0) & (draw < limit) else 0


@kernel
def quantise_to_floats(
    gradients: Float32s,
    hessians: Float32s,
    row_ids: UInt32s,
    seed: int,
    limit: int,
    scale: float,
    pairs: Int64s,
) -> None:
    """Does as `quantise`, but writes `FLOATS` pairs: the gradient over the Hessian, and the scaled Hessian."""
    for row in range(len(pairs)):
        weight = encode_weight(hessians[row] * scale)
        pair = float_bits(gradients[row] * scale / decode_weight(weight)) << 32 | weight
        pairs[row] = pair if (hessians[row] > 0) & (I64(row_draw(row_ids[row], seed)) < limit) else 0
