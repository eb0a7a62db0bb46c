"""The weighted points that one clustering is fitted to, and sampling among those of all ranks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from terafit.learner.dataset.holdout import held_out_mask
from terafit.learner.dataset.points.matrix import Points, concatenate_points, gather_points
from terafit.learner.dataset.points.point_set import Batch, PointSet
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.store import Chunk, Result
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import Communicator, LocalCommunicator, allreduce_scalars

Priority = Callable[[Chunk, Points, Floats], Floats]
"""Returns the priority of each row of a chunk, given its points and training weights."""


class GatheredRows(NamedTuple):
    """Points from all ranks. `priorities` is empty unless the rows were chosen by priority."""

    points: Points
    weights: Floats
    row_ids: Indices
    priorities: Floats = np.empty(0)


@dataclass
class WeightedPoints(PointSet):
    """A point set whose held-out rows weigh 0. The methods that count or gather rows are collectives."""

    communicator: Communicator
    spare_bytes: int
    """The memory that bounds on distances, or an embedding, may take."""
    holdout: float
    seed: int
    skips_zero_rows: bool = False

    @classmethod
    def of(cls, points: PointSet, *more: Any) -> Self:
        """Builds the dataset from a point set. `more` holds this class's own fields, from `communicator` on."""
        return cls(points.space, points.stats, points.store, points.chunks, points.threads, *more)

    @property
    def local_rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    def weights(self, chunk: Chunk, batch: Batch) -> Floats:
        """Returns the training weight of each of the chunk's rows."""
        points, _, weights, _ = batch
        weights = np.where(points.norms > 0, weights, 0) if self.skips_zero_rows else weights
        if chunk.held_out or self.holdout:
            return np.where(held_out_mask(chunk, self.holdout, self.seed), 0, weights)
        return weights

    def map_weighted(self, work: Callable[[Chunk, Points, Floats, int], Result]) -> list[Result]:
        """Returns `work(chunk, points, training weights, thread)` for each chunk."""
        return self.map(lambda chunk, batch, at: work(chunk, batch.points, self.weights(chunk, batch), at))

    def count(self) -> int:
        """Returns how many rows of all ranks have weight."""
        counts = self.map_weighted(lambda _, __, weights, ___: int(np.count_nonzero(weights)))
        return int(allreduce_scalars(self.communicator, sum(counts))[0])

    def without_zero_rows(self, min_rows: int) -> Self:
        """Under cosine distance, gives all-zero rows weight 0, unless fewer than `min_rows` would remain.

        Such a row has no direction, so it can be neither a centre nor a neighbour.
        """
        others = replace(self, skips_zero_rows=True)
        return others if self.space.unit_norm and others.count() >= min_rows else self

    def with_private_state(self) -> Self:
        """Returns a copy that shares the points but has its own per-row state."""
        return replace(self, chunks=[replace(chunk) for chunk in self.chunks])

    def local_subset(self, points: Points, weights: Floats) -> Self:
        """Returns a dataset of these points, in the same feature space, that one thread uses without other ranks."""
        chunk, unused = Chunk(len(points), resident=True), np.full(len(points), np.nan)
        self.store.write(chunk, Batch(points, unused, weights, unused))
        alone = replace(self, communicator=LocalCommunicator(), holdout=0, skips_zero_rows=False)
        return replace(alone, chunks=[chunk], threads=1, spare_bytes=self.spare_bytes // self.threads)

    def draws(self, row_ids: Indices, *stream: int) -> Floats:
        """Returns a uniform draw in (0, 1] for each row. Different streams are independent."""
        return 1 - uniform_draws(row_ids, hash((self.seed, *stream)))

    def sample(self, count: int, *stream: int) -> GatheredRows:
        """Draws distinct rows, with chances in proportion to their weights (priority sampling)."""
        return self.top(count, lambda chunk, _, weights: weights / self.draws(chunk.row_ids, *stream))

    def top(self, count: int, priority: Priority, root: int | None = None) -> GatheredRows:
        """Gathers the `count` rows of highest positive priority on all ranks, or only on `root`.

        They come in falling order of priority, with ties in the order of their ids.
        """

        def top_of(chunk: Chunk, points: Points, weights: Floats, _: int) -> tuple[Floats, Indices]:
            priorities = priority(chunk, points, weights)
            threshold = np.partition(priorities, -count)[-count] if count < len(priorities) else 0
            rows = np.flatnonzero((priorities >= threshold) & (priorities > 0))
            rows = rows[np.argsort(-priorities[rows], kind="stable")[:count]]
            return priorities[rows], rows + chunk.first_row

        found = [(np.empty(0), np.empty(0, np.int64)), *self.map_weighted(top_of)]
        local: Any = _highest(count, *map(np.concatenate, zip(*found, strict=True)))
        priorities, row_ids = _highest(count, *map(np.concatenate, map(self.communicator.allgather, local)))
        ascending = np.sort(row_ids)
        sample = self._gather(lambda chunk: _rows_in(chunk, ascending), root)
        if root not in (None, self.communicator.rank):
            return sample
        order = np.argsort(sample.row_ids)[ascending.searchsorted(row_ids)]
        return GatheredRows(sample.points[order], sample.weights[order], row_ids, priorities)

    def all_rows(self) -> GatheredRows:
        """Returns all rows that have weight, in the input's order."""
        sample = self._gather(lambda chunk: np.flatnonzero(self.weights(chunk, self.store.read(chunk))))
        if (np.diff(sample.row_ids) > 0).all():
            return sample
        order = np.argsort(sample.row_ids)
        return GatheredRows(sample.points[order], sample.weights[order], sample.row_ids[order])

    def _gather(self, rows_of: Callable[[Chunk], Indices], root: int | None = None) -> GatheredRows:
        parts = [(self.space.no_points(), np.empty(0), np.empty(0, np.int64))]
        for chunk in self.chunks:
            if len(rows := rows_of(chunk)):
                batch = self.store.read(chunk)
                points = batch.points if len(rows) == chunk.rows else batch.points[rows]
                parts.append((points, batch.weights[rows], rows + chunk.first_row))
        matrices, *columns = zip(*parts, strict=True)
        points, (weights, row_ids) = gather_points(
            self.communicator, concatenate_points(matrices), *map(np.concatenate, columns), root=root
        )
        return GatheredRows(points, weights, row_ids)


def _highest(count: int, priorities: Floats, row_ids: Indices) -> tuple[Floats, Indices]:
    order = np.lexsort((row_ids, -priorities))[:count]
    return priorities[order], row_ids[order]


def _rows_in(chunk: Chunk, row_ids: Indices) -> Indices:
    """Returns the positions within the chunk of the `row_ids` that it holds. `row_ids` must be sorted."""
    first, last = row_ids.searchsorted([chunk.first_row, chunk.first_row + chunk.rows])
    return row_ids[first:last] - chunk.first_row
