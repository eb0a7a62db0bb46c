"""A disk cache of parsed blocks, so that tuning parses the input once for all its trainers and workers."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.splits import Split
from terafit.learner.dataset.exchange import Batch, replicate
from terafit.learner.dataset.store import Chunk, RowStore
from terafit.learner.models.training import ReadBlocks, Trainer
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.tuning.trainers import ParsedSplit

_SLOTS = 3 + Rows._fields.index("slots")
"""The index of the rows' slots among the arrays of an encoded block."""


class BlockStore:
    """The blocks of one trainer's splits. The trainer already holds their rows, so none stays in memory."""

    def __init__(self, trainer: Trainer[Any]) -> None:
        self._trainer = trainer
        self._store: RowStore[Batch] = RowStore(trainer.context, trainer.shard.budget, limit=0)
        self._splits: dict[int, dict[int, Chunk]] = {}

    @property
    def size(self) -> int:
        """The bytes on disk."""
        return self._store.spill.size

    def record(self, split: Split, blocks: ReadBlocks) -> ReadBlocks:
        """Returns the same blocks, each of which is stored when it is parsed."""

        def parse_and_store(index: int, parse: Callable[[], Block]) -> Block:
            block = parse()
            self._put(split.index, index, split.held_out, _encode(split, index, block))
            return block

        return lambda: (partial(parse_and_store, *each) for each in enumerate(blocks()))

    def drop(self, index: int) -> None:
        self._splits.pop(index, None)

    def splits(self) -> list[ParsedSplit]:
        """Returns the splits in the input's order, so that all trainers that ingest them index their slots alike."""
        found = []
        for index, chunks in sorted(self._splits.items()):
            parses = [partial(self._read, chunk) for _, chunk in sorted(chunks.items())]
            found.append(ParsedSplit(index, chunks[0].held_out, parses.copy))
        return found

    def replicate(self, communicator: Communicator) -> "BlockStore":
        """Returns a store with the blocks of all ranks, which must call it together."""
        if communicator.size == 1:
            return self
        everything, slot_maps = BlockStore(self._trainer), self._trainer.slot_maps(communicator)
        local = (self._store.read(chunk) for chunks in self._splits.values() for chunk in chunks.values())
        for rank, (*arrays,) in replicate(communicator, local):
            if slot_maps:
                arrays[_SLOTS] = slot_maps[rank][arrays[_SLOTS]]
            split, index, held_out, _ = json.loads(arrays[0].tobytes())
            everything._put(split, index, held_out, arrays)
        return everything

    def _put(self, split: int, index: int, held_out: bool, arrays: Batch) -> None:
        chunk = Chunk(len(arrays[3]), held_out=held_out)
        self._store.write(self._splits.setdefault(split, {}).setdefault(index, chunk), arrays)

    def _read(self, chunk: Chunk) -> Block:
        """Returns a block that its reader may change. It has no line numbers: its parser has reported any bad rows."""
        header, empty_cells, statistics, *arrays = (array.copy() for array in self._store.read(chunk))
        rows, cells = Rows._make(arrays[: len(Rows._fields)]), arrays[len(Rows._fields) :]
        names = dict(json.loads(header.tobytes())[-1])
        block = Block(rows, 0, np.arange(chunk.rows), str, label_names=names, empty_cells=empty_cells)
        block.statistics = statistics if statistics.ndim else None
        return DenseBlock(**vars(block), numbers=cells[0], categories=cells[1]) if cells else block


def _encode(split: Split, index: int, block: Block) -> Batch:
    """Returns a JSON header, the empty cells, the statistics (a scalar for none), the rows and any dense cells."""
    header = json.dumps([split.index, index, split.held_out, list(block.label_names.items())]).encode()
    statistics = np.zeros(()) if block.statistics is None else block.statistics
    cells = [block.numbers, block.categories] if isinstance(block, DenseBlock) else []
    return [np.frombuffer(header, np.uint8), block.empty_cells, statistics, *block.rows, *cells]
