"""The inner loops of the dual methods: one row's dual step, and its share of the duality gap.

A row's *dual* is a slope of its loss, for each unit of its weight. At the optimum it is the slope at its score.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Rows, Slots
from terafit.learner.losses import (
    HINGE,
    LOGISTIC,
    POISSON,
    QUANTILE,
    SQUARED,
    SQUARED_HINGE,
    Duals,
    Loss,
    pointwise,
)
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import U64, prefetch, unlikely

_GAP_EVERY = 8
"""A sweep estimates the gap from one row in this many, to spare logarithms."""
_AHEAD = 2
"""Rows."""
_CELLS_IN_CACHE = 1 << 17


class Rule(NamedTuple):
    loss: Loss
    share: float
    """Of each step that is kept."""


@inline
def _range(loss: Loss, y: float) -> tuple[float, float]:
    """The slopes that the loss has."""
    if loss.kind == QUANTILE:
        return -loss.tau, 1 - loss.tau
    if loss.kind in (LOGISTIC, HINGE):
        return (-1.0, 0.0) if y > 0 else (0.0, 1.0)
    if loss.kind == SQUARED_HINGE:
        return (-math.inf, 0.0) if y > 0 else (0.0, math.inf)
    return (-y if loss.kind == POISSON else -math.inf), math.inf


@inline
def _x_log_x(x: float) -> float:
    return x * math.log(x) if x > 0 else 0.0


@subroutine
def _conjugate(loss: Loss, y: float, dual: float) -> float:
    if loss.kind == LOGISTIC:
        return _x_log_x(abs(dual)) + _x_log_x(1 - abs(dual))
    if loss.kind == POISSON:
        return _x_log_x(y + dual) - dual - _x_log_x(y)
    return dual * (y + dual * (0.5 if loss.kind == SQUARED else 0.25 if loss.kind == SQUARED_HINGE else 0.0))


@inline
def _best_dual(loss: Loss, y: float, z: float, dual: float, reach: float) -> float:
    """The dual that is the slope at the score it leads to: z - reach·(new - old)."""
    low, high = _range(loss, y)
    if loss.kind in (LOGISTIC, POISSON):
        return _solved_dual(loss, y, z, dual, reach)
    give = 1.0 if loss.kind == SQUARED else 0.5 if loss.kind == SQUARED_HINGE else 1e-300
    return min(max(dual + (z - y - give * dual) / (reach + give), low), high)


@subroutine
def _solved_dual(loss: Loss, y: float, z: float, dual: float, reach: float) -> float:
    """Newton's method on the new score, within a bracket that bisection falls back on."""
    at, low, high, last = z, -math.inf, math.inf, math.inf
    for _ in range(200):
        if loss.kind == LOGISTIC:
            chance = 1 / (1 + math.exp(y * at))
            slope, curvature = -y * chance, chance * (1 - chance)
        else:
            curvature = math.exp(min(at, 80.0))
            slope = curvature - y
        excess = at - z + reach * (slope - dual)
        move = -excess / (1 + reach * curvature)
        if abs(move) < 0.1:
            break
        low, high = (max(low, at - excess), at) if excess > 0 else (at, min(high, at - excess))
        if not (low <= at + move <= high and abs(move) < 0.9 * last):
            move = (low + high) / 2 - at
        at, last = at + move, abs(move)
    return slope + curvature * move


@inline
def _fetch_row(rows: Rows, row: int) -> None:
    prefetch(rows.labels, row)
    prefetch(rows.weights, row)
    prefetch(rows.offsets, row)
    for i in range(rows.starts[row], min(rows.starts[row + 1], rows.starts[row] + 512), 8):
        prefetch(rows.slots, i)
        prefetch(rows.values, i)


@inline
def _fetch_cells(rows: Rows, row: int, cells: Floats) -> None:
    for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
        prefetch(cells, 2 * np.int64(rows.slots[i]))


@inline
def _gather(cells: Floats, slots: Slots, values: Floats, begin: Any, end: Any) -> tuple[float, float]:
    """The row's score and squared length. Each has two sums, so that one addition need not wait for the last."""
    score = length = other_score = other_length = 0.0
    for i in range(begin + U64(1), end, U64(2)):
        at, value = U64(2) * slots[U64(i)], values[U64(i)]
        score += cells[at] * value
        length += cells[at + U64(1)] * (value * value)
        at, value = U64(2) * slots[U64(i) - U64(1)], values[U64(i) - U64(1)]
        other_score += cells[at] * value
        other_length += cells[at + U64(1)] * (value * value)
    if (end - begin) & U64(1):
        at, value = U64(2) * slots[end - U64(1)], values[end - U64(1)]
        score += cells[at] * value
        length += cells[at + U64(1)] * (value * value)
    return score + other_score, length + other_length


@inline
def _step(cells: Floats, slots: Slots, values: Floats, begin: Any, end: Any, pull: float) -> float:
    """Moves the row's weights, and returns its score by each weight as it was just before."""
    score = 0.0
    for i in range(begin, end):
        at, value = U64(2) * slots[i], values[i]
        weight = cells[at]
        score += weight * value
        cells[at] = weight + cells[at + U64(1)] * (pull * value)
    return score


@kernel
def sweep(
    batches: tuple[Rows, ...], all_duals: tuple[Duals, ...], order: Indices, cells: Floats, rule: Rule
) -> tuple[float, float, float, float]:
    """A dual step for each row of `order`. Returns estimates of the rows' loss and gap, each before its step; the
    features of the rows that moved; and the sum over those of |score - label|.

    `order` holds a row times the number of batches, plus its batch.
    A cell is a weight and its *reach*: how far it moves for each unit of Σ row weight·dual·value.
    """
    loss, count, last = rule.loss, len(batches), len(order) - 1
    total = gap = moving = violation = 0.0
    every = _GAP_EVERY if loss.kind in (LOGISTIC, POISSON) and len(order) > 200 else 1
    for turn in range(len(order)):
        _fetch_row(
            batches[order[min(turn + 2 * _AHEAD, last)] % count], order[min(turn + 2 * _AHEAD, last)] // count
        )
        if len(cells) > _CELLS_IN_CACHE:
            _fetch_cells(
                batches[order[min(turn + _AHEAD, last)] % count],
                order[min(turn + _AHEAD, last)] // count,
                cells,
            )
        rows, duals, row = batches[order[turn] % count], all_duals[order[turn] % count], order[turn] // count
        slots, values = rows.slots, rows.values
        weight, y, dual = rows.weights[row], rows.labels[row], np.float64(duals[row])
        begin, end = U64(rows.starts[row]), U64(rows.starts[row + 1])
        score, length = _gather(cells, slots, values, begin, end)
        z = score + cells[0] + rows.offsets[row]
        if turn % every == 0:
            value = pointwise(loss, y, z)[0]
            total += every * weight * value
            gap += every * weight * (value + _conjugate(loss, y, dual) - dual * z)
        for _ in range(2):
            best = _best_dual(loss, y, z, dual, rule.share * weight * (length + cells[1]))
            pull = weight * (duals[row] - np.float64(np.float32(dual + rule.share * (best - dual))))
            if not pull:
                break
            duals[row] = dual + rule.share * (best - dual)
            moving += end - begin
            violation += (end - begin) * abs(z - y)
            cells[0] += pull * cells[1]
            again = _step(cells, slots, values, begin, end, pull)
            # A slot that the row has twice makes it longer than was thought, and shows as a score that has moved.
            missed = 2 * (again - score) / pull
            if not unlikely(abs(missed) > 0.2 * length and abs(again - score) > 1e-9 * abs(score)):
                break
            length = max(length + missed, 0.0)
            score += pull * length
    return total, gap, moving, violation


@kernel
def audit(loss: Loss, rows: Rows, scores: Floats, duals: Floats) -> tuple[float, float]:
    """The rows' loss, and their gap: how far that is above the line that each dual stands for."""
    total = gap = 0.0
    for row in range(len(scores)):
        weight = rows.weights[row]
        if weight:
            y, z = rows.labels[row], scores[row]
            value = pointwise(loss, y, z)[0]
            total += weight * value
            gap += weight * (value + _conjugate(loss, y, duals[row]) - duals[row] * z)
    return total, gap


@kernel
def confine(loss: Loss, labels: Floats, duals: Duals) -> None:
    """Makes each dual a slope that the loss has."""
    for row in range(len(duals)):
        low, high = _range(loss, labels[row])
        duals[row] = min(max(duals[row], low), high) if abs(duals[row]) < math.inf else 0.0


@kernel
def slack(loss: Loss, labels: Floats, scores: Floats, duals: Duals, slacks: Floats) -> None:
    """How far each score may move before its dual must: 0 or less unless the dual rests at an end of its range."""
    for row in range(len(scores)):
        low, high = _range(loss, labels[row])
        above = scores[row] - labels[row]
        slacks[row] = (
            -above
            if duals[row] <= np.float32(low)
            else above
            if duals[row] >= np.float32(high)
            else -abs(above)
        )


@kernel
def copy_rows(rows: Rows, chosen: Indices, starts: Indices, slots: Slots, values: Floats) -> None:
    for place in range(len(chosen)):
        source, target = rows.starts[chosen[place]], starts[place]
        for i in range(starts[place + 1] - target):
            slots[U64(target + i)], values[U64(target + i)] = (
                rows.slots[U64(source + i)],
                rows.values[U64(source + i)],
            )
