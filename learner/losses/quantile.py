"""Quantile (pinball) loss: max(tau·(y - score), (tau - 1)·(y - score))."""

import numpy as np

from terafit.learner.losses.piecewise_linear import PiecewiseLinear
from terafit.learner.runtime.arrays import Floats


class Quantile(PiecewiseLinear):
    name, metric = "quantile", "quantile_loss"
    residual = predicts_quantile = True

    def dual_range(self, y: float) -> tuple[float, float]:
        return -self.tau, 1 - self.tau

    def hessian_unit(self, mean_label: float, score_unit: float) -> float:
        return 1 / score_unit

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        order = np.argsort(labels)
        return labels[order[np.searchsorted(np.cumsum(weights[order]), [self.tau * weights.sum()])]]

    def constant_loss(self, labels: Floats, weights: Floats) -> float:
        errors = labels - self.constant_scores(labels, weights)
        return float((weights * np.maximum(self.tau * errors, (self.tau - 1) * errors)).sum())
