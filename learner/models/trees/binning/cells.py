"""Feature values before they are binned, and the order of the columns that they belong to."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.dataset.sparse import Csr
from terafit.learner.runtime.arrays import Array, Floats, Indices, Slots
from terafit.learner.runtime.compiled import U64, kernel


class Cells(NamedTuple):
    """The feature values of some rows: dense columns of shape (columns, rows) as in `DenseBlock`, and sparse ones."""

    numbers: Array
    categories: Slots
    sparse: Csr

    @classmethod
    def from_rows(cls, rows: Rows) -> "Cells":
        no_columns = np.empty((0, len(rows.labels)))
        return cls(no_columns, no_columns.astype(np.uint32), Csr.of(rows))

    @classmethod
    def from_block(cls, block: Block) -> "Cells":
        if isinstance(block, DenseBlock):
            return cls(block.numbers, block.categories, Csr.of(block.rows))
        return cls.from_rows(block.rows)

    def take(self, rows: Indices) -> "Cells":
        numbers = np.ascontiguousarray(self.numbers[:, rows])
        return Cells(numbers, self.categories.take(rows, axis=1), self.sparse.take(rows))


@dataclass(frozen=True, eq=False)
class NumericColumns:
    """The numeric columns of a model: first a table's own, and then the sparse features by rising slot."""

    slots: Slots
    named: int
    """The count of the table's own columns. A sparse row that lacks one has NaN there, and 0 in any other."""

    def densify(self, sparse: Csr, begin: int, end: int, first_column: int) -> Floats:
        """Returns the sparse rows from `begin` to `end` with shape (columns from `first_column` on, rows)."""
        numbers = np.zeros((len(self.slots) - first_column, end - begin))
        numbers[: max(self.named - first_column, 0)] = np.nan
        span = slice(sparse.starts[begin], sparse.starts[end])
        columns, values = self.look_up(sparse.indices[span]), sparse.values[span]
        _scatter(sparse.starts[begin : end + 1], columns, values, first_column, self.named, numbers)
        return numbers

    def matrix(self, cells: Cells) -> Floats:
        """Returns all numeric columns of the rows, shape (columns, rows)."""
        parts = [cells.numbers if self.named or not len(cells.numbers) else cells.numbers[self.slots]]
        if len(parts[0]) < len(self.slots):
            parts.append(self.densify(cells.sparse, 0, cells.sparse.n_rows, len(parts[0])))
        return np.concatenate(parts, dtype=np.float64)

    def look_up(self, slots: Slots) -> Slots:
        """Returns the column of each slot, counted from 1, or 0 where it has none."""
        return self._vocabulary.look_up(slots)[0]

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.slots)


def narrow_copy(numbers: Array) -> Array:
    """Returns a copy, in float32 if that loses no digit."""
    numbers, narrow = np.ascontiguousarray(numbers, np.float64), np.empty(numbers.shape, np.float32)
    return narrow if _copy_exactly(numbers.ravel(), narrow.ravel()) else numbers.copy()


@kernel
def _copy_exactly(numbers: Floats, out: Array) -> bool:
    lost = False
    for i in range(len(numbers)):
        out[i] = numbers[i]
        lost |= abs(out[i] - numbers[i]) > 0
    return not lost


@kernel
def _scatter(starts: Indices, columns: Slots, values: Floats, first: int, named: int, out: Floats) -> None:
    """Adds CSR entries, whose columns count from 1, to the dense `out`, which begins at the column `first`."""
    for row in range(len(starts) - 1):
        for entry in range(starts[row] - starts[0], starts[row + 1] - starts[0]):
            column = np.int64(columns[U64(entry)]) - 1
            if column >= first:
                before = out[U64(column - first), row] if column >= named else 0.0
                out[U64(column - first), row] = before + values[U64(entry)]
