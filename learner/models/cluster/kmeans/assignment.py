"""The assignment step of k-means: each row's label and the clusters' sums, updated as the centres move."""

from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.points.matrix import FlatPoints, Points
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.kmeans.bounds import (
    ROUND_UP,
    Bounds,
    Shifts,
    elkan_assign,
    elkan_filter,
    hamerly_filter,
)
from terafit.learner.models.cluster.kmeans.centres import Centres
from terafit.learner.runtime.arrays import Float32s, Floats, Int32s
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.parallel import map_slices
from terafit.learner.runtime.simd import aligned_zeros, padded

_MIN_WIDTH_FOR_ELKAN = 32
"""On fewer columns, reading a bound costs about as much as computing the distance."""
_MAX_CANDIDATE_SHARE = 0.3
"""If Elkan's bounds leave more of the distances, a matrix product of all is faster than computing those singly."""


class ClusterSums(NamedTuple):
    """Each cluster's weighted sum of points, row count, weight and weighted sum of squared norms, over all ranks."""

    vectors: Floats
    rows: Floats
    weights: Floats
    squares: Floats
    moved: int
    """The number of rows that changed cluster in the last pass."""


class SumAccumulator:
    """Keeps `ClusterSums` up to date as rows change cluster. Each thread has its own copy."""

    def __init__(self, data: WeightedPoints, k: int) -> None:
        self._communicator, self._k, self._width = data.communicator, k, data.space.width
        self._local = np.zeros((max(min(data.threads, len(data.chunks)), 1), k * (self._width + 3) + 1))
        self._views = [self._split(sums) for sums in self._local]
        self._total = np.empty(self._local.shape[1])

    def move(self, points: Points, weights: Floats, old: Int32s, new: Int32s, thread: int) -> None:
        """Moves rows from their `old` clusters, where -1 stands for none, to their `new` ones."""
        self._local[thread, -1] += _move_rows(points.flat(), weights, old, new, *self._views[thread])

    def allreduce(self) -> ClusterSums:
        """Sums over threads and ranks, with one AllReduce. The next call overwrites the result."""
        local, total = self._local, self._total
        if len(total) > 1 << 20:
            map_slices(len(total), lambda part: local[:, part].sum(axis=0, out=total[part]))
        else:
            local.sum(axis=0, out=total)
        local[:, -1] = 0
        vectors, totals = self._split(self._communicator.allreduce(total))
        rows, weights, squares = totals.T.copy()
        return ClusterSums(vectors, rows, np.where(rows > 0, weights, 0), squares, int(total[-1]))

    def _split(self, sums: Floats) -> tuple[Floats, Floats]:
        cells = self._k * self._width
        return sums[:cells].reshape(self._k, -1), sums[cells:-1].reshape(self._k, 3)


class Assignment:
    """Keeps each local row's cluster label and distance bounds. Checkpoints omit them, as the centres restore them."""

    def __init__(self, data: WeightedPoints, k: int) -> None:
        self._data, self._k = data.with_private_state(), k
        self._chunks = {chunk.first_row: chunk for chunk in self._data.chunks}
        elkan = (
            data.space.dense
            and data.space.width >= _MIN_WIDTH_FOR_ELKAN
            and data.local_rows * padded(k) * 4 <= data.spare_bytes
            and all(chunk.resident for chunk in data.chunks)
        )
        self._lower_bounds = padded(k) if elkan else 1
        self._drift, self._sums = aligned_zeros(padded(k)), SumAccumulator(data, k)

    def start(self, centres: Centres) -> ClusterSums:
        """A collective that forgets all labels and bounds, and assigns every row."""
        self._sums, self._drift[:] = SumAccumulator(self._data, self._k), 0
        return self._assign(centres, None)

    def update(self, centres: Centres, steps: Floats) -> ClusterSums:
        """A collective that assigns the rows again, after each centre has moved by the distance in `steps`."""
        drift, order = self._drift[: self._k], np.argsort(steps)
        np.copyto(drift, (drift + steps) * ROUND_UP, "same_kind", steps > 0)
        max_other = np.full(self._k, steps[order[-1]])
        max_other[order[-1]] = steps[order[-2]] if self._k > 1 else 0
        return self._assign(centres, Shifts(steps, max_other, self._drift))

    def labels(self, chunk: Chunk) -> Int32s:
        """Returns the labels of a chunk, which may be of any point set that has the same rows."""
        return self._bounds(self._data.store.state(self._chunks[chunk.first_row])).labels

    def _assign(self, centres: Centres, shifts: Shifts | None) -> ClusterSums:
        store, floats_per_row = self._data.store, self._lower_bounds + 2

        def assign(chunk: Chunk, points: Points, weights: Floats, thread: int) -> None:
            state = store.state(chunk) if chunk.has_state else aligned_zeros(chunk.rows * floats_per_row)
            bounds, rows = self._bounds(state), np.arange(chunk.rows)
            old = bounds.labels.copy() if shifts else np.full(chunk.rows, -1, np.int32)
            if shifts and self._lower_bounds > 1:
                count, distances = elkan_filter(shifts, bounds, rows)
                if distances < _MAX_CANDIDATE_SHARE * chunk.rows * centres.padded_k:
                    elkan_assign(points.flat(), rows[:count], centres.arrays, shifts, bounds)
                    rows = rows[:0]
                else:
                    rows = np.arange(chunk.rows)
            elif shifts:
                rows = rows[: hamerly_filter(points.flat(), centres.arrays, shifts, bounds, rows)]
            if len(rows):
                centres.assign(points, rows, bounds, self._drift)
            self._sums.move(points, weights, old, bounds.labels, thread)
            store.set_state(chunk, state)

        self._data.map_weighted(assign)
        return self._sums.allreduce()

    def _bounds(self, state: Float32s) -> Bounds:
        rows = len(state) // (self._lower_bounds + 2)
        lower, upper, labels = state[: -2 * rows], state[-2 * rows : -rows], state[-rows:]
        return Bounds(labels.view(np.int32), upper, lower.reshape(rows, -1))


@kernel
def _move_rows(
    points: FlatPoints, weights: Floats, old: Int32s, new: Int32s, sums: Floats, totals: Floats
) -> int:
    """Returns how many rows moved. A row of `totals` has a cluster's rows, weight and weighted squared norms."""
    (starts, columns, values), moved = points.csr, 0
    for row in range(len(new)):
        if old[row] != new[row] and weights[row] > 0:
            moved += 1
            for label, sign in ((old[row], -1.0), (new[row], 1.0)):
                if label < 0:
                    continue
                weight, vector = sign * weights[row], sums[U64(label)]
                totals[U64(label), 0] += sign
                totals[U64(label), 1] += weight
                totals[U64(label), 2] += weight * points.norms[row]
                if len(starts):
                    for i in range(U64(starts[row]), U64(starts[row + 1])):
                        vector[columns[i]] += weight * values[i]
                else:
                    point = values[row * points.width : (row + 1) * points.width]
                    for column in range(len(point)):
                        vector[column] += weight * point[column]
    return moved
