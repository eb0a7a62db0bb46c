"""What a model is held against: the mean label beside the mean prediction, and the best constant prediction."""

import math
from typing import Any

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.metrics.accumulator import Accumulator, PartialSums, ratio
from terafit.learner.models.supervised.metrics import loss_name
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.task import Json

_LABEL_BITS = 20
"""For their quantile, labels are binned by this much of a float32: to one part in 2,000."""


def constant_class_loss(loss: str, totals: Floats) -> float:
    """The summed loss of the best constant, given each class's weight."""
    weight, present = float(totals.sum()), totals[totals > 0]
    if loss == "hinge":
        return float(min(2 * np.sort(totals)[:-1].sum(), weight))
    if loss == "squared-hinge":
        return float(4 * totals.prod() / (weight or 1))
    return float((present * np.log(weight / present)).sum())


class ClassLevels(Accumulator):
    """Sums each class's weight among the labels, and then among the predictions."""

    def __init__(self, targets: Targets[Any]) -> None:
        assert targets.classes
        self._settings, self._targets, self._names = targets.settings, targets, targets.classes.names
        super().__init__(2 * len(self._names))

    def measure(self, rows: Rows, scores: Floats) -> PartialSums:
        known, count = ~np.isnan(rows.labels), len(self._names)
        labels, weights, scores = rows.labels[known].clip(0), rows.weights[known], scores[known]
        if self._settings.gives_probabilities:
            predicted = np.einsum("r,rc->c", weights, self._targets.probabilities(scores))
        else:
            predicted = np.bincount(self._targets.likeliest(scores).astype(np.int64), weights, count)
        return PartialSums(np.concatenate([np.bincount(labels.astype(np.int64), weights, count), predicted]))

    def metrics(self) -> Json:
        totals, predicted = self.sums.reshape(2, -1)
        weight, loss = float(totals.sum()), constant_class_loss(self._settings.loss, totals)
        constant = {
            f"constant_{loss_name(self._settings.loss)}": ratio(loss, weight),
            "constant_accuracy": ratio(totals.max(), weight),
        }
        means = [_means(*pair, weight) for pair in zip(predicted, totals, strict=True)]
        if self._settings.binary:
            return means[1] | constant
        return constant | {"classes": dict(zip(self._names, means, strict=True))}


class NumberLevels(Accumulator):
    """Under quantile loss, the histogram has each bin's weight and its weighted sum of labels."""

    def __init__(self, targets: Targets[Any]) -> None:
        self._settings, self._targets = targets.settings, targets
        super().__init__(5, 2 << _LABEL_BITS if self._settings.loss == "quantile" else 0)

    def measure(self, rows: Rows, scores: Floats) -> PartialSums:
        known = ~np.isnan(rows.labels)
        labels, weights = rows.labels[known], rows.weights[known]
        logarithms = np.log(np.where(labels > 0, labels, 1)) if self._settings.loss == "poisson" else 0
        terms = 1, self._targets.predictions(scores[known]), labels, labels**2, labels * logarithms
        sums = np.array([(weights * term).sum() for term in terms])
        if not len(self.histogram):
            return PartialSums(sums)
        bins: Indices = (labels.astype(np.float32).view(np.uint32) >> 32 - _LABEL_BITS).astype(np.int64)
        return PartialSums(
            sums, np.concatenate([2 * bins, 2 * bins + 1]), np.concatenate([weights, weights * labels])
        )

    def metrics(self) -> Json:
        weight, predicted, total, squares, entropy = self.sums.tolist()
        mean, loss = total / (weight or 1), self._settings.loss
        metrics = _means(predicted, total, weight)
        if loss == "poisson":
            metrics[f"constant_{loss_name(loss)}"] = ratio(entropy - total * math.log(mean or 1), weight)
        elif loss == "quantile":
            metrics[f"constant_{loss_name(loss)}"] = ratio(self._quantile_loss(), weight)
        spread = math.sqrt(max(squares / weight - mean * mean, 0)) if weight else None
        return metrics | {"constant_rmse": spread}

    def _quantile_loss(self) -> float:
        weights, totals = self.histogram.reshape(-1, 2)[self.histogram[::2] > 0].T
        if not len(weights):
            return 0.0
        labels, tau = totals / weights, self._settings.tau
        order = np.argsort(labels)
        errors = labels - labels[order[np.searchsorted(np.cumsum(weights[order]), tau * weights.sum())]]
        return float((weights * np.maximum(tau * errors, (tau - 1) * errors)).sum())


def _means(predicted: float, labelled: float, weight: float) -> Json:
    return {"mean_prediction": ratio(predicted, weight), "mean_label": ratio(labelled, weight)}
