"""Scores rows for the report and for the comparison with a constant, and tells when trees may have fitted noise."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from terafit.learner.data.dense import featureless
from terafit.learner.models.supervised.baseline import warning_on
from terafit.learner.models.supervised.metrics import Scored
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.trees.ground import Ground
from terafit.learner.models.trees.model import TreesModel
from terafit.learner.models.trees.table import Table
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.task import Json

_SAMPLED_ROWS = 200_000
"""Of each rank's rows."""
_TESTED_COLUMNS = 8
_GROUPS = 16
"""Of a column's bins, and of the classes, so that the cells of a contingency table are well filled."""


def curves(ground: Ground, model: TreesModel) -> Json:
    """From the held-out rows, or else from a sample of the others."""
    from terafit.learner.models.supervised.curves import report_curves

    table = ground.held_out or ground.table
    step = 1 if ground.held_out else _step(table)
    pieces = [partial(_scored, model, model.targets, table, step, page) for page in table.pages]
    rows = allreduce_scalars(ground.communicator, table.rows / step)[0]
    return report_curves(ground.communicator, model.targets, ground.label_stats, pieces, rows)


def held_out_warning(ground: Ground, model: TreesModel, table: Table) -> str | None:
    """A collective."""
    step = _step(table)
    pieces = (found for page in table.pages for found in _scored(model, ground.targets, table, step, page))
    return warning_on(ground.communicator, ground.targets, ground.label_stats, pieces, "on held-out rows")


def shows_signal(ground: Ground, model: TreesModel) -> bool:
    """A collective. Whether a G-test finds that the label depends on one of the most important columns."""
    table, columns = ground.table, np.argsort(-model.importances, kind="stable")[:_TESTED_COLUMNS]
    columns = ground.communicator.broadcast(columns)
    counts = np.zeros((len(columns), _GROUPS * _GROUPS))
    classes = len(ground.targets.classes.names) if ground.targets.classes else 0
    group_of_class = np.random.default_rng(0).permutation(classes) % _GROUPS
    for page in table.pages:
        some = slice(page.start, page.stop, _step(table))
        rows = ground.targets.encode(featureless(table.labels[some].copy(), table.weights[some].copy()))
        used = rows.weights > 0
        labels = rows.labels[used]
        kinds = (
            group_of_class[labels.clip(0).astype(int)] if classes else labels > ground.scales.label_stats.mean
        )
        for cells, column in zip(counts, columns, strict=True):
            bins = table.binned.columns[column, some][used].astype(np.int64)
            width = int(ground.binning.starts[column + 1] - ground.binning.starts[column])
            groups = bins % _GROUPS if ground.unordered[column] else bins * _GROUPS // width
            cells += np.bincount(groups * _GROUPS + kinds.astype(np.int64), minlength=len(cells))
        table.space.release()
    for seen in ground.communicator.allreduce(counts.ravel()).reshape(-1, _GROUPS, _GROUPS):
        by_bin, by_label, filled = seen.sum(1), seen.sum(0), seen > 0
        statistic = 2 * seen[filled] @ np.log(seen[filled] * seen.sum() / np.outer(by_bin, by_label)[filled])
        freedom = (np.count_nonzero(by_bin) - 1) * (np.count_nonzero(by_label) - 1)
        # Five standard deviations, and a margin for having chosen the columns on these same rows.
        if statistic > freedom + 5 * math.sqrt(2 * freedom) + 2 * math.log(ground.binning.width) + 10:
            return True
    return False


def _step(table: Table) -> int:
    return table.rows // _SAMPLED_ROWS + 1


def _scored(
    model: TreesModel, targets: Targets[Any], table: Table, step: int, page: slice
) -> Iterator[Scored]:
    some = slice(page.start, page.stop, step)
    rows = targets.encode(featureless(table.labels[some].copy(), table.weights[some].copy()))
    scores = model.score_bins(table.binned.columns[:, some].copy())
    table.space.release()
    yield Scored(rows, scores, table.numbers[some].astype(np.int64))
