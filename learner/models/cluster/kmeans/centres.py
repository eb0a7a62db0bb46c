"""Cluster centres, prepared for finding each point's nearest."""

import numpy as np

from terafit.learner.dataset.points.matrix import Dense, Points
from terafit.learner.dataset.points.products import slices
from terafit.learner.models.cluster.kmeans import distances
from terafit.learner.models.cluster.kmeans.bounds import Bounds, assign_nearest
from terafit.learner.runtime.arrays import Float32s, Floats, Indices, Int32s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.parallel import parallel_for, thread_count
from terafit.learner.runtime.simd import LANES, aligned_zeros, padded

_TILE = 1 << 18
"""The inner products computed at a time, which stay in a core's own cache until the labels are chosen."""
_COLUMNS_PER_TASK = 1 << 14
"""The columns that a thread transposes at a time, so that only wide centres start threads."""
_UNUSED = np.empty((0, 0), np.float32)


class Centres:
    """Centres with their squared `norms`, laid out for `dense` points or sparse ones. Any thread may use them."""

    def __init__(self, vectors: Floats, norms: Floats, *, dense: bool) -> None:
        k, width = vectors.shape
        self.vectors, self.norms, self.padded_k = vectors, norms, padded(k)
        # On a narrow matrix, BLAS spends more time in rearranging than in multiplying.
        self._uses_blas = dense and min(width, self.padded_k) > LANES
        rounded = transposed = _UNUSED
        if dense:
            rounded = aligned_zeros(self.padded_k, width)
            rounded[:k] = vectors
        if not self._uses_blas:
            transposed, firsts = aligned_zeros(width, self.padded_k), range(0, width, _COLUMNS_PER_TASK)
            parallel_for(firsts, thread_count.get(), lambda first, _: _transpose(vectors, first, transposed))
        # Rounding errors add up like a random walk, over at most a few thousand terms of a sparse row.
        error = 2.0**-23 * (6 + np.sqrt(width if dense else min(width, 1 << 12)))
        low_norms = np.full(self.padded_k, np.inf, np.float32)
        low_norms[:k] = norms * (1 - error)
        self.arrays = distances.CentreArrays(vectors, norms, rounded, transposed, low_norms, float(error))

    @classmethod
    def of(cls, vectors: Floats, *, dense: bool, unit_norm: bool = False) -> "Centres":
        """Computes the norms. With `unit_norm` they are exactly 1 or 0, so that rounding does not decide a tie."""
        norms = np.einsum("ij,ij->i", vectors, vectors)
        return cls(vectors, np.sign(norms) if unit_norm else norms, dense=dense)

    def __len__(self) -> int:
        return len(self.norms)

    def assign(self, points: Points, rows: Indices, bounds: Bounds, drift: Float32s) -> None:
        """Compares these rows, which ascend, with every centre, and sets their labels and bounds."""
        flat, arrays, step = points.flat(), self.arrays, max(_TILE // self.padded_k, 256)
        multiply = distances.dense_products if isinstance(points, Dense) else distances.sparse_products
        buffer = np.empty((min(step, len(rows)), self.padded_k), np.float32)
        for tile in (rows[part] for part in slices(len(rows), step)):
            products = buffer[: len(tile)]
            if self._uses_blas:
                consecutive = tile[-1] - tile[0] < len(tile)
                values = points.values[tile[0] : tile[-1] + 1] if consecutive else points.values[tile]
                np.matmul(values, arrays.rounded.T, out=products)
            else:
                multiply(flat, tile, arrays.transposed, products)
            assign_nearest(flat, tile, products, arrays, drift, bounds)

    def nearest(self, points: Points) -> tuple[Int32s, Float32s]:
        """Returns each point's nearest centre, and a close upper bound on its squared distance."""
        count = len(points)
        bounds = Bounds(np.empty(count, "i4"), np.empty(count, "f4"), np.empty((count, 1), "f4"))
        self.assign(points, np.arange(count), bounds, self.arrays.low_norms)  # Hamerly's bounds use no drift.
        return bounds.labels, np.square(bounds.upper)

    def distances(self, points: Points, labels: Int32s) -> Floats:
        """Returns the squared distance from each point to the centre of its label."""
        distances.exact_distances(points.flat(), self.arrays, labels, out := np.empty(len(points)))
        return out

    def all_distances(self, points: Points) -> Floats:
        """Returns the squared distances, shape (points, centres)."""
        if isinstance(points, Dense):
            products = points.values.astype(np.float64) @ self.vectors.T
            return np.maximum(points.norms[:, None] + self.norms - 2 * products, 0)
        columns = [self.distances(points, np.full(len(points), j, np.int32)) for j in range(len(self))]
        return np.column_stack(columns)


@kernel
def _transpose(vectors: Floats, first: int, out: Float32s) -> None:
    for start in range(first, min(first + _COLUMNS_PER_TASK, len(out)), LANES):
        for centre in range(len(vectors)):
            for column in range(start, min(start + LANES, len(out))):
                out[np.uint64(column), centre] = vectors[centre, np.uint64(column)]
