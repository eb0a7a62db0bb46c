"""Kernels that send binned rows down finished trees.

A small tree is evaluated without branches, by applying every split to every row with SIMD. A larger one partitions the
rows node by node, until so few remain that each is traversed on its own.
"""

from typing import Any, NamedTuple

import numpy as np

from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.ensemble.nodes import (
    CHILD,
    COLUMN,
    FIRST_LEAF,
    LEAVES,
    NODES,
    SETS,
    SHARES,
    TEST,
    goes_right,
    partition_rows,
)
from terafit.learner.runtime.arrays import Array, Bytes, Float32s, Floats, Int32s, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import I64, U32, U64, inline, kernel, subroutine

MAX_BRANCH_FREE_LEAVES = 256
"""Branch-free evaluation keeps each row's node id in one byte."""
_BRANCH_FREE_ROWS = 2048
"""The rows that are evaluated together, so that their node ids stay in the processor's cache."""
_MAX_TRAVERSED_ROWS = 48
"""A node with no more rows is traversed row by row, since each partition has a fixed cost."""


class Trees(NamedTuple):
    """The arrays of an `Ensemble` that prediction reads, or one tree's part of them."""

    nodes: Int32s
    sets: UInt64s
    values: Float32s
    share_ends: UInt32s
    share_classes: Array
    shares: Float32s


class Scratch(NamedTuple):
    """The scratch arrays of `add_trees`. Branch-free evaluation keeps each node's id in `stack`."""

    rows: UInt32s
    buffer: UInt32s
    stack: Int64s
    row_node_ids: Bytes
    id_values: Floats

    @classmethod
    def for_rows(cls, rows: int) -> "Scratch":
        indices = np.empty(rows, np.uint32), np.empty(max(rows, 2 * _MAX_TRAVERSED_ROWS), np.uint32)
        stack, values = np.empty(2 * MAX_BRANCH_FREE_LEAVES, np.int64), np.empty(MAX_BRANCH_FREE_LEAVES)
        return cls(*indices, stack, np.empty(_BRANCH_FREE_ROWS, np.uint8), values)


@kernel
def add_trees(
    entries: Int64s, first: int, trees: Trees, bins: Bins, begin: int, end: int, scratch: Scratch, out: Floats
) -> None:
    """Adds the leaves of the trees from the index `first` on to `out[:, begin:end]`, of shape (outputs, rows).

    A leaf with class shares adds its value to output 0, and the share of class c to output c + 1. Otherwise,
    tree t adds to output t modulo their count.
    """
    for start in range(begin, end, len(scratch.rows)):
        count = min(len(scratch.rows), end - start)
        for index in range(first, len(entries) - 1):
            before, entry = entries[index], entries[index + 1]
            nodes, sets = trees.nodes[before[NODES] : entry[NODES]], trees.sets[before[SETS] : entry[SETS]]
            leaves, shares = slice(before[LEAVES], entry[LEAVES]), slice(before[SHARES], entry[SHARES])
            values, ends = trees.values[leaves], trees.share_ends[leaves]
            tree = Trees(nodes, sets, values, ends, trees.share_classes[shares], trees.shares[shares])
            output = 0 if len(ends) else index % len(out)
            if not (len(sets) or len(ends)) and len(values) <= min(MAX_BRANCH_FREE_LEAVES, count):
                _evaluate_branch_free(nodes, values, bins, start, count, scratch, out[output])
            else:
                _partition(tree, bins, start, count, scratch, out[output:])


@inline
def _add_leaf(tree: Trees, leaf: Any, rows: UInt32s, sums: Floats) -> None:
    value = tree.values[leaf, 0]
    for row in rows:
        sums[0, row] += value
    if len(tree.share_ends):
        for at in range(U64(tree.share_ends[U64(leaf - 1)] if leaf else 0), U64(tree.share_ends[leaf])):
            output, value = U64(tree.share_classes[at]) + U64(1), tree.shares[at]
            for row in rows:
                sums[output, row] += value


@inline
def _leaf_index(node: Int32s) -> Any:
    return U32((node[TEST] >> 1) - FIRST_LEAF)


@subroutine
def _evaluate_branch_free(
    nodes: Int32s, values: Float32s, bins: Bins, start: int, count: int, scratch: Scratch, sums: Floats
) -> None:
    """Applies every split to every row, which SIMD does for dozens of rows at once.

    Each row has the one-byte id of the node that it has reached. A left child keeps its parent's id.
    """
    ids, id_values = scratch.stack, scratch.id_values
    ids[0], used = 0, 1
    for node in range(len(nodes)):
        child = nodes[node, CHILD]
        if child == node:
            id_values[ids[node]] = values[_leaf_index(nodes[node]), 0]
        else:
            ids[child], ids[child + 1] = ids[node], used
            used += 1
    for first in range(start, start + count, _BRANCH_FREE_ROWS):
        at, out = scratch.row_node_ids[: min(_BRANCH_FREE_ROWS, start + count - first)], sums[first:]
        for row in range(len(at)):
            at[row] = 0
        for node in range(len(nodes)):
            child, test, column = nodes[node, CHILD], nodes[node, TEST], bins[nodes[node, COLUMN], first:]
            if child != node:
                parent, right, narrow = np.uint8(ids[node]), np.uint8(ids[child + 1]), column.dtype.type
                low, span = narrow(test & 1), narrow((test >> 1) - (test & 1))
                for row in range(len(at)):
                    at[row] = right if (at[row] == parent) & (narrow(column[row] - low) > span) else at[row]
        for row in range(len(at)):
            out[row] += id_values[at[row]]


@subroutine
def _partition(tree: Trees, bins: Bins, start: int, count: int, scratch: Scratch, sums: Floats) -> None:
    """Partitions the rows node by node, as in training. The stack holds each node and where its rows end."""
    all_rows, buffer, stack, top, begin = scratch.rows, scratch.buffer, scratch.stack, 0, 0
    for i in range(count):
        all_rows[i] = start + i
    stack[0], stack[1] = 0, count
    while top >= 0:
        index, end = stack[top], stack[top + 1]
        node, rows = tree.nodes[index], all_rows[begin:end]
        if node[CHILD] == index:
            _add_leaf(tree, _leaf_index(node), rows, sums)
        elif len(rows) <= _MAX_TRAVERSED_ROWS:
            _traverse(tree, bins, index, rows, buffer, sums)
        else:
            middle = begin + partition_rows(bins[node[COLUMN]], I64(node[TEST]), tree.sets, rows, buffer)
            stack[top], stack[top + 2], stack[top + 3] = node[CHILD] + 1, node[CHILD], middle
            top += 2
            continue
        top, begin = top - 2, end


@inline
def _traverse(tree: Trees, bins: Bins, root: int, rows: UInt32s, at: UInt32s, sums: Floats) -> None:
    """Takes a few rows from `root` to their leaves, all a step at a time, so that their memory loads overlap."""
    nodes, sets, count, active = tree.nodes, tree.sets, len(rows), at[_MAX_TRAVERSED_ROWS:]
    for i in range(count):
        at[i], active[i] = root, i
    while count:
        remaining = 0
        for k in range(count):
            i = active[k]
            before, node = at[i], nodes[at[i]]
            at[i] = U32(node[CHILD]) + goes_right(node[TEST], sets, bins[U32(node[COLUMN]), rows[i]])
            active[U64(remaining)] = i
            remaining += at[i] != before
        count = remaining
    for i in range(len(rows)):
        _add_leaf(tree, _leaf_index(nodes[at[i]]), rows[i : i + 1], sums)
