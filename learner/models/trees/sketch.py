"""Counting the distinct values of columns over all rows, in bounded memory.

This is a bottom-k sketch (Cohen and Kaplan, 2007): of each column it keeps the k values with the least hashes.
A value that is kept in the end was never dropped, so its count is exact, and the result depends neither on the
order of the rows nor on how sketches are merged.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.models.trees.layout import mixed
from terafit.learner.runtime.arrays import Floats, Int64s
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import I64, U64

COLUMN, VALUE, COUNT, RANK = range(4)
"""The fields of an entry. The rank is the value's hash, from 1 to `RANKS`, or 0 if the value is always kept."""
RANKS = 1 << 39
_LEAST_SLOTS = 1 << 12


class Plan(NamedTuple):
    """What is counted. All sketches that will be merged have the same plan."""

    sizes: Int64s
    """The k of each column."""
    ignored: Floats
    """Shape (columns, 2). Values strictly between these bounds are not counted."""
    pinned: Floats
    """Entries with count and rank 0, for values that are kept whatever their hashes."""


class Sketch:
    def __init__(self, plan: Plan, columns: range) -> None:
        """It will be given values of these columns only."""
        owners = plan.pinned[:, COLUMN].astype(np.int64)
        self._sizes = plan.sizes + np.bincount(owners, minlength=len(plan.sizes))
        self._ignored = plan.ignored
        self.limits = np.full(len(plan.sizes), float(RANKS))
        """The highest rank that each column still takes."""
        self._room = 0
        self._rebuild(plan.pinned[(owners >= columns.start) & (owners < columns.stop)])

    def add_rows(self, cells: NDArray[Any], columns: Int64s, weights: Floats) -> None:
        """Counts cells of shape (columns, rows), except NaN and those of rows with weight 0."""
        self._add(cells, columns, np.ones(len(columns)), weights)

    def add_counts(self, columns: NDArray[Any], values: Floats, counts: Floats) -> None:
        """Counts each value that many times, in its own column."""
        self._add(values.copy()[:, None], columns.astype(np.int64), counts.copy(), np.ones(1))

    def entries(self) -> Floats:
        """Shape (entries, 4), in no fixed order."""
        entries = self._table[self._table[:, COLUMN] >= 0]
        counts = np.bincount(entries[:, COLUMN].astype(np.int64), minlength=len(self._sizes))
        if not (full := counts >= self._sizes).any():
            return entries
        ranked = np.sort(entries[:, COLUMN] * 2 * RANKS + entries[:, RANK])
        self.limits[full] = ranked[(np.cumsum(counts) - counts + self._sizes - 1)[full]] % (2 * RANKS)
        return entries[entries[:, RANK] <= self.limits[entries[:, COLUMN].astype(np.int64)]]

    def _add(self, cells: NDArray[Any], columns: Int64s, counts: Floats, weights: Floats) -> None:
        done = 0
        while done < cells.size:
            if not self._room:
                self._rebuild(self.entries())
            bounds = self._ignored, self.limits
            done, self._room = _count(cells, columns, counts, weights, *bounds, self._table, done, self._room)

    def _rebuild(self, entries: Floats) -> None:
        slots = max(1 << (3 * len(entries)).bit_length(), _LEAST_SLOTS)
        self._table, self._room = np.full((slots, 4), -1.0), slots // 2 - len(entries)
        _insert(entries, self._table)


@inline
def _hash(column: Any, value: Any) -> Any:
    return mixed(np.float64(value).view(np.uint64) + U64(column) * U64(0xD1342543DE82EF95))


@inline
def _slot(table: Floats, column: Any, value: Any) -> Any:
    """The place of the value's entry, or else the free place where it belongs."""
    mask = U64(len(table) - 1)
    at = _hash(column, value) & mask
    while table[at, COLUMN] >= 0 and (table[at, VALUE] != value or table[at, COLUMN] != column):
        at = (at + U64(1)) & mask
    return at


@kernel
def _insert(entries: Floats, table: Floats) -> None:
    for entry in entries:
        at = _slot(table, entry[COLUMN], entry[VALUE])
        for field in range(4):
            table[at, field] = entry[field]


@kernel
def _count(
    cells: NDArray[Any],
    columns: Int64s,
    counts: Floats,
    weights: Floats,
    ignored: Floats,
    limits: Floats,
    table: Floats,
    done: int,
    room: int,
) -> tuple[int, int]:
    """Starts at the flat index `done`. Returns the index that it reached, and the room left for new entries."""
    rows = cells.shape[1]
    for place in range(done // rows, len(cells)):
        column, count = columns[place], counts[place]
        low, high = ignored[column, 0], ignored[column, 1]
        row = max(done - place * rows, 0)
        while row < rows:
            first, cell, run = row, cells[U64(place), U64(row)], I64(weights[U64(row)] > 0)
            row += 1
            value = np.float64(cell) + 0.0  # Adding 0 turns -0 into 0.
            if (low < value) & (value < high) or math.isnan(value):
                continue
            while (
                row < rows and cells[U64(place), U64(row)] == cell
            ):  # A run of equal cells is looked up once.
                run += weights[U64(row)] > 0
                row += 1
            at = _slot(table, column, value)
            if table[at, COLUMN] >= 0:
                table[at, COUNT] += run * count
                continue
            rank = np.float64(_hash(column, value) >> U64(25)) + 1
            if run and rank <= limits[column]:
                if not room:
                    return place * rows + first, 0
                table[at, COLUMN], table[at, VALUE] = column, value
                table[at, COUNT], table[at, RANK] = run * count, rank
                room -= 1
    return cells.size, room
