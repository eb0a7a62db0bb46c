"""The inner loops of descent on columns: picking some out of rows, turning them, and a step for each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows, Slots
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.compiled import kernel, vectorised
from terafit.learner.runtime.intrinsics import U64


class Columns(NamedTuple):
    """Column j has the entries from `starts[j]` up to `ends[j]`, in the order of their rows."""

    starts: Indices
    ends: Indices
    rows: Slots
    values: Floats


@kernel
def pick(
    rows: Rows, numbers: NDArray[np.int32], counts: Indices, starts: Indices, slots: Slots, values: Floats
) -> int:
    """Keeps and counts the features whose slots have a number, under that number. The outputs need room to spare."""
    starts[0] = used = 0
    for row in range(len(rows.labels)):
        if rows.weights[row]:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                number = numbers[rows.slots[i]]
                slots[U64(used)], values[U64(used)] = number, rows.values[i]
                used += number >= 0
        starts[row + 1] = used
    for i in range(used):
        counts[slots[i]] += 1
    return used


@kernel
def turn(rows: Rows, first_row: int, columns: Columns) -> None:
    """Appends rows to the columns. A slot that a row has twice becomes one entry."""
    for row in range(len(rows.starts) - 1):
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            column = rows.slots[i]
            end = columns.ends[column]
            if end > columns.starts[column] and columns.rows[U64(end - 1)] == first_row + row:
                columns.values[U64(end - 1)] += rows.values[i]
            else:
                columns.rows[U64(end)], columns.values[U64(end)] = first_row + row, rows.values[i]
                columns.ends[column] = end + 1


@kernel
def moments(
    columns: Columns, curvatures: Floats, mass: float, centred: bool, means: Floats, diagonal: Floats
) -> None:
    """Each column's mean and scatter, with rows weighted by their curvatures, which sum to `mass`."""
    for column in range(len(means)):
        present = total = scatter = 0.0
        begin, end = U64(columns.starts[column]), U64(columns.ends[column])
        for i in range(begin, end):
            present += curvatures[columns.rows[i]]
            total += curvatures[columns.rows[i]] * columns.values[i]
        mean = means[column] = total / mass * centred
        for i in range(begin, end):
            scatter += curvatures[columns.rows[i]] * (columns.values[i] - mean) ** 2
        absent = mass - present if end - begin < len(curvatures) else 0.0
        scatter += max(absent, 0.0) * mean * mean
        diagonal[column] = scatter if scatter > 1e-20 * mass * mean * mean else 0.0


@vectorised
def _product(columns: Columns, column: int, slopes: Floats) -> float:
    total = 0.0
    for i in range(U64(columns.starts[column]), U64(columns.ends[column])):
        total += slopes[columns.rows[i]] * columns.values[i]
    return total


@kernel
def descend(
    columns: Columns,
    order: Indices,
    means: Floats,
    diagonal: Floats,
    curvatures: Floats,
    slopes: Floats,
    weights: Floats,
    l1: float,
    l2: float,
    crowd: float,
) -> tuple[float, float]:
    """A coordinate step for each column of `order`, on a quadratic model whose rows have these slopes.

    The slopes move `crowd` times as far as the steps take them. Centring is implicit: they are left short of
    the first result times the curvatures. The second is the decrease that the steps promise.
    """
    shift = decrease = total = mass = 0.0
    for row in range(len(slopes)):
        total += slopes[row]
        mass += curvatures[row]
    for column in order:
        stiffness, weight = crowd * diagonal[column], weights[column]
        pull = (
            stiffness * weight - (_product(columns, column, slopes) - means[column] * total)
            if stiffness
            else 0.0
        )
        weights[column] = (pull - min(max(pull, -l1), l1)) / (stiffness + l2) if stiffness else 0.0
        move = crowd * (weights[column] - weight)
        if move and stiffness:
            for i in range(U64(columns.starts[column]), U64(columns.ends[column])):
                slopes[columns.rows[i]] += move * columns.values[i] * curvatures[columns.rows[i]]
            total += move * means[column] * mass
            shift -= move * means[column]
            decrease += (stiffness + l2) * (move / crowd) ** 2 / 2
    return shift, decrease
