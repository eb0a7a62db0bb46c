"""The product of sparse rows with a table of weights, and its transpose: the two inner loops of every batch pass.

A table has shape (1 + slots, outputs), and its row 0 is the intercept's. The rows' slots index the table.
"""

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.intrinsics import prefetch

_PREFETCH_DISTANCE = 768
"""How many entries ahead weights are prefetched. Few miss the cache, so it takes many to hide memory's latency."""


def score_rows(rows: Rows, table: Floats) -> Floats:
    """Returns the rows' scores, shape (rows, outputs). Rows of weight 0 are scored as if they had no features."""
    scores: Floats = rows.offsets[:, None] + table[0]
    if table.shape[1] == 1:
        _gather(rows, table.reshape(-1), scores.reshape(-1))
    else:
        _gather_many(rows, table, scores)
    return scores


def scatter(rows: Rows, factors: Floats, table: Floats) -> None:
    """Adds Xᵀ·factors to the table, where X is the rows with a constant 1, and `factors` has shape (rows, outputs)."""
    table[0] += factors.sum(axis=0)
    if table.shape[1] == 1:
        _scatter(rows, factors.reshape(-1), table.reshape(-1))
    else:
        _scatter_many(rows, factors, table)


@kernel
def _gather(rows: Rows, table: Floats, scores: Floats) -> None:
    slots, values, last = rows.slots, rows.values, len(rows.slots) - 1
    for row in range(len(scores)):
        if rows.weights[row]:
            even = odd = 0.0  # Two sums, so that one addition need not wait for the last.
            i, end = rows.starts[row], rows.starts[row + 1]
            while i + 1 < end:
                ahead = min(i + _PREFETCH_DISTANCE, last)
                prefetch(table, slots[U64(ahead)])
                prefetch(table, slots[U64(ahead - 1)])
                even += table[slots[U64(i)]] * values[U64(i)]
                odd += table[slots[U64(i + 1)]] * values[U64(i + 1)]
                i += 2
            if i < end:
                even += table[slots[U64(i)]] * values[U64(i)]
            scores[row] += even + odd


@kernel
def _scatter(rows: Rows, factors: Floats, table: Floats) -> None:
    slots, values, last = rows.slots, rows.values, U64(len(rows.slots) - 1)
    for row in range(len(factors)):
        factor = factors[row]
        if factor:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                prefetch(table, slots[min(i + U64(_PREFETCH_DISTANCE), last)])
                table[slots[i]] += factor * values[i]


@kernel
def _gather_many(rows: Rows, table: Floats, scores: Floats) -> None:
    outputs, last = table.shape[1], U64(len(rows.slots) - 1)
    for row in range(len(scores)):
        if rows.weights[row]:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                prefetch(table, np.int64(rows.slots[min(i + U64(_PREFETCH_DISTANCE // 8), last)]) * outputs)
                slot, value = rows.slots[i], rows.values[i]
                for output in range(outputs):
                    scores[row, output] += table[slot, output] * value


@kernel
def _scatter_many(rows: Rows, factors: Floats, table: Floats) -> None:
    outputs, last = table.shape[1], U64(len(rows.slots) - 1)
    for row in range(len(factors)):
        if rows.weights[row]:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                prefetch(table, np.int64(rows.slots[min(i + U64(_PREFETCH_DISTANCE // 8), last)]) * outputs)
                slot, value = rows.slots[i], rows.values[i]
                for output in range(outputs):
                    table[slot, output] += factors[row, output] * value
