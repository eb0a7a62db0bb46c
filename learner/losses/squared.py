"""Squared loss: (score - y)² / 2."""

import math

import numpy as np

from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Floats


class Squared(Loss):
    name, metric = "squared", "rmse"
    residual = predicts_mean = quadratic = has_conjugate = closed_form_dual = True

    def derivatives(self, y: float, score: float) -> tuple[float, float, float]:
        return (score - y) ** 2 / 2, score - y, 1.0

    def online_step(self, y: float, score: float, gradient: float, time: float) -> float:
        return (score - y) * math.expm1(-time)

    def conjugate(self, y: float, dual: float) -> float:
        return dual * (y + dual * 0.5)

    def dual_step(self, y: float, score: float, dual: float, step: float) -> float:
        return self._quadratic_dual_step(y, score, dual, step, 1.0)

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        return np.array([np.average(labels, weights=weights)])

    def label_terms(self, labels: Floats) -> Floats:
        return labels**2 / 2

    def loss_at_mean(self, label_terms: float, label_sum: float, mean: float) -> float:
        return label_terms - label_sum * mean / 2
