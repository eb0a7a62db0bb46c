"""Gradients and Hessians as boosting takes them: in float32, with a contiguous array for each output."""

import numpy as np

from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import kernel

_MIN_HESSIAN = np.float32(1e-10)
"""It keeps a row in the fit where the loss is flat, since a Hessian of 0 marks a row without weight."""
_MIN_EXPONENT = -60.0
"""The exponential of a much lower number would be a subnormal float32, whose arithmetic is slow."""
_ONE = np.float32(1)


def write_gradients(
    loss: Loss, labels: Floats, weights: Float32s, scores: Floats, rows: slice, scale: float, out: Float32s
) -> None:
    """Writes some rows' weighted gradients and Hessians to `out`, of shape (2, outputs, rows).

    `scores` has shape (outputs, rows). Unless the loss gives probabilities, gradients are multiplied by `scale`, which
    lets the caller fit them into a float32.
    """
    labels, weights = labels[rows], weights[rows]
    if loss.gives_probabilities:  # numpy's exponential is vectorised, and a kernel's is not.
        _write_exponents(scores, rows.start, rows.stop, out)
        np.exp(out[1, :, rows], out=out[1, :, rows])
        _write_cross_entropy(labels, weights, scores, rows.start, rows.stop, out)
    else:
        _write_pointwise(loss, labels, weights, scores[0, rows], scale, out[0, 0, rows], out[1, 0, rows])


@kernel
def _write_pointwise(
    loss: Loss,
    labels: Floats,
    weights: Float32s,
    scores: Floats,
    scale: float,
    gradients: Float32s,
    hessians: Float32s,
) -> None:
    """Writes each row's weighted gradient, times `scale`, and its weighted Hessian, for a loss with one score a row.

    As in LightGBM, losses that are linear in places have their Hessian raised to 1, to keep Newton steps finite.
    """
    floor = 1.0 if loss.kinked or loss.residual else float(_MIN_HESSIAN)
    for row in range(len(labels)):
        _, gradient, hessian = loss.derivatives(labels[row], scores[row])
        gradients[row] = weights[row] * gradient * scale if weights[row] else 0.0
        hessians[row] = weights[row] * max(hessian, floor) if weights[row] else 0.0


@kernel
def _write_exponents(all_scores: Floats, begin: int, end: int, out: Float32s) -> None:
    """Writes to `out[1]` the exponents of the softmax: each score minus the row's highest or, if binary, -|score|."""
    highest = out[0, 0, begin:end]
    for output in range(len(all_scores)):
        scores = all_scores[output, begin:end]
        for row in range(len(scores)):
            highest[row] = max(highest[row], np.float32(scores[row])) if output else np.float32(scores[row])
    for output in range(len(all_scores)):
        scores, exponents = all_scores[output, begin:end], out[1, output, begin:end]
        for row in range(len(scores)):
            exponent = scores[row] - highest[row] if len(all_scores) > 1 else -abs(scores[row])
            exponents[row] = max(exponent, _MIN_EXPONENT)


@kernel
def _write_cross_entropy(
    labels: Floats, weights: Float32s, all_scores: Floats, begin: int, end: int, out: Float32s
) -> None:
    """Replaces the odds in `out[1]` by the derivatives of logistic or multinomial loss.

    The Hessians of k classes are multiplied by k / (k - 1), since all their scores move at once (Friedman, 2001).
    """
    outputs, totals = len(all_scores), out[0, 0, begin:end]
    if outputs == 1:
        scores, gradients, odds = all_scores[0, begin:end], out[0, 0, begin:end], out[1, 0, begin:end]
        for row in range(len(scores)):
            likelier, sign = _ONE / (_ONE + odds[row]), np.float32(labels[row])
            lesser = odds[row] * likelier
            gradients[row] = -weights[row] * sign * (lesser if labels[row] * scores[row] > 0 else likelier)
            odds[row] = weights[row] * max(lesser * likelier, _MIN_HESSIAN)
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
        gradients, hessians = out[0, output, begin:end], out[1, output, begin:end]
        for row in range(len(gradients)):
            p = hessians[row]
            gradients[row] = weights[row] * (p - np.float32(labels[row] == output))
            hessians[row] = weights[row] * max(p * (_ONE - p) * factor, _MIN_HESSIAN)
