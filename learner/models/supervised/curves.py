"""The data behind a report's plots: the ROC and calibration curves, the confusion matrix, or sampled predictions.

The workers reduce them to a few kilobytes of JSON. The constants below set the resolution of each plot.
"""

from collections.abc import Callable, Iterable

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.losses.base import predict_classes
from terafit.learner.metrics.targets import PredictionTarget, Scored
from terafit.learner.models.supervised.metrics import LossMetrics
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered, thread_count
from terafit.learner.task import Json

_SCORE_BINS = 1 << 16
_ROC_POINTS = 400
_MAX_CALIBRATION_GROUPS, _MIN_ROWS_PER_GROUP = 20, 50
_MAX_POINTS = 4000
_MAX_CLASSES = 20

ScoreRows = Callable[[], Iterable[Scored]]
"""A function that scores some of a rank's rows. Any thread may call it."""


def report_curves(
    communicator: Communicator,
    target: PredictionTarget,
    label_stats: LabelStats,
    scorers: Iterable[ScoreRows],
    rows: float,
) -> Json:
    """Returns the data of the report's plots, from about `rows` scored rows. All ranks must call it together.

    A failure is returned under "error" instead of being raised, because the model has not yet been saved.
    """
    curves, failure = _Curves(target, label_stats, rows), None
    try:
        parallel_ordered(scorers, thread_count.get(), curves.add)
    except Exception as error:
        failure = repr(error)
    if failures := [text for text in allgather_json(communicator, failure) if text]:
        return {"error": failures[0]}
    curves.metrics.allreduce(communicator)
    communicator.allreduce(curves.confusion)
    curves.points = [point for rank in allgather_json(communicator, curves.points) for point in rank]
    try:
        return curves.to_json()
    except Exception as error:
        return {"error": repr(error)}


class _Curves:
    """Accumulates what the plots need. The confusion matrix has the commonest classes, and then all others as one."""

    def __init__(self, target: PredictionTarget, label_stats: LabelStats, rows: float) -> None:
        self._target, self._sample_rate = target, _MAX_POINTS / max(rows, 1)
        self._shown = np.empty(0, np.int64)
        if target.outputs > 1 and target.classes:
            commonest = np.argsort(-target.classes.totals(label_stats), kind="stable")
            self._shown = np.sort(commonest[:_MAX_CLASSES])
        self._matrix_index = np.full(target.outputs, len(self._shown))
        self._matrix_index[self._shown] = np.arange(len(self._shown))
        self.metrics = LossMetrics(target, _SCORE_BINS)
        self.confusion = np.zeros((len(self._shown) + 1,) * 2)
        self.points: list[list[float]] = []

    def add(self, score_rows: ScoreRows, ordered: OrderedSection) -> None:
        for rows, scores, row_ids in score_rows():
            counted = (rows.weights > 0) & ~np.isnan(rows.labels)
            sums = self.metrics.measure(rows, scores, counted)
            ordered.begin()
            self.metrics.add(*sums)
            if len(self._shown):
                pairs = rows.labels[counted], predict_classes(scores[counted])
                true, predicted = (self._matrix_index[side.astype(np.int64)] for side in pairs)
                np.add.at(self.confusion, (true, predicted), rows.weights[counted])
            elif not self._target.classes:
                drawn = counted & (uniform_draws(row_ids, self._target.seed + 1) < self._sample_rate)
                pairs = self._target.loss.predict(scores[drawn]), rows.labels[drawn]
                self.points += np.column_stack(pairs).tolist()

    def to_json(self) -> Json:
        target, metrics = self._target, self.metrics.metrics()
        if not target.classes:
            return {"metrics": metrics, "points": sorted(self.points)}
        if len(self._shown):
            names = [target.classes.names[index] for index in self._shown]
            size = len(names) + (len(names) < target.outputs)
            return {"metrics": metrics, "classes": names, "confusion": self.confusion[:size, :size].tolist()}
        scores, negative, positive = self.metrics.score_histogram()
        groups = min(max(metrics["rows"] // _MIN_ROWS_PER_GROUP, 2), _MAX_CALIBRATION_GROUPS)
        predictions = target.loss.predict(scores[:, None]) if target.loss.gives_probabilities else scores
        calibration = _calibration(predictions, negative + positive, positive, groups)
        return {"metrics": metrics, "roc": _roc(negative, positive), "calibration": calibration}


def _roc(negative: Floats, positive: Floats) -> list[list[float]]:
    """Returns false and true positive rates at even steps along the curve, or nothing if a class is missing."""
    if not (negative.any() and positive.any()):
        return []
    rates = np.array([np.append(0, np.cumsum(side[::-1])) / side.sum() for side in (negative, positive)])
    after = np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, _ROC_POINTS)).clip(1, rates.shape[1] - 1)
    return [rate.tolist() for rate in rates[:, np.union1d(after - 1, after)]]


def _calibration(predictions: Floats, weights: Floats, positive: Floats, groups: int) -> list[list[float]]:
    """Returns the mean prediction and the share of positives, for consecutive groups of about equal weight."""
    group = ((np.cumsum(weights) - weights / 2) / weights.sum() * groups).astype(np.int64)
    totals, *sums = (np.bincount(group, part) for part in (weights, weights * predictions, positive))
    return [(part[totals > 0] / totals[totals > 0]).tolist() for part in sums]
