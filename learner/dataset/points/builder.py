"""Building a point set from a shard: choosing the feature space, and storing the rows as points in it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, LazyBlocks
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.dataset.points import column_stats
from terafit.learner.dataset.points.column_stats import CHUNK_ROWS, CHUNK_VALUES
from terafit.learner.dataset.points.feature_space import FeatureSpace
from terafit.learner.dataset.points.input_rows import InPlaceMatrix, InputRows, matrix_features
from terafit.learner.dataset.points.matrix import Dense, Points, concatenate_points
from terafit.learner.dataset.points.point_set import Batch, PointSet
from terafit.learner.dataset.points.scaling import SpaceSpec
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk, RowStore
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Array, Float32s, Int32s, Slots
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.runtime.parallel import parallel_for


class _Group(NamedTuple):
    """A chunk of points to be made, and its input: chunks of the shard, and any rows of an `InPlaceMatrix`."""

    target: Chunk
    sources: list[Chunk]
    matrix: Array | None


class PointSetBuilder:
    """Makes a shard's rows into a `PointSet`, and keeps the last one for later fits."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._input = shard, InputRows(shard)
        self._last: tuple[Any, PointSet] | None = None

    def use_in_place(self, index: int, rows: InMemory, source: Source) -> Callable[[], LazyBlocks] | None:
        """Registers a split's dense matrix to be read without a copy, and returns a reader of label-only blocks.

        Returns None if the rows must be loaded in the usual way, which also reports any row with a bad value.
        """
        matrix, vocabulary = rows.dense_matrix(), self._shard.vocabulary
        if matrix is None or not matrix.size or source.features.needs_groups:
            return None
        slots = np.arange(matrix.shape[1], dtype=np.uint32)
        weights = np.ones(len(matrix)) if rows.weights is None else np.array(rows.weights, np.float64)
        moments = column_stats.matrix_moments(matrix, weights, np.zeros(len(slots)), self._shard.threads)
        same_columns = not len(vocabulary.slots) or np.array_equal(vocabulary.slots, slots)
        if not (same_columns and moments[:, 2].max() <= MAX_MAGNITUDE):
            return None
        vocabulary.extend(slots)
        self._input.matrices[index] = InPlaceMatrix(matrix, moments)
        parts = column_stats.chunk_slices(*matrix.shape)
        return lambda: (partial(rows.labels_only_block, part.start, part.stop) for part in parts)

    def build(self, communicator: Communicator, spec: SpaceSpec) -> PointSet:
        """A collective that returns the point set, rebuilt only if `spec`, the ranks or any rank's rows have changed.

        Call it after `Shard.assign_row_ids`.
        """
        chunks = [chunk for _, split in sorted(self._shard.splits.items()) for chunk in split.chunks]
        key = spec, communicator.size, [(chunk, chunk.first_row) for chunk in chunks]
        if allreduce_scalars(communicator, not self._last or self._last[0] != key)[0] or not self._last:
            if self._last:
                self._last[1].chunks.clear()  # This frees their budget, even if an old fit has the point set.
            self._last = None
            self._last = key, self._build(communicator, spec)
        return self._last[1]

    def _build(self, communicator: Communicator, spec: SpaceSpec) -> PointSet:
        shard, data, context = self._shard, self._input, self._shard.context
        if spec.kept_slots is None:
            slots = np.sort(SlotUnion(communicator, shard.vocabulary.slots).slots)
        else:
            slots = np.frombuffer(spec.kept_slots, np.uint32).copy()
        if not len(slots):
            raise DataError("no row has a feature")
        column_of = _column_of(shard.vocabulary.slots, slots)
        stats = column_stats.column_stats(communicator, data, column_of, slots)
        space = spec.fit(stats, partial(column_stats.deviations, communicator, data, column_of, stats))
        communicator.broadcast(space.scale)  # Logarithms differ by processor.
        space = replace(space, dense=space.dense or bool(data.matrices))
        store = RowStore[Batch](context, shard.budget, limit=context.memory // 3)
        return PointSet(space, stats, store, self._fill(store, space, column_of), shard.threads)

    def _fill(self, store: RowStore[Batch], space: FeatureSpace, column_of: Int32s) -> list[Chunk]:
        """Stores the points. Those past the budget are spilled, or remade from their matrix at each read."""
        groups, buffered = list(self._groups(space)), 0
        buffer_rows: dict[Chunk, slice] = {}
        for chunk, sources, matrix in groups:
            shared = matrix is not None and space.can_share(matrix)
            values = 0 if shared else sum(_value_count(source, space) for source in sources)
            # A row also has a norm, a label, a weight and an offset, of 8 bytes each.
            resident = store.reserve(chunk, values * (4 if space.dense else 8) + 32 * chunk.rows)
            if resident and matrix is None and space.dense:
                buffer_rows[chunk] = slice(buffered, buffered := buffered + chunk.rows)
        buffer = np.empty((buffered, space.width), np.float32)  # One array gets huge pages; many would not.

        def fill(group: _Group, _: int) -> None:
            chunk, sources, matrix = group
            make = partial(_make_batch, self._input, sources, matrix, space, column_of)
            if matrix is not None and not chunk.resident:
                store.defer(chunk, make)
            else:
                store.write(chunk, make(buffer[buffer_rows[chunk]] if chunk in buffer_rows else None))

        parallel_for(groups, self._shard.threads, fill)
        return [group.target for group in groups]

    def _groups(self, space: FeatureSpace) -> Iterator[_Group]:
        """Joins each split's consecutive chunks until they are near the size of a chunk of points."""
        for index, split in sorted(self._shard.splits.items()):
            matrix, chunks, first = self._input.matrices.get(index), [c for c in split.chunks if c.rows], 0
            while chunks:
                count, rows, values = 0, 0, 0
                while count < len(chunks) and rows < CHUNK_ROWS // 2 and values < CHUNK_VALUES * 3 // 4:
                    rows, values = rows + chunks[count].rows, values + _value_count(chunks[count], space)
                    count += 1
                target = Chunk(rows, first_row=chunks[0].first_row, held_out=split.held_out)
                yield _Group(target, chunks[:count], matrix.values[first : first + rows] if matrix else None)
                chunks, first = chunks[count:], first + rows


def _make_batch(
    data: InputRows,
    sources: list[Chunk],
    matrix: Array | None,
    space: FeatureSpace,
    column_of: Int32s,
    out: Float32s | None = None,
) -> Batch:
    """Transforms the rows of a group. Dense points are written to `out`, if it is given."""
    columns, parts = [], list[Points]()
    for chunk in sources:
        for rows in data.shard.read(chunk):
            columns.append((rows.labels, rows.weights, rows.offsets))
            if matrix is None:
                target = None if out is None else out[sum(map(len, parts)) :][: len(rows.labels)]
                parts.append(space.transform_csr(data.features(chunk, rows), column_of, target))
    if matrix is not None and space.matches(matrix):
        parts.append(space.transform_matrix(matrix))
    elif matrix is not None:
        parts.append(space.transform_csr(matrix_features(matrix), column_of))
    norms = np.concatenate([part.norms for part in parts])
    points = concatenate_points(parts) if out is None else Dense(out, norms)
    return Batch(points, *map(np.concatenate, zip(*columns, strict=True)))


def _value_count(chunk: Chunk, space: FeatureSpace) -> int:
    return chunk.rows * space.width if space.dense else chunk.features


def _column_of(local: Slots, slots: Slots) -> Int32s:
    """Returns the column of each index in the shard's vocabulary, or -1 where `slots` lacks its slot."""
    order, column_of = np.argsort(local), np.full(len(local) + 1, -1, np.int32)
    columns = np.minimum(slots.searchsorted(local[order]), len(slots) - 1)
    column_of[order + 1] = np.where(slots[columns] == local[order], columns, -1)
    return column_of
