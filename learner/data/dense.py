"""Dense blocks, for learners such as trees that must distinguish a missing value from a zero."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block, Rows
from terafit.learner.runtime.arrays import Indices, Slots


@dataclass(kw_only=True)
class DenseBlock(Block):
    """A block of a table or a dense matrix, read with `Features.dense`, whose scalar columns are dense arrays.

    Its sparse `rows` hold the features of lists and maps; with `Features.needs_groups`, those of every column.
    """

    numbers: NDArray[np.floating[Any]]
    """The values of `Schema.numbers`, shape (columns, rows); NaN where missing. It may view the caller's array."""
    categories: Slots
    """The hashed values of `Schema.categories`, shape (columns, rows); 0 where missing."""
    category_names: Callable[[int, Indices], list[str]] = lambda column, rows: [""] * len(rows)
    """Returns the category names that one categorical column has in the given rows."""

    def with_cells_of(self, rows: Indices) -> "DenseBlock":
        """Returns a block whose dense arrays hold only these rows. Its other fields are unchanged."""
        numbers, categories = self.numbers.take(rows, axis=1), self.categories.take(rows, axis=1)
        block = replace(self, numbers=numbers, categories=categories)
        block.category_names = lambda column, subset: self.category_names(column, rows[subset])
        return block


def featureless(labels: NDArray[np.float64], weights: NDArray[np.float64]) -> Rows:
    """Returns rows that have these labels and weights, and no features."""
    count = len(labels)
    features = np.zeros(count + 1, np.int64), np.empty(0, np.uint32), np.empty(0), np.empty(0, np.uint16)
    return Rows(labels, weights, np.zeros(count), *features)
