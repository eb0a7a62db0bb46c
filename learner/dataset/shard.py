"""A worker's share of the rows: parsed once, indexed by its own vocabulary, and stored for later passes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from terafit.learner.data.bad_rows import SkippedRows
from terafit.learner.data.block import Block, LazyBlocks, Rows
from terafit.learner.data.encoding import statistics
from terafit.learner.data.features.expansion import expand, expand_block
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.source import Source
from terafit.learner.dataset.sparse import concatenate_rows, take_rows
from terafit.learner.dataset.store import Chunk, MemoryBudget, RowStore
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.runtime.parallel import OrderedSection, parallel_ordered
from terafit.learner.task import Context

MAX_BYTES_IN_MEMORY = 96 << 20
"""Only an input below this size keeps rows in memory. A larger one is read as fast from the system's file cache."""
_FORECAST_EVERY = 32 << 20
"""The bytes of input between forecasts of disk use: enough for a fair ratio, and yet early in a large input."""
_PASS_BATCH = 1 << 17
"""The features that interactions are expanded to at a time, so that a batch stays in the processor's cache."""


@dataclass
class LoadedSplit:
    """The rows of one split, and what was counted while they were read."""

    held_out: bool
    skipped: SkippedRows
    label_stats: LabelStats = field(default_factory=LabelStats)
    chunks: list[Chunk] = field(default_factory=list)
    empty_cells: Indices | int = 0
    statistics: list[Floats] = field(default_factory=list)
    """The merged column statistics of a table, as a list of one; empty where the blocks carry none."""


@dataclass(frozen=True)
class IngestHooks:
    """What a trainer wants done with rows as they are read."""

    label_stats: Callable[[Block], LabelStats]
    """Counts a block's labels, and may reject rows. It runs on many threads."""
    check: Callable[[Block, LabelStats], None] = lambda block, label_stats: None
    """Runs on each block in row order, with the split's label statistics so far."""
    visit: Callable[[Rows], None] = lambda rows: None
    """Runs in row order on the expanded rows, whose slots are by then indices in the vocabulary."""
    keep: bool = True
    """Whether the shard stores the rows for later passes."""


class Shard:
    """The sparse rows of the splits that one worker has loaded. `exact` keeps every digit of their values."""

    def __init__(self, source: Source, context: Context, *, exact: bool, max_bad_rows: int = 0) -> None:
        self.features, self.threads, self.context = source.features, context.threads, context
        self.vocabulary = Vocabulary(hash_bits=source.slot_bits)
        self.splits: dict[int, LoadedSplit] = {}
        self.budget = MemoryBudget(context)
        """Shared with the stores in which a family keeps the rows in its own form."""
        allowance = min(MAX_BYTES_IN_MEMORY, context.memory // 16)
        self._uncompacted_room = allowance if context.input_bytes < allowance else 0
        limit = max(self._uncompacted_room, context.row_memory)
        self.store: RowStore[Rows] = RowStore(context, self.budget, limit=limit, exact=exact)
        self._max_bad_rows, self._spilled_input_bytes = max_bad_rows, 0

    def load(
        self, index: int, blocks: LazyBlocks, hooks: IngestHooks, *, held_out: bool = False
    ) -> LoadedSplit:
        """Parses and stores the split with this index, on all threads."""
        skipped_before = sum(other.skipped.count for other in self.splits.values())
        split = LoadedSplit(held_out, SkippedRows(self._max_bad_rows, skipped_before))
        parallel_ordered(
            blocks, self.threads, lambda parse, ordered: self._ingest(parse(), ordered, split, hooks)
        )
        self.splits[index] = split
        return split

    def _ingest(self, block: Block, ordered: OrderedSection, split: LoadedSplit, hooks: IngestHooks) -> None:
        label_stats = hooks.label_stats(block)
        batches = (
            (rows, *self.vocabulary.look_up(rows.slots)) for rows in expand_block(block, self.features)
        )
        ready = list(islice(batches, 1))  # Seldom is there a second; all would take unbounded memory.
        ordered.begin()
        self.context.on_read(block.input_bytes)
        split.skipped.take(block)
        split.label_stats.add(label_stats)
        split.empty_cells += block.empty_cells
        if block.statistics is not None:
            split.statistics = [statistics.merged([*split.statistics, block.statistics])]
        hooks.check(block, split.label_stats)
        made: list[tuple[Chunk, Rows]] = []
        features = 0
        for rows, indices, unknown in chain(ready, batches):
            self.vocabulary.add(rows.slots, indices, unknown)
            hooks.visit(indexed := rows._replace(slots=indices))
            features += len(indices)
            if hooks.keep and not self.features.interactions:
                made.append((Chunk(len(rows.labels), len(indices), held_out=split.held_out), indexed))
        if hooks.keep and self.features.interactions:  # Each pass remakes them, to keep the store small.
            made.append((Chunk(len(block.rows.labels), features, held_out=split.held_out), block.rows))
        for chunk, rows in made:
            split.chunks.append(chunk)
            self.store.reserve(chunk, _size(rows))
            self._uncompacted_room -= _size(rows)
        compact = self._uncompacted_room < 0
        if made and not made[-1][0].resident:
            self._forecast_disk_use(block.input_bytes)
        ordered.end()
        for chunk, rows in made:  # Parsing and expanding leave rows in oversized buffers, which a copy sheds.
            self.store.write(chunk, rows if compact else Rows._make(a.copy() for a in rows), compact=compact)

    def _forecast_disk_use(self, input_bytes: int) -> None:
        """Fails early if, at 90% of the rate so far, the rest of the input would fill the disk.

        The margin keeps a rough forecast from refusing a run that would just fit.
        """
        before, spill = self._spilled_input_bytes, self.store.spill
        self._spilled_input_bytes += input_bytes
        if before // _FORECAST_EVERY < self._spilled_input_bytes // _FORECAST_EVERY:
            spill.require_room(0.9 * spill.size / self._spilled_input_bytes * self.context.input_bytes)

    def loaded(self, held_out: bool) -> list[LoadedSplit]:
        """Returns the splits of `--validation`, or the others, in the input's order."""
        return [split for _, split in sorted(self.splits.items()) if split.held_out == held_out]

    def chunks(self, held_out: bool) -> list[Chunk]:
        """Returns the chunks of `--validation`, or the others, in the input's order."""
        return [chunk for split in self.loaded(held_out) for chunk in split.chunks]

    def assign_row_ids(self, communicator: Communicator) -> None:
        """A collective that numbers the rows of all ranks in the input's order, and sets each chunk's `first_row`.

        A random draw by row id is then the same whichever worker holds the row.
        """
        own = [[index, split.label_stats.rows] for index, split in self.splits.items()]
        first = 0
        for index, rows in sorted(size for rank in allgather_json(communicator, own) for size in rank):
            at = first
            for chunk in self.splits[index].chunks if index in self.splits else ():
                chunk.first_row, at = at, at + chunk.rows
            first += rows

    def read(self, chunk: Chunk) -> Iterator[Rows]:
        """Yields a chunk's rows in batches, with any interactions generated. Slots are indices in the vocabulary."""
        rows = self.store.read(chunk)
        if not self.features.interactions:
            yield rows
            return
        for batch in expand(rows, self.features, _PASS_BATCH):
            yield batch._replace(slots=self.vocabulary.look_up(batch.slots)[0])

    def rewrite(self, chunks: list[Chunk], change: Callable[[Rows], Rows]) -> None:
        """Replaces these chunks' stored rows by `change(rows)`, which returns its argument to leave them alone."""

        def rewrite(chunk: Chunk, before: Rows, _: int) -> None:
            if (rows := change(before)) is not before:
                chunk.features = chunk.features if self.features.interactions else len(rows.slots)
                self.store.write(chunk, rows)

        self.store.map(rewrite, chunks)

    def extract(self, chunks: list[Chunk], kept: Callable[[Chunk], Mask]) -> Chunk:
        """Copies some rows of these chunks into a new one, which is resident if the last of them is."""
        rows = concatenate_rows([take_rows(self.store.read(chunk), kept(chunk)) for chunk in chunks])
        share = len(rows.labels) / max(sum(chunk.rows for chunk in chunks), 1)
        features = int(share * sum(chunk.features for chunk in chunks))
        copy = Chunk(len(rows.labels), features, chunks[0].first_row, resident=chunks[-1].resident)
        self.store.write(copy, rows)
        return copy


def _size(rows: Rows) -> int:
    return sum(array.nbytes for array in rows)
