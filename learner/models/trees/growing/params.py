"""The parameters of growing one tree, and a thread's workspace, both as records that kernels can take."""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Floats, Int64s, Mask, UInt32s, UInt64s

NEVER = 1 << 30
"""In `Workspace.constant_from`, it marks a column that may still be split."""


class GrowthParams(NamedTuple):
    """How one tree is grown. Weights, gradients, penalties and gains are in the gradient pairs' integer units."""

    bin_starts: Int64s
    """Where each column's bins start in a histogram, shape (columns + 1,)."""
    categorical: Mask
    """Whether each column is split into sets of bins, and not at a threshold."""
    encoding: int
    channels: int
    """`gradient_pairs.py` describes the encodings and a histogram's channels."""
    max_depth: int
    max_features: int
    """The count of random columns that a node chooses among."""
    radix: float
    """The ratio between the fixed-point units of neighbouring gradient channels, under the encoding `FLOATS`.

    A gradient is added to the first channel in whose unit it is below `radix ** 2`, so that no sum overflows.
    """
    weight_bits: int
    packed_rows: int
    """This many rows can be summed in one int64, with the weight in its low `weight_bits`. It is 0 if too few can."""
    min_histogram_rows: int
    """A node with this many rows gets a histogram of all columns. A smaller one is summed a column at a time."""
    min_child_weight: float = 0.0
    exempt_gradient: float = math.inf
    """A child or a category whose gradient sum is this large in size is exempt from the minimum weight."""
    min_category_weight: float = 0.0
    """A node keeps all lighter categories together, and shrinks each category's mean by this weight."""
    min_gain: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    leaf_scale: float = 1.0
    """It turns a leaf's gradient sum over its weight into its value, and so includes the learning rate."""
    max_delta_step: float = math.inf
    """The largest size of a leaf's value."""
    float_scale: float = 1.0
    """Under `FLOATS`, it turns the product of a pair's halves into the first gradient channel's units."""


class Workspace(NamedTuple):
    """One thread's scratch arrays for split finding. Kernels allocate nothing, so they are passed in."""

    histogram: Int64s
    """One column's histogram. It is zero between uses, as are `seen` and `counters`."""
    seen: UInt64s
    present: UInt32s
    """The bins that the node has rows in: first as a bitmap, then as a list."""
    ordered: UInt32s
    buckets: UInt32s
    sort_keys: Floats
    direction: Floats
    """These four serve `order_categories`."""
    active: UInt32s
    """The channels after the second that the node uses."""
    bitmap: UInt64s
    """The bins that go right in the best categorical split so far."""
    running: Int64s
    """The running sums of the active channels, on the left of a cut and then on its right."""
    weights: Int64s
    gradients: Int64s
    """The sums of the first two channels on the left of each cut."""
    left_squares: Floats
    right_squares: Floats
    """The squared sums of the active channels on each side of each cut."""
    scores: Floats
    shuffled: UInt32s
    constant_from: UInt32s
    """For each column, the depth on the path to the node from which it allows no split."""
    counters: Int64s = np.empty(0, np.int64)
    """The packed sums of a `BinMatrix`'s counters."""
    pairs: Int64s = np.empty(0, np.int64)
    """The gradient pairs of the node's rows, gathered in their order."""

    @classmethod
    def allocate(cls, params: GrowthParams) -> "Workspace":
        widths, channels = np.diff(params.bin_starts), params.channels
        bins, columns = int(widths.max()), len(widths)
        return cls(
            histogram=np.zeros(bins * channels, np.int64),
            seen=np.zeros(bins // 64 + 1, np.uint64),
            present=np.empty(bins + 1, np.uint32),
            ordered=np.empty(bins, np.uint32),
            buckets=np.empty(2 * bins + 1, np.uint32),
            sort_keys=np.empty(bins),
            direction=np.empty(channels),
            active=np.empty(channels, np.uint32),
            bitmap=np.empty((bins + 63) // 64 * bool(params.categorical.any()), np.uint64),
            running=np.empty(2 * channels, np.int64),
            weights=np.empty(bins, np.int64),
            gradients=np.empty(bins, np.int64),
            left_squares=np.zeros(bins),
            right_squares=np.zeros(bins),
            scores=np.empty(bins + 1),
            shuffled=np.empty(columns, np.uint32),
            constant_from=np.full(columns, NEVER, np.uint32),
        )
