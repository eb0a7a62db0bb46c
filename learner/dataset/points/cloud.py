"""A worker's rows as points over the columns of all ranks, in blocks of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from terafit.learner.dataset.cache import Cache, Entry
from terafit.learner.dataset.points.points import Points, from_arrays
from terafit.learner.dataset.points.space import Columns, Space
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.parallel import parallel_for

Result = TypeVar("Result")


class Batch(NamedTuple):
    """Consecutive rows. None of the arrays may be changed."""

    points: Points
    labels: Floats
    """As they were written; NaN where there is none."""
    weights: Floats
    offsets: Floats


@dataclass(eq=False)
class Patch:
    """Where a batch lies."""

    first_row: int
    """Its place among the rows of all workers."""
    rows: int
    held_out: bool
    """Whether it is of `--validation`."""
    content: Batch | Entry | Callable[[], Batch]

    @property
    def places(self) -> Indices:
        return np.arange(self.first_row, self.first_row + self.rows)

    def drawn_out(self, holdout: float, seed: int) -> Mask:
        """Whether `--validation` or `--holdout` keeps each row from training."""
        if self.held_out or not holdout:
            return np.full(self.rows, self.held_out)
        return uniform_draws(self.places, seed) >= 1 - holdout


@dataclass
class Cloud:
    """Batches stay in memory while they fit, and otherwise on the local disk."""

    space: Space
    patches: list[Patch]
    """In the order of the input."""
    threads: int
    cache: Cache
    mean: Floats
    variance: Floats
    """Of each column of the training rows of all ranks: in the space, but before points get length 1."""
    columns: Columns
    """In the units of the input."""

    def batch(self, patch: Patch) -> Batch:
        content = patch.content
        if isinstance(content, Batch):
            return content
        if not isinstance(content, Entry):
            return content()
        labels, weights, offsets, *parts = self.cache.fetch(content)
        arrays = dict(zip(self.space.nothing().arrays(), parts, strict=True))
        return Batch(from_arrays(arrays, self.space.width), labels, weights, offsets)

    def spill(self, batch: Batch) -> Entry:
        parts: list[Any] = [*batch[1:], *batch.points.arrays().values()]
        return self.cache.store(tuple(parts))

    def __iter__(self) -> Iterator[tuple[Patch, Batch]]:
        return ((patch, self.batch(patch)) for patch in self.patches)

    def map(self, work: Callable[[Patch, Batch, int], Result]) -> list[Result]:
        """Calls `work(patch, batch, lane)` on all threads. A lane is one thread, which takes fixed patches."""
        results: dict[Patch, Result] = {}
        parallel_for(
            self.patches,
            self.threads,
            lambda patch, lane: results.__setitem__(patch, work(patch, self.batch(patch), lane)),
        )
        return [results[patch] for patch in self.patches]
