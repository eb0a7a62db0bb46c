"""Squared hinge loss: max(1 - y·score, 0)²."""

import math

import numpy as np

from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Floats


class SquaredHinge(Loss):
    name, metric = "squared-hinge", "squared_hinge_loss"
    binary = has_conjugate = closed_form_dual = True

    def derivatives(self, y: float, score: float) -> tuple[float, float, float]:
        """Beyond the margin the Hessian is tiny instead of 0, so that Newton steps stay finite."""
        violation = max(1 - y * score, 0.0)
        return violation * violation, -2 * y * violation, 2.0 if violation else 1e-6

    def online_step(self, y: float, score: float, gradient: float, time: float) -> float:
        return -y * max(1 - y * score, 0.0) * math.expm1(-2 * time)

    def dual_range(self, y: float) -> tuple[float, float]:
        return (-math.inf, 0.0) if y > 0 else (0.0, math.inf)

    def conjugate(self, y: float, dual: float) -> float:
        return dual * (y + dual * 0.25)

    def dual_step(self, y: float, score: float, dual: float, step: float) -> float:
        return self._quadratic_dual_step(y, score, dual, step, 0.5)

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        return np.array(np.diff(weights / weights.sum()))

    def constant_loss(self, labels: Floats, weights: Floats) -> float:
        return float(4 * weights.prod() / (weights.sum() or 1))
