"""How good predictions are. Everything is kept as sums, so that splits and workers merge exactly."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Floats, Positions, Rows
from terafit.learner.linear.losses import differentiate
from terafit.learner.linear.targets import Targets
from terafit.learner.task import Json

BINS = 1 << 20
_REACH = 12.0
"""Scores are binned by their asinh, within ± this: `BINS` bins are 2.3e-5 wide near 0, and widen as scores grow."""
_LOSS_NAMES = {
    "logistic": "log_loss",
    "multinomial": "log_loss",
    "hinge": "hinge_loss",
    "squared-hinge": "squared_hinge_loss",
    "quantile": "quantile_loss",
    "poisson": "half_poisson_deviance",
}


class _Sums(NamedTuple):
    rows: float
    weight: float
    loss: float
    correct: float
    squared_error: float


class Meter:
    def __init__(self, targets: Targets, bins: int = BINS) -> None:
        self._targets, self._bins = targets, bins
        self._sums = np.zeros(len(_Sums._fields))
        self._histogram = np.zeros(2 * bins if targets.settings.binary else 0)
        """The weight of the negative and of the positive rows in each bin."""

    def measure(
        self, rows: Rows, scores: Floats, counted: NDArray[np.bool_] | bool = True
    ) -> tuple[Floats, Positions, Floats]:
        """What `add` takes, from encoded rows. Any thread may call this."""
        known = ~np.isnan(rows.labels) & counted
        labels, weights, scores = rows.labels[known], rows.weights[known], scores[known]
        targets, settings = self._targets, self._targets.settings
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
        return np.array(_Sums(len(labels), weights.sum(), loss, correct, errors)), bins, weights[: len(bins)]

    def add(self, sums: Floats, bins: Positions, weights: Floats) -> None:
        self._sums += sums
        np.add.at(self._histogram, bins, weights)

    def packed(self) -> tuple[Floats, Positions, Floats]:
        """All that was added, in little memory and as `add` takes it."""
        bins = np.flatnonzero(self._histogram)
        return self._sums, bins, self._histogram[bins]

    def over_all_ranks(self, communicator: Communicator) -> "Meter":
        communicator.allreduce(self._sums)
        communicator.allreduce(self._histogram)
        return self

    @property
    def loss(self) -> float:
        sums = _Sums(*self._sums.tolist())
        return sums.loss / sums.weight if sums.weight else 0.0

    def metrics(self) -> Json:
        """Each is weighted by the rows' importance."""
        sums, settings = _Sums(*self._sums.tolist()), self._targets.settings
        metrics: Json = {"rows": int(sums.rows)}
        if not sums.weight:
            return metrics
        if settings.loss in _LOSS_NAMES:
            metrics[_LOSS_NAMES[settings.loss]] = self.loss
        if settings.binary:
            metrics["auc"] = self._auc()
        if settings.classifies:
            metrics["accuracy"] = sums.correct / sums.weight
        else:
            metrics["rmse"] = math.sqrt(sums.squared_error / sums.weight)
        return metrics

    def _auc(self) -> float | None:
        negative, positive = self._histogram.reshape(-1, 2).T
        pairs = negative.sum() * positive.sum()
        return float((positive * (np.cumsum(negative) - negative / 2)).sum() / pairs) if pairs else None
