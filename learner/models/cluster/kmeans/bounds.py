"""The inner loops that find each row's nearest centre, and skip rows by Hamerly's or Elkan's bounds.

A row is skipped while an upper bound on the distance to its own centre stays below the lower bounds on the
others: one for them all (Hamerly 2010), or one for each centre (Elkan 2003).

Distances are estimated in float32, and centres that the estimate cannot tell apart are compared in float64. So
the labels do not depend on BLAS, on the processor, or on which rows were skipped.
"""

from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.points.matrix import FlatPoints
from terafit.learner.models.cluster.kmeans.distances import (
    UNDERFLOW,
    CentreArrays,
    distance_interval,
    exact_distance,
)
from terafit.learner.runtime.arrays import Float32s, Floats, Indices, Int32s
from terafit.learner.runtime.compiled import I64, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import count_ones, prefetch, trailing_zeros
from terafit.learner.runtime.simd import (
    LANES,
    add,
    at_most,
    larger,
    least,
    load,
    multiply_add,
    root,
    smaller,
    splat,
    store,
)

ROUND_UP, _ROUND_DOWN = 1 + 2.0**-22, 1 - 2.0**-22
"""Factors that keep a bound valid when it is rounded to float32."""


class Bounds(NamedTuple):
    """Each row's label, and the bounds on its distances (not squared)."""

    labels: Int32s
    upper: Float32s
    lower: Float32s
    """Hamerly's, shape (rows, 1); or Elkan's, shape (rows, padded k), each plus its centre's drift at that time."""


class Shifts(NamedTuple):
    """How far each centre has moved."""

    last: Floats
    """The distance that it moved since the last pass."""
    max_other: Floats
    """The largest such distance of any other centre."""
    drift: Float32s
    """The sum of its moves in all passes. With it, Elkan's lower bounds need no update when centres move."""


@inline
def _minimum_of(values: Float32s, first: int, count: int) -> Any:
    lowest = load(values, first)
    for at in range(first + LANES, first + count, LANES):
        lowest = smaller(lowest, load(values, at))
    return least(lowest)


@kernel
def assign_nearest(
    points: FlatPoints,
    rows: Indices,
    products: Float32s,
    centres: CentreArrays,
    drift: Float32s,
    bounds: Bounds,
) -> None:
    """Sets the labels and bounds of these rows from their products with all centres, which it overwrites."""
    k = len(centres.low_norms)
    for index, row in enumerate(rows):
        first, norm = index * k, points.norms[U64(row)]
        low_norm, lowest = splat(norm * (1 - centres.error) - UNDERFLOW), splat(np.inf)
        for at in range(0, k, LANES):
            norms = add(load(centres.low_norms, at), low_norm)
            low = multiply_add(load(products, first + at), splat(-2.0), norms)
            store(products, first + at, low)
            lowest = smaller(lowest, low)
        floor, best = least(lowest), 0
        while not at_most(load(products, first + best), splat(floor)):
            best += LANES
        best += trailing_zeros(at_most(load(products, first + best), splat(floor)))
        high = floor + 2 * (centres.error * (norm + centres.norms[U64(best)]) + UNDERFLOW)
        products[U64(index), U64(best)] = np.inf
        second = _minimum_of(products, first, k)
        if second <= high:
            products[U64(index), U64(best)] = floor
            best = _exact_nearest(points, row, centres, products[index], high)
            products[U64(index), U64(best)], second = np.inf, floor
        bounds.labels[U64(row)], bounds.upper[U64(row)] = best, np.sqrt(max(high, 0.0)) * ROUND_UP
        if bounds.lower.shape[1] == 1:
            bounds.lower[U64(row), 0] = np.sqrt(max(second, 0.0)) * _ROUND_DOWN
            continue
        for at in range(0, k, LANES):
            low = add(root(larger(load(products, first + at), splat(0.0))), load(drift, at))
            store(bounds.lower, row * k + at, multiply_add(low, splat(_ROUND_DOWN), splat(0.0)))


@subroutine
def _exact_nearest(points: FlatPoints, row: int, centres: CentreArrays, lows: Float32s, high: float) -> int:
    """Returns the nearest in float64 of the centres whose squared distance may be at most `high`."""
    best, shortest = 0, np.inf
    for centre in range(len(centres.norms)):
        distance = exact_distance(points, row, centres, centre) if lows[centre] <= high else np.inf
        if distance < shortest:
            best, shortest = centre, distance
    return best


@kernel
def hamerly_filter(
    points: FlatPoints, centres: CentreArrays, shifts: Shifts, bounds: Bounds, rows: Indices
) -> int:
    """Loosens Hamerly's bounds by the shifts, lists in `rows` those whose label may change, and counts them."""
    count = 0
    for row in range(len(bounds.labels)):
        label = U64(bounds.labels[row])
        bounds.upper[row] = upper = (bounds.upper[row] + shifts.last[label]) * ROUND_UP
        bounds.lower[row, 0] = lower = max(bounds.lower[row, 0] - shifts.max_other[label], 0.0) * _ROUND_DOWN
        rows[U64(count)] = row
        count += upper >= lower
    if len(points.csr.starts) or len(centres.low_norms) == LANES:
        return count  # Tightening the upper bound would cost about as much as all the distances.
    listed, count = count, 0
    for row in rows[:listed]:
        upper = np.sqrt(distance_interval(points, row, centres, I64(bounds.labels[U64(row)]))[1]) * ROUND_UP
        bounds.upper[U64(row)], rows[U64(count)] = upper, row
        count += upper >= bounds.lower[U64(row), 0]
    return count


@inline
def _candidates(bounds: Bounds, row: int, at: int, shifts: Shifts, upper: float) -> Any:
    """Returns a bit for each of the centres from `at` on that Elkan's lower bound does not rule out."""
    limits = add(load(shifts.drift, at), splat(upper))
    return at_most(load(bounds.lower, row * bounds.lower.shape[1] + at), limits)


@kernel
def elkan_filter(shifts: Shifts, bounds: Bounds, rows: Indices) -> tuple[int, int]:
    """Works as `hamerly_filter` on Elkan's bounds, and also counts the distances that must be computed."""
    count = distances = 0
    for row in range(len(bounds.labels)):
        bounds.upper[row] = upper = (bounds.upper[row] + shifts.last[U64(bounds.labels[row])]) * ROUND_UP
        candidates = 0
        for at in range(0, bounds.lower.shape[1], LANES):
            candidates += count_ones(_candidates(bounds, row, at, shifts, upper))
        rows[U64(count)] = row
        count, distances = count + (candidates > 0), distances + candidates
    return count, distances


@kernel
def elkan_assign(
    points: FlatPoints, rows: Indices, centres: CentreArrays, shifts: Shifts, bounds: Bounds
) -> None:
    """Updates the labels and bounds of these dense rows, from just the distances that are not ruled out."""
    lower, k = bounds.lower, bounds.lower.shape[1]
    for index, row in enumerate(rows):
        following = rows[U64(min(index + 1, len(rows) - 1))]
        for at in range(0, points.width, LANES):
            prefetch(points.csr.values, following * points.width + at)
        for at in range(0, k, LANES):
            prefetch(lower, following * k + at)
        best = I64(bounds.labels[U64(row)])
        low, high = distance_interval(points, row, centres, best)
        upper = np.sqrt(high) * ROUND_UP
        for at in range(0, k, LANES):
            mask = _candidates(bounds, row, at, shifts, upper)
            while mask:
                other, mask = at + trailing_zeros(mask), mask & (mask - U64(1))
                other_low, other_high = distance_interval(points, row, centres, other)
                if other_low <= high and (other_high < low or _is_nearer(points, row, centres, other, best)):
                    best, other, low, other_low, high = other, best, other_low, low, other_high
                    upper, lower[U64(row), U64(best)] = np.sqrt(high) * ROUND_UP, np.inf
                lower[U64(row), U64(other)] = (np.sqrt(other_low) + shifts.drift[U64(other)]) * _ROUND_DOWN
        bounds.labels[U64(row)], bounds.upper[U64(row)] = best, upper


@subroutine
def _is_nearer(points: FlatPoints, row: int, centres: CentreArrays, other: int, best: int) -> bool:
    """Compares two centres in float64. The lower index wins a tie."""
    to_other = exact_distance(points, row, centres, other)
    to_best = exact_distance(points, row, centres, best)
    return to_other < to_best or (to_other == to_best and other < best)
