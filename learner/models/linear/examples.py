"""The rows that a fit learns from, as its passes see them: on every core, and summed over every rank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.models.linear.scaling import Scaling
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.vectors import combination
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.parallel import parallel_for

_SAMPLE_FEATURES = 2_000_000


@dataclass(frozen=True)
class Examples:
    shard: Shard
    union: SlotUnion
    targets: Targets[LinearSettings]
    chunks: list[Chunk]
    lanes: int
    """How many threads can each be given tables of their own."""
    ranges: tuple[tuple[float, float], ...] = ((0.0, 1.0),)
    """Each row draws a number from 0 to 1. Those that fall outside these ranges get weight 0."""
    scaling: Scaling | None = None

    def divided(self, low: float, high: float) -> tuple["Examples", "Examples"]:
        """To learn from, and to judge by: the rows whose draws fall outside a range, and inside it."""
        outside = [part for a, b in self.ranges for part in ((a, min(b, low)), (max(a, high), b))]
        inside = [(max(a, low), min(b, high)) for a, b in self.ranges]
        judging = self.targets.judging(self.targets.settings.kept_negatives)
        return replace(self, ranges=tuple(outside)), replace(self, ranges=tuple(inside), targets=judging)

    def every(self, nth: int) -> "Examples":
        return replace(self, chunks=self.chunks[:: max(nth, 1)])

    def sample(self) -> "Examples":
        """Records from all over this rank's share, few enough to cost next to nothing."""
        return self.every(sum(chunk.features for chunk in self.chunks) // _SAMPLE_FEATURES)

    def batches(self, chunk: Chunk) -> Iterator[tuple[Rows, slice]]:
        """A record's encoded rows, and where in the record each batch lies."""
        done = 0
        for rows in self.shard.read(chunk):
            place = slice(done, done := done + len(rows.labels))
            if self.ranges != Examples.ranges:
                lots = uniform_draws(
                    chunk.first_row + np.arange(place.start, done), self.targets.settings.seed
                )
                chosen = np.any([(low <= lots) & (lots < high) for low, high in self.ranges], axis=0)
                rows = rows._replace(weights=rows.weights * chosen)
            yield self.targets.encode(self.scaling.apply(rows) if self.scaling else rows), place

    def sum_over_rows(self, shapes: list[tuple[int, ...]], add: Callable[..., None]) -> list[Floats]:
        """Calls `add(record, *arrays)` for each record, and returns this rank's sum of each array."""
        lanes = max(min(self.lanes, len(self.chunks)), 1)
        sums = [[np.zeros(shape) for shape in shapes] for _ in range(lanes)]
        parallel_for(self.chunks, lanes, lambda chunk, lane: add(chunk, *sums[lane]))
        for tables in zip(*sums, strict=True) if lanes > 1 else ():
            combination(*((1.0, table.reshape(-1)) for table in tables), out=tables[0].reshape(-1))
        return sums[0]

    def raw_weights(self, weights: Floats) -> Floats:
        """A solver's weights, as they apply to the rows before any scaling."""
        return self.scaling.raw_weights(weights) if self.scaling else weights

    def scaled_weights(self, raw: Floats) -> Floats:
        return self.scaling.scaled_weights(raw) if self.scaling else raw

    @property
    def table_shape(self) -> tuple[int, int]:
        """Of this rank's own tables."""
        return self.shard.vocabulary.size, self.targets.outputs
