"""Sending rows down finished trees, in whichever of three ways suits a tree's size and the count of rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.models.trees.histograms import part
from terafit.learner.models.trees.layout import CHILD, COLUMN, TEST, Bins, goes_right
from terafit.learner.runtime.arrays import Float32s, Floats, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import I64, U32, U64

Nodes = NDArray[np.int32]

FIRST_LEAF = 1 << 16
"""A finished leaf is its own child, and its test lets every bin go left: twice the sum of this and its number."""
NODES, SETS, LEAVES, SHARES, DEPTH = range(5)
"""The fields of a tree's entry: where its nodes, sets, leaves and shares of classes end, and its depth."""

MOST_SWEPT_LEAVES = 256
_SWEPT_ROWS = 2048
_FEW_ROWS = 48


class Leaves(NamedTuple):
    """The arrays of the same names in an `Ensemble`, or one tree's part of them."""

    values: Float32s
    share_ends: UInt32s
    share_classes: NDArray[np.uint16]
    shares: Float32s


class Trail(NamedTuple):
    """Scratch arrays."""

    order: UInt32s
    spare: UInt32s
    small: Int64s
    marks: NDArray[np.uint8]
    marked_values: Floats

    @classmethod
    def for_rows(cls, rows: int) -> "Trail":
        places = np.empty(rows, np.uint32), np.empty(max(rows, 2 * _FEW_ROWS), np.uint32)
        small, values = np.empty(2 * MOST_SWEPT_LEAVES, np.int64), np.empty(MOST_SWEPT_LEAVES)
        return cls(*places, small, np.empty(_SWEPT_ROWS, np.uint8), values)


@kernel
def add_trees(
    entries: Int64s,
    first: int,
    all_nodes: Nodes,
    all_sets: UInt64s,
    all_leaves: Leaves,
    columns: Bins,
    begin: int,
    end: int,
    trail: Trail,
    sums: Floats,
) -> None:
    """Adds the leaves of the trees from `first` on to some rows' sums, of shape (outputs, rows).

    A leaf with shares adds its value to the first sum, and each share to the sum after its class. Otherwise, where
    a row has several sums, trees take turns at them.
    """
    for start in range(begin, end, len(trail.order)):
        count = min(len(trail.order), end - start)
        for tree in range(first, len(entries) - 1):
            before, entry = entries[tree], entries[tree + 1]
            nodes, own = all_nodes[before[NODES] : entry[NODES]], slice(before[LEAVES], entry[LEAVES])
            leaves = Leaves(
                all_leaves.values[own],
                all_leaves.share_ends[own],
                all_leaves.share_classes[before[SHARES] :],
                all_leaves.shares[before[SHARES] :],
            )
            output = 0 if len(leaves.share_ends) else tree % len(sums)
            plain = entry[SETS] == before[SETS] and not len(leaves.share_ends)
            if plain and len(leaves.values) <= min(MOST_SWEPT_LEAVES, count):
                _sweep(nodes, leaves.values, columns, start, count, trail, sums[output])
            else:
                _divide(nodes, all_sets[before[SETS] :], leaves, columns, start, count, trail, sums[output:])


@inline
def _add_leaf(leaves: Leaves, leaf: Any, rows: UInt32s, sums: Floats) -> None:
    value = leaves.values[leaf, 0]
    for row in rows:
        sums[0, row] += value
    if len(leaves.share_ends):
        for at in range(U64(leaves.share_ends[U64(leaf - 1)] if leaf else 0), U64(leaves.share_ends[leaf])):
            output, value = U64(leaves.share_classes[at]) + U64(1), leaves.shares[at]
            for row in rows:
                sums[output, row] += value


@inline
def _leaf_of(node: Nodes) -> Any:
    return U32((node[TEST] >> 1) - FIRST_LEAF)


@subroutine
def _sweep(
    nodes: Nodes, values: Float32s, columns: Bins, start: int, count: int, trail: Trail, sums: Floats
) -> None:
    """Puts every test to every row, dozens of rows to an instruction.

    A row is marked with a byte for its node. A left child keeps its parent's mark.
    """
    marks, table = trail.small, trail.marked_values
    marks[0], used = 0, 1
    for place in range(len(nodes)):
        child = nodes[place, CHILD]
        if child == place:
            table[marks[place]] = values[_leaf_of(nodes[place]), 0]
        else:
            marks[child], marks[child + 1] = marks[place], used
            used += 1
    for first in range(start, start + count, _SWEPT_ROWS):
        at, own = trail.marks[: min(_SWEPT_ROWS, start + count - first)], sums[first:]
        for row in range(len(at)):
            at[row] = 0
        for place in range(len(nodes)):
            child, test, bins = nodes[place, CHILD], nodes[place, TEST], columns[nodes[place, COLUMN], first:]
            if child != place:
                here, there, narrow = np.uint8(marks[place]), np.uint8(marks[child + 1]), bins.dtype.type
                low, span = narrow(test & 1), narrow((test >> 1) - (test & 1))
                for row in range(len(at)):
                    at[row] = there if (at[row] == here) & (narrow(bins[row] - low) > span) else at[row]
        for row in range(len(at)):
            own[row] += table[at[row]]


@subroutine
def _divide(
    nodes: Nodes,
    sets: UInt64s,
    leaves: Leaves,
    columns: Bins,
    start: int,
    count: int,
    trail: Trail,
    sums: Floats,
) -> None:
    """Parts the rows node by node, as in growing. The stack has each node and where its rows end."""
    order, stack, top, begin = trail.order, trail.small, 0, 0
    for i in range(count):
        order[i] = start + i
    stack[0], stack[1] = 0, count
    while top >= 0:
        place, end = stack[top], stack[top + 1]
        node, rows = nodes[place], order[begin:end]
        if node[CHILD] == place:
            _add_leaf(leaves, _leaf_of(node), rows, sums)
        elif len(rows) <= _FEW_ROWS:
            _walk(nodes, sets, leaves, columns, place, rows, trail.spare, sums)
        else:
            middle = begin + part(columns[node[COLUMN]], I64(node[TEST]), sets, rows, trail.spare)
            stack[top], stack[top + 2], stack[top + 3] = node[CHILD] + 1, node[CHILD], middle
            top += 2
            continue
        top, begin = top - 2, end


@inline
def _walk(
    nodes: Nodes,
    sets: UInt64s,
    leaves: Leaves,
    columns: Bins,
    place: int,
    rows: UInt32s,
    spare: UInt32s,
    sums: Floats,
) -> None:
    """The rows take each step together, so that none waits for another's memory, and drop out at their leaves."""
    count, at, active = len(rows), spare, spare[_FEW_ROWS:]
    for i in range(count):
        at[i], active[i] = place, i
    while count:
        going = 0
        for turn in range(count):
            i = active[turn]
            here, node = at[i], nodes[at[i]]
            at[i] = U32(node[CHILD]) + goes_right(node[TEST], sets, columns[U32(node[COLUMN]), rows[i]])
            active[U64(going)] = i
            going += at[i] != here
        count = going
    for i in range(len(rows)):
        _add_leaf(leaves, _leaf_of(nodes[at[i]]), rows[i : i + 1], sums)
