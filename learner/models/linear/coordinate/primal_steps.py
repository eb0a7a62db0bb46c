"""The inner loops of primal coordinate descent: selecting columns, transposing them, and a step for each."""

from typing import NamedTuple

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sparse import Csr
from terafit.learner.runtime.arrays import Floats, Indices, Int32s, UInt32s
from terafit.learner.runtime.compiled import U64, kernel, vectorised


class Columns(NamedTuple):
    """A compressed sparse column matrix that rows can be appended to. Column j fills `starts[j]` up to `ends[j]`."""

    starts: Indices
    ends: Indices
    rows: UInt32s
    values: Floats


@kernel
def select_columns(rows: Rows, positions: Int32s, counts: Indices, out: Csr) -> int:
    """Copies to `out` the entries whose slot has a new column in `positions`, and counts each column's in `counts`.

    Returns the number written. `out` needs space for one entry more than the rows have, which spares a branch.
    """
    out.starts[0] = used = 0
    for row in range(len(rows.labels)):
        if rows.weights[row]:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                position = positions[rows.slots[i]]
                out.indices[U64(used)], out.values[U64(used)] = position, rows.values[i]
                used += position >= 0
        out.starts[row + 1] = used
    for i in range(used):
        counts[out.indices[i]] += 1
    return used


@kernel
def append_rows(matrix: Csr, first_row: int, columns: Columns) -> None:
    """Appends rows to the columns. A column that a row has twice gets one entry."""
    for row in range(len(matrix.starts) - 1):
        for i in range(U64(matrix.starts[row]), U64(matrix.starts[row + 1])):
            column = matrix.indices[i]
            end = columns.ends[column]
            if end > columns.starts[column] and columns.rows[U64(end - 1)] == first_row + row:
                columns.values[U64(end - 1)] += matrix.values[i]
            else:
                columns.rows[U64(end)], columns.values[U64(end)] = first_row + row, matrix.values[i]
                columns.ends[column] = end + 1


@kernel
def measure_moments(
    columns: Columns, hessians: Floats, mass: float, centred: bool, means: Floats, diagonal: Floats
) -> None:
    """Writes each column's mean and sum of squared deviations, weighted by `hessians`, whose sum is `mass`."""
    for column in range(len(means)):
        present = total = squares = 0.0
        begin, end = U64(columns.starts[column]), U64(columns.ends[column])
        for i in range(begin, end):
            present += hessians[columns.rows[i]]
            total += hessians[columns.rows[i]] * columns.values[i]
        mean = means[column] = total / mass * centred
        for i in range(begin, end):
            squares += hessians[columns.rows[i]] * (columns.values[i] - mean) ** 2
        absent = mass - present if end - begin < len(hessians) else 0.0
        squares += max(absent, 0.0) * mean * mean
        diagonal[column] = squares if squares > 1e-20 * mass * mean * mean else 0.0


@vectorised
def _dot_column(columns: Columns, column: int, vector: Floats) -> float:
    total = 0.0
    for i in range(U64(columns.starts[column]), U64(columns.ends[column])):
        total += vector[columns.rows[i]] * columns.values[i]
    return total


class QuadraticModel(NamedTuple):
    """The second-order part of a model of the loss: each row's Hessian, and the results of `measure_moments`."""

    hessians: Floats
    means: Floats
    diagonal: Floats


@kernel
def sweep(
    columns: Columns,
    order: Indices,
    model: QuadraticModel,
    gradients: Floats,
    weights: Floats,
    l1: float,
    l2: float,
    sigma: float,
) -> tuple[float, float]:
    """Takes a soft-thresholding step for each column of `order`, and updates the weights and the rows' gradients.

    `sigma` is CoCoA+'s safety factor on the Hessian. Centring is implicit: the caller must add the first result, times
    the rows' Hessians, to the gradients. The second result is the decrease that the steps predict.
    """
    hessians, means, diagonal = model
    shift = decrease = total = mass = 0.0
    for row in range(len(gradients)):
        total += gradients[row]
        mass += hessians[row]
    for column in order:
        hessian, weight = sigma * diagonal[column], weights[column]
        if not hessian:
            weights[column] = 0.0
            continue
        target = hessian * weight - (_dot_column(columns, column, gradients) - means[column] * total)
        weights[column] = (target - min(max(target, -l1), l1)) / (hessian + l2)
        move = sigma * (weights[column] - weight)
        if move:
            for i in range(U64(columns.starts[column]), U64(columns.ends[column])):
                gradients[columns.rows[i]] += move * columns.values[i] * hessians[columns.rows[i]]
            total += move * means[column] * mass
            shift -= move * means[column]
            decrease += (hessian + l2) * (move / sigma) ** 2 / 2
    return shift, decrease
