"""Logistic loss: log(1 + exp(-y·score))."""

import math

import numpy as np

from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Floats


class Logistic(Loss):
    name, metric = "logistic", "log_loss"
    binary = gives_probabilities = has_conjugate = True

    def derivatives(self, y: float, score: float) -> tuple[float, float, float]:
        odds = math.exp(-abs(score))  # These are the odds of the less likely class, so they cannot overflow.
        likelier = 1 / (1 + odds)
        value = (math.log(1 + odds) if odds > 1e-8 else odds) + (abs(score) - y * score) / 2
        correct = y * score > 0  # It is used as a factor, because a branch would often be mispredicted.
        return value, -y * likelier * (correct * odds + (1 - correct)), odds * likelier * likelier

    def online_step(self, y: float, score: float, gradient: float, time: float) -> float:
        """Returns y·d, where the increase d in the margin m = y·score solves d + exp(m)·(exp(d) - 1) = time."""
        linear, p = time * abs(gradient), 1 - abs(gradient)
        if linear < 0.25:  # This is the usual case, where the Taylor series is good to 1e-4.
            third = (1 + p * (15 * p - 10)) / 24
            return y * linear * (1 - linear * p * (0.5 - linear * (p / 2 - 1 / 6 - linear * third)))
        odds = math.exp(min(max(y * score, -50.0), 50.0))
        move = min(linear, math.log(1 + time / odds))
        for _ in range(30):  # Newton's method converges from above.
            grown = odds * math.exp(move)
            excess = (move + grown - odds - time) / (1 + grown)
            move -= excess
            if excess < 1e-3:
                break
        return y * move

    def dual_range(self, y: float) -> tuple[float, float]:
        return (-1.0, 0.0) if y > 0 else (0.0, 1.0)

    def conjugate(self, y: float, dual: float) -> float:
        return self._x_log_x(abs(dual)) + self._x_log_x(1 - abs(dual))

    def _gradient_and_hessian(self, y: float, score: float) -> tuple[float, float]:
        error = 1 / (1 + math.exp(y * score))
        return -y * error, error * (1 - error)

    def typical_hessian(self, mean_label: float, score_unit: float) -> float:
        return 0.2

    def predict(self, scores: Floats) -> Floats:
        return self.probabilities(scores)[:, 1]

    def probabilities(self, scores: Floats) -> Floats:
        return np.array(1 / (1 + np.exp((scores * [1, -1]).clip(max=700))))

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        return np.diff(log_shares(weights))

    def constant_loss(self, labels: Floats, weights: Floats) -> float:
        present = weights[weights > 0]
        return float((present * np.log(weights.sum() / present)).sum())


def log_shares(weights: Floats) -> Floats:
    """Returns the logarithm of each class's share of the weight, kept finite for a class that has none."""
    return np.array(np.log((weights / weights.sum()).clip(1e-9)))
