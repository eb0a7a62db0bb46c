"""From a training's rows to its cloud of points."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import LARGEST_VALUE, Block, Rows, Slots
from terafit.learner.data.source import Source
from terafit.learner.dataset.cache import Cache
from terafit.learner.dataset.points.cloud import Batch, Cloud, Patch
from terafit.learner.dataset.points.mapping import (
    Entries,
    add_deviations,
    add_matrix_moments,
    add_moments,
    merged,
)
from terafit.learner.dataset.points.points import Dense, Points, joined
from terafit.learner.dataset.points.space import Columns, Deviations, Geometry, Space, as_floats
from terafit.learner.dataset.store import Chunk
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import DataError
from terafit.learner.models.training import Trainer
from terafit.learner.runtime.arrays import Float32s, Floats, Int32s
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import parallel_for

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory

_PATCH_VALUES = 1 << 20
_PATCH_ROWS = 1 << 14
_DENSE_FILL = 0.1
"""From this share of filled cells on, BLAS on dense points beats sparse loops."""
_FAR = 4.0
"""In standard deviations. Such a column is filled in 94% of rows, so centring keeps sparse points sparse."""


class _Run(NamedTuple):
    """The records of one patch."""

    chunks: list[Chunk]
    held_out: bool
    matrix: NDArray[Any] | None


class Gathering:
    """A training makes one, hands `load_memory` on to it, and asks it for the `cloud` in each fit."""

    def __init__(self, training: Trainer[Any]) -> None:
        self._shard, self._context = training.shard, training.context
        self._matrices: dict[int, NDArray[Any]] = {}
        self._matrix_moments: dict[int, Floats] = {}
        self._unrepeated: set[Chunk] = set()
        self._kept: tuple[Any, Cloud] | None = None

    def load_memory(
        self, training: Trainer[Any], index: int, rows: "InMemory", source: Source, *, held_out: bool = False
    ) -> int:
        """A dense matrix stays where it is, and only its labels and weights go through the shard."""
        matrix, known = rows.dense_matrix(), self._shard.vocabulary.slots
        if matrix is not None and matrix.size and not source.features.needs_groups:
            columns = np.arange(matrix.shape[1], dtype=np.uint32)
            weights = np.ones(len(matrix)) if rows.weights is None else np.array(rows.weights, np.float64)
            moments = self._survey(matrix, weights, np.zeros(len(columns)))
            sound = moments[:, 2].max() <= LARGEST_VALUE  # Otherwise the usual way names the faulty row.
            if sound and (not len(known) or np.array_equal(known, columns)):
                self._shard.vocabulary.extend(columns)
                self._matrices[index], self._matrix_moments[index] = matrix, moments
                return training.load_blocks(index, partial(_headers, rows, len(columns)), held_out=held_out)
        return training.load_blocks(index, training.memory_blocks(rows, source, held_out), held_out=held_out)

    def cloud(self, communicator: Communicator, geometry: Geometry | Space, room: int | None = None) -> Cloud:
        """A collective, after `gather_stats`. The last cloud is given again while no rank's rows have changed.

        A space, as from a round's state, is used as it is. `room` is the bytes of points that may stay in
        memory; by default a third of the worker's.
        """
        parts = sorted(self._shard.splits.items())
        wanted = (
            geometry if isinstance(geometry, Geometry) else [a.tobytes() for a in geometry.arrays().values()]
        )
        key = (
            wanted,
            communicator.size,
            [(chunk, chunk.first_row) for _, p in parts for chunk in p.chunks],
        )
        if allreduce_scalars(communicator, not self._kept or self._kept[0] != key)[0]:
            self._kept = None
            cloud = self._gather(communicator, geometry, self._context.memory // 3 if room is None else room)
            self._kept = key, cloud
        assert self._kept
        return self._kept[1]

    def _gather(self, communicator: Communicator, geometry: Geometry | Space, room: int) -> Cloud:
        own = self._shard.vocabulary.slots
        if isinstance(geometry, Space):
            slots = geometry.slots
        elif geometry.only is None:
            slots = np.sort(SlotUnion(communicator, own).slots)
        else:
            slots = np.frombuffer(geometry.only, np.uint32).copy()
        if not len(slots):
            raise DataError("no row has a feature")
        column_of = _columns_of(own, slots)
        columns = self._columns(communicator, column_of, slots)
        if isinstance(space := geometry, Geometry):
            space = _space(space, columns, partial(self._deviations, communicator, column_of, columns))
            communicator.broadcast(space.scale)
            space = replace(space, dense=space.dense or bool(self._matrices))
        mean, variance = (columns.mean - space.shift) * space.scale, columns.variance * space.scale**2
        cache = Cache(self._context.scratch, exact=True)
        cloud = Cloud(space, [], self._context.threads, cache, mean, variance, columns)
        self._fill(cloud, column_of, room)
        return cloud

    def _fill(self, cloud: Cloud, column_of: Int32s, room: int) -> None:
        """Points past the room go to the disk, or are made afresh from their matrix whenever they are wanted."""
        space, homes, homed_rows = cloud.space, {}, 0
        work: list[tuple[Patch, _Run, bool]] = []
        for run in self._runs(space):
            rows = sum(chunk.rows for chunk in run.chunks)
            if run.matrix is None or not space.shares(run.matrix):
                room -= sum(_values(chunk, space) for chunk in run.chunks) * (4 if space.dense else 8)
            room -= 32 * rows
            patch = Patch(
                run.chunks[0].first_row, rows, run.held_out, partial(self._batch, run, space, column_of)
            )
            cloud.patches.append(patch)
            if room >= 0 or run.matrix is None:
                work.append((patch, run, room >= 0))
            if room >= 0 and run.matrix is None and space.dense:
                homes[patch], homed_rows = slice(homed_rows, homed_rows + rows), homed_rows + rows
        table = np.empty((homed_rows, space.width), np.float32)  # One array gets huge pages; many would not.

        def fill(item: tuple[Patch, _Run, bool], _: int) -> None:
            patch, run, stays = item
            batch = self._batch(run, space, column_of, table[homes[patch]] if patch in homes else None)
            patch.content = batch if stays else cloud.spill(batch)

        parallel_for(work, cloud.threads, fill)

    def _runs(self, space: Space) -> Iterator[_Run]:
        for index, part in sorted(self._shard.splits.items()):
            matrix, chunks, done = self._matrices.get(index), [r for r in part.chunks if r.rows], 0
            while chunks:
                count, rows, values = 0, 0, 0
                while count < len(chunks) and rows < _PATCH_ROWS // 2 and values < _PATCH_VALUES * 3 // 4:
                    rows, values = rows + chunks[count].rows, values + _values(chunks[count], space)
                    count += 1
                own = None if matrix is None else matrix[done : done + rows]
                yield _Run(chunks[:count], part.held_out, own)
                chunks, done = chunks[count:], done + rows

    def _batch(self, run: _Run, space: Space, column_of: Int32s, home: Float32s | None = None) -> Batch:
        headers: list[tuple[Floats, ...]] = []
        runs: list[Points] = []
        for chunk in run.chunks:
            for rows in self._shard.read(chunk):
                headers.append((rows.labels, rows.weights, rows.offsets))
                if run.matrix is None:
                    out = None if home is None else home[sum(map(len, runs)) :][: len(rows.labels)]
                    runs.append(space.of_entries(self._entries(chunk, rows), column_of, out))
        if run.matrix is not None:
            runs.append(_of_matrix(run.matrix, space, column_of))
        points = joined(runs) if home is None else Dense(home, np.concatenate([own.norms for own in runs]))
        return Batch(points, *map(np.concatenate, zip(*headers, strict=True)))

    def _entries(self, chunk: Chunk, rows: Rows) -> Entries:
        if chunk in self._unrepeated:
            return Entries(rows.starts, rows.slots, rows.values)
        entries = merged(rows)
        if len(entries.numbers) == chunk.features and len(rows.labels) == chunk.rows:
            self._unrepeated.add(chunk)
        return entries

    def _columns(self, communicator: Communicator, column_of: Int32s, slots: Slots) -> Columns:
        pivots, known = np.zeros(len(slots)), column_of >= 0
        while True:
            own_totals, own = self._moments(np.where(known, pivots[column_of], 0))
            moments = np.zeros((len(slots), 4))
            moments[column_of[known]] = own[known]
            weight, rows = allreduce_scalars(communicator, *own_totals)
            filled, first, second, other = communicator.allreduce(moments).T / (weight or 1)
            empty = np.where(filled < 1 - 1e-12, 1 - filled, 0)
            first, second = first - empty * pivots, second + empty * pivots**2
            mean, variance = pivots + first, np.maximum(second - first**2, 0)
            if pivots.any() or not ((variance < 1e-6 * mean**2) & (other > 0)).any():
                variance = np.where(variance > 1e-28 * mean**2, variance, 0)
                return Columns(slots, rows, filled, mean, variance, other == 0)
            pivots = mean  # Rounding has eaten into some variance.

    def _deviations(self, communicator: Communicator, column_of: Int32s, columns: Columns) -> Deviations:
        known = column_of >= 0
        means, lanes = np.where(known, columns.mean[column_of], 0), self._lanes(len(known))
        own, weights = np.zeros((lanes, len(means), 3)), np.zeros(lanes)

        def add(item: tuple[Chunk, NDArray[Any] | None], lane: int) -> None:
            chunk, matrix = item
            for rows in self._shard.read(chunk):
                weights[lane] += rows.weights.sum()
                entries = self._entries(chunk, rows) if matrix is None else _filled_cells(matrix)
                add_deviations(entries, rows.weights, means, own[lane])

        work: list[tuple[Chunk, NDArray[Any] | None]] = []
        for index in sorted(i for i, split in self._shard.splits.items() if not split.held_out):
            matrix, chunks = self._matrices.get(index), self._shard.splits[index].chunks
            for chunk, end in zip(chunks, accumulate(chunk.rows for chunk in chunks), strict=True):
                work.append((chunk, None if matrix is None else matrix[end - chunk.rows : end]))
        parallel_for(work, lanes, add)
        sums, largest = np.zeros(len(columns.mean)), np.zeros((len(columns.mean), 2))
        sums[column_of[known]], largest[column_of[known]] = own[:, known, 0].sum(0), own[:, known, 1:].max(0)
        sums, zeros = (
            communicator.allreduce(sums),
            np.where(columns.filled < 1 - 1e-12, 1 - columns.filled, 0),
        )
        largest = np.maximum(
            communicator.allreduce(largest, "max"), np.outer((zeros > 0) * columns.mean, [-1, 1])
        )
        weight = allreduce_scalars(communicator, weights.sum())[0] or 1
        return Deviations(sums / weight + zeros * np.abs(columns.mean), largest.sum(axis=1))

    def _lanes(self, width: int) -> int:
        return max(1, min(self._context.threads, self._context.memory // (256 * width)))

    def _moments(self, pivots: Floats) -> tuple[Floats, Floats]:
        """The training rows' weight and how many have any; and the moments, by number."""
        shard, lanes = self._shard, self._lanes(len(pivots))
        moments, totals = np.zeros((lanes, len(pivots), 4)), np.zeros((lanes, 2))

        def add(chunk: Chunk, lane: int) -> None:
            for rows in shard.read(chunk):
                totals[lane] += rows.weights.sum(), np.count_nonzero(rows.weights)
                if len(rows.slots):
                    add_moments(self._entries(chunk, rows), rows.weights, pivots, moments[lane])

        parts = {index: part for index, part in sorted(shard.splits.items()) if not part.held_out}
        parallel_for([chunk for part in parts.values() for chunk in part.chunks], lanes, add)
        for index in parts.keys() & self._matrices.keys():
            found = self._matrix_moments[index]
            if pivots.any():
                given = [rows.weights for chunk in parts[index].chunks for rows in shard.read(chunk)]
                found = self._survey(self._matrices[index], np.concatenate(given), pivots[1 : len(found) + 1])
            moments[0, 1 : len(found) + 1] += found
        return totals.sum(axis=0), moments.sum(axis=0)

    def _survey(self, matrix: NDArray[Any], weights: Floats, pivots: Floats) -> Floats:
        moments = np.zeros((self._context.threads, 4, len(pivots)))
        parallel_for(
            _slices(*matrix.shape),
            len(moments),
            lambda rows, lane: add_matrix_moments(
                as_floats(matrix[rows]), weights[rows], pivots, moments[lane]
            ),
        )
        return np.array(moments.sum(axis=0).T)


def _slices(rows: int, width: int) -> list[slice]:
    step = max(min(_PATCH_ROWS, _PATCH_VALUES // width), 1)
    return [slice(first, last) for first, last in pairwise([*range(0, rows, step), rows])]


def _headers(rows: "InMemory", width: int) -> Iterator[Callable[[], Block]]:
    return (partial(rows.headers, part.start, part.stop) for part in _slices(rows.rows, width))


def _values(chunk: Chunk, space: Space) -> int:
    return chunk.rows * space.width if space.dense else chunk.features


def _columns_of(own: NDArray[np.uint32], slots: NDArray[np.uint32]) -> Int32s:
    """For each number of the shard's vocabulary; -1 where the space lacks its slot."""
    order, column_of = np.argsort(own), np.full(len(own) + 1, -1, np.int32)
    places = np.minimum(slots.searchsorted(own[order]), len(slots) - 1)
    column_of[order + 1] = np.where(slots[places] == own[order], places, -1)
    return column_of


def _of_matrix(matrix: NDArray[Any], space: Space, column_of: Int32s) -> Points:
    width = matrix.shape[1]
    if space.dense and width == space.width and space.slots[-1] == width - 1:
        return space.of_matrix(matrix)
    return space.of_entries(_filled_cells(matrix), column_of)


def _filled_cells(matrix: NDArray[Any]) -> Entries:
    """Column j has the number j + 1 in the shard's vocabulary."""
    filled = matrix != 0
    numbers = np.broadcast_to(np.arange(1, matrix.shape[1] + 1, dtype=np.uint32), matrix.shape)[filled]
    return Entries(np.append(0, filled.sum(axis=1).cumsum()), numbers, matrix[filled].astype(np.float64))


def _space(geometry: Geometry, columns: Columns, deviations: Callable[[], Deviations]) -> Space:
    far = (np.abs(columns.mean) > _FAR * np.sqrt(columns.variance)) & ~columns.indicator & geometry.movable
    shift, scale = np.where(far & (not geometry.unit), columns.mean, 0), np.ones(len(far))
    if geometry.scaling:
        shift, scale = geometry.scaling(columns, shift, deviations)
        shift = np.where(scale, shift, columns.mean)
    dense = bool(columns.filled.mean() >= _DENSE_FILL)
    return Space(
        columns.slots, shift, scale, geometry.unit, dense, geometry.closed or geometry.only is not None
    )
