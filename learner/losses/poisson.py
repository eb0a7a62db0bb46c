"""Poisson loss: half the deviance, mean - y + y·log(y / mean), where mean = exp(score).

Several methods cap the score before they take its exponential, so that products of it cannot overflow.
"""

import math

import numpy as np

from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Floats, Mask


class Poisson(Loss):
    name, metric, label_kind = "poisson", "half_poisson_deviance", "count"
    log_link = predicts_mean = has_conjugate = True

    def derivatives(self, y: float, score: float) -> tuple[float, float, float]:
        mean = math.exp(score)
        return mean - y + (y * (math.log(y) - score) if y else 0.0), mean - y, mean

    def online_step(self, y: float, score: float, gradient: float, time: float) -> float:
        mean = math.exp(min(score, 50.0))
        if not y:
            return -math.log1p(mean * time)
        return -math.log(math.exp(-y * time) - mean / y * math.expm1(-y * time))

    def dual_range(self, y: float) -> tuple[float, float]:
        return -y, math.inf

    def conjugate(self, y: float, dual: float) -> float:
        return self._x_log_x(y + dual) - dual - self._x_log_x(y)

    def _gradient_and_hessian(self, y: float, score: float) -> tuple[float, float]:
        mean = math.exp(min(score, 80.0))
        return mean - y, mean

    def hessian_unit(self, mean_label: float, score_unit: float) -> float:
        return mean_label or 1.0

    def typical_hessian(self, mean_label: float, score_unit: float) -> float:
        return mean_label

    def invalid_labels(self, labels: Floats) -> Mask:
        return labels < 0

    def predict(self, scores: Floats) -> Floats:
        return np.exp(np.minimum(scores[:, 0], 700))

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        return np.array([math.log(max(np.average(labels, weights=weights), 1e-9))])

    def label_terms(self, labels: Floats) -> Floats:
        return np.array(labels * np.log(np.where(labels > 0, labels, 1)))

    def loss_at_mean(self, label_terms: float, label_sum: float, mean: float) -> float:
        return label_terms - label_sum * math.log(mean or 1)
