"""The losses, each written once for every solver.

For a label y and a score z, each gives its value, slope and curvature in z, and its importance-aware step:
how far z moves if it follows the negative slope for a time `reach` (Karampatziakis and Langford, "Online
Importance Weight Aware Updates", 2011). Binary labels are ±1; multinomial ones count from 0.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.models.supervised.settings import LOSSES
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.compiled import inline, kernel

LOGISTIC, MULTINOMIAL, SQUARED, HINGE, SQUARED_HINGE, QUANTILE, POISSON = range(len(LOSSES))

_LEAST_CURVATURE = 1e-10
"""Keeps a preconditioner finite where the loss is flat."""

Duals = NDArray[np.float32]


class Loss(NamedTuple):
    kind: int
    tau: float
    width: float = 0.0
    """Of the parabola that rounds off the kink of hinge and quantile loss; 0 leaves it sharp."""

    @classmethod
    def named(cls, name: str, tau: float) -> "Loss":
        return cls(LOSSES.index(name), float(tau))

    @property
    def kinked(self) -> bool:
        return self.kind in (HINGE, QUANTILE)


@inline
def _logistic(y: float, z: float) -> tuple[float, float, float]:
    small = math.exp(-abs(z))
    likelier = 1 / (1 + small)
    value = (math.log(1 + small) if small > 1e-8 else small) + (abs(z) - y * z) / 2
    right = y * z > 0  # As a factor, not a branch, which would often be mispredicted.
    return value, -y * likelier * (right * small + (1 - right)), small * likelier * likelier


@inline
def _logistic_step(y: float, z: float, slope: float, reach: float) -> float:
    """The margin m grows by d, where d + exp(m) (exp(d) - 1) = reach."""
    linear, p = reach * abs(slope), 1 - abs(slope)
    if linear < 0.25:  # The usual case, where the series is good to 1e-4.
        third = (1 + p * (15 * p - 10)) / 24
        return y * linear * (1 - linear * p * (0.5 - linear * (p / 2 - 1 / 6 - linear * third)))
    odds = math.exp(min(max(y * z, -50.0), 50.0))
    move = min(linear, math.log(1 + reach / odds))
    for _ in range(30):  # Newton's method, from above.
        grown = odds * math.exp(move)
        excess = (move + grown - odds - reach) / (1 + grown)
        move -= excess
        if excess < 1e-3:
            break
    return y * move


@inline
def _poisson(y: float, z: float) -> tuple[float, float, float]:
    mean = math.exp(z)
    return mean - y + (y * (math.log(y) - z) if y else 0.0), mean - y, mean


@inline
def _poisson_step(y: float, z: float, reach: float) -> float:
    mean = math.exp(min(z, 50.0))
    if not y:
        return -math.log1p(mean * reach)
    return -math.log(math.exp(-y * reach) - mean / y * math.expm1(-y * reach))


@inline
def _squared(y: float, z: float) -> tuple[float, float, float]:
    return (z - y) ** 2 / 2, z - y, 1.0


@inline
def _squared_step(y: float, z: float, reach: float) -> float:
    return (z - y) * math.expm1(-reach)


@inline
def _squared_hinge(y: float, z: float) -> tuple[float, float, float]:
    short = max(1 - y * z, 0.0)
    return short * short, -2 * y * short, 2.0 if short else 1e-6


@inline
def _squared_hinge_step(y: float, z: float, reach: float) -> float:
    return -y * max(1 - y * z, 0.0) * math.expm1(-2 * reach)


@inline
def _slopes(loss: Loss, y: float) -> tuple[float, float]:
    """Hinge and quantile loss are two lines that meet at z = y, with these slopes."""
    below = loss.tau if loss.kind == QUANTILE else (y + 1) / 2
    return -below, 1 - below


@inline
def _kinked(loss: Loss, y: float, z: float) -> tuple[float, float, float]:
    left, right = _slopes(loss, y)
    slope = left if z < y else right if z > y else 0.0
    return slope * (z - y), slope, 0.0


@inline
def _kinked_step(loss: Loss, y: float, z: float, reach: float) -> float:
    left, right = _slopes(loss, y)
    return min(max(y - z, -right * reach), -left * reach)


@inline
def _rounded(loss: Loss, y: float, z: float, dual: float) -> tuple[float, float, float]:
    """A smooth lower bound that touches the loss where `dual` is its slope: an augmented Lagrangian's term."""
    left, right = _slopes(loss, y)
    wanted = dual + (z - y) / loss.width
    slope = min(max(wanted, left), right)
    # Rows near the parabola are given some curvature, since the next step may bring them onto it.
    curvature = 1 / (loss.width * (1 + 25 * (wanted - slope) ** 2))
    return slope * (z - y) - loss.width / 2 * (slope - dual) ** 2, slope, curvature


@inline
def pointwise(loss: Loss, y: float, z: float) -> tuple[float, float, float]:
    """Value, slope and curvature. A multinomial class is logistic in its score against all the others."""
    if loss.kind in (LOGISTIC, MULTINOMIAL):
        return _logistic(y, z)
    if loss.kind == SQUARED:
        return _squared(y, z)
    if loss.kind == SQUARED_HINGE:
        return _squared_hinge(y, z)
    if loss.kind == POISSON:
        return _poisson(y, z)
    return _kinked(loss, y, z)


@inline
def invariant_step(loss: Loss, y: float, z: float, slope: float, reach: float) -> float:
    if loss.kind in (LOGISTIC, MULTINOMIAL):
        return _logistic_step(y, z, slope, reach)
    if loss.kind == SQUARED:
        return _squared_step(y, z, reach)
    if loss.kind == SQUARED_HINGE:
        return _squared_hinge_step(y, z, reach)
    if loss.kind == POISSON:
        return _poisson_step(y, z, reach)
    return _kinked_step(loss, y, z, reach)


@inline
def softmax(scores: Floats, probabilities: Floats) -> float:
    """Fills in the probabilities, and returns the logarithm of their normaliser."""
    top, total = -math.inf, 0.0
    for c in range(len(scores)):
        top = max(top, scores[c])
    for c in range(len(scores)):
        probabilities[c] = math.exp(scores[c] - top)
        total += probabilities[c]
    for c in range(len(scores)):
        probabilities[c] /= total
    return top + math.log(total)


class Derivatives(NamedTuple):
    value: float
    smooth_value: float
    """What the slopes belong to. It differs from `value` only where a kink is rounded."""
    dual_move: float
    """The part of that difference that lies in how far the duals are from the slopes."""
    slopes: Floats
    curvatures: Floats


def differentiate(
    loss: Loss, labels: Floats, weights: Floats, scores: Floats, duals: Duals | None = None
) -> Derivatives:
    """The weighted sum of the rows' losses, and its derivatives in the scores, of shape (rows, outputs)."""
    slopes, curvatures = np.zeros_like(scores), np.zeros_like(scores)
    duals = np.zeros(len(labels) if loss.width else 0, np.float32) if duals is None else duals
    return Derivatives(
        *_differentiate(loss, labels, weights, scores, duals, slopes, curvatures), slopes, curvatures
    )


@kernel
def _differentiate(
    loss: Loss,
    labels: Floats,
    weights: Floats,
    scores: Floats,
    duals: Duals,
    slopes: Floats,
    curvatures: Floats,
) -> tuple[float, float, float]:
    total = smooth_total = dual_move = 0.0
    for row in range(len(labels)):
        y, weight = labels[row], weights[row]
        if not weight:
            continue
        if loss.kind == MULTINOMIAL:
            value = smooth = softmax(scores[row], slopes[row]) - scores[row, int(y)]
            for c in range(scores.shape[1]):
                p = slopes[row, c]
                slopes[row, c] = weight * (p - (c == y))
                curvatures[row, c] = weight * max(p * (1 - p), _LEAST_CURVATURE)
        else:
            value, slope, curvature = pointwise(loss, y, scores[row, 0])
            smooth = value
            if loss.width:
                smooth, slope, curvature = _rounded(loss, y, scores[row, 0], duals[row])
                dual_move += weight * loss.width / 2 * (slope - duals[row]) ** 2
            slopes[row, 0] = weight * slope
            curvatures[row, 0] = weight * (curvature if loss.width else max(curvature, _LEAST_CURVATURE))
        total += weight * value
        smooth_total += weight * smooth
    return total, smooth_total, dual_move
