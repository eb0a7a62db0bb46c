"""Finding the bin of each number in a 16-ary search tree of bin edges, one SIMD comparison to a level."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from terafit.learner.runtime.arrays import Array, Floats, Int64s
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.intrinsics import address_in, load_as, spread

Bins = Array
"""Bin indices: uint8 where no column has more than 256 bins, and otherwise uint16."""

_FANOUT = 16
_TILE_ROWS = 256
"""The rows that descend a level together, so that their memory loads overlap."""


class SearchTrees(NamedTuple):
    """A search tree for each numeric column, stored level by level.

    A pivot is the last edge in its subtree, except that a node's last pivot is infinite, so that every value descends.
    """

    pivots: Floats
    starts: Int64s
    levels: Int64s

    @classmethod
    def of(cls, edges: Floats, bin_starts: Int64s) -> "SearchTrees":
        sizes = np.diff(bin_starts) - 1
        levels = 1 + (sizes > _FANOUT) + (sizes > _FANOUT**2)
        lengths = (_FANOUT ** (levels + 1) - _FANOUT) // (_FANOUT - 1)
        trees = cls(np.empty(lengths.sum()), np.cumsum(lengths) - lengths, levels)
        _write_pivots(edges, bin_starts, trees)
        return trees

    def write_bins(self, numbers: Array, sources: Int64s, first_column: int, out: Bins, at: int) -> None:
        """Bins `numbers[sources]`, of shape (columns, rows), into `out[first_column:, at:]`. NaN gets bin 0."""
        values, found = np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.int64)
        _search(numbers, sources, self, first_column, values, found, out, at)


@kernel
def _write_pivots(all_edges: Floats, bin_starts: Int64s, trees: SearchTrees) -> None:
    for column in range(len(trees.levels)):
        edges, at = all_edges[bin_starts[column] : bin_starts[column + 1]], trees.starts[column]
        for level in range(1, trees.levels[column] + 1):
            count, step = 1 << 4 * level, 1 << 4 * (trees.levels[column] - level)
            for i in range(count):
                edge = (i + 1) * step
                trees.pivots[at + i] = (
                    edges[edge] if edge < len(edges) - 1 and (i + 1) % _FANOUT else math.inf
                )
            at += count


@intrinsic  # type: ignore[untyped-decorator]
def _count_below(_: Any, pivots: Any, at: Any, value: Any) -> Any:
    """Counts how many of `pivots[at : at + 16]` are below the value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_in(context, builder, signature, arguments, _FANOUT)
        edges = load_as(builder, address, ir.VectorType(ir.DoubleType(), _FANOUT))
        below = builder.fcmp_ordered("<", edges, spread(builder, arguments[2], _FANOUT))
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(_FANOUT)), ir.IntType(64)))

    return types.int64(pivots, types.intp, types.float64), emit


@kernel
def _search(
    numbers: Array,
    sources: Int64s,
    trees: SearchTrees,
    first_column: int,
    values: Floats,
    found: Int64s,
    out: Bins,
    at: int,
) -> None:
    for first in range(0, numbers.shape[1], _TILE_ROWS):
        count = min(_TILE_ROWS, numbers.shape[1] - first)
        for index in range(len(sources)):
            column, cells = first_column + index, numbers[sources[index], first:]
            for i in range(count):
                values[i], found[i] = cells[i], 0
            level_start = trees.starts[column]
            for level in range(trees.levels[column]):
                for i in range(count):
                    before = found[i] * _FANOUT
                    found[i] = before + _count_below(trees.pivots, level_start + before, values[i])
                level_start += _FANOUT << 4 * level
            bins = out[U64(column), at + first :]
            for i in range(count):
                bins[i] = 0 if math.isnan(values[i]) else found[i] + 1
