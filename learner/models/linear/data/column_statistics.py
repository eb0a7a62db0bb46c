"""Weighted statistics of the columns over all training rows, and the scale that `--scale standard` gives each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.encoding.term_weights import CELL_NORM, smoothed_idf
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.source import Source
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.data.dataset import Dataset
from terafit.learner.models.linear.data.scaling import Scaling
from terafit.learner.models.linear.products import scatter
from terafit.learner.runtime.arrays import Bytes, Floats, Indices, Int32s, Mask, Slots
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.parallel import parallel_for

_MANY_SPARSE_COLUMNS, _SAME_UNIT_RATIO = 100, 10.0
"""Among so many sparse columns, those within this factor of the median scale are taken to share one unit."""
_CENTRING_THRESHOLD = 3.0
"""A mean this many scales from 0 is subtracted. By Cantelli's inequality, nine rows in ten have such a column."""
_TEXT_NORM = 16.0
"""The Euclidean norm of an average row's words, at which text needs about the penalty that other columns do."""
_SMALL_SCALE, _SMALL_SHARED_SCALE = 0.1, 0.01
"""Scales below these count as small units. Sparse columns that share a unit, as in tf-idf, are small by design."""
_AMPLE_SCATTER, _SLIGHT_SCATTER = 100.0, 10.0
"""A penalty of 1 shrinks a weight by about 1 over its column's sum of squared deviations: here by 1% and 10%."""
_MIN_ROWS_FOR_AUTO = 50
"""With fewer rows, a cross-validated penalty is too noisy to replace the penalty 1 for a mild gain."""
_ROUNDING = 1e-14
"""Values that differ by less than this share of their magnitude, as 0.3 and 0.1 + 0.2 do, count as equal."""


@dataclass(frozen=True)
class ColumnStatistics:
    """Statistics of each column that holds values other than 0 and 1. The rest are indicators, and keep scale 1."""

    columns: Indices
    """Those columns' indices in the union of all ranks' slots."""
    total_weight: float
    means: Floats
    variances: Floats
    scales: Floats
    shares_scale: Mask
    """Whether each is one of many sparse columns that are given a common scale."""
    is_word: Mask

    def scaling(self, dataset: Dataset, intercept: bool) -> Scaling | None:
        """Returns the map that standardises the rows, or None if all columns are indicators. All ranks must call it."""
        if not len(self.columns):
            return None
        union, factors = dataset.union, np.ones((dataset.union.size, 1))
        factors[self.columns, 0] = 1 / self.scales
        # A rank can give its rows a centred column only if its vocabulary has that slot.
        lacking = np.full(union.size, bool(dataset.shard.splits), np.uint8)
        lacking[union.indices] = 0
        on_all_ranks = dataset.communicator.allreduce(lacking[self.columns], "or") == 0
        far = (np.abs(self.means) > _CENTRING_THRESHOLD * self.scales) & on_all_ranks & intercept
        local = union.to_local(factors[:, 0]), dataset.positions_in(self.columns[far])
        return Scaling(factors, self.columns[far], self.means[far], self.columns[self.is_word], *local)

    def has_small_unit(self, rows: int) -> bool:
        """Returns whether any column is in so small a unit that a penalty of 1 would shrink its weight a lot."""
        small = self.scales < np.where(self.shares_scale, _SMALL_SHARED_SCALE, _SMALL_SCALE)
        scatters = self.variances * self.total_weight
        slight = (scatters < _SLIGHT_SCATTER) & (self.scales**2 * self.total_weight < rows / 4)
        slight &= ~self.shares_scale & (max(rows, self.total_weight) >= _MIN_ROWS_FOR_AUTO)
        return bool(((small & (scatters < _AMPLE_SCATTER) | slight) & (scatters > 0)).any())


def measure_columns(dataset: Dataset, source: Source) -> ColumnStatistics:
    """Measures the columns over all ranks in three light passes, or in one if all of them are indicators."""
    communicator, columns = dataset.communicator, _non_indicators(dataset)
    if not len(columns):
        nothing, none = np.empty(0), np.empty(0, np.bool_)
        return ColumnStatistics(columns, 0.0, nothing, nothing, nothing, none, none)
    positions, threads = dataset.positions_in(columns), max(min(dataset.threads // 2, len(dataset.chunks)), 1)

    sums, ends = np.zeros((threads, len(columns) + 1, 2)), np.full((threads, len(columns), 2), -np.inf)
    _visit(dataset, threads, lambda rows, thread: _add_totals(rows, positions, sums[thread], ends[thread]))
    totals = communicator.allreduce(sums.sum(axis=0))
    weight, (present, total) = float(totals[-1, 0]), totals[:-1].T
    lowest, highest = (communicator.allreduce(ends.max(axis=0), "max") * [-1, 1]).T
    # A slot that rows repeat, as they do a word, may weigh more than all the rows.
    absent = np.where(present < weight * (1 - 1e-12), weight - present, 0)
    mass = present + absent
    lowest = np.where(absent > 0, np.fmin(lowest, 0), lowest)
    highest = np.where(absent > 0, np.fmax(highest, 0), highest)
    means = np.clip(total / mass, lowest, highest)

    known, sums = np.column_stack([means, lowest, highest]), np.zeros((threads, len(columns), 4))
    _visit(dataset, threads, lambda rows, thread: _add_deviations(rows, positions, known, sums[thread]))
    deviations, at_lowest, at_highest, between = communicator.allreduce(sums.sum(axis=0)).T
    variances = (deviations + absent * means**2) / mass
    two_valued = (between == 0) & ((absent == 0) | (lowest == 0) | (highest == 0))
    # A standard deviation shrinks with the share of the rows that differ from the commonest value,
    # and dividing by it would leave the weights of rare columns all but unpenalised.
    differing = 1 - np.max([at_lowest, at_highest, absent], axis=0) / mass
    scales = np.where(two_valued, highest - lowest, np.sqrt(variances / (2 * differing).clip(1e-15, 1)))
    varies = highest - lowest > _ROUNDING * np.abs(means)
    scales, variances = scales * varies, variances * varies
    scales = np.where(scales > 0, scales, np.where(means != 0, np.abs(means), 1))

    words = _may_be_words(dataset.union.slots[columns - 1], source)
    words &= (lowest >= 0) & (highest < 1.001 * CELL_NORM)
    words &= (absent > present) | (not source.schema.has_vectors)
    shared = _share_a_unit(scales, (absent > present) & ~words, source)
    scales[shared] = _median(scales[shared]) if shared.any() else 1
    if words.any():
        [rows] = allreduce_scalars(communicator, dataset.local_rows)
        found = _word_scales((present / mass)[words], (variances + means**2)[words], int(rows))
        scales[words] = communicator.broadcast(found)  # Logarithms differ by processor.
    return ColumnStatistics(columns, weight, means, variances, scales, shared, words)


def column_moments(dataset: Dataset, *powers: int) -> list[Floats]:
    """For each power p, returns each column's weighted sum of valueᵖ over all ranks, shape (1 + slots, 1)."""

    def add(chunk: Chunk, *tables: Floats) -> None:
        for rows, _ in dataset.batches(chunk):
            for power, table in zip(powers, tables, strict=True):
                scatter(rows._replace(values=rows.values**power), rows.weights[:, None].copy(), table)

    tables = dataset.accumulate([(dataset.local_size, 1)] * len(powers), add)
    return [dataset.union.allreduce(table) for table in tables]


def needs_float64(sample: Rows) -> bool:
    """Returns whether a column varies so little about its mean that float32 would blur it, once standardised."""
    rows = min(len(sample.labels), 256)  # Only a nearly dense column can, so a few rows are enough.
    order = np.argsort(slots := sample.slots[: sample.starts[rows]])
    values, firsts = sample.values[order], np.flatnonzero(np.diff(slots[order].astype(int), prepend=-1))
    ranges = np.fmax.reduceat(values, firsts) - np.fmin.reduceat(values, firsts)
    errors = np.fmax.reduceat(np.abs(values.astype(np.float32) - values), firsts)
    return bool(((errors > 1e-5 * ranges) & (np.diff(firsts, append=len(values)) > rows / 2)).any())


def _may_be_words(slots: Slots, source: Source) -> Mask:
    """Marks the slots that may be weighted words: in a table with text, all but those of its numeric columns."""
    if not (source.features.term_weights and source.schema.has_text):
        return np.zeros(len(slots), np.bool_)
    numeric = np.array(list(source.number_slots().values()), np.uint32)
    return np.asarray(Vocabulary(numeric).look_up(slots)[0] == 0)


def _word_scales(frequencies: Floats, mean_squares: Floats, rows: int) -> Floats:
    """Returns scales that weight words by their idf, and give an average row the norm `_TEXT_NORM`.

    The weight is the square of scikit-learn's smoothed idf, which gives a lower held-out loss than its
    first power on news, forum posts and short messages alike.
    """
    factors = smoothed_idf(frequencies, rows) ** 2
    scales: Floats = np.sqrt((mean_squares * factors**2).sum()) / (_TEXT_NORM * factors)
    return scales


def _share_a_unit(scales: Floats, sparse: Mask, source: Source) -> Mask:
    """Marks the columns that get one common scale, so that their relative magnitudes survive, as tf-idf needs.

    They are the sparse columns with a scale near the median, in an input of vectors that has many sparse columns.
    """
    if not source.schema.has_vectors or np.count_nonzero(sparse) < _MANY_SPARSE_COLUMNS:
        return np.zeros_like(sparse)
    usual = _median(scales[sparse])
    return sparse & (scales < usual * _SAME_UNIT_RATIO) & (scales > usual / _SAME_UNIT_RATIO)


def _median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])  # `np.median` would import numpy.ma.


def _non_indicators(dataset: Dataset) -> Indices:
    marks = np.zeros(dataset.local_size, np.uint8)  # Threads only ever write 1, so they can share it.
    _visit(dataset, dataset.shard.threads, lambda rows, _: _mark_non_indicators(rows, marks))
    return np.flatnonzero(dataset.union.allreduce(marks, "or"))


def _visit(dataset: Dataset, threads: int, work: Callable[[Rows, int], None]) -> None:
    """Calls `work(rows, thread)` on every batch as it is stored, without folds or class weights."""

    def visit(chunk: Chunk, thread: int) -> None:
        for rows in dataset.shard.read(chunk):
            work(rows, thread)

    parallel_for(dataset.chunks, threads, visit)


@kernel
def _mark_non_indicators(rows: Rows, marks: Bytes) -> None:
    for row in range(len(rows.labels)):
        if rows.weights[row]:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                if rows.values[i] != 1 and not marks[rows.slots[i]]:
                    marks[rows.slots[i]] = 1


@kernel
def _add_totals(rows: Rows, positions: Int32s, sums: Floats, ends: Floats) -> None:
    """Adds each column's weight and weighted sum to `sums`, whose last row gets the total weight.

    `ends` keeps each column's negated minimum and its maximum.
    """
    for row in range(len(rows.labels)):
        weight = rows.weights[row]
        if weight:
            sums[len(sums) - 1, 0] += weight
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                if positions[rows.slots[i]] >= 0:
                    j, value = U64(positions[rows.slots[i]]), rows.values[i]
                    sums[j, 0] += weight
                    sums[j, 1] += weight * value
                    ends[j, 0], ends[j, 1] = max(ends[j, 0], -value), max(ends[j, 1], value)


@kernel
def _add_deviations(rows: Rows, positions: Int32s, known: Floats, sums: Floats) -> None:
    """Adds each column's squared deviations to `sums`, and its weight at the minimum, at the maximum and between.

    `known` holds each column's mean, minimum and maximum.
    """
    for row in range(len(rows.labels)):
        weight = rows.weights[row]
        if weight:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                if positions[rows.slots[i]] >= 0:
                    j, value = U64(positions[rows.slots[i]]), rows.values[i]
                    sums[j, 0] += weight * (value - known[j, 0]) ** 2
                    sums[j, U64(1 if value == known[j, 1] else 2 if value == known[j, 2] else 3)] += weight
