"""The inner loops of dual coordinate descent: one row's step, and its term of the duality gap.

A row's dual variable is a gradient of its loss, per unit of row weight. At the optimum it is that at the row's score.
The loops take `params`, which holds two numbers for each slot: its weight, and the inverse of its L2 penalty.
"""

import math
from typing import Any

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.losses.base import Loss
from terafit.learner.runtime.arrays import Float32s, Floats, Indices, Slots
from terafit.learner.runtime.compiled import U64, inline, kernel
from terafit.learner.runtime.intrinsics import prefetch, unlikely

_GAP_EVERY = 8
"""Where the conjugate takes a logarithm, a sweep estimates the gap from one row in this many."""
_ROWS_AHEAD = 2
"""A row's weights are prefetched this many steps early, and the row itself, which names them, twice as early."""
_PARAMS_IN_CACHE = 1 << 17
"""So many float64 numbers, a mebibyte, stay in the processor's cache and need no prefetching."""


@inline
def _prefetch_row(rows: Rows, row: int) -> None:
    prefetch(rows.labels, row)
    prefetch(rows.weights, row)
    prefetch(rows.offsets, row)
    for i in range(rows.starts[row], min(rows.starts[row + 1], rows.starts[row] + 512), 8):
        prefetch(rows.slots, i)
        prefetch(rows.values, i)


@inline
def _prefetch_params(rows: Rows, row: int, params: Floats) -> None:
    for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
        prefetch(params, 2 * np.int64(rows.slots[i]))


@inline
def _score_and_norm(
    params: Floats, slots: Slots, values: Floats, begin: Any, end: Any
) -> tuple[float, float]:
    """Returns a row's score and Σ value²/penalty. Each has two sums, so that an addition need not wait for the last."""
    score = norm = other_score = other_norm = 0.0
    for i in range(begin + U64(1), end, U64(2)):
        at, value = U64(2) * slots[U64(i)], values[U64(i)]
        score += params[at] * value
        norm += params[at + U64(1)] * (value * value)
        at, value = U64(2) * slots[U64(i) - U64(1)], values[U64(i) - U64(1)]
        other_score += params[at] * value
        other_norm += params[at + U64(1)] * (value * value)
    if (end - begin) & U64(1):
        at, value = U64(2) * slots[end - U64(1)], values[end - U64(1)]
        score += params[at] * value
        norm += params[at + U64(1)] * (value * value)
    return score + other_score, norm + other_norm


@inline
def _add_row(params: Floats, slots: Slots, values: Floats, begin: Any, end: Any, factor: float) -> float:
    """Adds factor·value/penalty to each of a row's weights, and returns the score by the weights as it read them.

    That differs from the score before the call only if the row repeats a slot.
    """
    score = 0.0
    for i in range(begin, end):
        at, value = U64(2) * slots[i], values[i]
        weight = params[at]
        score += weight * value
        params[at] = weight + params[at + U64(1)] * (factor * value)
    return score


@kernel
def sweep(
    loss: Loss, gamma: float, params: Floats, batches: tuple[Rows, ...], all_duals: Any, order: Indices
) -> tuple[float, float, float, float]:
    """Takes a dual coordinate step, scaled by `gamma`, on each row in `order`, and updates `params` and the duals.

    An item of `order` is row·len(batches) + batch, and `all_duals` has an array for each batch. The results are
    estimates of the loss and the duality gap, with each row taken before its step; the non-zeros of the rows that
    moved; and the sum of |score - label| over those non-zeros.
    """
    count, last = len(batches), len(order) - 1
    total = gap = moved = violation = 0.0
    every = _GAP_EVERY if not loss.closed_form_dual and len(order) > 200 else 1
    for turn in range(len(order)):
        ahead = order[min(turn + 2 * _ROWS_AHEAD, last)]
        _prefetch_row(batches[ahead % count], ahead // count)
        if len(params) > _PARAMS_IN_CACHE:
            ahead = order[min(turn + _ROWS_AHEAD, last)]
            _prefetch_params(batches[ahead % count], ahead // count, params)
        rows, duals, row = batches[order[turn] % count], all_duals[order[turn] % count], order[turn] // count
        slots, values = rows.slots, rows.values
        weight, y, dual = rows.weights[row], rows.labels[row], np.float64(duals[row])
        begin, end = U64(rows.starts[row]), U64(rows.starts[row + 1])
        score, norm = _score_and_norm(params, slots, values, begin, end)
        z = score + params[0] + rows.offsets[row]
        if turn % every == 0:
            value = loss.derivatives(y, z)[0]
            total += every * weight * value
            gap += every * weight * (value + loss.conjugate(y, dual) - dual * z)
        for _ in range(2):
            best = loss.dual_step(y, z, dual, gamma * weight * (norm + params[1]))
            factor = weight * (duals[row] - np.float64(np.float32(dual + gamma * (best - dual))))
            if not factor:
                break
            duals[row] = dual + gamma * (best - dual)
            moved += end - begin
            violation += (end - begin) * abs(z - y)
            params[0] += factor * params[1]
            again = _add_row(params, slots, values, begin, end, factor)
            # A slot that the row has twice makes its norm too small, which shows as a score that has moved.
            missed = 2 * (again - score) / factor
            if not unlikely(abs(missed) > 0.2 * norm and abs(again - score) > 1e-9 * abs(score)):
                break
            norm = max(norm + missed, 0.0)
            score += factor * norm
    return total, gap, moved, violation


@kernel
def loss_and_gap(
    loss: Loss, labels: Floats, weights: Floats, scores: Floats, duals: Floats
) -> tuple[float, float]:
    """Returns the rows' weighted loss, and their terms of the duality gap: loss + conjugate - dual·score."""
    total = gap = 0.0
    for row in range(len(scores)):
        if weights[row]:
            y, z = labels[row], scores[row]
            value = loss.derivatives(y, z)[0]
            total += weights[row] * value
            gap += weights[row] * (value + loss.conjugate(y, duals[row]) - duals[row] * z)
    return total, gap


@kernel
def clip_duals(loss: Loss, labels: Floats, duals: Float32s) -> None:
    """Makes each dual feasible, in place."""
    for row in range(len(duals)):
        low, high = loss.dual_range(labels[row])
        duals[row] = min(max(duals[row], low), high) if abs(duals[row]) < math.inf else 0.0


@kernel
def measure_slack(loss: Loss, labels: Floats, scores: Floats, duals: Float32s, out: Floats) -> None:
    """Writes how far each score may move before its dual must. A negative slack violates the optimality conditions."""
    for row in range(len(scores)):
        (low, high), above = loss.dual_range(labels[row]), scores[row] - labels[row]
        at_low, at_high = duals[row] <= np.float32(low), duals[row] >= np.float32(high)
        out[row] = -above if at_low else above if at_high else -abs(above)
