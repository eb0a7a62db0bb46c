"""A node's score and leaf value, from the sums of its gradient pairs. A split gains its children's scores less its own.

A node with the weight H and the gradient sums G scores Σ max(|G| - l1, 0)² / (H + l2). For labels the gain is then the
fall in squared error, for classes that in Gini impurity, and in boosting twice that in the loss's second-order
expansion (Chen and Guestrin, "XGBoost", 2016).
"""

import math
from typing import Any

from terafit.learner.models.trees.growing.gradient_pairs import CLASSES, FLOATS
from terafit.learner.models.trees.growing.params import GrowthParams
from terafit.learner.runtime.arrays import Int64s
from terafit.learner.runtime.compiled import U64, inline


@inline
def thresholded_square(params: GrowthParams, gradient: Any) -> Any:
    """Returns the square of a gradient sum, after soft thresholding by the L1 penalty."""
    size = max(abs(float(gradient)) - params.l1, 0.0)
    return size * size


@inline
def coarse_gradient(params: GrowthParams, sums: Int64s, at: Any) -> float:
    """Returns the part of a `FLOATS` gradient sum that is in channels 2 and up. The channels start at `sums[at]`."""
    gradient = 0.0
    for channel in range(params.channels - 1, 1, -1):
        gradient = (gradient + sums[U64(at + channel)]) * params.radix
    return gradient


@inline
def gradient_sum(params: GrowthParams, sums: Int64s, at: Any) -> Any:
    """Returns the gradient of the bin or node whose channels start at `sums[at]`."""
    return sums[U64(at + 1)] + (coarse_gradient(params, sums, at) if params.encoding == FLOATS else 0.0)


@inline
def node_score(params: GrowthParams, sums: Int64s) -> Any:
    squares = thresholded_square(params, gradient_sum(params, sums, 0))
    for channel in range(2, len(sums) if params.encoding == CLASSES else 0):
        squares += thresholded_square(params, sums[channel])
    return squares / (sums[0] + params.l2)


@inline
def leaf_value(params: GrowthParams, sums: Int64s) -> float:
    """Returns a leaf's mean encoded label or, in boosting, its penalised and clipped Newton step times the rate."""
    gradient, scale = gradient_sum(params, sums, 0), params.leaf_scale
    size = max(abs(gradient) - params.l1, 0.0) / max(sums[0] + params.l2, 1.0)
    return math.copysign(min(size * abs(scale), params.max_delta_step), gradient * scale)
