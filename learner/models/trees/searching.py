"""Finding numbers' bins, sixteen edges to a comparison."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from terafit.learner.models.trees.layout import Bins
from terafit.learner.runtime.arrays import Floats, Int64s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64, address_in, load_as, spread

Numbers = NDArray[np.floating[Any]]

_FAN = 16
_ROUNDED_BELOW = 2.0**23
_TILE = 256


class Pivots(NamedTuple):
    """A search tree for each column, a level after another. Each pivot is the last edge below it."""

    values: Floats
    starts: Int64s
    levels: Int64s

    @classmethod
    def of(cls, edges: Floats, starts: Int64s) -> "Pivots":
        """Of a `Binning`'s columns of numbers."""
        sizes = np.diff(starts) - 1
        levels = 1 + (sizes > _FAN) + (sizes > _FAN**2)
        lengths = (_FAN ** (levels + 1) - _FAN) // (_FAN - 1)
        ends = np.cumsum(lengths)
        pivots = cls(np.empty(lengths.sum()), ends - lengths, levels)
        _choose_pivots(edges, starts, pivots)
        return pivots


@kernel
def _choose_pivots(edges: Floats, starts: Int64s, pivots: Pivots) -> None:
    for column in range(len(pivots.levels)):
        own, at = edges[starts[column] : starts[column + 1]], pivots.starts[column]
        for level in range(1, pivots.levels[column] + 1):
            count, step = 1 << 4 * level, 1 << 4 * (pivots.levels[column] - level)
            for place in range(count):
                edge = (place + 1) * step
                pivots.values[at + place] = own[edge] if edge < len(own) - 1 and ~place % _FAN else math.inf
            at += count


@intrinsic  # type: ignore[untyped-decorator]
def _count_below(_: Any, pivots: Any, at: Any, value: Any) -> Any:
    """Of the sixteen from there on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = address_in(context, builder, signature, arguments, _FAN)
        edges = load_as(builder, address, ir.VectorType(ir.DoubleType(), _FAN))
        below = builder.fcmp_ordered("<", edges, spread(builder, arguments[2], _FAN))
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(_FAN)), ir.IntType(64)))

    return types.int64(pivots, types.intp, types.float64), emit


def single_precision_edges(edges: Floats) -> Floats:
    """Edges that give a number the bin that the given edges give it after rounding to float32.

    Models of format 1 round all numbers below 2^23 in size.
    """
    rounds = (edges >= -_ROUNDED_BELOW) & (edges < _ROUNDED_BELOW)
    nearest = np.where(rounds, edges, 0).astype(np.float32)
    below = np.where(nearest > edges, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    ties = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(
        rounds, np.where(ties.astype(np.float32) == below, ties, np.nextafter(ties, -np.inf)), edges
    )


def narrowed(numbers: Numbers) -> Numbers:
    """A copy, in single precision if that holds every digit."""
    numbers, singles = np.ascontiguousarray(numbers, np.float64), np.empty(numbers.shape, np.float32)
    return singles if _narrow(numbers.ravel(), singles.ravel()) else numbers.copy()


@kernel
def _narrow(numbers: Floats, out: Numbers) -> bool:
    lost = False
    for i in range(len(numbers)):
        out[i] = numbers[i]
        lost |= abs(out[i] - numbers[i]) > 0
    return not lost


def write_bins(numbers: Numbers, sources: Int64s, pivots: Pivots, first: int, out: Bins, at: int) -> None:
    """Of these rows of `numbers`, for the columns from `first` on, and into their rows from `at` on."""
    _search(numbers, sources, pivots, first, np.empty(_TILE), np.empty(_TILE, np.int64), out, at)


@kernel
def _search(
    numbers: Numbers,
    sources: Int64s,
    pivots: Pivots,
    first_column: int,
    values: Floats,
    found: Int64s,
    out: Bins,
    at: int,
) -> None:
    """A level at a time for many cells, so that none waits for another."""
    for first in range(0, numbers.shape[1], _TILE):
        count = min(_TILE, numbers.shape[1] - first)
        for place in range(len(sources)):
            column, cells = first_column + place, numbers[sources[place], first:]
            for i in range(count):
                values[i], found[i] = cells[i], 0
            level_start = pivots.starts[column]
            for level in range(pivots.levels[column]):
                for i in range(count):
                    before = found[i] * _FAN
                    found[i] = before + _count_below(pivots.values, level_start + before, values[i])
                level_start += _FAN << 4 * level
            bins = out[U64(column), at + first :]
            for i in range(count):
                bins[i] = 0 if math.isnan(values[i]) else found[i] + 1
