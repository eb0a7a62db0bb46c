"""The kernels that serve every loss: its value, gradients and Hessians over a batch of rows, and the softmax."""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import inline, kernel

MIN_HESSIAN = 1e-10
"""This floor on a row's Hessian keeps a preconditioner finite where the loss is flat."""


class Derivatives(NamedTuple):
    """The weighted sum of some rows' losses, and its derivatives in the scores, shape (rows, outputs)."""

    value: float
    smooth_value: float
    """The function that the gradients belong to. It is below `value` only where a kink is smoothed."""
    dual_move: float
    """The part of that difference that is due to the distance between the duals and the gradients."""
    gradients: Floats
    hessians: Floats


def differentiate(
    loss: Loss, labels: Floats, weights: Floats, scores: Floats, duals: Float32s | None = None
) -> Derivatives:
    """Returns the rows' weighted loss, gradients and Hessians at scores of shape (rows, outputs).

    If the loss has a `width`, its kink is smoothed around `duals`, the rows' dual variables: see `_smoothed`.
    """
    gradients, hessians = np.zeros_like(scores), np.zeros_like(scores)
    duals = np.zeros(len(labels) if loss.width else 0, np.float32) if duals is None else duals
    sums = _differentiate(loss, labels, weights, scores, duals, gradients, hessians)
    return Derivatives(*sums, gradients, hessians)


@inline
def softmax(scores: Floats, probabilities: Floats) -> float:
    """Writes the softmax of one row's scores to `probabilities`, and returns their log-sum-exp."""
    top, total = -math.inf, 0.0
    for c in range(len(scores)):
        top = max(top, scores[c])
    for c in range(len(scores)):
        probabilities[c] = math.exp(scores[c] - top)
        total += probabilities[c]
    for c in range(len(scores)):
        probabilities[c] /= total
    return top + math.log(total)


@inline
def softmax_dual_step(curvature: float, targets: Floats, logs: Floats, probabilities: Floats) -> float:
    """Takes one row's dual step for multinomial loss, and returns the entropy of the new dual.

    Newton's method moves the distribution p and its `logs` until log p + curvature·p = targets - a constant.
    """
    for _ in range(50):
        excess, derivative = -1.0, 0.0
        for c in range(len(logs)):
            p = probabilities[c]
            share = p / (1 + curvature * p)
            excess += p + share * (targets[c] - logs[c] - curvature * p)
            derivative += share
        constant, largest = excess / derivative, 0.0
        for c in range(len(logs)):
            quadratic = curvature * probabilities[c]
            residual = targets[c] - logs[c] - quadratic - constant
            step = residual / (1 + quadratic)
            if step > 0.5:  # The exponential would overshoot, and this is another bound on the step.
                step = min(step, math.log1p(residual / (quadratic + 1e-300)))
            logs[c] += step
            probabilities[c] = math.exp(logs[c])
            largest = max(largest, abs(step))
        if largest < 0.05:
            break
    total = entropy = 0.0
    for c in range(len(logs)):
        total += probabilities[c]
    for c in range(len(logs)):
        probabilities[c] /= total
        entropy -= probabilities[c] * logs[c]
    return entropy + math.log(total)


@inline
def _smoothed(loss: Loss, y: float, score: float, dual: float) -> tuple[float, float, float]:
    """Returns the derivatives of a kinked loss's augmented Lagrangian term.

    That is a smooth lower bound, which touches the loss where `dual` is its gradient.
    """
    left, right = loss.dual_range(y)
    unclipped = dual + (score - y) / loss.width
    gradient = min(max(unclipped, left), right)
    # Rows near the quadratic region are given some of its Hessian, since the next step may bring them into it.
    hessian = 1 / (loss.width * (1 + 25 * (unclipped - gradient) ** 2))
    return gradient * (score - y) - loss.width / 2 * (gradient - dual) ** 2, gradient, hessian


@kernel
def _differentiate(
    loss: Loss,
    labels: Floats,
    weights: Floats,
    scores: Floats,
    duals: Float32s,
    gradients: Floats,
    hessians: Floats,
) -> tuple[float, float, float]:
    total = smooth_total = dual_move = 0.0
    for row in range(len(labels)):
        y, weight = labels[row], weights[row]
        if not weight:
            continue
        if loss.multiclass:
            value = smooth = softmax(scores[row], gradients[row]) - scores[row, int(y)]
            for c in range(scores.shape[1]):
                p = gradients[row, c]
                gradients[row, c] = weight * (p - (c == y))
                hessians[row, c] = weight * max(p * (1 - p), MIN_HESSIAN)
        else:
            value, gradient, hessian = loss.derivatives(y, scores[row, 0])
            smooth, hessian = value, max(hessian, MIN_HESSIAN)
            if loss.kinked and loss.width:
                smooth, gradient, hessian = _smoothed(loss, y, scores[row, 0], duals[row])
                dual_move += weight * loss.width / 2 * (gradient - duals[row]) ** 2
            gradients[row, 0], hessians[row, 0] = weight * gradient, weight * hessian
        total += weight * value
        smooth_total += weight * smooth
    return total, smooth_total, dual_move
