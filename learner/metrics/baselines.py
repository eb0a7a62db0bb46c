"""The baselines of a supervised model: the metrics of the best constant, and the mean label and prediction."""

import math

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.losses.base import Loss, predict_classes
from terafit.learner.metrics.accumulator import Accumulator, PartialSums, ratio
from terafit.learner.metrics.targets import PredictionTarget
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.task import Json

_LABEL_BITS = 20
"""Labels are binned by this many leading bits of their float32, which resolves one part in 2,000."""


class ClassBaseline(Accumulator):
    """Accumulates a classifier's baselines from each class's total weight in the labels and in the predictions."""

    def __init__(self, loss: Loss, names: tuple[str, ...], binary: bool) -> None:
        self._loss, self._names, self._binary = loss, names, binary
        super().__init__(2 * len(names))

    def measure(self, rows: Rows, scores: Floats) -> PartialSums:
        known, count = ~np.isnan(rows.labels), len(self._names)
        labels, weights, scores = rows.labels[known].clip(0), rows.weights[known], scores[known]
        if self._loss.gives_probabilities:
            predicted = np.einsum("r,rc->c", weights, self._loss.probabilities(scores))
        else:
            predicted = np.bincount(predict_classes(scores).astype(np.int64), weights, count)
        return PartialSums(np.concatenate([np.bincount(labels.astype(np.int64), weights, count), predicted]))

    def metrics(self) -> Json:
        totals, predicted = self.sums.reshape(2, -1)
        weight = float(totals.sum())
        constant = {
            f"constant_{self._loss.metric}": ratio(self._loss.constant_loss(np.empty(0), totals), weight),
            "constant_accuracy": ratio(totals.max(), weight),
        }
        means = [_means(*pair, weight) for pair in zip(predicted, totals, strict=True)]
        if self._binary:
            return means[1] | constant
        return constant | {"classes": dict(zip(self._names, means, strict=True))}


class RegressionBaseline(Accumulator):
    """Accumulates a regressor's baselines: the best constant's metrics, and the mean label and prediction.

    It sums the weights, the predictions, the labels, their squares and the loss's `label_terms`. Unless the best
    constant is the mean, the histogram holds each label bin's weight and weighted sum of labels.
    """

    def __init__(self, loss: Loss) -> None:
        self._loss = loss
        super().__init__(5, 0 if loss.predicts_mean else 2 << _LABEL_BITS)

    def measure(self, rows: Rows, scores: Floats) -> PartialSums:
        loss, known = self._loss, ~np.isnan(rows.labels)
        labels, weights = rows.labels[known], rows.weights[known]
        label_terms = loss.label_terms(labels) if loss.predicts_mean else 0
        terms = 1, loss.predict(scores[known]), labels, labels**2, label_terms
        sums = np.array([(weights * term).sum() for term in terms])
        if loss.predicts_mean:
            return PartialSums(sums)
        bins: Indices = 2 * (labels.astype(np.float32).view(np.uint32) >> 32 - _LABEL_BITS).astype(np.int64)
        return PartialSums(sums, np.append(bins, bins + 1), np.append(weights, weights * labels))

    def metrics(self) -> Json:
        weight, predicted, total, squares, label_terms = self.sums.tolist()
        loss, mean = self._loss, total / (weight or 1)
        if loss.predicts_mean:
            constant = loss.loss_at_mean(label_terms, total, mean)
        else:
            weights, totals = self.histogram.reshape(-1, 2)[self.histogram[::2] > 0].T
            constant = loss.constant_loss(totals / weights, weights) if len(weights) else 0.0
        metrics = _means(predicted, total, weight) | {f"constant_{loss.metric}": ratio(constant, weight)}
        deviation = math.sqrt(max(squares / weight - mean * mean, 0)) if weight else None
        return metrics | {"constant_rmse": deviation}


def baseline_accumulator(target: PredictionTarget) -> ClassBaseline | RegressionBaseline:
    if target.classes:
        return ClassBaseline(target.loss, target.classes.names, target.outputs == 1)
    return RegressionBaseline(target.loss)


def _means(predicted: float, labelled: float, weight: float) -> Json:
    return {"mean_prediction": ratio(predicted, weight), "mean_label": ratio(labelled, weight)}
