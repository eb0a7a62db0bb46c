"""Sending rows down finished trees."""

import numpy as np
from numpy.typing import NDArray

from terafit.learner.compiled import inline, kernel
from terafit.learner.intrinsics import U32, U64
from terafit.learner.trees.layout import (
    CHILD,
    COLUMN,
    TEST,
    Bins,
    Doubles,
    Integers,
    Places,
    Words,
    goes_right,
)

Nodes = NDArray[np.int32]
Singles = NDArray[np.float32]

FIRST_LEAF = 1 << 16
"""A finished leaf is its own child, and its test lets every bin go left: twice the sum of this and its number."""
NODES, SETS, LEAVES, DEPTH = range(4)
"""The fields of a tree's entry: where its nodes, bitmaps and leaves end, and its depth."""

_TILE = 1024
_SHALLOW = 10


@kernel
def add_trees(
    entries: Integers,
    first: int,
    all_nodes: Nodes,
    all_sets: Words,
    all_values: Singles,
    columns: Bins,
    begin: int,
    scratch: Places,
    scores: Doubles,
) -> None:
    """Adds the leaves of the trees from `first` on to the scores of the rows from `begin` on.

    Where a leaf has one value and a row several scores, trees take turns at them. All rows of a tile take each
    step together, without a branch, so that none waits for another's memory.
    """
    outputs, width, at, active = scores.shape[1], all_values.shape[1], scratch[0], scratch[1]
    small = len(all_nodes) < len(entries) << _SHALLOW
    step = min(_TILE, len(at)) if small else len(at)
    for tile in range(0, len(scores), step):
        own, start = scores[tile : tile + step], U64(begin + tile)
        for tree in range(first, len(entries) - 1):
            before, entry = entries[tree], entries[tree + 1]
            nodes, sets, values = (
                all_nodes[before[NODES] :],
                all_sets[before[SETS] :],
                all_values[before[LEAVES] :],
            )
            for row in range(len(own)):
                at[row] = 0
            if entry[DEPTH] <= _SHALLOW and entry[SETS] == before[SETS]:
                _walk_level(nodes, entry[DEPTH], columns, start, at[: len(own)])
            else:
                _walk_on(nodes, sets, columns, start, at[: len(own)], active)
            if width == 1:
                output = U64(tree % outputs)
                for row in range(len(own)):
                    own[row, output] += values[U32((nodes[at[row], TEST] >> 1) - FIRST_LEAF), 0]
            else:
                for row in range(len(own)):
                    leaf = values[U32((nodes[at[row], TEST] >> 1) - FIRST_LEAF)]
                    for output in range(width):
                        own[row, output] += leaf[output]


@inline
def _walk_level(nodes: Nodes, depth: int, columns: Bins, start: int, at: Places) -> None:
    for _ in range(depth):
        for row in range(len(at)):
            node = nodes[at[row]]
            bin_ = columns[U32(node[COLUMN]), start + U64(row)]
            at[row] = U32(node[CHILD]) + goes_right(node[TEST] & 0x7FFFFFFF, at, bin_)


@inline
def _walk_on(nodes: Nodes, sets: Words, columns: Bins, start: int, at: Places, active: Places) -> None:
    """Rows drop out as they reach their leaves."""
    count = len(at)
    for row in range(count):
        active[row] = row
    while count:
        going = 0
        for i in range(count):
            row = active[i]
            here = at[row]
            node = nodes[here]
            bin_, test = columns[U32(node[COLUMN]), start + U64(row)], node[TEST]
            numeric = test >= 0
            word = sets[U64(0) if numeric else U64(-test) + (U64(bin_) >> U64(6))]
            in_set = U32(word >> (U64(bin_) & U64(63))) & U32(1)
            beyond = goes_right(test & 0x7FFFFFFF, sets, bin_)
            at[row] = there = U32(node[CHILD]) + (beyond if numeric else in_set)
            active[U64(going)] = row
            going += there != here
        count = going
