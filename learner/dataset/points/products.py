"""Inner products and squared Euclidean distances between two sets of points, in float32."""

import numpy as np

from terafit.learner.dataset.points.blas import serial_blas as serial_blas
from terafit.learner.dataset.points.matrix import Dense, Points, Sparse
from terafit.learner.dataset.sparse import Csr
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.parallel import parallel_for

_TILE = 1 << 20
"""The distances that one thread computes at a time."""
_MAX_SPARSITY = 16
"""Sparse references that fill less than one cell in this many get an inverted index, not a dense transpose."""


class ReferencePoints:
    """Points that many queries are compared with, transposed once. Any thread may use them.

    Queries are of the same kind, or sparse against dense references. Results have shape (queries, references).
    """

    def __init__(self, points: Points, *, sparse_queries: bool = False) -> None:
        self.norms = points.norms
        self._inverted: Csr | None = None
        if isinstance(points, Dense):
            self._transposed = np.ascontiguousarray(points.values.T) if sparse_queries else points.values.T
        elif len(points.values) * _MAX_SPARSITY >= len(points) * points.width:
            self._transposed = np.zeros((points.width, len(points)), np.float32)
            self._transposed[points.csr.indices, points.csr.entry_rows()] = points.values
        else:
            self._inverted = _inverted_index(points)

    def __len__(self) -> int:
        return len(self.norms)

    def products(self, queries: Points, out: Float32s | None = None) -> Float32s:
        out = np.empty((len(queries), len(self)), np.float32) if out is None else out
        if isinstance(queries, Dense):
            np.matmul(queries.values, self._transposed, out=out)
        elif self._inverted:
            _times_sparse(queries.csr, self._inverted, out)
        else:
            _times_dense(queries.csr, self._transposed, out)
        return out

    def distances(self, queries: Points, threads: int = 1) -> Float32s:
        """Returns the squared distances, never negative. Their error is about 1e-6 of the two squared norms."""
        out = np.empty((len(queries), len(self)), np.float32)

        def fill(points: Points, part: Float32s) -> None:
            _to_distances(self.products(points, part), points.norms, self.norms)

        if threads == 1:
            fill(queries, out)
        else:
            tiles = equal_slices(len(queries), threads * -(-out.size // (threads * _TILE)))
            parallel_for(tiles, threads, lambda rows, _: fill(queries[rows], out[rows]))
        return out


def slices(length: int, step: int) -> list[slice]:
    """Returns consecutive slices of `step` items, or of one if that is 0, that cover `length` items."""
    step = max(step, 1)
    return [slice(first, first + step) for first in range(0, length, step)]


def equal_slices(length: int, count: int) -> list[slice]:
    """Returns at most `count` consecutive slices of nearly equal size that cover `length` items."""
    return slices(length, -(-length // max(count, 1)))


def _inverted_index(points: Sparse) -> Csr:
    starts = np.zeros(points.width + 2, np.int64)
    np.cumsum(np.bincount(points.csr.indices, minlength=points.width), out=starts[2:])
    out = Csr(starts[1:], np.empty_like(points.csr.indices), np.empty_like(points.values))
    _transpose(points.csr, out)
    return out._replace(starts=starts[:-1])


@kernel
def _transpose(rows: Csr, out: Csr) -> None:
    """Writes the transposed matrix. Each of `out.starts` advances from its column's start to its end."""
    for row in range(len(rows.starts) - 1):
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            at = U64(out.starts[rows.indices[i]])
            out.indices[at], out.values[at] = row, rows.values[i]
            out.starts[rows.indices[i]] += 1


@kernel
def _times_dense(left: Csr, right: Float32s, out: Float32s) -> None:
    for row in range(len(out)):
        sums = out[row]
        for j in range(len(sums)):
            sums[j] = 0
        for i in range(U64(left.starts[row]), U64(left.starts[row + 1])):
            line, value = right[left.indices[i]], left.values[i]
            for j in range(len(sums)):
                sums[j] += value * line[j]


@kernel
def _times_sparse(left: Csr, right: Csr, out: Float32s) -> None:
    for row in range(len(out)):
        sums = out[row]
        for j in range(len(sums)):
            sums[j] = 0
        for i in range(U64(left.starts[row]), U64(left.starts[row + 1])):
            column, value = U64(left.indices[i]), left.values[i]
            for j in range(U64(right.starts[column]), U64(right.starts[column + U64(1)])):
                sums[right.indices[j]] += value * right.values[j]


@kernel
def _to_distances(products: Float32s, norms: Floats, other_norms: Floats) -> None:
    for row in range(len(norms)):
        for j in range(len(other_norms)):
            products[row, j] = max(norms[row] + other_norms[j] - 2.0 * products[row, j], 0.0)
