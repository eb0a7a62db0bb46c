"""The serial tree learner: one thread grows a subtree depth first, so its rows and histograms stay in the cache."""

import numpy as np

from terafit.learner.models.trees.binning.bundling import BinMatrix
from terafit.learner.models.trees.draws import child_seed
from terafit.learner.models.trees.ensemble.nodes import CHILD, COLUMN, TEST, goes_right, partition_rows
from terafit.learner.models.trees.growing.gradient_pairs import CLASSES, FLOATS
from terafit.learner.models.trees.growing.histograms import add_pair, build_histogram
from terafit.learner.models.trees.growing.params import NEVER, GrowthParams, Workspace
from terafit.learner.models.trees.growing.partial_tree import (
    N_FIELDS,
    VALUE,
    PartialTree,
    float_field,
    init_leaf,
    write_sets,
)
from terafit.learner.models.trees.growing.split_finding import find_best_split, may_split
from terafit.learner.runtime.arrays import Floats, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import I64, kernel

NO_SCORES, NO_HISTOGRAM = np.empty(0), np.empty(0, np.int64)
_STACK_SIZE = 34
"""The smaller child is grown first, so under 2^32 rows never leave more nodes waiting."""
_NODE, _BEGIN, _END, _DEPTH, _SEED, _HAS_HISTOGRAM = range(6)
"""The fields of a node on the stack. It has the rows from `_BEGIN` to `_END`."""


class SerialTreeLearner:
    """Grows trees on one thread, reusing its buffers. Their parameters must have the same bins and channels."""

    def __init__(self, params: GrowthParams) -> None:
        self.work = Workspace.allocate(params)
        self._stack = np.empty((_STACK_SIZE, _HAS_HISTOGRAM + 1), np.int64)
        self._sums = np.empty((_STACK_SIZE + 1, params.channels), np.int64)
        self._buffers: dict[str, Int64s] = {}

    def counters(self, matrix: BinMatrix) -> Int64s:
        """Returns the zeroed counters that `build_histogram` needs for this matrix."""
        if len(self.work.counters) < matrix.n_counters:
            self.work = self.work._replace(counters=np.zeros(matrix.n_counters, np.int64))
        return self.work.counters

    def buffer(self, name: str, length: int) -> Int64s:
        """Returns an uninitialised array that is kept between calls, since fresh memory has to be paged in."""
        if len(self._buffers.get(name, ())) <= length:
            self._buffers[name] = np.empty(length + length // 8 + 1, np.int64)
        return self._buffers[name][:length]

    def row_buffer(self, name: str, length: int) -> UInt32s:
        return self.buffer(name, length // 2 + 1).view(np.uint32)[:length]

    def grow(
        self,
        matrix: BinMatrix,
        params: GrowthParams,
        pairs: Int64s,
        rows: UInt32s,
        seed: int,
        scores: Floats = NO_SCORES,
        depth: int = 0,
        histogram: Int64s = NO_HISTOGRAM,
    ) -> PartialTree:
        """Grows the subtree of a node at this depth, and reorders its rows.

        `pairs` has the rows' gradient and Hessian pairs. If `scores` is given, each row's leaf value is added to it.
        """
        self.counters(matrix)
        # Unbundling a histogram has a fixed cost, so more rows are needed before one pays off.
        min_rows = params.min_histogram_rows + 2 * len(matrix.link_starts) // params.max_features
        params, levels = params._replace(min_histogram_rows=min_rows), params.max_depth - depth
        leaves, bitmap_words = max(min(len(rows), 1 << levels), 1), len(self.work.bitmap)
        nodes = self.buffer("nodes", 2 * leaves * N_FIELDS).reshape(2 * leaves, N_FIELDS)
        # `store_set` writes a short bitmap or at most two words for each row of the node. 130 covers the former.
        set_words = min(leaves * bitmap_words, 2 * len(rows) * levels + 130 * leaves)
        share_words = min(len(rows), leaves * params.channels) * (params.encoding == CLASSES)
        sets = self.buffer("sets", set_words + bitmap_words + share_words).view(np.uint64)
        size = int(params.bin_starts[-1]) * params.channels if len(histogram) or len(rows) >= min_rows else 0
        stacked = min(_STACK_SIZE, levels + 1)
        histograms = self.buffer("histograms", stacked * size).reshape(stacked, size)
        histograms[0] = histogram if len(histogram) else 0
        work = self.work._replace(pairs=self.buffer("pairs", len(rows)))
        self._stack[0] = 0, 0, len(rows), depth, seed, len(histogram) > 0
        scratch = self.row_buffer("partition", len(rows)), histograms, self._stack, self._sums
        count, words = _grow(matrix, params, work, pairs, rows, *scratch, nodes, sets, scores)
        return PartialTree(nodes[:count].copy(), sets[:words].copy())


@kernel
def _grow(
    matrix: BinMatrix,
    params: GrowthParams,
    work: Workspace,
    pairs: Int64s,
    all_rows: UInt32s,
    buffer: UInt32s,
    histograms: Int64s,
    stack: Int64s,
    sums: Int64s,
    nodes: Int64s,
    sets: UInt64s,
    scores: Floats,
) -> tuple[int, int]:
    """Grows from `stack[0]`, and returns the counts of nodes and set words. `sums` and `histograms` are stacks too."""
    channels, bins = params.channels, matrix.columns
    for channel in range(channels):
        sums[0, channel] = 0
    for column in range(len(work.constant_from)):
        work.constant_from[column] = NEVER
    if histograms.shape[1] and not stack[0, _HAS_HISTOGRAM]:
        build_histogram(matrix, params, work.counters, pairs, all_rows, histograms[0])
        stack[0, _HAS_HISTOGRAM] = 1
    if stack[0, _HAS_HISTOGRAM]:
        for i in range(params.bin_starts[1] * channels):
            sums[0, i % channels] += histograms[0, i]
    else:
        for row in all_rows:
            add_pair(params.encoding == FLOATS, params, sums[0], 0, pairs[row])
    init_leaf(params, sums[0], nodes[0])
    count, words, top = I64(1), I64(0), 0
    while top >= 0:
        node, begin, end = nodes[stack[top, _NODE]], stack[top, _BEGIN], stack[top, _END]
        depth, seed, rows = stack[top, _DEPTH], stack[top, _SEED], all_rows[begin:end]
        histogram = histograms[top][: histograms.shape[1] * stack[top, _HAS_HISTOGRAM]]
        total, left = sums[top], sums[top + 1]
        split = may_split(params, pairs, rows, total[0]) and (
            find_best_split(bins, params, work, pairs, rows, histogram, depth, seed, total, node, left) > 0
        )
        words = write_sets(params, work.bitmap, total, node, split, sets, words)
        if not split:
            value = float_field(node, VALUE)
            for row in rows[: len(scores)]:
                scores[row] += value
            top -= 1
            continue
        split_bins, test, right = bins[node[COLUMN]], node[TEST], total
        for channel in range(channels):
            right[channel] -= left[channel]
        init_leaf(params, left, nodes[count])
        init_leaf(params, right, nodes[count + 1])
        node[CHILD] = count
        count += 2
        if depth + 1 == params.max_depth:  # Both children are final, so their rows need no partition.
            for side in range(2):
                leaf = nodes[count - 2 + side]
                work.scores[side] = float_field(leaf, VALUE)
                words = write_sets(params, work.bitmap, sums[top + 1 - side], leaf, not split, sets, words)
            for row in rows[: len(scores)]:
                scores[row] += work.scores[goes_right(test, sets, split_bins[row])]
            top -= 1
            continue
        middle = begin + partition_rows(split_bins, test, sets, rows, buffer)
        smaller = int(end - middle < middle - begin)
        for channel in range(channels * smaller):
            left[channel], right[channel] = right[channel], left[channel]
        for side in range(2):
            entry = stack[top + (side == smaller)]
            entry[_BEGIN], entry[_END] = middle if side else begin, end if side else middle
            entry[_NODE], entry[_DEPTH], entry[_SEED] = count - 2 + side, depth + 1, child_seed(seed, side)
            is_large = entry[_END] - entry[_BEGIN] >= params.min_histogram_rows
            entry[_HAS_HISTOGRAM] = len(histogram) > 0 and is_large
        if stack[top, _HAS_HISTOGRAM]:  # By histogram subtraction, only the smaller child's rows are read.
            small, small_rows = histograms[top + 1], all_rows[stack[top + 1, _BEGIN] : stack[top + 1, _END]]
            for i in range(len(small)):
                small[i] = 0
            build_histogram(matrix, params, work.counters, pairs, small_rows, small)
            for i in range(len(small)):
                histogram[i] -= small[i]
        top += 1
    return count, words
