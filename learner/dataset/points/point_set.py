"""A rank's points, in the chunks of a row store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from terafit.learner.dataset.points.column_stats import ColumnStats
from terafit.learner.dataset.points.feature_space import FeatureSpace
from terafit.learner.dataset.points.matrix import Points
from terafit.learner.dataset.store import Chunk, Result, RowStore
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.parallel import parallel_for


class Batch(NamedTuple):
    """The content of one chunk. None of its arrays may be changed."""

    points: Points
    labels: Floats
    """The labels as the input has them, and NaN where there is none."""
    weights: Floats
    offsets: Floats


@dataclass
class PointSet:
    """The training and validation rows of one rank, in the input's order and in a space that all ranks share."""

    space: FeatureSpace
    stats: ColumnStats
    """The statistics of the training rows of all ranks, in the input's units."""
    store: RowStore[Batch]
    chunks: list[Chunk]
    threads: int

    @property
    def mean(self) -> Floats:
        """Each column's mean after shifting and scaling, but before any normalising of the points."""
        return (self.stats.mean - self.space.shift) * self.space.scale

    @property
    def variance(self) -> Floats:
        """Each column's variance after scaling, but before any normalising of the points."""
        return self.stats.variance * self.space.scale**2

    def __iter__(self) -> Iterator[tuple[Chunk, Batch]]:
        return ((chunk, self.store.read(chunk)) for chunk in self.chunks)

    def map(self, work: Callable[[Chunk, Batch, int], Result]) -> list[Result]:
        """Returns `work(chunk, batch, thread)` for each chunk, on `threads` threads. A small fit may use only one."""
        read = self.store.read
        return parallel_for(self.chunks, self.threads, lambda chunk, thread: work(chunk, read(chunk), thread))
