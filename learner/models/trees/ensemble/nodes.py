"""How a tree's nodes are stored, and how a split partitions rows. Training and prediction share both."""

from typing import Any

from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.ensemble.category_sets import in_set
from terafit.learner.runtime.arrays import UInt32s, UInt64s
from terafit.learner.runtime.compiled import U32, U64, inline, kernel

CHILD, COLUMN, TEST = range(3)
"""The fields of a node: its left child, which the right one follows, and its split's column and test.

A test of 0 or more is a threshold: twice the last bin that goes left, plus 1 if missing values (bin 0) go right.
A negative one points to a set of bins: see `category_sets`.
"""
FIRST_LEAF = 1 << 16
"""A finished leaf is its own child. Its test is 2 * (FIRST_LEAF + its leaf index), so every bin goes left."""
NODES, SETS, LEAVES, SHARES, DEPTH = range(5)
"""The fields of a tree's entry in an `Ensemble`: where its nodes, sets, leaves and class shares end, and its depth."""


@inline
def goes_right(test: Any, sets: UInt64s, bin_: Any) -> Any:
    """Returns 1 if a split sends the bin right, and otherwise 0."""
    if test < 0:
        return in_set(test, sets, bin_)
    return U32(U32(U32(bin_) - U32(test & 1)) > U32((test >> 1) - (test & 1)))  # Bin 0 less 1 wraps around.


@kernel
def partition_rows(bins: Bins, test: int, sets: UInt64s, rows: UInt32s, buffer: UInt32s) -> int:
    """Moves the rows that go left to the front, keeping each side in order, and returns their count."""
    left = right = U64(0)
    for i in range(len(rows)):
        row = rows[i]
        side = U64(goes_right(test, sets, bins[row]))
        rows[left] = buffer[right] = row
        left, right = left + U64(1) - side, right + side
    rest = rows[left:]
    for i in range(len(rest)):
        rest[i] = buffer[i]
    return len(rows) - len(rest)
