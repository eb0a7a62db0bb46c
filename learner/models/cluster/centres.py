"""Centres, prepared for finding each point's nearest."""

import numpy as np

from terafit.learner.dataset.points.points import Dense, Points
from terafit.learner.models.cluster.nearest import (
    Bounds,
    Flat,
    Goals,
    Labels,
    choose,
    dense_products,
    exact_distances,
    sparse_products,
)
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.parallel import parallel_for, thread_count
from terafit.learner.runtime.simd import LANES, padded

_TILE = 1 << 18
_CHUNK = 1 << 10
_NOTHING = np.empty(0, np.int64), np.empty(0, np.uint32)
_UNUSED = np.empty((0, 0), np.float32)


def flat(points: Points) -> Flat:
    if isinstance(points, Dense):
        return Flat(*_NOTHING, points.values.reshape(-1), points.norms, points.width)
    return Flat(points.starts, points.columns, points.values, points.norms, points.width)


def aligned(*shape: int) -> Float32s:
    """Zeros that start a cache line, so that no load of whole lanes straddles two."""
    size = int(np.prod(shape))
    room = np.zeros(size + LANES, np.float32)
    first = -room.ctypes.data // 4 % LANES
    return room[first : first + size].reshape(shape)


class Centres:
    """Any thread may use them."""

    def __init__(self, vectors: Floats, norms: Floats, *, dense: bool) -> None:
        """`norms` are squared. `dense` is the kind of the points."""
        count, width = vectors.shape
        self.vectors, self.norms, self.padded = vectors, norms, padded(count)
        # On a narrow matrix, BLAS spends more time in rearranging than in multiplying.
        self.by_blas = dense and min(width, self.padded) > LANES
        rough = table = _UNUSED
        if dense:
            rough = aligned(self.padded, width)
            rough[:count] = vectors
        if not self.by_blas:
            table = aligned(width, self.padded)
            firsts = list(range(0, width, 16 * _CHUNK))
            parallel_for(
                firsts, thread_count.get(), lambda at, _: _transpose(vectors, at, at + 16 * _CHUNK, table)
            )
        # Rounding errors add up like a random walk, over at most a few thousand terms of a sparse row.
        error = 2.0**-23 * (6 + np.sqrt(width if dense else min(width, 1 << 12)))
        floors = np.full(self.padded, np.inf, np.float32)
        floors[:count] = norms * (1 - error)
        self.goals = Goals(vectors, norms, rough, table, floors, float(error))

    @classmethod
    def of(cls, vectors: Floats, *, dense: bool, unit: bool = False) -> "Centres":
        """Unit centres get a norm of exactly 1, so that rounding does not decide a tie."""
        norms = np.einsum("ij,ij->i", vectors, vectors)
        return cls(vectors, np.sign(norms) if unit else norms, dense=dense)

    def __len__(self) -> int:
        return len(self.norms)

    def relabel(self, points: Points, rows: Indices, bounds: Bounds, travelled: Float32s) -> None:
        """Compares these rows, which ascend, with every centre."""
        spread, goals, step = flat(points), self.goals, max(_TILE // self.padded, 256)
        room = np.empty((min(step, len(rows)), self.padded), np.float32)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            products = room[: len(some)]
            if self.by_blas:
                whole = some[-1] - some[0] < len(some)
                values = points.values[some[0] : some[-1] + 1] if whole else points.values[some]
                np.matmul(values, goals.rough.T, out=products)
            else:
                (dense_products if isinstance(points, Dense) else sparse_products)(
                    spread, some, goals.table, products
                )
            choose(spread, some, products, goals, travelled, bounds)

    def nearest(self, points: Points) -> Labels:
        return self.roughly_nearest(points)[0]

    def roughly_nearest(self, points: Points) -> tuple[Labels, Float32s]:
        """The labels are exact, and the squared distances a little too large."""
        count = len(points)
        bounds = Bounds(
            np.empty(count, np.int32), np.empty(count, np.float32), np.empty((count, 1), np.float32)
        )
        self.relabel(points, np.arange(count), bounds, self.goals.floors)
        return bounds.labels, np.square(bounds.upper)

    def distances(self, points: Points, labels: Labels) -> Floats:
        """Squared, from each point to the centre of its label."""
        found = np.empty(len(points))
        exact_distances(flat(points), self.goals, labels, found)
        return found

    def all_distances(self, points: Points) -> Floats:
        """Squared, and of shape (points, centres)."""
        if isinstance(points, Dense):
            products = points.values.astype(np.float64) @ self.vectors.T
            return np.maximum(points.norms[:, None] + self.norms - 2 * products, 0)
        return np.column_stack(
            [self.distances(points, np.full(len(points), j, np.int32)) for j in range(len(self))]
        )


@kernel
def _transpose(vectors: Floats, first: int, last: int, table: Float32s) -> None:
    for start in range(first, min(last, len(table)), LANES):
        for centre in range(len(vectors)):
            for column in range(start, min(start + LANES, len(table))):
                table[np.uint64(column), centre] = vectors[centre, np.uint64(column)]
