"""Counting the distinct values of columns over all rows, in bounded memory.

This is a bottom-k sketch (Cohen and Kaplan, 2007): of each column it keeps the k values with the smallest hashes.
A value that is kept in the end was never dropped, so its count is exact, and the result depends neither on the
order of the rows nor on how sketches are merged.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.models.trees.draws import splitmix64
from terafit.learner.runtime.arrays import Array, Floats, Int64s
from terafit.learner.runtime.compiled import I64, U64, inline, kernel

COLUMN, VALUE, COUNT, HASH = range(4)
"""The fields of a sketch's entry. The hash is from 1 to `MAX_HASH`, or 0 if the value is always kept."""
MAX_HASH = 1 << 39
"""It is small enough for a float64 to hold a column's index and a hash together, as one sort key."""
_MIN_TABLE_SIZE = 1 << 12


class SketchPlan(NamedTuple):
    """What a sketch counts. Sketches can be merged only if they have the same plan."""

    sizes: Int64s
    """The k of each column."""
    ignored: Floats
    """Shape (columns, 2). Values strictly between these bounds are not counted."""
    pinned: Floats
    """Entries with count and hash 0, for values that are kept whatever their hashes."""


class Sketch:
    """A bottom-k sketch of a range of columns, kept in one open-addressing hash table."""

    def __init__(self, plan: SketchPlan, columns: range) -> None:
        pinned_columns = plan.pinned[:, COLUMN].astype(np.int64)
        self._sizes = plan.sizes + np.bincount(pinned_columns, minlength=len(plan.sizes))
        self.columns, self._ignored, self._free = columns, plan.ignored, 0
        self._max_hashes = np.full(len(plan.sizes), float(MAX_HASH))
        """The highest hash that each column still accepts."""
        self._rebuild(plan.pinned[(pinned_columns >= columns.start) & (pinned_columns < columns.stop)])

    def add_rows(self, cells: Array, weights: Floats) -> None:
        """Counts cells of shape (the sketch's columns, rows), except NaN and those of rows with weight 0."""
        self._add(cells, np.array(self.columns), np.ones(len(cells)), weights)

    def add_counts(self, columns: Array, values: Floats, counts: Floats) -> None:
        """Counts `values[i]` in `columns[i]` as often as `counts[i]` says."""
        self._add(values.copy()[:, None], columns.astype(np.int64), counts.copy(), np.ones(1))

    def entries(self) -> Floats:
        """Returns the k entries of each column that have the smallest hashes, shape (entries, 4), in no order."""
        entries = self._table[self._table[:, COLUMN] >= 0]
        counts = np.bincount(entries[:, COLUMN].astype(np.int64), minlength=len(self._sizes))
        if not (full := counts >= self._sizes).any():
            return entries
        keys = np.sort(entries[:, COLUMN] * 2 * MAX_HASH + entries[:, HASH])
        self._max_hashes[full] = keys[(np.cumsum(counts) - counts + self._sizes - 1)[full]] % (2 * MAX_HASH)
        return entries[entries[:, HASH] <= self._max_hashes[entries[:, COLUMN].astype(np.int64)]]

    def inverse_sampling_rate(self, column: int) -> float:
        """Returns how many of a column's distinct values each kept one stands for, after a call of `entries`."""
        return float(MAX_HASH / self._max_hashes[column])

    def _add(self, cells: Array, columns: Int64s, counts: Floats, weights: Floats) -> None:
        done = 0
        while done < cells.size:
            if not self._free:
                self._rebuild(self.entries())
            bounds = self._ignored, self._max_hashes
            done, self._free = _count(cells, columns, counts, weights, *bounds, self._table, done, self._free)

    def _rebuild(self, entries: Floats) -> None:
        size = max(1 << (3 * len(entries)).bit_length(), _MIN_TABLE_SIZE)
        self._table, self._free = np.full((size, 4), -1.0), size // 2 - len(entries)
        _insert(entries, self._table)


@inline
def _hash(column: Any, value: Any) -> Any:
    return splitmix64(np.float64(value).view(np.uint64) + U64(column) * U64(0xD1342543DE82EF95))


@inline
def _probe(table: Floats, column: Any, value: Any) -> Any:
    """Returns the index of the value's entry, or else the free index where it belongs."""
    mask = U64(len(table) - 1)
    at = _hash(column, value) & mask
    while table[at, COLUMN] >= 0 and (table[at, VALUE] != value or table[at, COLUMN] != column):
        at = (at + U64(1)) & mask
    return at


@kernel
def _insert(entries: Floats, table: Floats) -> None:
    for entry in entries:
        at = _probe(table, entry[COLUMN], entry[VALUE])
        for field in range(4):
            table[at, field] = entry[field]


@kernel
def _count(
    cells: Array,
    columns: Int64s,
    counts: Floats,
    weights: Floats,
    ignored: Floats,
    max_hashes: Floats,
    table: Floats,
    done: int,
    free: int,
) -> tuple[int, int]:
    """Adds cells to the hash table, from the flat index `done` on, until it has used up its `free` entries.

    Returns the new `done` and `free`.
    """
    rows = cells.shape[1]
    for i in range(done // rows, len(cells)):
        column, count = columns[i], counts[i]
        low, high = ignored[column, 0], ignored[column, 1]
        row = max(done - i * rows, 0)
        while row < rows:
            first, cell, run = row, cells[U64(i), U64(row)], I64(weights[U64(row)] > 0)
            row += 1
            value = np.float64(cell) + 0.0  # Adding 0 turns -0 into 0.
            if (low < value) & (value < high) or math.isnan(value):
                continue
            while row < rows and cells[U64(i), U64(row)] == cell:  # A run of equal cells is looked up once.
                run += weights[U64(row)] > 0
                row += 1
            at = _probe(table, column, value)
            if table[at, COLUMN] >= 0:
                table[at, COUNT] += run * count
                continue
            hashed = np.float64(_hash(column, value) >> U64(25)) + 1
            if run and hashed <= max_hashes[column]:
                if not free:
                    return i * rows + first, 0
                table[at, COLUMN], table[at, VALUE] = column, value
                table[at, COUNT], table[at, HASH] = run * count, hashed
                free -= 1
    return cells.size, free
