"""Which centre each of a rank's rows belongs to, and the clusters' sums, kept up to date as the centres move."""

from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.cloud import Batch, Patch
from terafit.learner.dataset.points.points import Points
from terafit.learner.models.cluster.centres import Centres, aligned, flat
from terafit.learner.models.cluster.field import Field, RowState
from terafit.learner.models.cluster.nearest import (
    UP,
    Bounds,
    Labels,
    Moves,
    contest,
    contested,
    doubtful,
    transfer,
)
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.parallel import map_slices
from terafit.learner.runtime.simd import padded

_LEAST_WIDTH_FOR_ELKAN = 32
"""On fewer columns, reading a bound costs about as much as measuring the distance."""
_MOST_IN_DOUBT = 0.3
"""Of the distances. Beyond it, a matrix product of all is quicker than measuring those one by one."""


class Sums(NamedTuple):
    """By cluster, over all ranks."""

    vectors: Floats
    rows: Floats
    weights: Floats
    squares: Floats
    moved: int
    """The rows that changed cluster in the last pass."""


class Summing:
    """The sums of rows by their labels. Each thread has its own."""

    def __init__(self, field: Field, k: int) -> None:
        self._communicator, self._k, self._width = field.communicator, k, field.cloud.space.width
        lanes = max(min(field.cloud.threads, len(field.cloud.patches)), 1)
        self._lanes = np.zeros((lanes, k * (self._width + 3) + 1))
        self._views = [self._parts(lane) for lane in self._lanes]
        self._total = np.empty(self._lanes.shape[1])

    def move(self, points: Points, weights: Floats, old: Labels, new: Labels, lane: int) -> None:
        self._lanes[lane, -1] += transfer(flat(points), weights, old, new, *self._views[lane])

    def allreduce(self) -> Sums:
        """One AllReduce. The next call overwrites the result."""
        lanes, total = self._lanes, self._total
        if len(total) > 1 << 20:
            map_slices(len(total), lambda part: lanes[:, part].sum(axis=0, out=total[part]))
        else:
            lanes.sum(axis=0, out=total)
        lanes[:, -1] = 0
        vectors, totals = self._parts(self._communicator.allreduce(total))
        rows, weights, squares = totals.T.copy()
        return Sums(vectors, rows, np.where(rows > 0, weights, 0), squares, int(total[-1]))

    def _parts(self, numbers: Floats) -> tuple[Floats, Floats]:
        cells = self._k * self._width
        return numbers[:cells].reshape(self._k, -1), numbers[cells:-1].reshape(self._k, 3)


class Assignment:
    """Row state: a new one finds the same labels from the centres alone."""

    def __init__(self, field: Field, k: int) -> None:
        self._field, self._k, space = field, k, field.cloud.space
        elkan = (
            space.dense
            and space.width >= _LEAST_WIDTH_FOR_ELKAN
            and field.rows * padded(k) * 4 <= field.room
            and all(isinstance(patch.content, Batch) for patch in field.cloud.patches)
        )
        self._bounds_a_row = padded(k) if elkan else 1
        self._state = RowState(field.cloud)
        self._travelled = aligned(padded(k))
        self._summing = Summing(field, k)

    def start_again(self) -> None:
        self._summing, self._travelled[:] = Summing(self._field, self._k), 0

    def update(self, centres: Centres, steps: Floats | None) -> Sums:
        """`steps` says how far each centre has moved. It is None in the first pass of a start."""
        moves = None if steps is None else self._moves(steps)

        def work(patch: Patch, points: Points, weights: Floats, lane: int) -> None:
            state = self._state.get(patch)
            state = aligned(patch.rows * (self._bounds_a_row + 2)) if state is None else state
            bounds, rows = self._bounds(state), np.arange(patch.rows)
            old = bounds.labels.copy() if moves else np.full(patch.rows, -1, np.int32)
            if moves and self._bounds_a_row > 1:
                count, pairs = contested(moves, bounds, rows)
                if pairs < _MOST_IN_DOUBT * patch.rows * centres.padded:
                    contest(flat(points), rows[:count], centres.goals, moves, bounds)
                    rows = rows[:0]
                else:
                    rows = np.arange(patch.rows)
            elif moves:
                rows = rows[: doubtful(flat(points), centres.goals, moves, bounds, rows)]
            if len(rows):
                centres.relabel(points, rows, bounds, self._travelled)
            self._summing.move(points, weights, old, bounds.labels, lane)
            self._state.put(patch, state)

        self._field.map(work)
        return self._summing.allreduce()

    def labels(self, patch: Patch) -> Labels:
        state = self._state.get(patch)
        assert state is not None
        return self._bounds(state).labels

    def _bounds(self, state: Float32s) -> Bounds:
        rows = len(state) // (self._bounds_a_row + 2)
        return Bounds(
            state[-rows:].view(np.int32), state[-2 * rows : -rows], state[: -2 * rows].reshape(rows, -1)
        )

    def _moves(self, steps: Floats) -> Moves:
        travelled, order = self._travelled[: self._k], np.argsort(steps)
        np.copyto(travelled, (travelled + steps) * UP, "same_kind", steps > 0)
        others = np.full(self._k, steps[order[-1]])
        others[order[-1]] = steps[order[-2]] if self._k > 1 else 0
        return Moves(steps, others, self._travelled)
