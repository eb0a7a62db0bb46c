"""Blocks of inner products and squared distances, in float32."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from os import environ
from typing import Any

import numpy as np

from terafit.learner.data.block import Slots
from terafit.learner.dataset.points.points import Dense, Points, Sparse
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64
from terafit.learner.runtime.parallel import parallel_for

_TILE = 1 << 20
"""Products that one thread makes at a time."""
_TABLE_SPARSITY = 16
"""Sparse anchors that fill less than one cell in this many are indexed by column, not laid out as a table."""


class Anchors:
    """Points that many others are compared with, prepared once. Any thread may use them.

    The others must be of the same space, or sparse against dense anchors. Results have a row for each of them.
    """

    def __init__(self, points: Points, *, for_sparse: bool = False) -> None:
        self.norms = points.norms
        self._index: tuple[Indices, Slots, Float32s] | None = None
        if isinstance(points, Dense):
            self._table = np.ascontiguousarray(points.values.T) if for_sparse else points.values.T
        elif len(points.values) * _TABLE_SPARSITY >= len(points) * points.width:
            self._table = np.zeros((points.width, len(points)), np.float32)
            self._table[points.columns, points.owners()] = points.values
        else:
            self._index = _by_column(points)

    def __len__(self) -> int:
        return len(self.norms)

    def products(self, points: Points, threads: int = 1, out: Float32s | None = None) -> Float32s:
        return self._tiled(self._multiply, points, threads, out)

    def distances(self, points: Points, threads: int = 1, out: Float32s | None = None) -> Float32s:
        """Squared, and never negative. Their error is about 1e-6 of the two norms."""
        return self._tiled(self._measure, points, threads, out)

    def _tiled(
        self, fill: Callable[[Points, Float32s], None], points: Points, threads: int, out: Float32s | None
    ) -> Float32s:
        result = np.empty((len(points), len(self)), np.float32) if out is None else out
        if threads == 1:
            fill(points, result)
            return result
        tiles = threads * -(-result.size // (threads * _TILE))
        step = max(-(-len(points) // max(tiles, 1)), 1)
        parallel_for(
            [slice(first, first + step) for first in range(0, len(points), step)],
            threads,
            lambda rows, _: fill(points[rows], result[rows]),
        )
        return result

    def _multiply(self, points: Points, out: Float32s) -> None:
        if isinstance(points, Dense):
            np.matmul(points.values, self._table, out=out)
        elif self._index:
            _times_index(points.starts, points.columns, points.values, *self._index, out)
        else:
            _times_table(points.starts, points.columns, points.values, self._table, out)

    def _measure(self, points: Points, out: Float32s) -> None:
        self._multiply(points, out)
        _to_distances(out, points.norms, self.norms)


class _BlasLimit:
    """The limit is the whole process's, so the first thread to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _thread_pools().limit(limits=1, user_api="blas")
                # Until a `with` block ends, threadpoolctl lets no other thread change a limit that this one set.
                with _thread_pools().limit():
                    pass
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                with self._limit:  # Its end restores the earlier limit.
                    pass


_BLAS_LIMIT = _BlasLimit()


def serial_blas() -> AbstractContextManager[Any]:
    """While our own threads call BLAS, it must start none of its own. The command line sees to that already."""
    return nullcontext() if environ.get("OPENBLAS_NUM_THREADS") == "1" else _BLAS_LIMIT


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _by_column(points: Sparse) -> tuple[Indices, Slots, Float32s]:
    starts = np.zeros(points.width + 2, np.int64)
    np.cumsum(np.bincount(points.columns, minlength=points.width), out=starts[2:])
    owners, values = np.empty_like(points.columns), np.empty_like(points.values)
    _transpose(points.starts, points.columns, points.values, starts[1:], owners, values)
    return starts[:-1], owners, values


@kernel
def _transpose(
    starts: Indices, columns: Slots, values: Float32s, ends: Indices, owners: Slots, moved: Float32s
) -> None:
    for row in range(len(starts) - 1):
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            at = U64(ends[columns[i]])
            owners[at], moved[at] = row, values[i]
            ends[columns[i]] += 1


@kernel
def _times_table(starts: Indices, columns: Slots, values: Float32s, table: Float32s, out: Float32s) -> None:
    for row in range(len(out)):
        sums = out[row]
        for j in range(len(sums)):
            sums[j] = 0
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            line, value = table[columns[i]], values[i]
            for j in range(len(sums)):
                sums[j] += value * line[j]


@kernel
def _times_index(
    starts: Indices,
    columns: Slots,
    values: Float32s,
    column_starts: Indices,
    owners: Slots,
    owned: Float32s,
    out: Float32s,
) -> None:
    for row in range(len(out)):
        sums = out[row]
        for j in range(len(sums)):
            sums[j] = 0
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            column, value = U64(columns[i]), values[i]
            for j in range(U64(column_starts[column]), U64(column_starts[column + U64(1)])):
                sums[owners[j]] += value * owned[j]


@kernel
def _to_distances(products: Float32s, norms: Floats, other_norms: Floats) -> None:
    for row in range(len(norms)):
        for j in range(len(other_norms)):
            products[row, j] = max(norms[row] + other_norms[j] - 2.0 * products[row, j], 0.0)
