"""What boosting asks of a loss, row by row."""

import numpy as np
from numpy.typing import NDArray

from terafit.learner.losses import HINGE, LOGISTIC, MULTINOMIAL, QUANTILE, SQUARED, Loss, pointwise
from terafit.learner.models.trees.layout import float_bits, row_draw, weight_bits, weight_of
from terafit.learner.runtime.arrays import Float32s, Floats, Int64s, UInt32s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import I64

_LEAST_CURVATURE = np.float32(1e-10)
_LEAST_EXPONENT = -60.0
_ONE = np.float32(1)
_INFINITE_BITS = np.int32(0x7F800000)


def derive(
    loss: Loss, labels: Floats, weights: Float32s, scores: Floats, page: slice, scale: float, out: Float32s
) -> tuple[float, float, float]:
    """Writes a page's weighted slopes and curvatures to `out`, of shape (2, outputs, rows).

    The scores have the shape (outputs, rows). Squared loss's slopes are multiplied by `scale`, to suit a float32.
    Returns the largest slope and curvature, and the least curvature negated.
    """
    span, labels, weights = (page.start, page.stop), labels[page], weights[page]
    if loss.kind in (LOGISTIC, MULTINOMIAL):  # numpy takes many exponentials at once, which a kernel cannot.
        _write_exponents(scores, *span, out)
        np.exp(out[1, :, page], out=out[1, :, page])
        _derive_from_odds(labels, weights, scores, *span, out)
    else:
        _derive(loss, labels, weights, scores[0, page], scale, out[0, 0, page], out[1, 0, page])
    _find_extremes(out.view(np.int32), *span, extremes := np.empty(3, np.int32))
    steepest, most_curved, least_curved = extremes.view(np.float32).tolist()
    return steepest, most_curved, -least_curved


@kernel
def _derive(
    loss: Loss,
    labels: Floats,
    weights: Float32s,
    scores: Floats,
    scale: float,
    slopes: Float32s,
    curvatures: Float32s,
) -> None:
    """A loss with a kink has no curvature, and is given 1."""
    if loss.kind == SQUARED:  # Where the loss is known when compiling, rows are done many at once.
        for row in range(len(labels)):
            _, slope, curvature = pointwise(loss, labels[row], scores[row])
            slopes[row], curvatures[row] = weights[row] * slope * scale, weights[row] * curvature
        return
    for row in range(len(labels)):
        _, slope, curvature = pointwise(loss, labels[row], scores[row])
        curvature = 1.0 if loss.kind in (HINGE, QUANTILE) else max(curvature, float(_LEAST_CURVATURE))
        slopes[row] = weights[row] * slope if weights[row] else 0.0
        curvatures[row] = weights[row] * curvature if weights[row] else 0.0


@kernel
def _write_exponents(scores: Floats, begin: int, end: int, out: Float32s) -> None:
    """In the curvatures' place: each score less the row's highest, or of two classes, the lesser one's."""
    highest = out[0, 0, begin:end]
    for output in range(len(scores)):
        own = scores[output, begin:end]
        for row in range(len(own)):
            highest[row] = max(highest[row], np.float32(own[row])) if output else np.float32(own[row])
    for output in range(len(scores)):
        own, exponents = scores[output, begin:end], out[1, output, begin:end]
        for row in range(len(own)):
            exponent = own[row] - highest[row] if len(scores) > 1 else -abs(own[row])
            exponents[row] = max(exponent, _LEAST_EXPONENT)


@kernel
def _derive_from_odds(
    labels: Floats, weights: Float32s, scores: Floats, begin: int, end: int, out: Float32s
) -> None:
    """As `losses.differentiate` does, but that many classes' curvatures allow for all moving at once (Friedman)."""
    outputs, totals = len(scores), out[0, 0, begin:end]
    if outputs == 1:
        own, slopes, odds = scores[0, begin:end], out[0, 0, begin:end], out[1, 0, begin:end]
        for row in range(len(own)):
            likelier, sign = _ONE / (_ONE + odds[row]), np.float32(labels[row])
            lesser = odds[row] * likelier
            slopes[row] = -weights[row] * sign * (lesser if labels[row] * own[row] > 0 else likelier)
            odds[row] = weights[row] * max(lesser * likelier, _LEAST_CURVATURE)
        return
    for output in range(outputs):
        odds = out[1, output, begin:end]
        for row in range(len(odds)):
            totals[row] = totals[row] + odds[row] if output else odds[row]
    factor = np.float32(outputs / (outputs - 1))
    for output in range(outputs):
        odds = out[1, output, begin:end]
        for row in range(len(odds)):
            odds[row] /= totals[row]
    for output in range(outputs):
        slopes, chances = out[0, output, begin:end], out[1, output, begin:end]
        for row in range(len(slopes)):
            chance = chances[row]
            slopes[row] = weights[row] * (chance - np.float32(labels[row] == output))
            chances[row] = weights[row] * max(chance * (_ONE - chance) * factor, _LEAST_CURVATURE)


@kernel
def _find_extremes(bits: NDArray[np.int32], begin: int, end: int, found: NDArray[np.int32]) -> None:
    """Sizes of floats are in the order of their bits, which can be compared many at once."""
    steepest, most, least = np.int32(0), np.int32(0), _INFINITE_BITS
    for output in range(bits.shape[1]):
        slopes, curvatures = bits[0, output, begin:end], bits[1, output, begin:end]
        for row in range(len(slopes)):
            steepest = max(steepest, np.int32(slopes[row] & 0x7FFFFFFF))
            most = max(most, curvatures[row])
            least = min(least, curvatures[row] if curvatures[row] else _INFINITE_BITS)
    found[0], found[1], found[2] = steepest, most, least


@kernel
def quantise(
    slopes: Float32s,
    curvatures: Float32s,
    numbers: UInt32s,
    key: int,
    limit: int,
    slope_scale: float,
    curvature_scale: float,
    pairs: Int64s,
) -> None:
    """Rows whose draw reaches the limit are left out."""
    for row in range(len(pairs)):
        draw = I64(row_draw(numbers[row], key))
        slope = np.int32(np.floor(slopes[row] * slope_scale + (draw & 0xFFF) / 0x1000))
        weight = max(np.int32(curvatures[row] * curvature_scale + 0.5), np.int32(1))
        pairs[row] = I64(slope) << 32 | weight if (curvatures[row] > 0) & (draw < limit) else 0


@kernel
def quantise_to_floats(
    slopes: Float32s,
    curvatures: Float32s,
    numbers: UInt32s,
    key: int,
    limit: int,
    scale: float,
    pairs: Int64s,
) -> None:
    """Like `quantise`, for pairs of `FLOATS`: the slope over the curvature, which `scale` multiplies."""
    for row in range(len(pairs)):
        weight = weight_bits(curvatures[row] * scale)
        pair = float_bits(slopes[row] * scale / weight_of(weight)) << 32 | weight
        pairs[row] = pair if (curvatures[row] > 0) & (I64(row_draw(numbers[row], key)) < limit) else 0
