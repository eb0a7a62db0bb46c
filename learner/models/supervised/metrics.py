"""The metrics of a supervised model: its mean loss, and its accuracy and AUC or its RMSE."""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.losses.base import predict_classes
from terafit.learner.losses.hinge import multiclass_hinge_loss
from terafit.learner.losses.kernels import differentiate
from terafit.learner.metrics.accumulator import Accumulator, PartialSums, ratio
from terafit.learner.metrics.targets import PredictionTarget
from terafit.learner.metrics.targets import Scored as Scored
from terafit.learner.runtime.arrays import Floats, Mask
from terafit.learner.task import Json

BINS = 1 << 20
"""The default size of the histogram of scores from which AUC is computed. Scores in one bin count as tied."""
_MAX_ASINH = 12.0
"""Scores are binned by their asinh, up to ± this. `BINS` bins are 2.3e-5 wide near 0, and widen as scores grow."""


class _Sums(NamedTuple):
    rows: float
    weight: float
    loss: float
    correct: float
    squared_error: float


class LossMetrics(Accumulator):
    """Accumulates weighted metrics. For two classes, the histogram holds each class's weight by score."""

    def __init__(self, target: PredictionTarget, bins: int = BINS) -> None:
        self._loss, self._bins = target.loss, bins
        self._binary = target.loss.binary and target.outputs == 1
        super().__init__(len(_Sums._fields), 2 * bins * self._binary)

    def measure(self, rows: Rows, scores: Floats, counted: Mask | bool = True) -> PartialSums:
        """Returns the partial sums of the counted rows that have a label. Their labels must be encoded."""
        loss, known = self._loss, ~np.isnan(rows.labels) & counted
        labels, weights, scores = rows.labels[known], rows.weights[known], scores[known]
        if loss.binary and not self._binary:  # A kernel SVM fits one binary machine for each of many classes.
            total = multiclass_hinge_loss(labels, weights, scores)
        else:
            total = differentiate(loss, labels, weights, scores).value
        correct = errors = 0.0
        bins = np.empty(0, np.int64)
        if loss.classifies:
            correct = weights[predict_classes(scores) == (labels > 0 if self._binary else labels)].sum()
        else:
            errors = (weights * (loss.predict(scores) - labels) ** 2).sum()
        if self._binary:
            positions = (np.arcsinh(scores[:, 0]) / _MAX_ASINH + 1) * (self._bins / 2)
            bins = 2 * positions.clip(0, self._bins - 1).astype(np.int64) + (labels > 0)
        sums = np.array(_Sums(len(labels), weights.sum(), total, correct, errors))
        return PartialSums(sums, bins, weights[: len(bins)])

    @property
    def weight(self) -> float:
        return _Sums(*self.sums.tolist()).weight

    @property
    def loss(self) -> float:
        """The mean loss as solvers measure it, or 0 without rows."""
        return ratio(_Sums(*self.sums.tolist()).loss, self.weight) or 0.0

    def metrics(self) -> Json:
        sums = _Sums(*self.sums.tolist())
        metrics: Json = {"rows": int(sums.rows), self._loss.metric: ratio(sums.loss, sums.weight)}
        if self._binary:
            negative, positive = self.histogram.reshape(-1, 2).T
            ordered_pairs = (positive * (np.cumsum(negative) - negative / 2)).sum()
            metrics["auc"] = ratio(ordered_pairs, negative.sum() * positive.sum())
        if self._loss.classifies:
            metrics["accuracy"] = ratio(sums.correct, sums.weight)
        else:
            metrics["rmse"] = math.sqrt(sums.squared_error / sums.weight) if sums.weight else None
        return metrics

    def score_histogram(self) -> tuple[Floats, Floats, Floats]:
        """Returns the middle score, the negative weight and the positive weight of each used bin, in rising order."""
        pairs = self.histogram.reshape(-1, 2)
        used = np.flatnonzero(pairs.any(axis=1))
        return np.sinh(((used + 0.5) * 2 / self._bins - 1) * _MAX_ASINH), pairs[used, 0], pairs[used, 1]
