"""The distinct values of each column, and how many rows have them. The bin boundaries are chosen from these.

A sample of the rows gives the common values and the quantiles. A second pass counts, on all rows, what a sample
can miss: categories, the values of columns that have few, and the extreme values of the other columns. The sample
is drawn by row id, so neither the workers nor the files' format change the result.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.dataset.exchange import replicate
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.sparse import Csr
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.trees.binning.cells import NumericColumns, narrow_copy
from terafit.learner.models.trees.binning.dataset import batch_slices
from terafit.learner.models.trees.binning.ingest import IngestBuffer, RawRows
from terafit.learner.models.trees.binning.sketch import COLUMN, COUNT, HASH, VALUE, Sketch, SketchPlan
from terafit.learner.models.trees.settings import MAX_CATEGORIES
from terafit.learner.runtime.arrays import Array, Floats, Int64s, Slots
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.thread_pool import ThreadPool

_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 17, 1 << 24
"""The sample's limits. More would give finer quantiles, but every rank receives and sorts all of it."""
_MAX_SKETCHED_VALUES = 1 << 21
"""The values that all numeric columns together may keep in the sketch. Categorical columns get as many."""
_INFINITIES = [-np.inf, -MAX_MAGNITUDE, MAX_MAGNITUDE, np.inf]
"""Matrices keep their infinities, and a table's reader gives its largest number for them."""


class ValueCounts(NamedTuple):
    """One column's distinct numbers or category hashes, in rising order and without NaN, and their row counts."""

    values: Floats
    counts: Floats
    """They are estimates where the values are themselves a sample."""


def count_values(
    communicator: Communicator,
    pool: ThreadPool,
    buffer: IngestBuffer,
    columns: NumericColumns,
    total_rows: int,
    max_bins: int,
) -> list[ValueCounts]:
    """Returns the value counts of each column, over the training rows of all ranks. All ranks call it."""
    numeric = len(columns.slots)
    stride = -(-total_rows // min(_SAMPLE_ROWS, _SAMPLE_CELLS // (numeric + len(buffer.kept_categorical))))
    sampled = _count_sample(communicator, pool, buffer, columns, stride)
    if stride == 1:
        return sampled
    plan = _plan_sketch(sampled, numeric, max_bins, few=min(2 * max_bins, total_rows // stride // 8))
    local, merged = _sketch_rows(pool, buffer, columns, plan), Sketch(plan, range(len(sampled)))
    batches = ([local[some]] for some in batch_slices(communicator, len(local), 4 * local.itemsize))
    for _, (received,) in replicate(communicator, batches):
        merged.add_counts(*received.T[:HASH])
    entries = merged.entries()
    entries = entries[entries[:, COUNT] > 0]
    entries = entries[np.lexsort((entries[:, VALUE], entries[:, COLUMN]))]
    ends, found = entries[:, COLUMN].copy().searchsorted(np.arange(1, len(sampled))), []
    for column, (counted, (low, high)) in enumerate(zip(np.split(entries, ends), plan.ignored, strict=True)):
        values, counts = counted[:, VALUE], counted[:, COUNT]
        if column < numeric:
            counts = counts * np.where(counted[:, HASH] > 0, merged.inverse_sampling_rate(column), 1)
        if low < high:  # The sample stands for the range that the sketch ignored.
            at = values.searchsorted(low, "right")
            values = np.concatenate([values[:at], sampled[column].values[1:-1], values[at:]])
            counts = np.concatenate([counts[:at], sampled[column].counts[1:-1] * stride, counts[at:]])
        found.append(ValueCounts(values, counts))
    return found


def _count_sample(
    communicator: Communicator, pool: ThreadPool, buffer: IngestBuffer, columns: NumericColumns, stride: int
) -> list[ValueCounts]:
    """Returns the value counts of a stratified sample: one random row of every `stride`, over all ranks."""

    def sample(chunk: Chunk, thread: int) -> tuple[Array, Slots]:
        first, (_, weights, cells) = chunk.first_row, buffer.read(chunk)
        strata = np.arange(first // stride, (first + chunk.rows) // stride + 1)
        rows = strata * stride + (uniform_draws(strata, 0) * stride).astype(np.int64) - first
        rows = rows[(rows >= 0) & (rows < chunk.rows)]
        cells = cells.take(rows[weights[rows] > 0])
        return narrow_copy(columns.matrix(cells)), cells.categories

    numeric, categorical = len(columns.slots), len(buffer.kept_categorical)
    no_rows = np.empty((numeric, 0), np.float32), np.empty((categorical, 0), np.uint32)
    parts = [no_rows, *pool.map(sample, buffer.shard.chunks(False))]
    sides = [np.concatenate(side, axis=1) for side in zip(*parts, strict=True)]
    if communicator.size > 1:
        batches = (batch for _, batch in replicate(communicator, [sides]))
        sides = [np.concatenate(side, axis=1) for side in zip(*batches, strict=True)]
    return pool.map(lambda cells, _: _count_distinct(cells), [column for side in sides for column in side])


def _count_distinct(cells: Array) -> ValueCounts:
    """Returns the distinct values other than NaN, and their counts. `np.unique` would spend time importing numpy.ma."""
    ordered = np.sort(cells)
    ordered = ordered[: np.count_nonzero(ordered == ordered)]
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(ordered) > 0))
    return ValueCounts(ordered[ends].astype(np.float64) + 0.0, np.diff(ends, prepend=-1).astype(np.float64))


def _plan_sketch(sampled: list[ValueCounts], numeric: int, max_bins: int, few: int) -> SketchPlan:
    """Plans the sketch of all rows from the sample's counts. Values that repeat in the sample are always kept.

    If a numeric column has more than `few` distinct values, only the sample's extremes and values beyond are counted.
    """
    sizes, ignored, pinned = np.empty(len(sampled), np.int64), np.zeros((len(sampled), 2)), []
    sizes[:numeric] = min(4 * max_bins, _MAX_SKETCHED_VALUES // max(numeric, 1))
    sizes[numeric:] = min(MAX_CATEGORIES, _MAX_SKETCHED_VALUES // max(len(sampled) - numeric, 1))
    for column, (values, counts) in enumerate(sampled):
        kept = values[counts > 1]
        if column < numeric and len(values) > max(few, 2):
            ignored[column] = kept = values[[0, -1]]
        pinned.append(np.append(kept[~np.isin(kept, _INFINITIES)], _INFINITIES))
    entries = np.zeros((sum(map(len, pinned)), 4))
    entries[:, COLUMN] = np.arange(len(pinned)).repeat(list(map(len, pinned)))
    entries[:, VALUE] = np.concatenate(pinned)
    return SketchPlan(sizes, ignored, entries)


def _sketch_rows(pool: ThreadPool, buffer: IngestBuffer, columns: NumericColumns, plan: SketchPlan) -> Floats:
    """Returns this rank's sketch entries. Threads divide the columns, so that more threads take no more memory."""
    numeric, dense, chunks = len(columns.slots), buffer.dense_columns, buffer.shard.chunks(False)
    sketches = [
        Sketch(plan, range(*bounds))
        for begin, end in [(numeric, len(plan.sizes)), (0, dense)]
        for bounds in pairwise(sorted({begin + (end - begin) * i // pool.size for i in range(pool.size + 1)}))
    ]
    if dense < numeric:
        sketches.append(Sketch(plan, range(dense, numeric)))

    def count(batch: list[RawRows], sketch: Sketch, thread: int) -> None:
        begin, end = sketch.columns.start, sketch.columns.stop
        for _, weights, cells in batch:
            if begin < dense:
                sketch.add_rows(cells.numbers[begin:end], weights)
            elif begin < numeric:
                starts, slots, values = cells.sparse
                _sketch_sparse(sketch, Csr(starts, columns.look_up(slots), values), weights)
            else:
                sketch.add_rows(cells.categories[begin - numeric : end - numeric], weights)

    for first in range(0, len(chunks), 2 * pool.size):
        batch = pool.map(lambda chunk, _: buffer.read(chunk), chunks[first : first + 2 * pool.size])
        pool.map(partial(count, batch), sketches)
    return np.concatenate([np.empty((0, 4)), *pool.map(lambda sketch, _: sketch.entries(), sketches)])


def _sketch_sparse(sketch: Sketch, rows: Csr, weights: Floats) -> None:
    """Counts sparse rows, whose columns count from 1, and their implicit zeros, without making them dense."""
    columns, sums = sketch.columns, np.empty(len(rows.values))
    nonzero = np.zeros(columns.stop + 1, np.int64)
    _sum_duplicates(rows, weights, np.zeros(columns.stop + 1), sums, nonzero)
    kept = rows.indices > columns.start
    sketch.add_counts(rows.indices[kept] - 1, sums[kept], np.ones(np.count_nonzero(kept)))
    zeros = np.count_nonzero(weights > 0) - nonzero[columns.start + 1 :]
    sketch.add_counts(np.array(columns), np.where(zeros > 0, 0.0, np.nan), zeros.astype(np.float64))


@kernel
def _sum_duplicates(rows: Csr, weights: Floats, row_sums: Floats, sums: Floats, nonzero: Int64s) -> None:
    """Writes a feature's sum within a row at its first entry. Repeats, zeros and rows of weight 0 get NaN."""
    starts, columns, values = rows
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            row_sums[columns[entry]] += values[entry]
        for entry in range(starts[row], starts[row + 1]):
            total, row_sums[columns[entry]] = row_sums[columns[entry]], 0
            counted = total != 0 and weights[row] > 0
            sums[entry] = total if counted else np.nan
            nonzero[columns[entry]] += counted
