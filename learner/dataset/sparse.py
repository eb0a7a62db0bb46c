"""The sparse matrix, in compressed sparse row (CSR) form, and the same operations on a reader's labelled rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.dense import featureless
from terafit.learner.runtime.arrays import Array, Indices, Mask, UInt32s

RowIndex = slice | Indices | Mask
"""Picks rows: a slice without a step, which copies no entries; their indices; or a mask."""


class Csr(NamedTuple):
    """A sparse matrix that kernels can take. Row i has the entries from `starts[i]` up to `starts[i + 1]`."""

    starts: Indices
    """Shape (rows + 1,), beginning with 0. scipy calls it `indptr`."""
    indices: UInt32s
    """Each entry's column, in any order within a row."""
    values: Array

    @classmethod
    def of(cls, rows: Rows) -> "Csr":
        """Returns the rows' features, without a copy."""
        return cls(rows.starts, rows.slots, rows.values)

    @classmethod
    def concatenate(cls, parts: Sequence["Csr"]) -> "Csr":
        """Stacks the rows of one matrix or more."""
        starts, indices, values = zip(*parts, strict=True)
        lengths = np.concatenate([np.diff(own) for own in starts])
        return cls(starts_of(lengths), np.concatenate(indices), np.concatenate(values))

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    def entry_rows(self) -> Indices:
        """Returns the row of each entry."""
        return np.repeat(np.arange(self.n_rows), np.diff(self.starts))

    def take(self, rows: RowIndex) -> "Csr":
        starts, entries = _entries_of(self.starts, rows)
        return Csr(starts, self.indices[entries], self.values[entries])

    def filter_entries(self, kept: Mask) -> "Csr":
        """Returns the same rows with only some of their entries."""
        entries = np.flatnonzero(kept)
        return Csr(entries.searchsorted(self.starts), self.indices[entries], self.values[entries])


def starts_of(lengths: Array) -> Indices:
    """Returns the `starts` of rows that have these counts of entries."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])


def with_matrix(rows: Rows, matrix: Csr) -> Rows:
    """Returns the rows with their features replaced by `matrix`, and without namespace groups."""
    return Rows(rows.labels, rows.weights, rows.offsets, *matrix, rows.groups[:0])


def take_rows(rows: Rows, index: RowIndex) -> Rows:
    starts, entries = _entries_of(rows.starts, index)
    groups = rows.groups[entries] if len(rows.groups) else rows.groups
    labels, weights, offsets = rows.labels[index], rows.weights[index], rows.offsets[index]
    return Rows(labels, weights, offsets, starts, rows.slots[entries], rows.values[entries], groups)


def concatenate_rows(parts: Sequence[Rows]) -> Rows:
    """Stacks any number of batches."""
    parts = parts or [featureless(np.empty(0), np.empty(0))]
    rows = Rows._make(
        map(np.concatenate, zip(*(p._replace(starts=np.diff(p.starts)) for p in parts), strict=True))
    )
    return rows._replace(starts=starts_of(rows.starts))


def _entries_of(starts: Indices, rows: RowIndex) -> tuple[Indices, slice | Array]:
    """Returns the CSR row pointers of the selected rows, and the slice, mask or indices of their stored entries."""
    if isinstance(rows, slice):
        first, last, _ = rows.indices(len(starts) - 1)
        return starts[first : last + 1] - starts[first], slice(starts[first], starts[last])
    if rows.dtype == np.bool_:
        lengths = np.diff(starts)
        return starts_of(lengths[rows]), np.repeat(rows, lengths)
    lengths = starts[1:][rows] - starts[rows]
    picked = starts_of(lengths)
    return picked, np.repeat(starts[rows] - picked[:-1], lengths) + np.arange(picked[-1])
