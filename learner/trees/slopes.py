"""What boosting asks of a loss, row by row."""

import numpy as np

from terafit.learner.compiled import kernel
from terafit.learner.intrinsics import I64
from terafit.learner.supervised.losses import HINGE, MULTINOMIAL, QUANTILE, Loss, pointwise, softmax
from terafit.learner.trees.layout import Doubles, Integers, Places, row_draw
from terafit.learner.trees.walking import Singles

_LEAST_CURVATURE = 1e-10


def derive(
    loss: Loss,
    labels: Doubles,
    weights: Singles,
    scores: Doubles,
    scale: float,
    first: int,
    out: Singles,
) -> tuple[float, float, float]:
    """Writes weighted slopes, times `scale`, and curvatures to `out`, of shape (2, outputs, rows), from `first` on.

    Returns the largest of each, and the least curvature negated.
    """
    _derive(loss, labels, weights, scores, scale, first, np.empty(scores.shape[1]), out)
    extremes = np.empty(3, np.int32)
    _find_extremes(out.view(np.int32), first, first + len(labels), extremes)
    steepest, most_curved, least_curved = extremes.view(np.float32).tolist()
    return steepest, most_curved, -least_curved


@kernel
def _derive(
    loss: Loss,
    labels: Doubles,
    weights: Singles,
    scores: Doubles,
    scale: float,
    first: int,
    chances: Doubles,
    out: Singles,
) -> None:
    """A loss with a kink has no curvature, and is given 1."""
    outputs = scores.shape[1]
    if loss.kind == MULTINOMIAL:
        for row in range(len(labels)):
            softmax(scores[row], chances)
            for output in range(outputs):
                chance = chances[output]  # The factor makes up for all classes' moving at once (Friedman).
                curvature = max(chance * (1 - chance) * (outputs / (outputs - 1)), _LEAST_CURVATURE)
                out[0, output, np.uint64(first + row)] = weights[row] * (chance - (output == labels[row]))
                out[1, output, np.uint64(first + row)] = weights[row] * curvature
        return
    slopes, curvatures = out[0, 0, first:], out[1, 0, first:]
    for row in range(len(labels)):
        label, score = labels[row], scores[row, 0]
        _, slope, curvature = pointwise(loss, label, score)
        curvature = 1.0 if loss.kind in (HINGE, QUANTILE) else curvature
        slopes[row] = weights[row] * slope * scale if weights[row] else 0.0
        curvatures[row] = weights[row] * max(curvature, _LEAST_CURVATURE) if weights[row] else 0.0


@kernel
def _find_extremes(
    bits: np.typing.NDArray[np.int32], begin: int, end: int, found: np.typing.NDArray[np.int32]
) -> None:
    """Sizes of floats are in the order of their bits, which can be compared many at once."""
    steepest, most, least = np.int32(0), np.int32(0), np.int32(0x7F800000)
    for output in range(bits.shape[1]):
        slopes, curvatures = bits[0, output, begin:end], bits[1, output, begin:end]
        for row in range(len(slopes)):
            steepest = max(steepest, np.int32(slopes[row] & 0x7FFFFFFF))
            most = max(most, curvatures[row])
            least = min(least, curvatures[row] if curvatures[row] else np.int32(0x7F800000))
    found[0], found[1], found[2] = steepest, most, least


@kernel
def quantise(
    slopes: Singles,
    curvatures: Singles,
    numbers: Places,
    key: int,
    limit: int,
    slope_scale: float,
    curvature_scale: float,
    pairs: Integers,
) -> None:
    """Rows whose draw reaches the limit are left out."""
    for row in range(len(pairs)):
        draw = I64(row_draw(numbers[row], key))
        slope = np.int32(np.floor(slopes[row] * slope_scale + (draw & 0xFFF) / 0x1000))
        weight = max(np.int32(curvatures[row] * curvature_scale + 0.5), np.int32(1))
        pairs[row] = I64(slope) << 32 | weight if (curvatures[row] > 0) & (draw < limit) else 0
