"""Finishing a node on one thread, depth first, so that its rows and histograms stay in the processor's cache."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from terafit.learner.models.trees.histograms import add_pair, fill, part
from terafit.learner.models.trees.layout import (
    CHILD,
    CLASSES,
    COLUMN,
    FIELDS,
    FLOATS,
    TEST,
    VALUE,
    Binned,
    Rule,
    Work,
    goes_right,
)
from terafit.learner.models.trees.nodes import end_node, start_node
from terafit.learner.models.trees.splits import NEVER, child_key, choose, may_split
from terafit.learner.runtime.arrays import Floats, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import I64

_STACK = 34
"""The smaller child is taken first, so each waiting node has over twice the rows of the present one."""
NO_SCORES = np.empty(0)
_NO_HISTOGRAM = np.empty(0, np.int64)


class Sapling(NamedTuple):
    """A tree as it grew: the root first, and each node with all `FIELDS`."""

    nodes: Int64s
    sets: UInt64s


def grafted(stats: Sapling, scions: Sequence[tuple[int, Sapling]]) -> Sapling:
    """With each of these leaves replaced by a tree, whose own root is left unused."""
    nodes = np.concatenate([stats.nodes, *(scion.nodes for _, scion in scions)])
    at, words = len(stats.nodes), len(stats.sets)
    for leaf, scion in scions:
        added = nodes[at : at + len(scion.nodes)]
        added[:, CHILD] += at * (added[:, CHILD] > 0)
        if len(scion.sets):
            added[:, TEST] -= words * (added[:, TEST] < 0)
        nodes[leaf] = added[0]
        at, words = at + len(added), words + len(scion.sets)
    return Sapling(nodes, np.concatenate([stats.sets, *(scion.sets for _, scion in scions)]))


class Bench:
    """What one thread needs to grow trees under rules that differ only in their units."""

    def __init__(self, rule: Rule) -> None:
        bins, columns = int(np.diff(rule.starts).max()), len(rule.categorical)
        self.words = (bins + 63) // 64 * bool(rule.categorical.any())
        self.work = Work(
            packed=np.empty(0, np.int64),
            column=np.zeros(bins * rule.lanes, np.int64),
            seen=np.zeros(bins // 64 + 1, np.uint64),
            present=np.empty(bins + 1, np.uint32),
            ranked=np.empty(bins, np.uint32),
            buckets=np.empty(2 * bins + 1, np.uint32),
            keys=np.empty(bins),
            active=np.empty(rule.lanes, np.uint32),
            bitmap=np.empty(self.words, np.uint64),
            direction=np.empty(rule.lanes),
            running=np.empty(2 * rule.lanes, np.int64),
            weights=np.empty(bins, np.int64),
            amounts=np.empty(bins, np.int64),
            lefts=np.zeros(bins),
            rights=np.zeros(bins),
            scores=np.empty(bins + 1),
            shuffled=np.empty(columns, np.uint32),
            constant_from=np.full(columns, NEVER, np.uint32),
            pairs=np.empty(0, np.int64),
        )
        self._size = int(rule.starts[-1]) * rule.lanes
        self._stack = np.empty((_STACK, 6), np.int64)
        self._sums = np.empty((_STACK + 1, rule.lanes), np.int64)
        self._arrays: dict[str, Int64s] = {}

    def packed(self, binned: Binned) -> Int64s:
        if len(self.work.packed) < binned.counters:
            self.work = self.work._replace(packed=np.zeros(binned.counters, np.int64))
        return self.work.packed

    def room(self, name: str, length: int) -> Int64s:
        """Kept between calls: fresh memory has to be paged in."""
        if len(self._arrays.get(name, ())) <= length:
            self._arrays[name] = np.empty(length + length // 8 + 1, np.int64)
        return self._arrays[name][:length]

    def places(self, name: str, length: int) -> UInt32s:
        return self.room(name, length // 2 + 1).view(np.uint32)[:length]

    def finish(
        self,
        binned: Binned,
        rule: Rule,
        pairs: Int64s,
        order: UInt32s,
        key: int,
        scores: Floats = NO_SCORES,
        depth: int = 0,
        histogram: Int64s = _NO_HISTOGRAM,
    ) -> Sapling:
        """Grows all that lies below the node with these rows, which it reorders.

        If there are `scores`, each row's gains the value of its leaf.
        """
        self.packed(binned)
        rule = rule._replace(whole_from=rule.whole_from + 2 * len(binned.link_ends) // rule.tried)
        leaves = max(min(len(order), 1 << (rule.depth - depth)), 1)
        nodes = self.room("nodes", 2 * leaves * FIELDS).reshape(2 * leaves, FIELDS)
        # The sets that `store_set` keeps are never longer than this in all.
        listed = 2 * len(order) * (rule.depth - depth) + 130 * leaves
        shares = min(len(order), leaves * rule.lanes) * (rule.kind == CLASSES)
        sets = self.room("sets", min(leaves * self.words, listed) + self.words + shares).view(np.uint64)
        size = self._size if len(histogram) or len(order) >= rule.whole_from else 0
        slots = min(_STACK, rule.depth - depth + 1)
        histograms = self.room("histograms", slots * size).reshape(slots, size)
        histograms[0] = histogram if len(histogram) else 0
        work = self.work._replace(pairs=self.room("pairs", len(order)))
        self._stack[0] = 0, 0, len(order), depth, key, len(histogram) > 0
        spare = self.places("spare", len(order))
        scratch = spare, histograms, self._stack, self._sums
        count, words = _grow(binned, rule, work, pairs, order, *scratch, nodes, sets, scores)
        return Sapling(nodes[:count].copy(), sets[:words].copy())


@kernel
def _grow(
    binned: Binned,
    rule: Rule,
    work: Work,
    pairs: Int64s,
    order: UInt32s,
    spare: UInt32s,
    histograms: Int64s,
    stack: Int64s,
    sums: Int64s,
    nodes: Int64s,
    sets: UInt64s,
    scores: Floats,
) -> tuple[int, int]:
    """The stack's rows hold a node, the span of its rows, its depth, its key and whether it has a histogram.

    Its sums are in the same row of `sums`.
    """
    lanes = rule.lanes
    for lane in range(lanes):
        sums[0, lane] = 0
    for column in range(len(work.constant_from)):
        work.constant_from[column] = NEVER
    if histograms.shape[1] and not stack[0, 5]:
        fill(binned, rule, work.packed, pairs, order, histograms[0])
        stack[0, 5] = 1
    if stack[0, 5]:
        for cell in range(rule.starts[1] * lanes):
            sums[0, cell % lanes] += histograms[0, cell]
    else:
        for row in order:
            add_pair(rule.kind == FLOATS, rule, sums[0], 0, pairs[row])
    start_node(rule, sums[0], nodes[0])
    count, words, top = I64(1), I64(0), 0
    while top >= 0:
        node, begin, end = nodes[stack[top, 0]], stack[top, 1], stack[top, 2]
        depth, key, rows = stack[top, 3], stack[top, 4], order[begin:end]
        histogram = histograms[top][: histograms.shape[1] * stack[top, 5]]
        total, left = sums[top], sums[top + 1]
        split = may_split(rule, pairs, rows, total[0]) and (
            choose(binned, rule, work, pairs, rows, histogram, depth, key, total, node, left) > 0
        )
        words = end_node(rule, work.bitmap, total, node, split, sets, words)
        if not split:
            value = np.int64(node[VALUE]).view(np.float64)
            for row in rows[: len(scores)]:
                scores[row] += value
            top -= 1
            continue
        column, right = node[COLUMN], total
        for lane in range(lanes):
            right[lane] -= left[lane]
        start_node(rule, left, nodes[count])
        start_node(rule, right, nodes[count + 1])
        node[CHILD] = count
        count += 2
        if depth + 1 == rule.depth:
            for side in range(2):
                leaf = nodes[count - 2 + side]
                work.scores[side] = np.int64(leaf[VALUE]).view(np.float64)
                words = end_node(rule, work.bitmap, sums[top + 1 - side], leaf, not split, sets, words)
            bins, test = binned.columns[column], node[TEST]
            for row in rows[: len(scores)]:
                scores[row] += work.scores[goes_right(test, sets, bins[row])]
            top -= 1
            continue
        middle = begin + part(binned.columns[column], node[TEST], sets, rows, spare)
        smaller = int(end - middle < middle - begin)
        for lane in range(lanes * smaller):
            left[lane], right[lane] = right[lane], left[lane]
        for side in range(2):
            entry = stack[top + (side == smaller)]
            entry[0], entry[1], entry[2] = (
                count - 2 + side,
                middle if side else begin,
                end if side else middle,
            )
            entry[3], entry[4] = depth + 1, child_key(key, side)
            entry[5] = len(histogram) > 0 and entry[2] - entry[1] >= rule.whole_from
        if stack[top, 5]:
            small = histograms[top + 1]
            for cell in range(len(small)):
                small[cell] = 0
            fill(binned, rule, work.packed, pairs, order[stack[top + 1, 1] : stack[top + 1, 2]], small)
            for cell in range(len(small)):
                histogram[cell] -= small[cell]
        top += 1
    return count, words
