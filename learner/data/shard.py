"""A worker's share of the rows: parsed once, numbered by its own vocabulary, and cached for later passes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from terafit.learner.collectives import gather_json
from terafit.learner.communicator import Communicator
from terafit.learner.data.bad_rows import Skipped
from terafit.learner.data.block import Block, Floats, Positions, Rows
from terafit.learner.data.cache import Cache, Entry, Packed
from terafit.learner.data.expansion import RowFault, expand
from terafit.learner.data.features import Features
from terafit.learner.data.labels import Tally
from terafit.learner.data.sampling import selected
from terafit.learner.data.source import Source
from terafit.learner.data.tables import statistics
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.errors import DataError
from terafit.learner.task import Context
from terafit.learner.threads import Turn, in_lanes, in_order

Pieces = Iterable[Callable[[], Block]]

MOST_BYTES_IN_MEMORY = 96 << 20
_PROJECT_AFTER = 32 << 20
_PASS_BATCH = 1 << 17


@dataclass(eq=False)
class Record:
    """A run of consecutive rows in the cache."""

    rows: int
    features: int
    """After n-grams and interactions."""
    content: Rows | Packed | Entry | None = None
    first_row: int = 0
    """Its place among the rows of all workers, once `Shard.number_rows` has run."""
    state: NDArray[np.float32] | Entry | None = None


@dataclass
class Part:
    """What came of one split."""

    skipped: Skipped
    tally: Tally = field(default_factory=Tally)
    records: list[Record] = field(default_factory=list)
    empty_cells: Positions | int = 0
    statistics: list[Floats] = field(default_factory=list)
    """Those of its blocks, merged; none if they have none."""


@dataclass(frozen=True)
class Intake:
    """What a learner wants done with rows as they arrive."""

    tally: Callable[[Block], Tally]
    """Runs on many threads. It may reject rows."""
    check: Callable[[Block, Tally], None] = lambda block, tally: None
    """Runs in row order, with the split's tally so far."""
    visit: Callable[[Rows], None] = lambda rows: None
    """Runs in row order, on numbered rows."""
    keep: bool = True
    """Whether later passes will want the rows."""


class Shard:
    def __init__(self, source: Source, context: Context, *, exact: bool, max_bad_rows: int = 0) -> None:
        self.features = source.features
        self.threads = context.threads
        self.vocabulary = Vocabulary(hash_bits=source.slot_bits)
        self.parts: dict[int, Part] = {}
        self._context, self._max_bad_rows = context, max_bad_rows
        self._cache = Cache(context.scratch, exact=exact)
        allowance = min(MOST_BYTES_IN_MEMORY, context.memory // 16)
        self._unpacked_room = (
            allowance if context.input_bytes < allowance else 0
        )  # Of no use to a large input.
        self._memory_room = max(self._unpacked_room, context.row_memory)
        self._row_bytes = 0
        self._bytes_cached = 0

    def load(self, index: int, pieces: Pieces, intake: Intake) -> Part:
        """Takes in the split with this index."""
        part = Part(Skipped(self._max_bad_rows, sum(other.skipped.count for other in self.parts.values())))
        in_order(pieces, self.threads, lambda parse, turn: self._take(parse(), turn, part, intake))
        self.parts[index] = part
        return part

    def _take(self, block: Block, turn: Turn, part: Part, intake: Intake) -> None:
        tally = intake.tally(block)
        batches = (
            (rows, *self.vocabulary.look_up(rows.slots)) for rows in expand_block(block, self.features)
        )
        ready = list(islice(batches, 1))  # Seldom is there a second; all would take unbounded memory.
        turn.begin()
        self._context.on_read(block.input_bytes)
        part.skipped.take(block)
        part.tally.add(tally)
        part.empty_cells += block.empty_cells
        if block.statistics is not None:
            part.statistics = [statistics.merged([*part.statistics, block.statistics])]
        intake.check(block, part.tally)
        made: list[tuple[Record, Rows]] = []
        features = 0
        for rows, numbers, unknown in chain(ready, batches):
            self.vocabulary.add(rows.slots, numbers, unknown)
            numbered = rows._replace(slots=numbers)
            intake.visit(numbered)
            features += len(numbers)
            if not self.features.interactions and intake.keep:
                made.append((Record(len(rows.labels), len(numbers)), numbered))
        if self.features.interactions and intake.keep:  # They would multiply the cache, so are made afresh.
            made.append((Record(len(block.rows.labels), features), block.rows))
        part.records += [record for record, _ in made]
        self._row_bytes += sum(array.nbytes for _, rows in made for array in rows)
        unpacked, in_memory = self._row_bytes <= self._unpacked_room, self._row_bytes <= self._memory_room
        if made and not in_memory:
            self._project_disk_use(block.input_bytes)
        turn.end()
        for record, rows in made:
            if unpacked:  # Parsing and expanding leave rows in oversized buffers, which a copy sheds.
                record.content = Rows._make(array.copy() for array in rows)
            else:
                record.content = self._cache.pack(rows) if in_memory else self._cache.store(rows)

    def _project_disk_use(self, input_bytes: int) -> None:
        before, self._bytes_cached = self._bytes_cached, self._bytes_cached + input_bytes
        if before // _PROJECT_AFTER < self._bytes_cached // _PROJECT_AFTER:
            self._cache.require_room(0.9 * self._cache.size / self._bytes_cached * self._context.input_bytes)

    def number_rows(self, communicator: Communicator) -> None:
        """Gives rows their place in the whole input, so that a draw by row is the same on any workers."""
        sizes = gather_json(communicator, [[index, part.tally.rows] for index, part in self.parts.items()])
        first = 0
        for index, rows in sorted(size for rank in sizes for size in rank):
            at = first
            for record in self.parts[index].records if index in self.parts else ():
                record.first_row, at = at, at + record.rows
            first += rows

    def rewrite(self, records: list[Record], change: Callable[[Rows], Rows]) -> None:
        """Replaces these records' rows, as they are cached. `change` gives back those that it leaves alone."""

        def rewrite(record: Record, _: int) -> None:
            before = self._stored(record)
            if (rows := change(before)) is before:
                return
            if not self.features.interactions:
                record.features = len(rows.slots)
            if isinstance(record.content, Entry):
                record.content = self._cache.store(rows, instead_of=record.content)
            else:
                record.content = self._cache.pack(rows) if isinstance(record.content, Packed) else rows

        in_lanes(records, self.threads, rewrite)

    def read(self, record: Record) -> Iterator[Rows]:
        """A record's numbered rows, in one batch or several."""
        rows = self._stored(record)
        if not self.features.interactions:
            yield rows
            return
        for batch in expand(rows, self.features, _PASS_BATCH):
            yield batch._replace(slots=self.vocabulary.look_up(batch.slots)[0])

    def extract(self, records: list[Record], kept: Callable[[Record], NDArray[np.bool_]]) -> Record:
        """A new record of some of the rows of others. It lies where they do."""
        parts = [selected(self._stored(record), kept(record)) for record in records]
        ends = np.cumsum([0, *(len(part.slots) for part in parts)])
        starts = np.concatenate([[0], *(part.starts[1:] + at for part, at in zip(parts, ends, strict=False))])
        rows = Rows._make(map(np.concatenate, zip(*parts, strict=True)))._replace(starts=starts)
        share = len(rows.labels) / max(sum(record.rows for record in records), 1)
        content = self._cache.store(rows) if isinstance(records[-1].content, Entry) else rows
        return Record(
            len(rows.labels),
            int(share * sum(each.features for each in records)),
            content,
            records[0].first_row,
        )

    def _stored(self, record: Record) -> Rows:
        rows = record.content
        assert rows is not None
        if isinstance(rows, Rows):
            return rows
        return Rows(*(rows.unpacked() if isinstance(rows, Packed) else self._cache.fetch(rows)))

    def row_state(self, record: Record) -> NDArray[np.float32]:
        """A number for each row, zero at first. It lies where the rows do."""
        if record.state is None:
            return np.zeros(record.rows, np.float32)
        return self._cache.fetch(record.state)[0] if isinstance(record.state, Entry) else record.state

    def set_row_state(self, record: Record, state: NDArray[np.float32]) -> None:
        if not isinstance(record.content, Entry):
            record.state = state
        elif isinstance(record.state, Entry):
            self._cache.replace(record.state, state)
        else:
            record.state = self._cache.store((state,))


def expand_block(block: Block, features: Features) -> Iterator[Rows]:
    try:
        yield from expand(block.rows, features)
    except RowFault as fault:
        raise DataError(f"{block.locate(int(block.positions[fault.row]))}: {fault}") from None
