"""The rows of one linear fit as a solver reads them: limited to a fold, scaled, and with their labels encoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.holdout import Fold
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.models.linear.data.scaling import Scaling
from terafit.learner.models.linear.settings import LinearSettings
from terafit.learner.models.linear.vectors import linear_combination
from terafit.learner.models.supervised.targets import Targets
from terafit.learner.runtime.arrays import Floats, Indices, Int32s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.parallel import parallel_for

_SAMPLE_FEATURES = 2_000_000
"""The non-zero values in a rank's sample. More would steady the estimates made from it, and cost more of a pass."""


@dataclass(frozen=True)
class Dataset:
    """A view of some chunks of this rank's shard. It copies no rows."""

    shard: Shard
    union: SlotUnion
    targets: Targets[LinearSettings]
    chunks: list[Chunk]
    threads: int
    """The number of threads for whose private accumulators there is memory."""
    fold: Fold
    """Rows outside this fold get weight 0."""
    scaling: Scaling | None = None

    @property
    def communicator(self) -> Communicator:
        return self.union.communicator

    @property
    def local_rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def local_features(self) -> int:
        """The number of non-zero values in this rank's chunks."""
        return sum(chunk.features for chunk in self.chunks)

    @property
    def local_size(self) -> int:
        """The length of a table of this rank's slots, with the intercept's row."""
        return self.shard.vocabulary.size

    def split(self, training: Fold, held_out: Fold) -> tuple["Dataset", "Dataset"]:
        """Returns the rows of one fold to train on, and those of another to evaluate on."""
        evaluated = self.targets.for_evaluation(self.targets.settings.kept_negatives)
        return replace(self, fold=training), replace(self, fold=held_out, targets=evaluated)

    def with_settings(self, settings: LinearSettings) -> "Dataset":
        return replace(self, targets=replace(self.targets, settings=settings))

    def every_nth_chunk(self, n: int) -> "Dataset":
        return replace(self, chunks=self.chunks[:: max(n, 1)])

    def sample(self, features: int = _SAMPLE_FEATURES) -> "Dataset":
        """Returns evenly spaced chunks that hold roughly this many non-zero values."""
        return self.every_nth_chunk(self.local_features // features)

    def batches(self, chunk: Chunk) -> Iterator[tuple[Rows, slice]]:
        """Yields a chunk's rows in batches, each with its range of rows within the chunk."""
        end = 0
        for rows in self.shard.read(chunk):
            span = slice(end, end := end + len(rows.labels))
            if not self.fold.is_whole:
                rows = rows._replace(weights=rows.weights * self.fold.mask(row_ids(chunk, span)))
            yield self.targets.encode(self.scaling.apply(rows) if self.scaling else rows), span

    def all_batches(self) -> Iterator[Rows]:
        return (rows for chunk in self.chunks for rows, _ in self.batches(chunk))

    def shared_batches(self) -> Iterator[Rows]:
        """Yields this rank's batches with their slots as indices in the union, which mean the same on all ranks."""
        indices = self.union.to_local(np.arange(self.union.size, dtype=np.uint32))
        return (rows._replace(slots=indices.take(rows.slots)) for rows in self.all_batches())

    def accumulate(self, shapes: list[tuple[int, ...]], add: Callable[..., None]) -> list[Floats]:
        """Calls `add(chunk, *accumulators)` for each chunk in parallel, and returns this rank's sum for each shape."""
        threads = max(min(self.threads, len(self.chunks)), 1)
        sums = [[np.zeros(shape) for shape in shapes] for _ in range(threads)]
        parallel_for(self.chunks, threads, lambda chunk, thread: add(chunk, *sums[thread]))
        for tables in zip(*sums, strict=True) if threads > 1 else ():
            linear_combination(*((1.0, table.reshape(-1)) for table in tables), out=tables[0].reshape(-1))
        return sums[0]

    def positions_in(self, columns: Indices) -> Int32s:
        """Returns each local slot's position in `columns`, which are indices in the union, or -1 if it is absent."""
        positions = np.full(self.union.size, -1, np.int32)
        positions[columns] = np.arange(len(columns))
        return self.union.to_local(positions)

    def raw_weights(self, weights: Floats) -> Floats:
        """Converts a solver's weights to those that apply to unscaled rows."""
        return self.scaling.raw_weights(weights) if self.scaling else weights

    def scaled_weights(self, raw: Floats) -> Floats:
        return self.scaling.scaled_weights(raw) if self.scaling else raw

    def clear_row_state(self) -> None:
        """Zeroes the dual variables that an earlier fit left with the rows, so that they cannot affect this one."""
        for chunk in self.chunks:
            if chunk.has_state:
                self.shard.store.set_state(chunk, np.zeros(chunk.rows, np.float32))


def row_ids(chunk: Chunk, span: slice) -> Indices:
    return chunk.first_row + np.arange(span.start, span.stop)
