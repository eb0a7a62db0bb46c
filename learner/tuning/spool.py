"""Parsed rows as the readers gave them, kept on disk so that they can be taken in again, here or by other workers."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks, Rows
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.splits import Split
from terafit.learner.dataset.cache import Cache, Entry
from terafit.learner.models.training import Trainer
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Context, State
from terafit.learner.tuning.copies import Portion
from terafit.learner.tuning.states import gather_arrays


class _About(NamedTuple):
    split: int
    number: int
    held_out: bool
    label_names: list[tuple[float, str]]
    empty_cells: list[int]
    statistics: list[list[float]] | None
    dense: list[tuple[int, ...]]
    """The shapes of a `DenseBlock`'s cells, which follow its rows."""


_FIELDS = (*Rows._fields, "numbers", "categories")


class Spool:
    def __init__(self, context: Context) -> None:
        self._context, self._cache = context, Cache(context.scratch, exact=True)
        self._splits: dict[int, dict[int, tuple[_About, Entry]]] = {}

    @property
    def size(self) -> int:
        return sum(entry.size for _, entry in self._blocks())

    def recording(self, split: Split, pieces: Callable[[], LazyBlocks]) -> Callable[[], LazyBlocks]:
        def record(number: int, parse: Callable[[], Block]) -> Block:
            block = parse()
            names, empty = list(block.label_names.items()), block.empty_cells.tolist()
            cells = [block.numbers, block.categories] if isinstance(block, DenseBlock) else []
            statistics = None if block.statistics is None else block.statistics.tolist()
            shapes = [side.shape for side in cells]
            about = _About(split.index, number, split.held_out, names, empty, statistics, shapes)
            self._keep(about, (*block.rows, *map(np.ravel, cells)))
            return block

        return lambda: (partial(record, *each) for each in enumerate(pieces()))

    def drop(self, index: int) -> None:
        self._splits.pop(index, None)

    def portions(self) -> list[Portion]:
        """In the input's order, so that all who take them in number their slots alike."""
        found = []
        for index, numbered in sorted(self._splits.items()):
            blocks = [numbered[number] for number in sorted(numbered)]
            parses = [partial(self._block, *each) for each in blocks]
            found.append(Portion(index, blocks[0][0].held_out, parses.copy))
        return found

    def gathered(self, communicator: Communicator, training: Trainer[Any]) -> "Spool":
        """A collective that gives the blocks of all ranks. Each sends one at a time, which bounds the memory."""
        if communicator.size == 1:
            return self
        own, whole = self._blocks(), Spool(self._context)
        slot_maps = training.slot_maps(communicator)
        for turn in range(max(allgather_json(communicator, len(own)))):
            parcel = self._parcel(*own[turn]) if turn < len(own) else None
            for rank, arrays in gather_arrays(communicator, parcel).items():
                if slot_maps:
                    arrays["slots"] = slot_maps[rank][arrays["slots"]]
                about = _About(*json.loads(arrays["about"].tobytes()))
                whole._keep(about, tuple(arrays[name] for name in _FIELDS if name in arrays))
        return whole

    def _keep(self, about: _About, arrays: tuple[Any, ...]) -> None:
        self._splits.setdefault(about.split, {})[about.number] = about, self._cache.store(arrays)

    def _blocks(self) -> list[tuple[_About, Entry]]:
        return [each for blocks in self._splits.values() for each in blocks.values()]

    def _parcel(self, about: _About, entry: Entry) -> State:
        arrays = dict(zip(_FIELDS, self._cache.fetch(entry), strict=False))
        return arrays | {"about": np.frombuffer(json.dumps(about).encode(), np.uint8)}

    def _block(self, about: _About, entry: Entry) -> Block:
        """It knows no lines of the file. Whoever parsed it has told of any bad rows."""
        arrays = [array if array.flags.owndata else array.copy() for array in self._cache.fetch(entry)]
        rows = Rows._make(arrays[: len(Rows._fields)])
        names, empty = dict(about.label_names), np.array(about.empty_cells, np.int64)
        block = Block(rows, 0, np.arange(len(rows.labels)), str, label_names=names, empty_cells=empty)
        block.statistics = None if about.statistics is None else np.array(about.statistics)
        if not about.dense:
            return block
        numbers, categories = map(np.reshape, arrays[len(rows) :], about.dense)
        return DenseBlock(**vars(block), numbers=numbers, categories=categories)
