"""The ingest buffer, which holds a worker's parsed rows until all ranks have agreed on the bins."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, LazyBlocks, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.labels import LabelStats
from terafit.learner.dataset.shard import IngestHooks, Shard
from terafit.learner.dataset.sparse import Csr
from terafit.learner.dataset.store import Chunk, RowStore
from terafit.learner.errors import DataError
from terafit.learner.models.trees.binning.bin_mapper import BinMapper
from terafit.learner.models.trees.binning.cells import Cells, NumericColumns, narrow_copy
from terafit.learner.runtime.arrays import Array, Floats, Indices, Mask, Slots
from terafit.learner.runtime.communicator import Communicator, allgather_json

MAX_COLUMNS = 1 << 13
"""The binned dataset is dense, so wider input would take too much memory."""
_MAX_UNREPEATED_NAMES, _MAX_NAMES = 1 << 15, 1 << 18
"""Past the first count, a column keeps only names that repeat within a block: ids would cost time for nothing."""


class RawRows(NamedTuple):
    """The content of one chunk in the ingest buffer."""

    labels: Floats
    weights: Floats
    cells: Cells


def require_few_columns(count: int, input_name: str) -> None:
    if count > MAX_COLUMNS:
        raise DataError(
            f"{input_name} has more than the {MAX_COLUMNS:,} features that trees take: "
            "for text or many sparse features, use --model linear"
        )


class _CategoryNames:
    """The names of one column's categories, by their hashes. Any thread may call `add`."""

    def __init__(self) -> None:
        self.by_hash: dict[int, str] = {}
        self._vocabulary, self._lock = Vocabulary(np.zeros(1, np.uint32)), threading.Lock()

    def add(self, hashes: Slots, names_at: Callable[[Indices], list[str]]) -> None:
        """Records the names of the unknown ones among some rows' hashes. `names_at(rows)` returns those rows' names."""
        if len(self.by_hash) < _MAX_NAMES and len(unknown := self._vocabulary.look_up(hashes)[1]):
            if len(self.by_hash) >= _MAX_UNREPEATED_NAMES:
                unknown = unknown[np.argsort(hashes[unknown])]
                unknown = unknown[1:][np.diff(hashes[unknown]) == 0]
            rows = dict(zip(hashes[unknown].tolist(), unknown.tolist(), strict=True))
            names = names_at(np.array(list(rows.values()), np.int64))
            with self._lock:
                self.by_hash.update(zip(rows, names, strict=True))
                self._vocabulary.extend(np.array(list(rows), np.uint32))


class IngestBuffer:
    """Keeps a shard's chunks as `RawRows`, up to `limit` bytes of them in memory, and notes which columns they use."""

    def __init__(self, shard: Shard, limit: int, categorical_columns: int, input_name: str) -> None:
        self.shard, self._input_name, self._lock = shard, input_name, threading.Lock()
        self.dense_columns = 0
        """The count of dense numeric columns in the training rows."""
        self.kept_categorical = list(range(categorical_columns))
        """The indices of the categorical columns that `read` returns."""
        self._store: RowStore[RawRows] = RowStore(shard.context, shard.budget, limit=limit)
        self._names = [_CategoryNames() for _ in range(categorical_columns)]
        self._used: dict[int, Mask] = {}
        """For each split, whether it has each sparse feature of the shard's vocabulary."""

    def load(self, index: int, blocks: LazyBlocks, hooks: IngestHooks, held_out: bool, borrow: bool) -> int:
        """Ingests a split and returns its row count. With `borrow`, it keeps the blocks' numeric arrays, not copies."""
        stored: dict[int, Chunk] = {}
        chunks: list[Chunk] = []
        used = self._used[index] = np.zeros(MAX_COLUMNS + 1, bool)

        def store(block: Block) -> LabelStats:
            reject(block, block.rows.offsets != 0, lambda _: "trees take no initial score")
            label_stats = hooks.label_stats(block)
            stored[id(block)] = self._store_block(block, held_out, borrow)
            if held_out:  # Their features stay out of the vocabulary, and so count towards no limit.
                block.rows = block.rows._replace(slots=block.rows.slots[:0])
            elif isinstance(block, DenseBlock):
                self.dense_columns = len(block.numbers)
                for column, names in enumerate(self._names):
                    names.add(block.categories[column], partial(block.category_names, column))
            return label_stats

        def check(block: Block, so_far: LabelStats) -> None:
            hooks.check(block, so_far)
            chunks.append(stored.pop(id(block)))

        def visit(rows: Rows) -> None:
            require_few_columns(int(rows.slots.max(initial=0)), self._input_name)
            used[rows.slots] = True

        buffering = replace(hooks, label_stats=store, check=check, visit=visit, keep=False)
        split = self.shard.load(index, blocks, buffering, held_out=held_out)
        split.chunks = chunks
        return split.label_stats.rows

    def read(self, chunk: Chunk) -> RawRows:
        rows = self._store.read(chunk)
        if len(self.kept_categorical) == len(self._names):
            return rows
        numbers, categories, sparse = rows.cells
        return rows._replace(cells=Cells(numbers, categories[self.kept_categorical], sparse))

    def numeric_columns(self, communicator: Communicator, named: list[int]) -> NumericColumns:
        """Returns the slots of a table's numeric columns (`named`), and all others in use. All ranks must call it."""
        local = set(range(0 if named else self.dense_columns))  # A matrix's slots are its column indices.
        for index, split in self.shard.splits.items():
            if not split.held_out:
                local.update(self.shard.vocabulary.slots[np.flatnonzero(self._used[index]) - 1].tolist())
        sparse = set().union(*allgather_json(communicator, list(local))).difference(named)
        if not (count := len(named) + len(sparse) + len(self.kept_categorical)):
            raise DataError(f"{self._input_name}: no row has a feature")
        require_few_columns(count, self._input_name)
        return NumericColumns(np.array([*named, *sorted(sparse)], np.uint32), len(named))

    def category_names(self, communicator: Communicator, mapper: BinMapper) -> list[str]:
        """A collective that returns the category of each categorical bin, or its hash if no rank knows its name."""
        columns = np.array(self.kept_categorical, int).repeat(np.diff(mapper.starts)[mapper.categorical])
        hashes = mapper.hashes.tolist()
        local = [self._names[c].by_hash.get(h) for c, h in zip(columns.tolist(), hashes, strict=True)]
        return [
            next(filter(None, names), f"#{hashed:08x}" if hashed else "")
            for hashed, *names in zip(hashes, *allgather_json(communicator, local), strict=True)
        ]

    def _store_block(self, block: Block, held_out: bool, borrow: bool) -> Chunk:
        numbers, categories, sparse = Cells.from_block(block)
        require_few_columns(len(numbers) + len(categories), self._input_name)
        numbers = numbers if borrow or not len(numbers) else narrow_copy(numbers)
        chunk = Chunk(len(block.positions), held_out=held_out, resident=borrow)
        vectors: list[Array] = [block.rows.labels, block.rows.weights, *sparse]
        if not borrow:
            with self._lock:
                self._store.reserve(chunk, sum(array.nbytes for array in [numbers, categories, *vectors]))
        if chunk.resident:  # Parsers leave rows in oversized buffers, which a copy sheds.
            vectors = [array if array.base is None else array.copy() for array in vectors]
        labels, weights, *csr = vectors
        self._store.write(chunk, RawRows(labels, weights, Cells(numbers, categories, Csr(*csr))))
        return chunk
