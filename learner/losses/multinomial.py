"""Multinomial loss: the cross-entropy of the softmax of the classes' scores."""

import numpy as np

from terafit.learner.losses.base import predict_classes
from terafit.learner.losses.logistic import Logistic, log_shares
from terafit.learner.runtime.arrays import Floats


class Multinomial(Logistic):
    """Softmax cross-entropy. The scalar methods it inherits treat one class against the rest, given its log-odds.

    `kernels.differentiate` treats all of a row's classes together.
    """

    name = "multinomial"
    multiclass = True
    binary = has_conjugate = False

    def predict(self, scores: Floats) -> Floats:
        return predict_classes(scores)

    def probabilities(self, scores: Floats) -> Floats:
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.array(odds / odds.sum(axis=1, keepdims=True))

    def hessian_product(self, scores: Floats, moves: Floats) -> Floats:
        p = self.probabilities(scores)
        return np.asarray(p * (moves - (p * moves).sum(axis=1, keepdims=True)))

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        logarithms = log_shares(weights)
        return np.array(logarithms - logarithms.mean())
