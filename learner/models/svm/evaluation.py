"""Scoring a fitted kernel SVM on the rows in memory, for its held-out metrics and for the report's curves."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.dataset.points.blas import serial_blas
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.sparse import take_rows
from terafit.learner.models.supervised.curves import report_curves
from terafit.learner.models.supervised.metrics import LossMetrics, Scored
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.svm.dataset import TrainingSet
from terafit.learner.models.svm.model import KernelModel
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Json

_BATCH_ROWS = 4096
_CHECKED_ROWS, _PLOTTED_ROWS = 4096, 20_000
"""The training rows that are sampled for a warning, and for the report. Scoring them all could outlast the fit."""


class BatchScores(NamedTuple):
    """The scores of some of a rank's rows, with their indices."""

    rows: Indices
    scores: Floats

    def with_labels(self, data: TrainingSet, targets: Targets[Any]) -> Scored:
        encoded = targets.encode(take_rows(data.local.columns, self.rows))
        return Scored(encoded, self.scores, data.local.row_ids[self.rows])


def held_out_metrics(model: KernelModel, data: TrainingSet, threads: int) -> tuple[Json, list[BatchScores]]:
    """A collective that returns the metrics on the held-out rows, and this rank's scores of them."""
    metrics = LossMetrics(model.targets)
    batches = [_score(model, data, rows, threads) for rows in _batches(np.flatnonzero(data.held_out))]
    for batch in batches:
        metrics.add(*metrics.measure(*batch.with_labels(data, model.targets)[:2]))
    return metrics.allreduce(data.communicator).metrics(), batches


def score_sample(model: KernelModel, data: TrainingSet, threads: int) -> BatchScores:
    """Scores this rank's part of a sample of the training rows."""
    rows = np.sort(np.concatenate(data.class_rows))
    draws = uniform_draws(data.local.row_ids[rows], model.settings.seed + 2)
    return _score(model, data, rows[draws < _CHECKED_ROWS / model.summary["rows"]], threads)


def curves(model: KernelModel, data: TrainingSet, label_stats: LabelStats) -> Json:
    """A collective that returns the report's curves, from the held-out rows or else from a sample of all."""

    def score(rows: Indices) -> Iterator[Scored]:
        yield _score(model, data, rows, 1).with_labels(data, model.targets)

    sample = uniform_draws(data.local.row_ids, model.settings.seed + 2) < _PLOTTED_ROWS / label_stats.rows
    rows = np.flatnonzero(data.held_out if (held_out := "validation" in model.summary) else sample)
    count = allreduce_scalars(data.communicator, len(rows))[0]
    batches = [partial(score, batch) for batch in _batches(rows)]
    with serial_blas():
        found = report_curves(data.communicator, model.targets, label_stats, batches, count)
    return {"held_out": held_out} | found


def _batches(rows: Indices) -> list[Indices]:
    return np.array_split(rows, len(rows) // _BATCH_ROWS + 1)


def _score(model: KernelModel, data: TrainingSet, rows: Indices, threads: int) -> BatchScores:
    offsets = data.local.columns.offsets[rows, None]
    return BatchScores(rows, model.score_points(data.local.points[rows], threads) + offsets)
