"""The bin mapper, which turns feature values into bin indices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.models.trees.binning.bin_search import Bins, SearchTrees
from terafit.learner.models.trees.binning.cells import Cells, NumericColumns
from terafit.learner.runtime.arrays import Floats, Int64s, Mask, Slots
from terafit.learner.runtime.compiled import U32, kernel

_DENSIFIED_CELLS = 1 << 18
"""Sparse rows are made dense this many cells at a time, which bounds the memory."""


@dataclass(frozen=True, eq=False)
class BinMapper:
    """The bins of all columns, numeric ones first. Bin 0 is for missing values and categories without a bin."""

    columns: NumericColumns
    starts: Int64s
    """Where each column's bins start among those of all columns, shape (columns + 1,)."""
    edges: Floats
    """The upper bound of each numeric bin: minus infinity for a column's bin 0, and infinity for its last."""
    hashes: Slots
    """The hashed category of each categorical bin, and 0 for a column's bin 0."""
    single_precision: bool = False
    """Whether numbers are rounded to float32 before they are compared with the edges, as in model format 1."""

    @property
    def n_columns(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def dtype(self) -> type[np.uint8] | type[np.uint16]:
        return np.uint8 if np.diff(self.starts).max(initial=0) <= 256 else np.uint16

    @cached_property
    def categorical(self) -> Mask:
        return np.arange(self.n_columns) >= len(self.columns.slots)

    def transform(self, cells: Cells) -> Bins:
        """Returns the bin of each cell, shape (columns, rows)."""
        self.write_bins(cells, out := np.empty((self.n_columns, cells.sparse.n_rows), self.dtype), 0)
        return out

    def write_bins(self, cells: Cells, out: Bins, at: int) -> None:
        """Writes the bin of each cell to `out[:, at:]`, of shape (columns, rows)."""
        columns, numeric, dense, rows = self.columns, len(self.columns.slots), 0, cells.sparse.n_rows
        if len(cells.numbers):
            dense = columns.named or numeric
            sources = np.arange(dense) if columns.named else columns.slots.astype(np.int64)
            self._search_trees.write_bins(cells.numbers, sources, 0, out, at)
        step = max(_DENSIFIED_CELLS // max(numeric - dense, 1), 1)
        for begin in range(0, rows if dense < numeric else 0, step):
            numbers = columns.densify(cells.sparse, begin, min(begin + step, rows), dense)
            self._search_trees.write_bins(numbers, np.arange(numeric - dense), dense, out, at + begin)
        if numeric < self.n_columns:
            self._write_categories(cells, out[numeric:], at)

    def _write_categories(self, cells: Cells, out: Bins, at: int) -> None:
        vocabulary, columns, bins = self._categories
        if len(cells.categories):
            indices = vocabulary.look_up(cells.categories.ravel())[0].reshape(cells.categories.shape)
            _bin_categories(indices, columns, bins, out, at)
            return
        indices = vocabulary.look_up(cells.sparse.indices)[0]
        known = indices > 0
        out[:, at : at + cells.sparse.n_rows] = 0
        out[columns[indices[known]], at + cells.sparse.entry_rows()[known]] = bins[indices[known]]

    @cached_property
    def _search_trees(self) -> SearchTrees:
        edges = single_precision_edges(self.edges) if self.single_precision else self.edges
        return SearchTrees.of(edges, self.starts[: len(self.columns.slots) + 1])

    @cached_property
    def _categories(self) -> tuple[Vocabulary, Int64s, Int64s]:
        """The vocabulary of all categories, and the categorical column and the bin of each index in it."""
        starts = self.starts[len(self.columns.slots) :] - len(self.edges)
        columns = np.arange(len(starts) - 1).repeat(np.diff(starts))
        bins = np.arange(len(columns)) - starts[columns]
        used = bins > 0
        return Vocabulary(self.hashes[used]), np.append(0, columns[used]), np.append(0, bins[used])


def single_precision_edges(edges: Floats) -> Floats:
    """Returns edges that reproduce model format 1's binning, which rounds numbers below 2^23 in size to float32."""
    rounded = (edges >= -(2.0**23)) & (edges < 2.0**23)
    nearest = np.where(rounded, edges, 0).astype(np.float32)
    below = np.where(nearest > edges, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    ties = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    moved = np.where(ties.astype(np.float32) == below, ties, np.nextafter(ties, -np.inf))
    return np.where(rounded, moved, edges)


@kernel
def _bin_categories(indices: Slots, columns: Int64s, bins: Int64s, out: Bins, at: int) -> None:
    for column in range(len(indices)):
        written = out[column, at:]
        for row in range(indices.shape[1]):
            index = U32(indices[column, row])
            written[row] = bins[index] if columns[index] == column else 0  # Two columns' hashes may collide.
