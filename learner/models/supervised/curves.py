"""What the report plots of a finished fit, boiled down by the workers to a few kilobytes of JSON."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.supervised.metrics import LossMetrics, Scored
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered, thread_count
from terafit.learner.task import Json

_BINS = 1 << 16
_ROC_POINTS = 400
_CALIBRATION_GROUPS = 20
_ROWS_A_GROUP = 50
_MOST_POINTS = 4000
_MOST_CLASSES = 20


Piece = Callable[[], Iterable[Scored]]


def report_curves(
    communicator: Communicator,
    targets: Targets[Any],
    label_stats: LabelStats,
    pieces: Iterable[Piece],
    rows: float,
) -> Json:
    """A collective over about this many rows. A failure is returned as `error`, since the model is not yet saved."""
    found, failure = _Survey(targets, label_stats, rows), None
    try:
        parallel_ordered(pieces, thread_count.get(), found.take)
    except Exception as error:
        failure = repr(error)
    if failures := [text for text in allgather_json(communicator, failure) if text]:
        return {"error": failures[0]}
    found.meter.allreduce(communicator)
    communicator.allreduce(found.confusion)
    points = [point for rank in allgather_json(communicator, found.points) for point in rank]
    try:
        return found.plots(points)
    except Exception as error:
        return {"error": repr(error)}


class _Survey:
    def __init__(self, targets: Targets[Any], label_stats: LabelStats, rows: float) -> None:
        self._targets, self._chance = targets, _MOST_POINTS / max(rows, 1)
        self._shown = np.empty(0, np.int64)
        """The commonest classes, where there are many."""
        if self._targets.outputs > 1 and self._targets.classes:
            commonest = np.argsort(-self._targets.classes.totals(label_stats), kind="stable")
            self._shown = np.sort(commonest[:_MOST_CLASSES])
        self._places = np.full(self._targets.outputs, len(self._shown))
        self._places[self._shown] = np.arange(len(self._shown))
        self.meter = LossMetrics(self._targets, _BINS)
        self.confusion = np.zeros((len(self._shown) + 1,) * 2)
        self.points: list[list[float]] = []

    def take(self, piece: Piece, ordered: OrderedSection) -> None:
        for rows, scores, numbers in piece():
            counted = (rows.weights > 0) & ~np.isnan(rows.labels)
            addend = self.meter.measure(rows, scores, counted)
            ordered.begin()
            self.meter.add(*addend)
            if len(self._shown):
                pairs = rows.labels[counted], self._targets.likeliest(scores[counted])
                truth, guess = (self._places[side.astype(np.int64)] for side in pairs)
                np.add.at(self.confusion, (truth, guess), rows.weights[counted])
            elif not self._targets.classes:
                drawn = counted & (uniform_draws(numbers, self._targets.settings.seed + 1) < self._chance)
                pairs = self._targets.predictions(scores[drawn]), rows.labels[drawn]
                self.points += np.column_stack(pairs).tolist()

    def plots(self, points: list[list[float]]) -> Json:
        plots: Json = {"metrics": self.meter.metrics()}
        if not self._targets.classes:
            return plots | {"points": sorted(points)}
        if len(self._shown):
            names = [self._targets.classes.names[index] for index in self._shown]
            size = len(names) + (len(names) < self._targets.outputs)
            return plots | {"classes": names, "confusion": self.confusion[:size, :size].tolist()}
        scores, negative, positive = self.meter.by_score()
        groups = min(max(plots["metrics"]["rows"] // _ROWS_A_GROUP, 2), _CALIBRATION_GROUPS)
        guesses = (
            self._targets.predictions(scores[:, None])
            if self._targets.settings.loss == "logistic"
            else scores
        )
        return plots | {
            "roc": _roc(negative, positive),
            "calibration": _calibration(guesses, negative + positive, positive, groups),
        }


def _roc(negative: Floats, positive: Floats) -> list[list[float]]:
    """False and true positive rates, at even steps along the curve. Empty where a class is missing."""
    if not (negative.any() and positive.any()):
        return []
    rates = np.array([np.append(0, np.cumsum(side[::-1])) / side.sum() for side in (negative, positive)])
    after = np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, _ROC_POINTS)).clip(1, rates.shape[1] - 1)
    return [rate.tolist() for rate in rates[:, np.union1d(after - 1, after)]]


def _calibration(guesses: Floats, weights: Floats, positive: Floats, groups: int) -> list[list[float]]:
    """In groups of about equal weight by rising guess: the mean guess, and the share of positives."""
    group = ((np.cumsum(weights) - weights / 2) / weights.sum() * groups).astype(np.int64)
    totals, guessed, found = (np.bincount(group, part) for part in (weights, weights * guesses, positive))
    return [(part[totals > 0] / totals[totals > 0]).tolist() for part in (guessed, found)]
