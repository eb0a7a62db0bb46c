"""A rank's rows for a kernel SVM. All stay in memory, since any of them may enter any working set."""

from typing import Any

import numpy as np

from terafit.learner.data.dense import featureless
from terafit.learner.dataset.holdout import held_out_mask
from terafit.learner.dataset.points.matrix import concatenate_points
from terafit.learner.dataset.points.point_set import Batch, PointSet
from terafit.learner.errors import ResourceError
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.svm.solvers.problem import Problem
from terafit.learner.runtime.arrays import Int64s
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars


class LocalRows:
    """The chunks of a point set, stacked in the input's order. `columns` has their labels, weights and offsets."""

    def __init__(self, point_set: PointSet) -> None:
        chunks = point_set.chunks
        if not all(chunk.resident for chunk in chunks):
            raise ResourceError(
                f"a kernel SVM keeps its rows in memory, and a worker's {sum(c.rows for c in chunks):,} "
                "do not fit in a third of it: use more workers, or give each more memory"
            )
        empty = Batch(point_set.space.no_points(), *np.empty((3, 0)))
        points, *columns = zip(*(batch for _, batch in point_set), empty, strict=True)
        labels, weights, offsets = map(np.concatenate, columns)
        self.point_set, self.points = point_set, concatenate_points(points)
        self.columns = featureless(labels, weights)._replace(offsets=offsets)
        self.row_ids = np.concatenate([np.empty(0, np.int64), *(chunk.row_ids for chunk in chunks)])

    def default_cost(self, communicator: Communicator) -> float:
        """A collective that returns the default C: 1 over the mean row weight, to cancel the weights' scale."""
        weights = self.columns.weights
        rows, weight = allreduce_scalars(communicator, int(np.count_nonzero(weights)), weights.sum())
        return float(f"{rows / weight:.3g}") if weight else 1.0  # Rounded, to be the same on any workers.


class TrainingSet:
    """The local rows as one fit sees them: each row's class index and weight, and whether it is held out."""

    def __init__(self, communicator: Communicator, local: LocalRows, targets: Targets[Any]) -> None:
        assert targets.classes
        self.communicator, self.local, self.targets = communicator, local, targets
        encoded, settings = targets.encode(local.columns), targets.settings
        self.classes, self.weights = np.nan_to_num(encoded.labels).clip(0).astype(np.int64), encoded.weights
        self._offsets = encoded.offsets * settings.binary  # With more classes, all scores would move alike.
        masks = (held_out_mask(chunk, settings.holdout, settings.seed) for chunk in local.point_set.chunks)
        self.held_out = np.concatenate([np.empty(0, bool), *masks])
        used = np.flatnonzero(~self.held_out & (self.weights > 0))
        self.class_rows = [used[self.classes[used] == index] for index in range(len(targets.classes.labels))]
        """The indices of each class's training rows on this rank."""
        self.class_totals = communicator.allreduce(np.array([self.weights[r].sum() for r in self.class_rows]))
        """The weight of each class's training rows on all ranks."""

    def count_classes(self) -> Int64s:
        """A collective that returns the number of each class's training rows on all ranks."""
        return self.communicator.allreduce(np.array([len(rows) for rows in self.class_rows]))

    def problem(self, negative: int, positive: int, cost: float) -> Problem:
        """Returns the problem of separating two classes, with `cost` for C."""
        rows = np.sort(np.concatenate([self.class_rows[negative], self.class_rows[positive]]))
        labels = np.where(self.classes[rows] == positive, 1.0, -1.0)
        targets, bounds = labels - self._offsets[rows], cost * self.weights[rows] * labels
        return Problem(self.communicator, rows, self.local.row_ids[rows], targets, bounds)
