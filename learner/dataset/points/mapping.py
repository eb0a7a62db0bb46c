"""The inner loops that turn rows into points."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows, Slots
from terafit.learner.runtime.arrays import Float32s, Floats, Indices, Int32s
from terafit.learner.runtime.compiled import inline, kernel, vectorised
from terafit.learner.runtime.intrinsics import U64


class Entries(NamedTuple):
    """Sparse rows in which no row has a number twice."""

    starts: Indices
    numbers: Slots
    values: Floats


class Affine(NamedTuple):
    """A point's column is (value - shift) * scale. With `unit`, the point is then scaled to length 1."""

    shift: Floats
    scale: Floats
    shifted: Indices
    """The columns whose shift is not 0."""
    unit: bool
    closed: bool


def merged(rows: Rows) -> Entries:
    """A repeated feature, such as a word, becomes one entry with the sum of its values."""
    longest = int(np.diff(rows.starts).max(initial=0))
    out = Entries(np.empty_like(rows.starts), np.empty_like(rows.slots), np.empty(len(rows.slots)))
    count = _merge(rows.starts, rows.slots, rows.values, np.full(8 << longest.bit_length(), -1), out)
    return Entries(out.starts, out.numbers[:count], out.values[:count])


@kernel
def _merge(starts: Indices, slots: Slots, values: Floats, table: Indices, out: Entries) -> int:
    """`table` hashes a slot to its place in the output; places before the row's start count as vacant."""
    mask = U64(len(table) - 1)
    count = out.starts[0] = 0
    for row in range(len(starts) - 1):
        first = count
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            slot = slots[i]
            at = (U64(slot) * U64(0x9E3779B97F4A7C15) >> U64(36)) & mask
            while table[at] >= first and out.numbers[U64(table[at])] != slot:
                at = (at + U64(1)) & mask
            if table[at] >= first:
                out.values[U64(table[at])] += values[i]
            else:
                table[at], out.numbers[U64(count)], out.values[U64(count)] = count, slot, values[i]
                count += 1
        out.starts[row + 1] = count
    return count


@kernel
def add_moments(entries: Entries, weights: Floats, pivots: Floats, moments: Floats) -> None:
    """By number: the weight of the entries, of their offsets from the pivot, of the squares, and of non-ones."""
    for row in range(len(weights)):
        weight = weights[row]
        for i in range(U64(entries.starts[row]), U64(entries.starts[row + 1])):
            number, value = entries.numbers[i], entries.values[i]
            offset = value - pivots[number]
            moments[number, 0] += weight
            moments[number, 1] += weight * offset
            moments[number, 2] += weight * offset * offset
            moments[number, 3] += weight * (value != 1)


@kernel
def add_deviations(entries: Entries, weights: Floats, means: Floats, found: Floats) -> None:
    """By number: the weighted sum of absolute deviations from the mean, and the largest above and below it."""
    for row in range(len(weights)):
        for i in range(U64(entries.starts[row]), U64(entries.starts[row + (weights[row] > 0)])):
            number = entries.numbers[i]
            offset = entries.values[i] - means[number]
            found[number, 0] += weights[row] * abs(offset)
            found[number, 1] = max(found[number, 1], offset)
            found[number, 2] = max(found[number, 2], -offset)


@kernel
def add_matrix_moments(matrix: NDArray[Any], weights: Floats, pivots: Floats, moments: Floats) -> None:
    """As `add_moments`, with a row of `moments` for each of the four."""
    last = len(weights) - 1
    for row in range(0, len(weights), 4):  # Four rows share each load and store of the sums.
        lines = (
            matrix[row],
            matrix[min(row + 1, last)],
            matrix[min(row + 2, last)],
            matrix[min(row + 3, last)],
        )
        w0, w1 = weights[row], weights[row + 1] if row + 1 <= last else 0.0
        w2, w3 = weights[row + 2] if row + 2 <= last else 0.0, weights[row + 3] if row + 3 <= last else 0.0
        for column in range(matrix.shape[1]):
            sums = moments[0, column], moments[1, column], moments[2, column], moments[3, column]
            sums = _with_value(sums, lines[0][column], w0, pivots[column])
            sums = _with_value(sums, lines[1][column], w1, pivots[column])
            sums = _with_value(sums, lines[2][column], w2, pivots[column])
            sums = _with_value(sums, lines[3][column], w3, pivots[column])
            moments[0, column], moments[1, column], moments[2, column], moments[3, column] = sums


@inline
def _with_value(sums: Any, value: Any, weight: float, pivot: float) -> Any:
    weight, offset = weight if value != 0 else 0.0, np.float64(value) - pivot
    moment = weight * offset
    return (
        sums[0] + weight,
        sums[1] + moment,
        sums[2] + moment * offset,
        sums[3] + (weight if value != 1 else 0.0),
    )


@vectorised
def _squared(values: Float32s) -> float:
    total = 0.0
    for i in range(len(values)):
        total += np.float64(values[i]) * np.float64(values[i])
    return total


@inline
def _finish(values: Float32s, outside: float, unit: bool) -> float:
    """The point's squared norm."""
    norm = _squared(values) + outside
    if not unit or norm == 0:
        return norm
    factor = 1 / np.sqrt(norm)
    for i in range(len(values)):
        values[i] *= factor
    return _squared(values) + outside / norm


@kernel
def fill_norms(matrix: Float32s, norms: Floats) -> None:
    for row in range(len(norms)):
        norms[row] = _squared(matrix[row])


@kernel
def map_matrix(matrix: NDArray[Any], affine: Affine, out: Float32s, norms: Floats) -> None:
    for row in range(len(norms)):
        for column in range(out.shape[1]):
            out[row, column] = (matrix[row, column] - affine.shift[column]) * affine.scale[column]
        norms[row] = _finish(out[row], 0.0, affine.unit)


@kernel
def map_dense(entries: Entries, column_of: Int32s, affine: Affine, out: Float32s, norms: Floats) -> None:
    for row in range(len(norms)):
        point, outside = out[row], 0.0
        for column in range(len(point)):
            point[column] = 0
        for column in affine.shifted:
            point[column] = -affine.shift[column] * affine.scale[column]
        for i in range(U64(entries.starts[row]), U64(entries.starts[row + 1])):
            column, value = column_of[entries.numbers[i]], entries.values[i]
            if column < 0:
                outside += value * value
            else:
                point[U64(column)] = (value - affine.shift[U64(column)]) * affine.scale[U64(column)]
        norms[row] = _finish(point, 0.0 if affine.closed else outside, affine.unit)


@kernel
def map_sparse(
    entries: Entries,
    column_of: Int32s,
    affine: Affine,
    starts: Indices,
    columns: Slots,
    values: Float32s,
    norms: Floats,
) -> None:
    """Every point starts with the shifted columns."""
    count = starts[0] = 0
    for row in range(len(norms)):
        first, outside = count, 0.0
        for column in affine.shifted:
            columns[count], values[count] = column, -affine.shift[column] * affine.scale[column]
            count += 1
        for i in range(U64(entries.starts[row]), U64(entries.starts[row + 1])):
            column, value = column_of[entries.numbers[i]], entries.values[i]
            if column < 0:
                outside += value * value
            elif len(affine.shifted) and affine.shift[U64(column)] != 0:
                at = first
                while columns[U64(at)] != column:
                    at += 1
                values[U64(at)] = (value - affine.shift[U64(column)]) * affine.scale[U64(column)]
            else:
                columns[U64(count)], values[U64(count)] = column, value * affine.scale[U64(column)]
                count += 1
        starts[row + 1] = count
        norms[row] = _finish(values[first:count], 0.0 if affine.closed else outside, affine.unit)
