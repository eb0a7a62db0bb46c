"""The records that the builder's kernels share.

A *pair* is what one row adds to a histogram: an int32 above its whole weight, which is at least 1. A histogram
has a row of *lanes* for each bin: the sum of the weights, then the other sums. All are integers, so they are
the same in any order of rows, threads and workers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.compiled import inline
from terafit.learner.intrinsics import U32, U64

Bins = NDArray[Any]
"""Of one byte each where all columns allow it, and otherwise of two."""
Integers = NDArray[np.int64]
Places = NDArray[np.uint32]
Doubles = NDArray[np.float64]
Words = NDArray[np.uint64]

SLOPES, LABELS, CLASSES = range(3)
"""What the int32 of a pair is: a weighted slope, a label that the weight is yet to multiply, or a class."""

CHILD, COLUMN, TEST, SUMS = range(4)
"""The fields of a node. Its right child follows its left one; while it grows, a leaf has the child 0.

A test of 0 or more is twice the last bin that goes left, plus 1 if the bin 0 of empty cells goes right.
Otherwise its complement is the place of a bitmap of the bins that go right.
"""


class Binned(NamedTuple):
    """Some rows, as bins."""

    columns: Bins
    """Shape (columns, rows)."""
    rows: Bins
    """Shape (rows, codes). A code is one column's bin, or stands for the bins of several."""
    cells: Places
    """Where each code's counters start, among the `Work.packed`. A column's own are its bins."""
    sizes: Places
    link_ends: Places
    """Zero, and then for each counter that is no bin, where its links end."""
    links: Places
    """The bins that such a counter counts towards."""
    counters: int
    usual: Places
    """Where most codes are the usual one of their place, as among pixels or counts: the counter of each such."""
    listed: Places
    """The counters of all other codes, row after row."""
    ends: Integers
    """Zero, and then where each row's end."""


class Rule(NamedTuple):
    """How a tree is grown. Weights, penalties and gains are in the units of the pairs."""

    starts: Integers
    """Where each column's bins start in a histogram."""
    categorical: NDArray[np.bool_]
    kind: int
    lanes: int
    depth: int
    tried: int
    """How many columns a node chooses among."""
    least_weight: float
    least_gain: float
    l1: float
    l2: float
    rare: float
    """Categories of less weight in a node are not told apart there."""
    scale: float
    longest: float
    """A leaf's value is its mean, which is to say its Newton step, times the one and at most the other in size."""
    shift: int
    run: int
    """This many rows can be summed as one int64, the weight in its lowest `shift` bits; 0 if too few can."""
    whole_from: int
    """Nodes of this many rows get whole histograms; smaller ones are summed a column at a time."""


class Work(NamedTuple):
    """A thread's scratch arrays."""

    packed: Integers
    """Zero between uses, as are the next two."""
    column: Integers
    """One column's histogram."""
    seen: Words
    present: Places
    ranked: Places
    buckets: Places
    keys: Doubles
    running: Integers
    weights: Integers
    amounts: Integers
    lefts: Doubles
    rights: Doubles
    """For each cut of a column: what lies on its left, and each side's squares in any further lanes."""
    scores: Doubles
    shuffled: Places
    constant_from: Places
    """For each column, the depth from which it allows no cut, on the way to the present node."""
    pairs: Integers
    """Those of the present node."""


@inline
def weight_of(pair: Any) -> Any:
    return pair & 0xFFFFFFFF


@inline
def amount_of(kind: int, pair: Any) -> Any:
    """What it adds to the second lane, unless it is of a class."""
    return (pair >> 32) * (weight_of(pair) if kind == LABELS else 1)


@inline
def goes_right(test: Any, sets: NDArray[Any], bin_: Any) -> Any:
    if test < 0:
        return U32(sets[U64(~test) + (U64(bin_) >> U64(6))] >> (U64(bin_) & U64(63))) & U32(1)
    return U32(U32(U32(bin_) - U32(test & 1)) > U32((test >> 1) - (test & 1)))


@inline
def mixed(key: Any) -> Any:
    """SplitMix64's step. Draws derive from a node's path and a row's place, so they are the same anywhere."""
    bits = U64(key) + U64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U64(27))) * U64(0x94D049BB133111EB)
    return bits ^ (bits >> U64(31))


@inline
def row_draw(number: Any, salt: Any) -> Any:
    """32 random bits, by arithmetic that is done for many rows at once."""
    bits = U32(U32(U32(number) * U32(0x9E3779B1)) ^ U32(salt))
    bits = U32((bits ^ (bits >> U32(16))) * U32(0x85EBCA6B))
    bits = U32((bits ^ (bits >> U32(13))) * U32(0xC2B2AE35))
    return U32(bits ^ (bits >> U32(16)))
