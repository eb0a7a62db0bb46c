"""From cells to bins. In every column, bin 0 is for empty cells, and for categories that have no bin of their own."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.models.trees.layout import Bins
from terafit.learner.models.trees.searching import Numbers, Pivots, single_precision_edges, write_bins
from terafit.learner.runtime.arrays import Floats, Indices, Int64s, Mask
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U32, U64

_SPARSE_CELLS = 1 << 18
"""Sparse rows are made dense this many cells at a time."""


class Cells(NamedTuple):
    """Some rows: their dense columns, as in a `DenseBlock`, and their sparse features."""

    numbers: Numbers
    categories: Slots
    starts: Indices
    slots: Slots
    values: Floats

    @classmethod
    def sparse(cls, rows: Rows) -> "Cells":
        nothing = np.empty((0, len(rows.labels)))
        return cls(nothing, nothing.astype(np.uint32), rows.starts, rows.slots, rows.values)

    @classmethod
    def of(cls, block: Block) -> "Cells":
        if isinstance(block, DenseBlock):
            return cls(
                block.numbers, block.categories, block.rows.starts, block.rows.slots, block.rows.values
            )
        return cls.sparse(block.rows)

    @property
    def rows(self) -> int:
        return len(self.starts) - 1

    def taken(self, rows: Indices) -> "Cells":
        """A copy of some rows."""
        starts, items = np.zeros(len(rows) + 1, np.int64), rows[:0]
        if len(self.slots):
            lengths = self.starts[rows + 1] - self.starts[rows]
            np.cumsum(lengths, out=starts[1:])
            items = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        numbers = np.ascontiguousarray(self.numbers[:, rows])
        return Cells(
            numbers, self.categories.take(rows, axis=1), starts, self.slots[items], self.values[items]
        )


@dataclass(frozen=True, eq=False)
class Columns:
    """A table's single numbers come first, then the sparse features, and last a table's categories."""

    slots: Slots
    """Of each column of numbers. Those of sparse features are in rising order."""
    named: int
    """How many are a table's single numbers, which are empty where a sparse row lacks them. The rest are then 0."""

    def spread(self, cells: Cells, begin: int, end: int, first: int = 0) -> Floats:
        """The columns of numbers from `first` on, of some rows' sparse features."""
        numbers = np.zeros((len(self.slots) - first, end - begin))
        numbers[: max(self.named - first, 0)] = np.nan
        span = slice(cells.starts[begin], cells.starts[end])
        places = self.places(cells.slots[span])
        _spread(cells.starts[begin : end + 1], places, cells.values[span], first, self.named, numbers)
        return numbers

    def numbers(self, cells: Cells) -> list[Numbers]:
        """All columns of numbers, in one or two arrays."""
        dense = cells.numbers if self.named or not len(cells.numbers) else cells.numbers[self.slots]
        rest = [self.spread(cells, 0, cells.rows, len(dense))] if len(dense) < len(self.slots) else []
        return [dense, *rest]

    def places(self, slots: Slots) -> Slots:
        """The column of each slot, counted from 1; 0 where it has none."""
        return self._vocabulary.look_up(slots)[0]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.slots)


@dataclass(frozen=True, eq=False)
class Binning:
    columns: Columns
    starts: Int64s
    """Where each column's bins start, among those of all columns."""
    edges: Floats
    """The largest number in each bin of the columns of numbers: minus infinity in the first, infinity in the last."""
    hashes: Slots
    """The category in each bin of the other columns; 0 in the first."""
    single_precision: bool = False
    """Whether numbers are rounded before they are compared with the edges, as in models of format 1."""

    @property
    def width(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def dtype(self) -> type[np.uint8] | type[np.uint16]:
        return np.uint8 if np.diff(self.starts).max(initial=0) <= 256 else np.uint16

    @cached_property
    def categorical(self) -> Mask:
        return np.arange(self.width) >= len(self.columns.slots)

    def bins(self, cells: Cells) -> Bins:
        """Shape (columns, rows)."""
        out = np.empty((self.width, cells.rows), self.dtype)
        self.write(cells, out, 0)
        return out

    def write(self, cells: Cells, out: Bins, at: int) -> None:
        """Into the columns of `out`, from its row `at`."""
        columns, count, dense = self.columns, len(self.columns.slots), 0
        if len(cells.numbers):
            dense = columns.named or count
            sources = np.arange(dense) if columns.named else columns.slots.astype(np.int64)
            write_bins(cells.numbers, sources, self._pivots, 0, out, at)
        step = max(_SPARSE_CELLS // max(count - dense, 1), 1)
        for begin in range(0, cells.rows if dense < count else 0, step):
            numbers = columns.spread(cells, begin, min(begin + step, cells.rows), dense)
            write_bins(numbers, np.arange(count - dense), self._pivots, dense, out, at + begin)
        if count < self.width:
            self._write_categories(cells, out[count:], at)

    def _write_categories(self, cells: Cells, out: Bins, at: int) -> None:
        vocabulary, owners, bins = self._categories
        if len(cells.categories):
            places = vocabulary.look_up(cells.categories.ravel())[0].reshape(cells.categories.shape)
            _bin_categories(places, owners, bins, out, at)
            return
        places, rows = vocabulary.look_up(cells.slots)[0], np.arange(cells.rows).repeat(np.diff(cells.starts))
        known = places > 0
        out[:, at : at + cells.rows] = 0
        out[owners[places[known]], at + rows[known]] = bins[places[known]]

    @cached_property
    def _pivots(self) -> Pivots:
        edges = single_precision_edges(self.edges) if self.single_precision else self.edges
        return Pivots.of(edges, self.starts[: len(self.columns.slots) + 1])

    @cached_property
    def _categories(self) -> tuple[Vocabulary, Int64s, Int64s]:
        """With the column and the bin of each of the vocabulary's numbers."""
        starts = self.starts[len(self.columns.slots) :] - len(self.edges)
        owners = np.arange(len(starts) - 1).repeat(np.diff(starts))
        bins = np.arange(len(owners)) - starts[owners]
        own = bins > 0
        return Vocabulary(self.hashes[own]), np.append(0, owners[own]), np.append(0, bins[own])


@kernel
def _spread(starts: Indices, places: Slots, values: Floats, first: int, named: int, out: Floats) -> None:
    for row in range(len(starts) - 1):
        for item in range(starts[row] - starts[0], starts[row + 1] - starts[0]):
            column = np.int64(places[U64(item)]) - 1
            if column >= first:
                before = out[U64(column - first), row] if column >= named else 0.0
                out[U64(column - first), row] = before + values[U64(item)]


@kernel
def _bin_categories(places: Slots, owners: Int64s, bins: Int64s, out: Bins, at: int) -> None:
    for column in range(len(places)):
        own = out[column, at:]
        for row in range(places.shape[1]):
            place = U32(places[column, row])
            own[row] = bins[place] if owners[place] == column else 0  # Two columns' hashes may collide.
