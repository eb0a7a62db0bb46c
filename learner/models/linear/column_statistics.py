"""Weighted statistics of the columns over all training rows, and the size that `--scale standard` gives each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows, Slots
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import has_text, has_vectors, number_slots
from terafit.learner.data.tables.term_weights import CELL_LENGTH, smoothed_idf
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.scaling import Scaling
from terafit.learner.runtime.arrays import Floats, Indices, Int32s, Mask
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64
from terafit.learner.runtime.parallel import parallel_for

_MANY_SPARSE = 100
_SAME_UNIT = 10.0
"""Among many sparse columns, those within this factor of the median size are taken to have one unit."""
_FAR = 3.0
"""A mean this many sizes from 0 is subtracted. By Cantelli's inequality, nine rows in ten have such a column."""
_WORDS_LENGTH = 16.0
"""Of an average row's words, as a vector. The best penalty for text is then near that for categories and numbers."""
_SMALL, _SMALL_SHARED = 0.1, 0.01
_AMPLE_SCATTER, _SLIGHT_SCATTER = 100.0, 10.0
"""A penalty of 1 shrinks a weight by about 1 over its column's scatter."""
_ROWS_TO_CHOOSE_BY = 50
"""With fewer, a penalty chosen on held-out rows is too much a matter of chance to replace 1 for a mild gain."""
_ROUNDING = 1e-14
"""Values that differ by less than this share of their size, as 0.3 and 0.1 + 0.2 do, count as one."""
_ROWS_FOR_DIGITS = 256


@dataclass(frozen=True)
class ColumnStatistics:
    """Of the columns that hold values other than 0 and 1. The others are indicators, and have size 1."""

    columns: Indices
    """Their rows in a shared table."""
    weight: float
    """Of all rows."""
    means: Floats
    variances: Floats
    sizes: Floats
    shared: Mask
    """Which have the one size of many sparse columns."""
    terms: Mask
    """Which are the words of weighted text."""

    def scaling(self, examples: Examples, intercept: bool) -> Scaling | None:
        """A collective. None if the rows would stay as they are."""
        if not len(self.columns):
            return None
        union, factors = examples.union, np.ones((examples.union.size, 1))
        factors[self.columns, 0] = 1 / self.sizes
        # A rank can give its rows a centred column only if its vocabulary has that slot.
        lacking = np.full(union.size, bool(examples.shard.splits), np.uint8)
        lacking[union.indices] = 0
        everywhere = union.communicator.allreduce(lacking[self.columns], "or") == 0
        far = (np.abs(self.means) > _FAR * self.sizes) & everywhere & intercept
        return Scaling(union, factors, self.columns[far], self.means[far], self.columns[self.terms])

    def any_small(self, rows: int) -> bool:
        """Whether a column is in so small a unit that a penalty of 1 would hold its weight far back."""
        small = self.sizes < np.where(self.shared, _SMALL_SHARED, _SMALL)
        scatters = self.variances * self.weight
        slight = (scatters < _SLIGHT_SCATTER) & (self.sizes**2 * self.weight < rows / 4) & ~self.shared
        slight &= max(rows, self.weight) >= _ROWS_TO_CHOOSE_BY
        return bool(((small & (scatters < _AMPLE_SCATTER) | slight) & (scatters > 0)).any())


def measure_columns(examples: Examples, source: Source) -> ColumnStatistics:
    """A collective of three light passes, or of one where all columns are indicators."""
    communicator, columns = examples.union.communicator, _columns_with_values(examples)
    if not len(columns):
        nothing, none = np.empty(0), np.empty(0, np.bool_)
        return ColumnStatistics(columns, 0.0, nothing, nothing, nothing, none, none)
    places = np.full(examples.union.size, -1, np.int32)
    places[columns] = np.arange(len(columns))
    places, lanes = examples.union.to_local(places), max(min(examples.lanes // 2, len(examples.chunks)), 1)

    sums, ends = np.zeros((lanes, len(columns) + 1, 2)), np.full((lanes, len(columns), 2), -np.inf)

    def add_totals(chunk: Chunk, lane: int) -> None:
        for rows in examples.shard.read(chunk):
            _add_totals(rows, places, sums[lane], ends[lane])

    parallel_for(examples.chunks, lanes, add_totals)
    totals = communicator.allreduce(sums.sum(axis=0))
    weight, (present, total) = float(totals[-1, 0]), totals[:-1].T
    lowest, highest = (communicator.allreduce(ends.max(axis=0), "max") * [-1, 1]).T
    # A slot that rows repeat, as they do a word, may weigh more than all the rows.
    zero = np.where(present < weight * (1 - 1e-12), weight - present, 0)
    mass = present + zero
    lowest, highest = (
        np.where(zero > 0, end(values, 0), values) for end, values in ((np.fmin, lowest), (np.fmax, highest))
    )
    means = np.clip(total / mass, lowest, highest)

    marks, sums = np.column_stack([means, lowest, highest]), np.zeros((lanes, len(columns), 4))

    def add_deviations(chunk: Chunk, lane: int) -> None:
        for rows in examples.shard.read(chunk):
            _add_deviations(rows, places, marks, sums[lane])

    parallel_for(examples.chunks, lanes, add_deviations)
    scatter, at_lowest, at_highest, between = communicator.allreduce(sums.sum(axis=0)).T
    variances = (scatter + zero * means**2) / mass
    two_valued = (between == 0) & ((zero == 0) | (lowest == 0) | (highest == 0))
    # A standard deviation shrinks with the share of the rows that differ from the commonest value,
    # and dividing by it would leave the weights of rare columns all but unpenalised.
    differing = 1 - np.max([at_lowest, at_highest, zero], axis=0) / mass
    sizes = np.where(two_valued, highest - lowest, np.sqrt(variances / (2 * differing).clip(1e-15, 1)))
    varies = highest - lowest > _ROUNDING * np.abs(means)
    sizes, variances = sizes * varies, variances * varies
    sizes = np.where(sizes > 0, sizes, np.where(means != 0, np.abs(means), 1))
    words = (
        _words(examples.union.slots[columns - 1], source) & (lowest >= 0) & (highest < 1.001 * CELL_LENGTH)
    )
    words &= (zero > present) | (not has_vectors(source))
    shared = _sharing(sizes, (zero > present) & ~words, source)
    sizes[shared] = _median(sizes[shared]) if shared.any() else 1
    if words.any():
        rows = communicator.allreduce(np.array([sum(chunk.rows for chunk in examples.chunks)]))[0]
        found = _word_sizes((present / mass)[words], (variances + means**2)[words], int(rows))
        sizes[words] = communicator.broadcast(found)  # Logarithms differ by processor.
    return ColumnStatistics(columns, weight, means, variances, sizes, shared, words)


def needs_all_digits(sample: Rows) -> bool:
    """Whether a column varies so little about its level that single precision would blur it, once standardised.

    That can happen only to a column that hardly any row lacks, so a few rows tell.
    """
    rows = min(len(sample.labels), _ROWS_FOR_DIGITS)
    order = np.argsort(slots := sample.slots[: sample.starts[rows]])
    values, firsts = sample.values[order], np.flatnonzero(np.diff(slots[order].astype(int), prepend=-1))
    ranges = np.fmax.reduceat(values, firsts) - np.fmin.reduceat(values, firsts)
    errors = np.fmax.reduceat(np.abs(values.astype(np.float32) - values), firsts)
    return bool(((errors > 1e-5 * ranges) & (np.diff(firsts, append=len(values)) > rows / 2)).any())


def _words(slots: Slots, source: Source) -> Mask:
    """Which of these slots may be weighted words: in a table with text, all but those of its columns of numbers."""
    if not (source.features.term_weights and has_text(source)):
        return np.zeros(len(slots), np.bool_)
    numbers = list(number_slots(source).values())
    return np.asarray(Vocabulary(np.array(numbers, np.uint32)).look_up(slots)[0] == 0)


def _word_sizes(shares: Floats, squares: Floats, rows: int) -> Floats:
    """Sizes that give an average row `_WORDS_LENGTH`, from each word's share of the rows and its mean square.

    Words are multiplied by the square of scikit-learn's smoothed idf, which gives a lower held-out loss than its
    first power on news, forum posts and short messages alike.
    """
    factors = smoothed_idf(shares, rows) ** 2
    sizes: Floats = np.sqrt((squares * factors**2).sum()) / (_WORDS_LENGTH * factors)
    return sizes


def _sharing(sizes: Floats, sparse: Mask, source: Source) -> Mask:
    """The relative sizes of many sparse columns, as in tf-idf, are information. A table's own columns are not such."""
    if not has_vectors(source) or np.count_nonzero(sparse) < _MANY_SPARSE:
        return np.zeros_like(sparse)
    usual = _median(sizes[sparse])
    return sparse & (sizes < usual * _SAME_UNIT) & (sizes > usual / _SAME_UNIT)


def _median(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])  # `np.median` would import numpy.ma.


def _columns_with_values(examples: Examples) -> Indices:
    marks = np.zeros(examples.table_shape[0], np.uint8)  # Threads only ever write 1, so they can share it.

    def mark(chunk: Chunk, _: int) -> None:
        for rows in examples.shard.read(chunk):
            _mark_values(rows, marks)

    parallel_for(examples.chunks, examples.shard.threads, mark)
    return np.flatnonzero(examples.union.allreduce(marks, "or"))


@kernel
def _mark_values(rows: Rows, marks: NDArray[np.uint8]) -> None:
    for row in range(len(rows.labels)):
        if rows.weights[row]:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                if rows.values[i] != 1 and not marks[rows.slots[i]]:
                    marks[rows.slots[i]] = 1


@kernel
def _add_totals(rows: Rows, places: Int32s, sums: Floats, ends: Floats) -> None:
    """Each column's weight and weighted sum, then the rows' weight; and the greatest of -value and of value."""
    for row in range(len(rows.labels)):
        weight = rows.weights[row]
        if weight:
            sums[len(sums) - 1, 0] += weight
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                if places[rows.slots[i]] >= 0:
                    place, value = U64(places[rows.slots[i]]), rows.values[i]
                    sums[place, 0] += weight
                    sums[place, 1] += weight * value
                    ends[place, 0], ends[place, 1] = max(ends[place, 0], -value), max(ends[place, 1], value)


@kernel
def _add_deviations(rows: Rows, places: Int32s, marks: Floats, sums: Floats) -> None:
    """Given each column's mean, least and greatest value: its scatter, and its weight at either end and between."""
    for row in range(len(rows.labels)):
        weight = rows.weights[row]
        if weight:
            for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
                if places[rows.slots[i]] >= 0:
                    place, value = U64(places[rows.slots[i]]), rows.values[i]
                    sums[place, 0] += weight * (value - marks[place, 0]) ** 2
                    end = 1 if value == marks[place, 1] else 2 if value == marks[place, 2] else 3
                    sums[place, U64(end)] += weight
