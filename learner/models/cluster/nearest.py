"""The inner loops of k-means: each row's nearest centre.

Distances are estimated in float32, and centres that the estimate cannot tell apart are compared in float64. So
the answer does not depend on BLAS, on the processor, or on which rows were skipped.

A row is skipped while an upper bound on the distance to its own centre stays below the lower bounds on the
others: one for each centre (Elkan 2003), or one for them all (Hamerly 2010).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Slots
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.compiled import inline, kernel, subroutine, vectorised
from terafit.learner.runtime.intrinsics import I64, U64, count_ones, prefetch, trailing_zeros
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
    summed,
)

Labels = NDArray[np.int32]

UP, DOWN = 1 + 2.0**-22, 1 - 2.0**-22
"""Keep a bound a bound when it is rounded to float32."""
_UNDERFLOW = 1e-36
_AHEAD = 16


class Flat(NamedTuple):
    """Points of either kind. Dense ones have no `starts`."""

    starts: Indices
    columns: Slots
    values: Float32s
    norms: Floats
    width: int


class Goals(NamedTuple):
    """The centres. Arrays of float32 are padded to whole lanes, with centres that are infinitely far."""

    exact: Floats
    norms: Floats
    rough: Float32s
    """Shape (k, width), for dense points."""
    table: Float32s
    """Shape (width, padded k), unless BLAS makes the products."""
    floors: Float32s
    """The norms, less their share of the error."""
    error: float
    """Of a float32 squared distance, as a share of the two squared norms."""


class Bounds(NamedTuple):
    labels: Labels
    """-1 before the first pass."""
    upper: Float32s
    lower: Float32s
    """Shape (rows, 1) or (rows, padded k). In the second, each has its centre's `travelled` of that time added."""


class Moves(NamedTuple):
    last: Floats
    """How far each centre went since the last pass."""
    others: Floats
    """The most that any other did."""
    travelled: Float32s
    """In all passes."""


@inline
def _rough_product(points: Flat, row: int, goals: Goals, centre: int) -> float:
    width, values, rough = points.width, points.values, goals.rough
    x, c, at = row * width, centre * width, 0
    s0 = s1 = s2 = s3 = splat(0.0)
    while at + 4 * LANES <= width:
        s0 = multiply_add(load(values, x + at), load(rough, c + at), s0)
        s1 = multiply_add(load(values, x + at + LANES), load(rough, c + at + LANES), s1)
        s2 = multiply_add(load(values, x + at + 2 * LANES), load(rough, c + at + 2 * LANES), s2)
        s3 = multiply_add(load(values, x + at + 3 * LANES), load(rough, c + at + 3 * LANES), s3)
        at += 4 * LANES
    while at + LANES <= width:
        s0 = multiply_add(load(values, x + at), load(rough, c + at), s0)
        at += LANES
    total: float = summed(add(add(s0, s1), add(s2, s3)))
    while at < width:
        total += values[U64(x + at)] * rough[U64(centre), U64(at)]
        at += 1
    return total


@inline
def _interval(points: Flat, row: int, goals: Goals, centre: int) -> tuple[float, float]:
    """Holds the squared distance of a dense point."""
    norms = points.norms[U64(row)] + goals.norms[U64(centre)]
    middle, slack = norms - 2.0 * _rough_product(points, row, goals, centre), goals.error * norms + _UNDERFLOW
    return max(middle - slack, 0.0), middle + slack


@vectorised
def _dot(values: Float32s, centre: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * centre[i]
    return total


@subroutine
def _exact(points: Flat, row: int, goals: Goals, centre: int) -> float:
    """The squared distance."""
    vector, product = goals.exact[centre], 0.0
    if len(points.starts):
        for i in range(U64(points.starts[row]), U64(points.starts[row + 1])):
            product += points.values[i] * vector[points.columns[i]]
    else:
        product = _dot(points.values[row * points.width : (row + 1) * points.width], vector)
    distance: float = max(points.norms[row] + (goals.norms[centre] - 2.0 * product), 0.0)
    return distance


@kernel
def exact_distances(points: Flat, goals: Goals, labels: Labels, out: Floats) -> None:
    for row in range(len(out)):
        out[row] = _exact(points, row, goals, I64(labels[row]))


@kernel
def sparse_products(points: Flat, rows: Indices, table: Float32s, out: Float32s) -> None:
    """`out[i]` gets the products of `rows[i]` with each column of the table."""
    count, columns, end = table.shape[1], points.columns, len(points.columns) - 1
    for place, row in enumerate(rows):
        first, last, at = points.starts[U64(row)], points.starts[U64(row + 1)], 0
        while at < count:
            s0 = s1 = s2 = s3 = splat(0.0)
            if at + 4 * LANES <= count:
                for i in range(first, last):
                    line, ahead = (
                        at + count * I64(columns[U64(i)]),
                        at + count * I64(columns[U64(min(i + _AHEAD, end))]),
                    )
                    for part in range(0, 4 * LANES, LANES):
                        prefetch(table, ahead + part)
                    value = splat(points.values[U64(i)])
                    s0 = multiply_add(value, load(table, line), s0)
                    s1 = multiply_add(value, load(table, line + LANES), s1)
                    s2 = multiply_add(value, load(table, line + 2 * LANES), s2)
                    s3 = multiply_add(value, load(table, line + 3 * LANES), s3)
                store(out, place * count + at, s0)
                store(out, place * count + at + LANES, s1)
                store(out, place * count + at + 2 * LANES, s2)
                store(out, place * count + at + 3 * LANES, s3)
                at += 4 * LANES
                continue
            for i in range(first, last):  # The sums take turns, so that none waits for its last addition.
                line = at + count * I64(columns[U64(i)])
                s0, s1, s2, s3 = s1, s2, s3, multiply_add(splat(points.values[U64(i)]), load(table, line), s0)
            store(out, place * count + at, add(add(s0, s1), add(s2, s3)))
            at += LANES


@kernel
def dense_products(points: Flat, rows: Indices, table: Float32s, out: Float32s) -> None:
    """As `sparse_products`, for four dense points at a time, which share each load from the table."""
    count, width, values, last = table.shape[1], points.width, points.values, len(rows) - 1
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        xa, xb, xc, xd = (
            U64(rows[a] * width),
            U64(rows[b] * width),
            U64(rows[c] * width),
            U64(rows[d] * width),
        )
        ahead = rows[min(a + 4, last)] * width
        for at in range(0, count, LANES):
            sa = sb = sc = sd = splat(0.0)
            for column in range(U64(width)):
                prefetch(values, ahead + 4 * I64(column))
                line = load(table, I64(column) * count + at)
                sa = multiply_add(splat(values[xa + column]), line, sa)
                sb = multiply_add(splat(values[xb + column]), line, sb)
                sc = multiply_add(splat(values[xc + column]), line, sc)
                sd = multiply_add(splat(values[xd + column]), line, sd)
            store(out, a * count + at, sa)
            store(out, b * count + at, sb)
            store(out, c * count + at, sc)
            store(out, d * count + at, sd)


@inline
def _least_of(values: Float32s, first: int, count: int) -> Any:
    lowest = load(values, first)
    for at in range(first + LANES, first + count, LANES):
        lowest = smaller(lowest, load(values, at))
    return least(lowest)


@kernel
def choose(
    points: Flat, rows: Indices, products: Float32s, goals: Goals, travelled: Float32s, bounds: Bounds
) -> None:
    """Labels and bounds these rows afresh, from their products with all centres, which it overwrites."""
    count = len(goals.floors)
    for place, row in enumerate(rows):
        first, norm = place * count, points.norms[U64(row)]
        own = splat(norm * (1 - goals.error) - _UNDERFLOW)
        lowest = splat(np.inf)
        for at in range(0, count, LANES):
            low = multiply_add(load(products, first + at), splat(-2.0), add(load(goals.floors, at), own))
            store(products, first + at, low)
            lowest = smaller(lowest, low)
        floor, best = least(lowest), 0
        while not at_most(load(products, first + best), splat(floor)):
            best += LANES
        best += trailing_zeros(at_most(load(products, first + best), splat(floor)))
        high = floor + 2 * (goals.error * (norm + goals.norms[U64(best)]) + _UNDERFLOW)
        products[U64(place), U64(best)] = np.inf
        second = _least_of(products, first, count)
        if second <= high:
            products[U64(place), U64(best)] = floor
            best = _nearest_of(points, row, goals, products[place], high)
            products[U64(place), U64(best)], second = np.inf, floor
        bounds.labels[U64(row)], bounds.upper[U64(row)] = best, np.sqrt(max(high, 0.0)) * UP
        if bounds.lower.shape[1] == 1:
            bounds.lower[U64(row), 0] = np.sqrt(max(second, 0.0)) * DOWN
            continue
        for at in range(0, count, LANES):
            low = add(root(larger(load(products, first + at), splat(0.0))), load(travelled, at))
            store(bounds.lower, row * count + at, multiply_add(low, splat(DOWN), splat(0.0)))


@subroutine
def _nearest_of(points: Flat, row: int, goals: Goals, lows: Float32s, high: float) -> int:
    best, shortest = 0, np.inf
    for centre in range(len(goals.norms)):
        distance = _exact(points, row, goals, centre) if lows[centre] <= high else np.inf
        if distance < shortest:
            best, shortest = centre, distance
    return best


@kernel
def doubtful(points: Flat, goals: Goals, moves: Moves, bounds: Bounds, rows: Indices) -> int:
    """Loosens Hamerly's bounds by the centres' moves, and lists the rows that may have to change centre."""
    count = 0
    for row in range(len(bounds.labels)):
        label = U64(bounds.labels[row])
        bounds.upper[row] = upper = (bounds.upper[row] + moves.last[label]) * UP
        bounds.lower[row, 0] = lower = max(bounds.lower[row, 0] - moves.others[label], 0.0) * DOWN
        rows[U64(count)] = row
        count += upper >= lower
    if len(points.starts) or len(goals.floors) == LANES:  # One distance would cost about as much as all.
        return count
    listed, count = count, 0
    for row in rows[:listed]:
        upper = np.sqrt(_interval(points, row, goals, I64(bounds.labels[U64(row)]))[1]) * UP
        bounds.upper[U64(row)], rows[U64(count)] = upper, row
        count += upper >= bounds.lower[U64(row), 0]
    return count


@inline
def _rivals(bounds: Bounds, row: int, at: int, moves: Moves, upper: float) -> Any:
    reach = add(load(moves.travelled, at), splat(upper))
    return at_most(load(bounds.lower, row * bounds.lower.shape[1] + at), reach)


@kernel
def contested(moves: Moves, bounds: Bounds, rows: Indices) -> tuple[int, int]:
    """As `doubtful`, for Elkan's bounds. It also counts the distances that are in doubt."""
    count = pairs = 0
    for row in range(len(bounds.labels)):
        bounds.upper[row] = upper = (bounds.upper[row] + moves.last[U64(bounds.labels[row])]) * UP
        rivals = 0
        for at in range(0, bounds.lower.shape[1], LANES):
            rivals += count_ones(_rivals(bounds, row, at, moves, upper))
        rows[U64(count)] = row
        count, pairs = count + (rivals > 0), pairs + rivals
    return count, pairs


@kernel
def contest(points: Flat, rows: Indices, goals: Goals, moves: Moves, bounds: Bounds) -> None:
    """Measures just the distances of dense points that Elkan's bounds leave in doubt."""
    for place, row in enumerate(rows):
        following = rows[U64(min(place + 1, len(rows) - 1))]
        for at in range(0, points.width, LANES):
            prefetch(points.values, following * points.width + at)
        for at in range(0, bounds.lower.shape[1], LANES):
            prefetch(bounds.lower, following * bounds.lower.shape[1] + at)
        best = I64(bounds.labels[U64(row)])
        low, high = _interval(points, row, goals, best)
        upper = np.sqrt(high) * UP
        for at in range(0, bounds.lower.shape[1], LANES):
            mask = _rivals(bounds, row, at, moves, upper)
            while mask:
                loser, mask = at + trailing_zeros(mask), mask & (mask - U64(1))
                its_low, its_high = _interval(points, row, goals, loser)
                if its_low <= high and (its_high < low or _beats(points, row, goals, loser, best)):
                    best, loser, low, its_low, high = loser, best, its_low, low, its_high
                    upper, bounds.lower[U64(row), U64(best)] = np.sqrt(high) * UP, np.inf
                bounds.lower[U64(row), U64(loser)] = (np.sqrt(its_low) + moves.travelled[U64(loser)]) * DOWN
        bounds.labels[U64(row)], bounds.upper[U64(row)] = best, upper


@subroutine
def _beats(points: Flat, row: int, goals: Goals, rival: int, best: int) -> bool:
    its, own = _exact(points, row, goals, rival), _exact(points, row, goals, best)
    return its < own or (its == own and rival < best)


@kernel
def transfer(points: Flat, weights: Floats, old: Labels, new: Labels, sums: Floats, totals: Floats) -> int:
    """Moves the rows that changed centre from one sum to the other, and counts them.

    A row of `totals` has a cluster's rows, weight and weighted squared norms.
    """
    moved = 0
    for row in range(len(new)):
        if old[row] != new[row] and weights[row] > 0:
            moved += 1
            for label, sign in ((old[row], -1.0), (new[row], 1.0)):
                if label < 0:
                    continue
                weight, vector = sign * weights[row], sums[U64(label)]
                totals[U64(label), 0] += sign
                totals[U64(label), 1] += weight
                totals[U64(label), 2] += weight * points.norms[row]
                if len(points.starts):
                    for i in range(U64(points.starts[row]), U64(points.starts[row + 1])):
                        vector[points.columns[i]] += weight * points.values[i]
                else:
                    values = points.values[row * points.width : (row + 1) * points.width]
                    for column in range(len(values)):
                        vector[column] += weight * values[column]
    return moved
