"""The inner loops of `FeatureSpace`, which shift, scale and normalise rows into float32 points."""

from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.sparse import Csr
from terafit.learner.runtime.arrays import Array, Float32s, Floats, Indices, Int32s
from terafit.learner.runtime.compiled import U64, inline, kernel, vectorised


class Affine(NamedTuple):
    """The fields of a `FeatureSpace` that the loops need. `shifted` lists the columns whose shift is not 0."""

    shift: Floats
    scale: Floats
    shifted: Indices
    unit_norm: bool
    ignore_unseen: bool


def sum_duplicates(rows: Csr) -> Csr:
    """Returns the rows with each repeated feature, such as a word, as one entry with the sum of its values."""
    longest = int(np.diff(rows.starts).max(initial=0))
    out = Csr(np.empty_like(rows.starts), np.empty_like(rows.indices), np.empty(len(rows.indices)))
    count = _sum_duplicates(rows, np.full(8 << longest.bit_length(), -1), out)
    return Csr(out.starts, out.indices[:count], out.values[:count])


@kernel
def _sum_duplicates(rows: Csr, table: Indices, out: Csr) -> int:
    """Fills `out`, and returns its entry count. In the hash `table`, entries of earlier rows count as vacant."""
    mask = U64(len(table) - 1)
    count = out.starts[0] = 0
    for row in range(len(rows.starts) - 1):
        first = count
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            index = rows.indices[i]
            at = (U64(index) * U64(0x9E3779B97F4A7C15) >> U64(36)) & mask
            while table[at] >= first and out.indices[U64(table[at])] != index:
                at = (at + U64(1)) & mask
            if table[at] >= first:
                out.values[U64(table[at])] += rows.values[i]
            else:
                table[at], out.indices[U64(count)], out.values[U64(count)] = count, index, rows.values[i]
                count += 1
        out.starts[row + 1] = count
    return count


@vectorised
def _squared_norm(values: Float32s) -> float:
    total = 0.0
    for i in range(len(values)):
        total += np.float64(values[i]) * np.float64(values[i])
    return total


@inline
def _normalise(values: Float32s, unseen: float, unit_norm: bool) -> float:
    """Scales a point to length 1 if `unit_norm`, and returns its squared norm.

    That norm includes `unseen`, the sum of squares of the row's features that have no column.
    """
    norm = _squared_norm(values) + unseen
    if not unit_norm or norm == 0:
        return norm
    factor = 1 / np.sqrt(norm)
    for i in range(len(values)):
        values[i] *= factor
    return _squared_norm(values) + unseen / norm


@kernel
def squared_norms(matrix: Float32s, norms: Floats) -> None:
    for row in range(len(norms)):
        norms[row] = _squared_norm(matrix[row])


@kernel
def dense_to_dense(matrix: Array, affine: Affine, out: Float32s, norms: Floats) -> None:
    """Writes the points of a dense matrix, and their squared norms."""
    for row in range(len(norms)):
        for column in range(out.shape[1]):
            out[row, column] = (matrix[row, column] - affine.shift[column]) * affine.scale[column]
        norms[row] = _normalise(out[row], 0.0, affine.unit_norm)


@kernel
def csr_to_dense(rows: Csr, column_of: Int32s, affine: Affine, out: Float32s, norms: Floats) -> None:
    """Writes sparse rows as dense points. `column_of` has the column of each index, or -1 for an unseen feature."""
    for row in range(len(norms)):
        point, unseen = out[row], 0.0
        for column in range(len(point)):
            point[column] = 0
        for column in affine.shifted:
            point[column] = -affine.shift[column] * affine.scale[column]
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            column, value = column_of[rows.indices[i]], rows.values[i]
            if column < 0:
                unseen += value * value
            else:
                point[U64(column)] = (value - affine.shift[U64(column)]) * affine.scale[U64(column)]
        norms[row] = _normalise(point, 0.0 if affine.ignore_unseen else unseen, affine.unit_norm)


@kernel
def csr_to_csr(rows: Csr, column_of: Int32s, affine: Affine, out: Csr, norms: Floats) -> None:
    """Writes sparse rows as sparse points. Each starts with the shifted columns, whose zeros do not stay zero."""
    starts, columns, values = out
    count = starts[0] = 0
    for row in range(len(norms)):
        first, unseen = count, 0.0
        for column in affine.shifted:
            columns[count], values[count] = column, -affine.shift[column] * affine.scale[column]
            count += 1
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            column, value = column_of[rows.indices[i]], rows.values[i]
            if column < 0:
                unseen += value * value
            elif len(affine.shifted) and affine.shift[U64(column)] != 0:
                at = first
                while columns[U64(at)] != column:
                    at += 1
                values[U64(at)] = (value - affine.shift[U64(column)]) * affine.scale[U64(column)]
            else:
                columns[U64(count)], values[U64(count)] = column, value * affine.scale[U64(column)]
                count += 1
        starts[row + 1] = count
        point = values[first:count]
        norms[row] = _normalise(point, 0.0 if affine.ignore_unseen else unseen, affine.unit_norm)
