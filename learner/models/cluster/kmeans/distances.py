"""The inner loops that compare points with centres: estimates in float32, and exact distances in float64."""

from typing import NamedTuple

from terafit.learner.dataset.points.matrix import FlatPoints
from terafit.learner.runtime.arrays import Float32s, Floats, Indices, Int32s
from terafit.learner.runtime.compiled import I64, U64, inline, kernel, subroutine, vectorised
from terafit.learner.runtime.intrinsics import prefetch
from terafit.learner.runtime.simd import LANES, add, load, multiply_add, splat, store, summed

UNDERFLOW = 1e-36
"""This is added to every error bound, since a product that underflows float32 has no relative precision."""
_PREFETCH_AHEAD = 16
"""The centres' columns are prefetched this many entries of a sparse row ahead."""


class CentreArrays(NamedTuple):
    """The centres as compiled code takes them. In float32, k is padded to whole lanes with infinitely far centres."""

    exact: Floats
    norms: Floats
    rounded: Float32s
    """Shape (padded k, width), for dense points."""
    transposed: Float32s
    """Shape (width, padded k), unless BLAS computes the products."""
    low_norms: Float32s
    """The squared norms, less their share of the error."""
    error: float
    """A bound on the error of a float32 squared distance, as a share of the two squared norms."""


@inline
def distance_interval(
    points: FlatPoints, row: int, centres: CentreArrays, centre: int
) -> tuple[float, float]:
    """Returns a lower and an upper bound on the squared distance from a dense point to a centre."""
    width, values, rounded = points.width, points.csr.values, centres.rounded
    x, c, at = row * width, centre * width, 0
    s0 = s1 = s2 = s3 = splat(0.0)
    while at + 4 * LANES <= width:
        s0 = multiply_add(load(values, x + at), load(rounded, c + at), s0)
        s1 = multiply_add(load(values, x + at + LANES), load(rounded, c + at + LANES), s1)
        s2 = multiply_add(load(values, x + at + 2 * LANES), load(rounded, c + at + 2 * LANES), s2)
        s3 = multiply_add(load(values, x + at + 3 * LANES), load(rounded, c + at + 3 * LANES), s3)
        at += 4 * LANES
    while at + LANES <= width:
        s0 = multiply_add(load(values, x + at), load(rounded, c + at), s0)
        at += LANES
    product: float = summed(add(add(s0, s1), add(s2, s3)))
    while at < width:
        product += values[U64(x + at)] * rounded[U64(centre), U64(at)]
        at += 1
    norms = points.norms[U64(row)] + centres.norms[U64(centre)]
    estimate, slack = norms - 2.0 * product, centres.error * norms + UNDERFLOW
    return max(estimate - slack, 0.0), estimate + slack


@vectorised
def _dot(values: Float32s, centre: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * centre[i]
    return total


@subroutine
def exact_distance(points: FlatPoints, row: int, centres: CentreArrays, centre: int) -> float:
    """Returns the squared distance from a point to a centre, in float64."""
    (starts, columns, values), vector, product = points.csr, centres.exact[centre], 0.0
    if len(starts):
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            product += values[i] * vector[columns[i]]
    else:
        product = _dot(values[row * points.width : (row + 1) * points.width], vector)
    return max(points.norms[row] + (centres.norms[centre] - 2.0 * product), 0.0)


@kernel
def exact_distances(points: FlatPoints, centres: CentreArrays, labels: Int32s, out: Floats) -> None:
    for row in range(len(out)):
        out[row] = exact_distance(points, row, centres, I64(labels[row]))


@kernel
def sparse_products(points: FlatPoints, rows: Indices, transposed: Float32s, out: Float32s) -> None:
    """Sets `out[i]` to the inner products of the sparse point `rows[i]` with all centres."""
    starts, columns, values = points.csr
    k, last_entry = transposed.shape[1], len(columns) - 1
    for index, row in enumerate(rows):
        first, last, at = starts[U64(row)], starts[U64(row + 1)], 0
        while at < k:
            s0 = s1 = s2 = s3 = splat(0.0)
            if at + 4 * LANES <= k:
                for i in range(first, last):
                    line = at + k * I64(columns[U64(i)])
                    ahead = at + k * I64(columns[U64(min(i + _PREFETCH_AHEAD, last_entry))])
                    for part in range(0, 4 * LANES, LANES):
                        prefetch(transposed, ahead + part)
                    value = splat(values[U64(i)])
                    s0 = multiply_add(value, load(transposed, line), s0)
                    s1 = multiply_add(value, load(transposed, line + LANES), s1)
                    s2 = multiply_add(value, load(transposed, line + 2 * LANES), s2)
                    s3 = multiply_add(value, load(transposed, line + 3 * LANES), s3)
                store(out, index * k + at, s0)
                store(out, index * k + at + LANES, s1)
                store(out, index * k + at + 2 * LANES, s2)
                store(out, index * k + at + 3 * LANES, s3)
                at += 4 * LANES
                continue
            for i in range(first, last):  # The sums rotate, so that none waits for its last addition.
                line = at + k * I64(columns[U64(i)])
                s0, s1, s2, s3 = s1, s2, s3, multiply_add(splat(values[U64(i)]), load(transposed, line), s0)
            store(out, index * k + at, add(add(s0, s1), add(s2, s3)))
            at += LANES


@kernel
def dense_products(points: FlatPoints, rows: Indices, transposed: Float32s, out: Float32s) -> None:
    """Works as `sparse_products`, on four dense points at a time, which share each load of the centres."""
    k, width, values, last = transposed.shape[1], points.width, points.csr.values, len(rows) - 1
    for a in range(0, len(rows), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        xa, xb = U64(rows[a] * width), U64(rows[b] * width)
        xc, xd = U64(rows[c] * width), U64(rows[d] * width)
        ahead = rows[min(a + 4, last)] * width
        for at in range(0, k, LANES):
            sa = sb = sc = sd = splat(0.0)
            for column in range(U64(width)):
                prefetch(values, ahead + 4 * I64(column))
                line = load(transposed, I64(column) * k + at)
                sa = multiply_add(splat(values[xa + column]), line, sa)
                sb = multiply_add(splat(values[xb + column]), line, sb)
                sc = multiply_add(splat(values[xc + column]), line, sc)
                sd = multiply_add(splat(values[xd + column]), line, sd)
            store(out, a * k + at, sa)
            store(out, b * k + at, sb)
            store(out, c * k + at, sc)
            store(out, d * k + at, sd)
