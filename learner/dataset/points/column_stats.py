"""Weighted statistics of each column over the training rows of all ranks, from which a feature space is chosen.

In the functions below, `column_of` has the column of each index in the shard's vocabulary, or -1 if it has none.
"""

from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.points.input_rows import InputRows, matrix_features
from terafit.learner.dataset.points.matrix import as_float_matrix
from terafit.learner.dataset.sparse import Csr
from terafit.learner.dataset.store import Chunk
from terafit.learner.runtime.arrays import Array, Floats, Int32s, Mask, Slots
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.runtime.compiled import U64, inline, kernel
from terafit.learner.runtime.parallel import parallel_for

CHUNK_ROWS, CHUNK_VALUES = 1 << 14, 1 << 20
"""The rough size of a chunk of points. Larger ones spend less time in Python, and smaller ones balance threads."""


class ColumnStats(NamedTuple):
    """Per-column statistics, sorted by slot."""

    slots: Slots
    rows: float
    """The number of rows that have weight."""
    density: Floats
    """The weighted share of the rows that have an entry in the column."""
    mean: Floats
    variance: Floats
    indicator: Mask
    """Whether every entry in the column is 1."""


class Deviations(NamedTuple):
    """Each column's mean absolute deviation from its mean, and its largest value less its smallest."""

    mean_absolute: Floats
    value_range: Floats


def column_stats(communicator: Communicator, data: InputRows, column_of: Int32s, slots: Slots) -> ColumnStats:
    """A collective that returns each column's density, mean and variance, and whether it is an indicator.

    It takes moments about zero, and in a second pass about the means if cancellation spoilt a variance.
    """
    origins, known = np.zeros(len(slots)), column_of >= 0
    while True:
        totals, local = _moments(data, np.where(known, origins[column_of], 0))
        moments = np.zeros((len(slots), 4))
        moments[column_of[known]] = local[known]
        weight, rows = allreduce_scalars(communicator, *totals)
        density, first, second, non_ones = communicator.allreduce(moments).T / (weight or 1)
        zeros = _zero_share(density)
        first, second = first - zeros * origins, second + zeros * origins**2
        mean, variance = origins + first, np.maximum(second - first**2, 0)
        if origins.any() or not ((variance < 1e-6 * mean**2) & (non_ones > 0)).any():
            variance = np.where(variance > 1e-28 * mean**2, variance, 0)  # Any less is float64's rounding.
            return ColumnStats(slots, rows, density, mean, variance, non_ones == 0)
        origins = mean


def deviations(
    communicator: Communicator, data: InputRows, column_of: Int32s, stats: ColumnStats
) -> Deviations:
    """A collective that returns each column's mean absolute deviation and range, in one more pass over the rows."""
    known, threads = column_of >= 0, _threads(data, len(column_of))
    means, columns = np.where(known, stats.mean[column_of], 0), column_of[known]
    local, weights = np.zeros((threads, len(means), 3)), np.zeros(threads)

    def add(item: tuple[Chunk, Array | None], thread: int) -> None:
        chunk, matrix = item
        for rows in data.shard.read(chunk):
            weights[thread] += rows.weights.sum()
            features = data.features(chunk, rows) if matrix is None else matrix_features(matrix)
            _add_deviations(features, rows.weights, means, local[thread])

    parallel_for(list(data.training_chunks()), threads, add)
    sums, largest = np.zeros(len(stats.mean)), np.zeros((len(stats.mean), 2))
    sums[columns], largest[columns] = local[:, known, 0].sum(0), local[:, known, 1:].max(0)
    sums, zeros = communicator.allreduce(sums), _zero_share(stats.density)
    largest = np.maximum(communicator.allreduce(largest, "max"), np.outer((zeros > 0) * stats.mean, [-1, 1]))
    weight = allreduce_scalars(communicator, weights.sum())[0] or 1
    return Deviations(sums / weight + zeros * np.abs(stats.mean), largest.sum(axis=1))


def matrix_moments(matrix: Array, weights: Floats, origins: Floats, threads: int) -> Floats:
    """Returns the four sums of `_add_moments` for a dense matrix, shape (columns, 4)."""
    moments = np.zeros((threads, 4, len(origins)))

    def add(rows: slice, thread: int) -> None:
        _add_matrix_moments(as_float_matrix(matrix[rows]), weights[rows], origins, moments[thread])

    parallel_for(chunk_slices(*matrix.shape), threads, add)
    return np.array(moments.sum(axis=0).T)


def chunk_slices(rows: int, width: int) -> list[slice]:
    """Divides the rows of a dense matrix into chunks."""
    step = max(min(CHUNK_ROWS, CHUNK_VALUES // width), 1)
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def _zero_share(density: Floats) -> Floats:
    return np.where(density < 1 - 1e-12, 1 - density, 0)  # Rounding must not put zeros in a full column.


def _threads(data: InputRows, width: int) -> int:
    """Returns how many threads can each have their own sums, of 32 bytes a column, in an eighth of the memory."""
    return max(1, min(data.shard.threads, data.shard.context.memory // (256 * width)))


def _moments(data: InputRows, origins: Floats) -> tuple[Floats, Floats]:
    """Returns two totals of this rank's training rows, and the sums of `_add_moments` for each vocabulary index.

    The totals are the rows' weight, and the number of rows whose weight is not 0.
    """
    shard, threads = data.shard, _threads(data, len(origins))
    moments, totals = np.zeros((threads, len(origins), 4)), np.zeros((threads, 2))

    def add(chunk: Chunk, thread: int) -> None:
        for rows in shard.read(chunk):
            totals[thread] += rows.weights.sum(), np.count_nonzero(rows.weights)
            if len(rows.slots):
                _add_moments(data.features(chunk, rows), rows.weights, origins, moments[thread])

    parallel_for(shard.chunks(held_out=False), threads, add)
    for index, (matrix, found) in data.matrices.items():
        if not (split := shard.splits[index]).held_out:
            if origins.any():
                weights = np.concatenate([rows.weights for each in split.chunks for rows in shard.read(each)])
                found = matrix_moments(matrix, weights, origins[1 : len(found) + 1], shard.threads)
            moments[0, 1 : len(found) + 1] += found
    return totals.sum(axis=0), moments.sum(axis=0)


@kernel
def _add_moments(features: Csr, weights: Floats, origins: Floats, moments: Floats) -> None:
    """Adds four weighted sums over each column's entries: of 1, x - origin, (x - origin)², and x != 1."""
    for row in range(len(weights)):
        weight = weights[row]
        for i in range(U64(features.starts[row]), U64(features.starts[row + 1])):
            index, value = features.indices[i], features.values[i]
            offset = value - origins[index]
            moments[index, 0] += weight
            moments[index, 1] += weight * offset
            moments[index, 2] += weight * offset * offset
            moments[index, 3] += weight * (value != 1)


@kernel
def _add_deviations(features: Csr, weights: Floats, means: Floats, out: Floats) -> None:
    """Updates each column's weighted sum of absolute deviations, and its largest above and below the mean."""
    for row in range(len(weights)):
        for i in range(U64(features.starts[row]), U64(features.starts[row + (weights[row] > 0)])):
            index = features.indices[i]
            offset = features.values[i] - means[index]
            out[index, 0] += weights[row] * abs(offset)
            out[index, 1] = max(out[index, 1], offset)
            out[index, 2] = max(out[index, 2], -offset)


@kernel
def _add_matrix_moments(matrix: Array, weights: Floats, origins: Floats, moments: Floats) -> None:
    """Adds the sums of `_add_moments` for a dense matrix. Here `moments` has shape (4, columns)."""
    last = len(weights) - 1
    for row in range(0, len(weights), 4):  # Four rows share each load and store of the sums.
        x0, x1 = matrix[row], matrix[min(row + 1, last)]
        x2, x3 = matrix[min(row + 2, last)], matrix[min(row + 3, last)]
        w0, w1 = weights[row], weights[row + 1] if row + 1 <= last else 0.0
        w2, w3 = weights[row + 2] if row + 2 <= last else 0.0, weights[row + 3] if row + 3 <= last else 0.0
        for column in range(matrix.shape[1]):
            sums = moments[0, column], moments[1, column], moments[2, column], moments[3, column]
            sums = _add_value(sums, x0[column], w0, origins[column])
            sums = _add_value(sums, x1[column], w1, origins[column])
            sums = _add_value(sums, x2[column], w2, origins[column])
            sums = _add_value(sums, x3[column], w3, origins[column])
            moments[0, column], moments[1, column], moments[2, column], moments[3, column] = sums


@inline
def _add_value(sums: Any, value: Any, weight: float, origin: float) -> Any:
    weight, offset = weight if value != 0 else 0.0, np.float64(value) - origin
    moment, non_one = weight * offset, weight if value != 1 else 0.0
    return sums[0] + weight, sums[1] + moment, sums[2] + moment * offset, sums[3] + non_one
