"""Hinge loss: max(1 - y·score, 0)."""

import numpy as np

from terafit.learner.losses.piecewise_linear import PiecewiseLinear
from terafit.learner.runtime.arrays import Floats


class Hinge(PiecewiseLinear):
    name, metric = "hinge", "hinge_loss"
    binary = True

    def dual_range(self, y: float) -> tuple[float, float]:
        right = (1 - y) / 2
        return right - 1, right

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        """Returns the mean label. Its sign is the best constant, but would put the larger class on the loss's kink."""
        return np.array(np.diff(weights / weights.sum()))

    def constant_loss(self, labels: Floats, weights: Floats) -> float:
        """Returns the best constant's summed loss. With more than two classes, the loss is `multiclass_hinge_loss`."""
        return float(min(2 * np.sort(weights)[:-1].sum(), weights.sum()))


def multiclass_hinge_loss(labels: Floats, weights: Floats, scores: Floats) -> float:
    """Returns the weighted sum of Crammer and Singer's loss, whose margin is the lead over the best other class."""
    is_label = np.arange(scores.shape[1]) == labels[:, None]
    margins = scores[is_label] - np.where(is_label, -np.inf, scores).max(axis=1)
    return float((weights * np.maximum(1 - margins, 0)).sum())
