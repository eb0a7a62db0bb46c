"""Rows read with `Features.dense`, for learners that tell an empty cell from a zero, and one column from another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.runtime.arrays import Indices


@dataclass(kw_only=True)
class DenseBlock(Block):
    """Of a table or a dense matrix. Its sparse rows hold the features of lists and maps.

    Where groups are asked for, they hold those of all other cells too.
    """

    numbers: NDArray[np.floating[Any]]
    """Shape (columns, rows), in the order of `dense_columns`; NaN where a cell is empty. It may be a view."""
    categories: Slots
    """Likewise, their hashes; 0 where a cell is empty."""
    spell: Callable[[int, Indices], list[str]] = lambda column, rows: [""] * len(rows)
    """The names of one of these columns' categories, in some rows."""

    def with_cells_of(self, rows: Indices) -> "DenseBlock":
        """Only the cells are narrowed to these rows."""
        return replace(
            self,
            numbers=self.numbers.take(rows, axis=1),
            categories=self.categories.take(rows, axis=1),
            spell=lambda column, some: self.spell(column, rows[some]),
        )


def featureless(labels: NDArray[np.float64], weights: NDArray[np.float64]) -> Rows:
    count = len(labels)
    features = np.zeros(count + 1, np.int64), np.empty(0, np.uint32), np.empty(0), np.empty(0, np.uint16)
    return Rows(labels, weights, np.zeros(count), *features)
