"""The distinct values of each column, and how many rows have them.

A sample of the rows gives the common values and the quantiles. A second pass counts, on all rows, what a sample
can miss: categories, the values of columns that have few, and the extreme values of the other columns. The sample
takes rows by their place in the whole input, so neither the workers nor the files' format change the result.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import LARGEST_VALUE, Slots
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.trees.binning import Cells, Columns
from terafit.learner.models.trees.exchange import offered, records
from terafit.learner.models.trees.pieces import Piece
from terafit.learner.models.trees.searching import Numbers, narrowed
from terafit.learner.models.trees.settings import MOST_CATEGORIES
from terafit.learner.models.trees.sketch import COLUMN, COUNT, RANK, RANKS, VALUE, Plan, Sketch
from terafit.learner.runtime.arrays import Floats, Indices, Int64s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.thread_pool import ThreadPool

_SAMPLE_ROWS = 1 << 17
_SAMPLE_CELLS = 1 << 24
_SKETCHED_VALUES = 1 << 21
"""The most of all columns of numbers together, and likewise of all columns of categories."""
_INFINITIES = [-np.inf, -LARGEST_VALUE, LARGEST_VALUE, np.inf]
"""As matrices and tables give them."""


class Counts(NamedTuple):
    values: Floats
    """A column's distinct numbers, or its categories' hashes, in rising order and without NaN."""
    rows: Floats
    """How many rows have each. It is an estimate where the values are themselves a sample."""


def count_values(
    communicator: Communicator,
    pool: ThreadPool,
    pieces: Sequence[tuple[int, Piece]],
    columns: Columns,
    categories: int,
    all_rows: int,
    bins: int,
) -> list[Counts]:
    """A collective that gives the counts of every column. Each piece comes with its first row's place."""
    numbers = len(columns.slots)
    stride = -(-all_rows // min(_SAMPLE_ROWS, _SAMPLE_CELLS // (numbers + categories)))
    sampled = _sampled(communicator, pool, pieces, columns, categories, stride)
    if stride == 1:
        return sampled
    plan = _plan(sampled, numbers, bins, few=min(2 * bins, all_rows // stride // 8))
    own = _count_all(pool, [piece for _, piece in pieces], columns, plan)
    merged = Sketch(plan, range(len(sampled)))
    for some in offered(communicator, [records(entry=own)], records(entry=own[:0])):
        merged.add_counts(*some["entry"].T[:RANK])
    entries = merged.entries()
    entries = entries[entries[:, COUNT] > 0]
    entries = entries[np.lexsort((entries[:, VALUE], entries[:, COLUMN]))]
    ends, found = entries[:, COLUMN].copy().searchsorted(np.arange(1, len(sampled))), []
    for column, (counted, (low, high)) in enumerate(zip(np.split(entries, ends), plan.ignored, strict=True)):
        values, rows = counted[:, VALUE], counted[:, COUNT]
        if column < numbers:
            rows = np.where(counted[:, RANK] > 0, rows * (RANKS / merged.limits[column]), rows)
        if low < high:
            inner, at = (
                Counts._make(side[1:-1] for side in sampled[column]),
                values.searchsorted(low, "right"),
            )
            values = np.concatenate([values[:at], inner.values, values[at:]])
            rows = np.concatenate([rows[:at], inner.rows * stride, rows[at:]])
        found.append(Counts(values, rows))
    return found


def _sampled(
    communicator: Communicator,
    pool: ThreadPool,
    pieces: Sequence[tuple[int, Piece]],
    columns: Columns,
    categories: int,
    stride: int,
) -> list[Counts]:
    """The counts among one random row of every `stride`."""

    def sample(placed: tuple[int, Piece], thread: int) -> tuple[Numbers, Slots]:
        first, (_, weights, cells) = placed[0], placed[1].read()
        strata = np.arange(first // stride, (first + cells.rows) // stride + 1)
        rows = strata * stride + (uniform_draws(strata, 0) * stride).astype(np.int64) - first
        rows = rows[(rows >= 0) & (rows < cells.rows)]
        cells = cells.taken(rows[weights[rows] > 0])
        return narrowed(np.concatenate(columns.numbers(cells), dtype=np.float64)), cells.categories

    parts = [
        (np.empty((len(columns.slots), 0), np.float32), np.empty((categories, 0), np.uint32)),
        *pool.map(sample, pieces),
    ]
    numbers, hashes = (
        _pooled(communicator, np.concatenate(side, axis=1)) for side in zip(*parts, strict=True)
    )
    return pool.map(lambda cells, _: _distinct(cells), [*numbers, *hashes])


def _pooled(communicator: Communicator, cells: NDArray[Any]) -> NDArray[Any]:
    if communicator.size == 1 or not len(cells):
        return cells
    shared = cells.astype(np.float64 if cells.dtype.kind == "f" else np.uint32).ravel()
    return np.concatenate([part.reshape(len(cells), -1) for part in communicator.allgather(shared)], axis=1)


def _distinct(cells: NDArray[Any]) -> Counts:
    """`np.unique` would import numpy.ma."""
    ordered = np.sort(cells)
    ordered = ordered[: np.count_nonzero(ordered == ordered)]
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(ordered) > 0))
    return Counts(ordered[ends].astype(np.float64) + 0.0, np.diff(ends, prepend=-1).astype(np.float64))


def _plan(sampled: list[Counts], numbers: int, bins: int, few: int) -> Plan:
    """A column with more than `few` distinct numbers in the sample has only its extremes counted."""
    sizes, ignored, pinned = np.empty(len(sampled), np.int64), np.zeros((len(sampled), 2)), []
    sizes[:numbers] = min(4 * bins, _SKETCHED_VALUES // max(numbers, 1))
    sizes[numbers:] = min(MOST_CATEGORIES, _SKETCHED_VALUES // max(len(sampled) - numbers, 1))
    for column, (values, rows) in enumerate(sampled):
        kept = values[rows > 1]
        if column < numbers and len(values) > max(few, 2):
            ignored[column] = kept = values[[0, -1]]
        pinned.append(np.append(kept[~np.isin(kept, _INFINITIES)], _INFINITIES))
    entries = np.zeros((sum(map(len, pinned)), 4))
    entries[:, COLUMN] = np.arange(len(pinned)).repeat(list(map(len, pinned)))
    entries[:, VALUE] = np.concatenate(pinned)
    return Plan(sizes, ignored, entries)


def _count_all(pool: ThreadPool, pieces: list[Piece], columns: Columns, plan: Plan) -> Floats:
    """This rank's entries. Threads divide the columns among them, so that memory does not grow with their number."""
    numbers, dense = len(columns.slots), pieces[0].dense[0] if pieces else 0
    groups = [
        range(*edges)
        for begin, end in [(numbers, len(plan.sizes)), (0, dense)]
        for edges in pairwise(sorted({begin + (end - begin) * i // pool.size for i in range(pool.size + 1)}))
    ] + [range(dense, numbers)] * (dense < numbers)
    sketches = [(group, Sketch(plan, group)) for group in groups]

    def count(batch: list[tuple[Floats, Floats, Cells]], job: tuple[range, Sketch], thread: int) -> None:
        group, sketch = job
        for _, weights, cells in batch:
            if dense <= group.start < numbers:
                _count_sparse(sketch, cells, weights, columns, group)
                continue
            table, first = (cells.numbers, 0) if group.start < dense else (cells.categories, numbers)
            sketch.add_rows(table[group.start - first : group.stop - first], np.array(group), weights)

    for first in range(0, len(pieces), 2 * pool.size):
        batch = pool.map(lambda piece, _: piece.read(), pieces[first : first + 2 * pool.size])
        pool.map(partial(count, batch), sketches)
    return np.concatenate([np.empty((0, 4)), *pool.map(lambda job, _: job[1].entries(), sketches)])


def _count_sparse(sketch: Sketch, cells: Cells, weights: Floats, columns: Columns, group: range) -> None:
    """In time that follows the features that the rows have, and not the number of columns."""
    places, sums = columns.places(cells.slots), np.empty(len(cells.slots))
    nonzero = np.zeros(group.stop + 1, np.int64)
    _sum_repeats(cells.starts, places, cells.values, weights, np.zeros(group.stop + 1), sums, nonzero)
    kept = places > group.start
    sketch.add_counts(places[kept] - 1, sums[kept], np.ones(np.count_nonzero(kept)))
    zeros = np.count_nonzero(weights > 0) - nonzero[group.start + 1 :]
    sketch.add_counts(np.array(group), np.where(zeros > 0, 0.0, np.nan), zeros.astype(np.float64))


@kernel
def _sum_repeats(
    starts: Indices,
    places: Slots,
    values: Floats,
    weights: Floats,
    row_sums: Floats,
    sums: Floats,
    nonzero: Int64s,
) -> None:
    """A feature that a row has twice counts once, with its sum. Zeros and what else is left out become NaN."""
    for row in range(len(weights)):
        for item in range(starts[row], starts[row + 1]):
            row_sums[places[item]] += values[item]
        for item in range(starts[row], starts[row + 1]):
            total, row_sums[places[item]] = row_sums[places[item]], 0
            counted = total != 0 and weights[row] > 0
            sums[item] = total if counted else np.nan
            nonzero[places[item]] += counted
