"""A rank's rows, all in memory, since any of them may be wanted in any step."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.points.cloud import Batch, Cloud
from terafit.learner.dataset.points.points import Points, joined
from terafit.learner.errors import ResourceError
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.models.svm.problem import Problem
from terafit.learner.runtime.arrays import Indices, Mask
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator


@dataclass(frozen=True)
class Table:
    """In the order of the input."""

    cloud: Cloud
    points: Points
    header: Rows
    """Without features."""
    numbers: Indices

    @classmethod
    def of(cls, cloud: Cloud) -> Self:
        batches = [patch.content for patch in cloud.patches if isinstance(patch.content, Batch)]
        if len(batches) < len(cloud.patches):
            raise ResourceError(
                f"a kernel SVM keeps its rows in memory, and a worker's {sum(p.rows for p in cloud.patches):,} "
                "do not fit in a third of it: use more workers, or give each more memory"
            )
        batches.append(Batch(cloud.space.nothing(), *np.empty((3, 0))))
        labels, weights, offsets = (np.concatenate([batch[i] for batch in batches]) for i in (1, 2, 3))
        header = Rows(labels, weights, offsets, *(np.empty(0, kind) for kind in ("i8", "u4", "f8", "u2")))
        numbers = np.concatenate([np.empty(0, np.int64), *(patch.places for patch in cloud.patches)])
        return cls(cloud, joined([batch.points for batch in batches]), header, numbers)

    def usual_cost(self, communicator: Communicator) -> float:
        """A collective. 1 over the mean row weight, so that the unit of the weights does not matter."""
        weights = self.header.weights
        rows, weight = allreduce_scalars(communicator, int(np.count_nonzero(weights)), weights.sum())
        return float(f"{rows / weight:.3g}") if weight else 1.0  # Rounded, to be the same on any workers.

    def held_out(self, holdout: float, seed: int) -> Mask:
        return np.concatenate(
            [np.empty(0, bool), *(patch.drawn_out(holdout, seed) for patch in self.cloud.patches)]
        )


class Examples:
    """The rows that one fit learns from."""

    def __init__(self, communicator: Communicator, table: Table, targets: Targets[Any]) -> None:
        assert targets.classes
        self.communicator, self.table = communicator, table
        encoded = targets.encode(table.header)
        self.row_weights, self.class_weights = encoded.weights, targets.class_weights or (1.0,)
        self._offsets = (
            encoded.offsets * targets.settings.binary
        )  # Many classes' scores would all move alike.
        self.held_out = table.held_out(targets.settings.holdout, targets.settings.seed)
        self.classes = np.nan_to_num(encoded.labels).clip(0).astype(np.int64)
        used = np.flatnonzero(~self.held_out & (encoded.weights > 0))
        count = len(targets.classes.labels)
        self.members = [used[self.classes[used] == index] for index in range(count)]
        self.weights = communicator.allreduce(
            np.array([encoded.weights[rows].sum() for rows in self.members])
        )
        """Of each class, over all ranks."""

    def problem(self, negative: int, positive: int, cost: float) -> Problem:
        rows = np.sort(np.concatenate([self.members[negative], self.members[positive]]))
        labels = np.where(self.classes[rows] == positive, 1.0, -1.0)
        targets = labels - self._offsets[rows]
        bounds = cost * self.row_weights[rows] * labels
        return Problem(self.communicator, rows, self.table.numbers[rows], targets, bounds)
