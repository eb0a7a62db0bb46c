"""The contract of a loss. A new loss is a subclass of `Loss` in a module of its own, and a line in `registry.py`.

A loss is a function of a label y and a raw score. Binary labels are ±1, and multiclass labels count from 0.

A kernel takes a loss as an argument, and is compiled once for each class: the traits become constants, and the
methods that take single numbers are inlined. Those methods may use only `math` and each other. Loss modules do not
import numba, so that settings can be checked without it.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Floats, Mask


class _Parameters(NamedTuple):
    tau: float = 0.5
    """The quantile that a loss with `predicts_quantile` predicts."""
    width: float = 0.0
    """The width of the parabola that smooths the kink of a `kinked` loss. Zero leaves the kink sharp."""


class Loss(_Parameters):
    """A convex loss. Callers test its traits, the boolean class attributes below, and never its name."""

    name: ClassVar[str]
    """The value of `--loss`."""
    metric: ClassVar[str]
    """The key of the metric that ranks models as this loss does."""

    binary: ClassVar[bool] = False
    """Whether labels are two classes, which share one score."""
    multiclass: ClassVar[bool] = False
    """Whether each class has a score, and the loss is the cross-entropy of their softmax."""
    gives_probabilities: ClassVar[bool] = False
    residual: ClassVar[bool] = False
    """Whether the loss depends only on score - label, so that scores have the labels' unit."""
    log_link: ClassVar[bool] = False
    """Whether a score is the logarithm of the prediction. The Hessian then grows with it, without bound."""
    predicts_mean: ClassVar[bool] = False
    """Whether the best constant predicts the mean of numeric labels."""
    predicts_quantile: ClassVar[bool] = False
    """Whether the best constant is the labels' quantile `tau`."""
    quadratic: ClassVar[bool] = False
    """Whether the loss is half the squared error, whose Hessian is 1 everywhere."""
    kinked: ClassVar[bool] = False
    """Whether the loss is two straight lines that meet at score = label, so that its Hessian is 0."""
    has_conjugate: ClassVar[bool] = False
    """Whether the loss defines `conjugate`, which the dual solvers need."""
    closed_form_dual: ClassVar[bool] = False
    """Whether `conjugate` and `dual_step` are cheap: they take no logarithm and no iteration."""
    label_kind: ClassVar[str] = "number"
    """What a valid numeric label is called in an error message."""

    @property
    def classifies(self) -> bool:
        return self.binary or self.multiclass

    def derivatives(self, y: float, score: float) -> tuple[float, float, float]:
        """Returns one row's loss, and its gradient and Hessian with respect to the score."""
        raise NotImplementedError

    def online_step(self, y: float, score: float, gradient: float, time: float) -> float:
        """Returns how far the score moves if it follows the negative gradient continuously for `time`.

        That is the importance-aware update of Karampatziakis and Langford (2011), which never overshoots.
        A loss that has no formula for it keeps this default, a plain gradient step.
        """
        return -gradient * time

    def dual_range(self, y: float) -> tuple[float, float]:
        """Returns the bounds of the gradient over all scores, which are the bounds of a dual variable."""
        return -math.inf, math.inf

    def conjugate(self, y: float, dual: float) -> float:
        """Returns the convex conjugate, the maximum of dual·score - loss, for a dual within `dual_range`."""
        raise NotImplementedError

    def dual_step(self, y: float, score: float, dual: float, step: float) -> float:
        """Returns a row's dual variable after one step of dual coordinate descent.

        The result `new` is the loss's gradient at the score `score - step·(new - dual)`. The default finds that score
        by Newton's method, safeguarded by bisection. It stops at moves below 0.1, because the last move is still
        applied to first order and the next pass corrects the rest.
        """
        at, low, high, last_move = score, -math.inf, math.inf, math.inf
        for _ in range(200):
            gradient, hessian = self._gradient_and_hessian(y, at)
            excess = at - score + step * (gradient - dual)
            move = -excess / (1 + step * hessian)
            if abs(move) < 0.1:
                break
            low, high = (max(low, at - excess), at) if excess > 0 else (at, min(high, at - excess))
            if not (low <= at + move <= high and abs(move) < 0.9 * last_move):
                move = (low + high) / 2 - at
            at, last_move = at + move, abs(move)
        return gradient + hessian * move

    def _gradient_and_hessian(self, y: float, score: float) -> tuple[float, float]:
        """Returns `derivatives` without the value, for `dual_step`. A loss overrides it where that is cheaper."""
        return self.derivatives(y, score)[1:]

    def _quadratic_dual_step(self, y: float, score: float, dual: float, step: float, c: float) -> float:
        """Returns `dual_step` for a conjugate of dual·y + c·dual²/2."""
        low, high = self.dual_range(y)
        return min(max(dual + (score - y - c * dual) / (step + c), low), high)

    def _x_log_x(self, x: float) -> float:
        return x * math.log(x) if x > 0 else 0.0

    def hessian_unit(self, mean_label: float, score_unit: float) -> float:
        """Returns the factor by which the labels' magnitude scales the Hessian, and hence the default penalties."""
        return 1.0

    def typical_hessian(self, mean_label: float, score_unit: float) -> float:
        """Returns a rough Hessian of a row near the optimum, or what stands in for one at a kink."""
        return 1.0

    def invalid_labels(self, labels: Floats) -> Mask:
        """Marks the numeric labels that the loss cannot take. A missing label, NaN, is not marked."""
        return np.zeros(len(labels), bool)

    def predict(self, scores: Floats) -> Floats:
        """Applies the inverse link to scores of shape (rows, outputs), and returns one number for each row.

        A classifier returns the index of the class, unless it has one probability to give.
        """
        return predict_classes(scores) if self.classifies else scores[:, 0]

    def probabilities(self, scores: Floats) -> Floats:
        """Returns each class's probability, shape (rows, classes), if the loss `gives_probabilities`."""
        raise NotImplementedError

    def hessian_product(self, scores: Floats, moves: Floats) -> Floats:
        """Multiplies each row's full Hessian by `moves`, changes in its scores, if the loss is `multiclass`.

        `scores`, `moves` and the result all have shape (rows, classes).
        """
        raise NotImplementedError

    def constant_scores(self, labels: Floats, weights: Floats) -> Floats:
        """Returns the best scores of a model without features, shape (outputs,).

        A classifier is given each class's total weight, in order, and does not read `labels`.
        """
        raise NotImplementedError

    def constant_loss(self, labels: Floats, weights: Floats) -> float:
        """Returns the weighted sum of losses of the best constant. The arguments are as for `constant_scores`."""
        [score] = self.constant_scores(labels, weights).tolist()
        return float(weights @ [self.derivatives(y, score)[0] for y in labels.tolist()])

    def label_terms(self, labels: Floats) -> Floats:
        """Returns the part of each row's loss that no score changes, if the loss `predicts_mean`."""
        raise NotImplementedError

    def loss_at_mean(self, label_terms: float, label_sum: float, mean: float) -> float:
        """Returns `constant_loss` from weighted sums, which workers can merge, if the loss `predicts_mean`."""
        raise NotImplementedError


def predict_classes(scores: Floats) -> Floats:
    """Returns the index of each row's class, for scores of shape (rows, outputs). One output means two classes."""
    return np.array(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1), np.float64)
