"""Huber loss with a threshold of 1. It is not shipped: it shows that a new loss is one module and one line."""

import math

import numpy as np
from scipy.optimize import brentq

from terafit.learner.losses.base import Loss


class Huber(Loss):
    name, metric = "huber", "huber_loss"
    residual = has_conjugate = closed_form_dual = True

    def derivatives(self, y, score):
        gradient = min(max(score - y, -1.0), 1.0)
        return gradient * (score - y - gradient / 2), gradient, 1.0 if abs(gradient) < 1 else 0.0

    def online_step(self, y, score, gradient, time):
        """The score moves at speed 1 until it is within 1 of the label, and then closes in exponentially."""
        linear = min(max(abs(score - y) - 1, 0.0), time)
        return gradient * (math.expm1(linear - time) - linear)

    def dual_range(self, y):
        return -1.0, 1.0

    def conjugate(self, y, dual):
        return dual * (y + dual / 2)

    def dual_step(self, y, score, dual, step):
        return self._quadratic_dual_step(y, score, dual, step, 1.0)

    def constant_scores(self, labels, weights):
        return np.array(
            [brentq(lambda z: weights @ (z - labels).clip(-1, 1), min(labels) - 1, max(labels) + 1)]
        )
