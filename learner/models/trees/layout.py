"""The records that the builder's kernels share.

A *pair* is what one row adds to a histogram: 32 bits that depend on the kind, above a whole weight that is at
least 1. A histogram has a row of *lanes* for each bin: the sum of the weights, then the other sums. All are
integers, so they are the same in any order of rows, threads and workers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.models.trees.category_sets import in_set
from terafit.learner.runtime.arrays import Floats, Int64s, Mask, UInt32s, UInt64s
from terafit.learner.runtime.compiled import inline
from terafit.learner.runtime.intrinsics import I64, U32, U64

Bins = NDArray[Any]
"""Of one byte each where all columns allow it, and otherwise of two."""

SLOPES, LABELS, CLASSES, FLOATS = range(4)
"""What the upper half of a pair is: a weighted slope, a label that the weight is yet to multiply, or a class.

`FLOATS` is for rows whose sizes differ too much for one integer unit. The half is then a float32 that the weight is
yet to multiply, and the product is added to the finest lane that holds it: see `Rule.radix`.
"""

CHILD, COLUMN, TEST, WEIGHT, VALUE, SCORE, FIELDS = range(7)
"""The fields of a node. Its right child follows its left one; while it grows, a leaf has the child 0.

A test of 0 or more is twice the last bin that goes left, plus 1 if the bin 0 of empty cells goes right.
A negative one points to a set of bins. Only growing nodes have the last three fields, of which `VALUE` and `SCORE`
are the bits of a float64. A growing leaf of many classes has `COLUMN` words among the sets, at the complement of its
test: each is a class above the bits of its share, a float32.
"""

MANTISSA_BITS = 26
MANTISSA = (1 << MANTISSA_BITS) - 1
"""A weight is its lowest bits, shifted left by the others. Those of a new weight may be multiplied by 8."""


class Binned(NamedTuple):
    """Some rows, as bins."""

    columns: Bins
    """Shape (columns, rows)."""
    rows: Bins
    """Shape (rows, codes). A code is one column's bin, or stands for the bins of several."""
    cells: UInt32s
    """Where each code's counters start, among the `Work.packed`. A column's own are its bins."""
    sizes: UInt32s
    link_ends: UInt32s
    """Zero, and then for each counter that is no bin, where its links end."""
    links: UInt32s
    """The bins that such a counter counts towards."""
    counters: int
    usual: UInt32s
    """Where most codes are the usual one of their place, as among pixels or counts: the counter of each such."""
    listed: UInt32s
    """The counters of all other codes, row after row."""
    ends: Int64s
    """Zero, and then where each row's end."""


class Rule(NamedTuple):
    """How a tree is grown. Weights, penalties and gains are in the units of the pairs."""

    starts: Int64s
    """Where each column's bins start in a histogram."""
    categorical: Mask
    kind: int
    lanes: int
    depth: int
    tried: int
    """How many columns a node chooses among."""
    least_weight: float
    enough_amount: float
    """A side whose amount is this large in size may weigh less than `least_weight`."""
    least_gain: float
    l1: float
    l2: float
    rare: float
    """Categories of less weight in a node are not told apart there, unless they stand out by `enough_amount`."""
    scale: float
    longest: float
    """A leaf's value is its mean, which is to say its Newton step, times the one and at most the other in size."""
    multiplier: float
    radix: float
    """A pair of `FLOATS` is multiplied by the one. Each lane's unit is `radix` times that of the lane before it, and
    a row adds less than its square."""
    shift: int
    run: int
    """This many rows can be summed as one int64, the weight in its lowest `shift` bits; 0 if too few can."""
    whole_from: int
    """Nodes of this many rows get whole histograms; smaller ones are summed a column at a time."""


class Work(NamedTuple):
    """A thread's scratch arrays."""

    packed: Int64s
    """Zero between uses, as are the next two."""
    column: Int64s
    """One column's histogram."""
    seen: UInt64s
    present: UInt32s
    ranked: UInt32s
    buckets: UInt32s
    keys: Floats
    active: UInt32s
    """The lanes after the second that the present node uses."""
    bitmap: UInt64s
    """The bins that go right at the best split of categories so far."""
    direction: Floats
    running: Int64s
    weights: Int64s
    amounts: Int64s
    lefts: Floats
    rights: Floats
    """For each cut of a column: what lies on its left, and each side's squares in any further lanes."""
    scores: Floats
    shuffled: UInt32s
    constant_from: UInt32s
    """For each column, the depth from which it allows no cut, on the way to the present node."""
    pairs: Int64s
    """Those of the present node."""


@inline
def weight_of(pair: Any) -> Any:
    return (pair & MANTISSA) << ((pair >> MANTISSA_BITS) & 63)


@inline
def weight_bits(size: Any) -> Any:
    """The lower half of a pair, for a weight of about this many units."""
    exponent: Any = max((np.float64(size).view(np.int64) >> 52) - 1023 - (MANTISSA_BITS - 5), 0)
    return exponent << MANTISSA_BITS | max(I64(size + 0.5) >> exponent, 1)


@inline
def float_bits(value: Any) -> Any:
    """Those of a float32, as the upper half of a pair of `FLOATS`."""
    return I64(np.float32(value).view(np.int32))


@inline
def float_of(bits: Any) -> Any:
    return np.int32(bits).view(np.float32)


@inline
def goes_right(test: Any, sets: NDArray[Any], bin_: Any) -> Any:
    if test < 0:
        return in_set(test, sets, bin_)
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
