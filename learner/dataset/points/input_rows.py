"""The rows from which points are made: a shard's sparse rows, and users' dense matrices that are read in place."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.points.transform import sum_duplicates
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.sparse import Csr, starts_of
from terafit.learner.dataset.store import Chunk
from terafit.learner.runtime.arrays import Array, Floats


class InPlaceMatrix(NamedTuple):
    """A split's dense matrix, which is read without a copy. Column j has the index j + 1 in the shard's vocabulary."""

    values: Array
    moments: Floats
    """The result of `matrix_moments` about zero."""


class InputRows:
    """Reads the features of a shard's chunks, with the column indices of its vocabulary."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self.matrices: dict[int, InPlaceMatrix] = {}
        """The matrices by split index. For those splits, the shard holds only labels and weights."""
        self._duplicate_free: WeakSet[Chunk] = WeakSet()

    def features(self, chunk: Chunk, rows: Rows) -> Csr:
        """Returns the features of a batch of this chunk, with no column twice in a row."""
        if chunk in self._duplicate_free:
            return Csr.of(rows)
        features = sum_duplicates(Csr.of(rows))
        if len(features.indices) == chunk.features and len(rows.labels) == chunk.rows:
            self._duplicate_free.add(chunk)
        return features

    def training_chunks(self) -> Iterator[tuple[Chunk, Array | None]]:
        """Yields each chunk that is not of `--validation`, with its rows of an in-place matrix if it has any."""
        for index, split in sorted(self.shard.splits.items()):
            matrix, first = self.matrices.get(index), 0
            for chunk in () if split.held_out else split.chunks:
                yield chunk, matrix.values[first : first + chunk.rows] if matrix else None
                first += chunk.rows


def matrix_features(matrix: Array) -> Csr:
    """Returns the non-zero cells of some rows of an in-place matrix."""
    filled = matrix != 0
    indices = np.broadcast_to(np.arange(1, matrix.shape[1] + 1, dtype=np.uint32), matrix.shape)[filled]
    return Csr(starts_of(filled.sum(axis=1)), indices, matrix[filled].astype(np.float64))
