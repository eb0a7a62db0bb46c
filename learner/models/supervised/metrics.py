"""How good predictions are."""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.losses import differentiate
from terafit.learner.metrics.accumulator import Accumulator, PartialSums, ratio
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.task import Json

BINS = 1 << 20
_REACH = 12.0
"""Scores are binned by their asinh, within ± this: `BINS` bins are 2.3e-5 wide near 0, and widen as scores grow."""
_LOSS_NAMES = {
    "logistic": "log_loss",
    "multinomial": "log_loss",
    "squared": "rmse",
    "hinge": "hinge_loss",
    "squared-hinge": "squared_hinge_loss",
    "quantile": "quantile_loss",
    "poisson": "half_poisson_deviance",
}


class Scored(NamedTuple):
    rows: Rows
    """Encoded. Those of weight 0 are passed over."""
    scores: Floats
    numbers: Indices
    """The rows' places in the whole input."""


def loss_name(loss: str) -> str:
    """The metric that ranks models as this loss does."""
    return _LOSS_NAMES[loss]


def _hinge_of_many(labels: Floats, weights: Floats, scores: Floats) -> float:
    """Crammer and Singer's, as in scikit-learn: the margin is the lead over the best other class."""
    own = np.arange(scores.shape[1]) == labels[:, None]
    margins = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    return float((weights * np.maximum(1 - margins, 0)).sum())


class _Sums(NamedTuple):
    rows: float
    weight: float
    loss: float
    correct: float
    squared_error: float


class LossMetrics(Accumulator):
    """For two classes, the histogram has the weight of the negative and of the positive rows by score."""

    def __init__(self, targets: Targets[Any], bins: int = BINS) -> None:
        super().__init__(len(_Sums._fields), 2 * bins if targets.settings.binary else 0)
        self._targets, self._bins = targets, bins

    def measure(self, rows: Rows, scores: Floats, counted: Mask | bool = True) -> PartialSums:
        """Of encoded rows."""
        known = ~np.isnan(rows.labels) & counted
        labels, weights, scores = rows.labels[known], rows.weights[known], scores[known]
        targets, settings = self._targets, self._targets.settings
        if settings.loss == "hinge" and not settings.binary:
            loss = _hinge_of_many(labels, weights, scores)
        else:
            loss = differentiate(targets.loss, labels, weights, scores).value
        correct = errors = 0.0
        bins = np.empty(0, np.int64)
        if settings.classifies:
            correct = weights[targets.likeliest(scores) == (labels > 0 if settings.binary else labels)].sum()
        else:
            errors = (weights * (targets.predictions(scores) - labels) ** 2).sum()
        if settings.binary:
            places = (np.arcsinh(scores[:, 0]) / _REACH + 1) * (self._bins / 2)
            bins = 2 * places.clip(0, self._bins - 1).astype(np.int64) + (labels > 0)
        sums = np.array(_Sums(len(labels), weights.sum(), loss, correct, errors))
        return PartialSums(sums, bins, weights[: len(bins)])

    @property
    def weight(self) -> float:
        return _Sums(*self.sums.tolist()).weight

    @property
    def loss(self) -> float:
        return ratio(_Sums(*self.sums.tolist()).loss, self.weight) or 0.0

    def metrics(self) -> Json:
        """Each is weighted by the rows' importance, and is None where the rows cannot tell it."""
        sums, settings = _Sums(*self.sums.tolist()), self._targets.settings
        metrics: Json = {"rows": int(sums.rows), loss_name(settings.loss): ratio(sums.loss, sums.weight)}
        if settings.binary:
            metrics["auc"] = self._auc()
        if settings.classifies:
            metrics["accuracy"] = ratio(sums.correct, sums.weight)
        else:
            metrics["rmse"] = math.sqrt(sums.squared_error / sums.weight) if sums.weight else None
        return metrics

    def by_score(self) -> tuple[Floats, Floats, Floats]:
        """Of the bins in use, in rising order: the middle score, the negative weight and the positive weight."""
        pairs = self.histogram.reshape(-1, 2)
        used = np.flatnonzero(pairs.any(axis=1))
        return np.sinh(((used + 0.5) * 2 / self._bins - 1) * _REACH), pairs[used, 0], pairs[used, 1]

    def _auc(self) -> float | None:
        negative, positive = self.histogram.reshape(-1, 2).T
        return ratio((positive * (np.cumsum(negative) - negative / 2)).sum(), negative.sum() * positive.sum())
