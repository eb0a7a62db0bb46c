"""A worker's rows as they were read. They wait here until all ranks have agreed on the bins."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.data.dense import DenseBlock
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.dataset.cache import Cache, Entry
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.errors import DataError
from terafit.learner.models.trees.binning import Cells
from terafit.learner.models.trees.searching import narrowed
from terafit.learner.runtime.arrays import Floats, Mask

MOST_COLUMNS = 1 << 13

_FIRST_NAMES, _MOST_NAMES = 1 << 15, 1 << 18
"""After a column's first names, only those that repeat within a block are kept: ids would cost time for nothing."""


def require_few_columns(count: int, where: str) -> None:
    if count > MOST_COLUMNS:
        raise DataError(
            f"{where} has more than the {MOST_COLUMNS:,} features that trees take: "
            "for text or many sparse features, use --model linear"
        )


@dataclass
class Piece:
    rows: int
    dense: tuple[int, int]
    """How many columns of numbers and of categories."""
    content: list[NDArray[Any]] | Entry
    """The labels, the weights and the cells."""
    cache: Cache
    kept: list[int] | None = None
    """The columns of categories that are read, if not all are."""

    def read(self) -> tuple[Floats, Floats, Cells]:
        arrays = self.cache.fetch(self.content) if isinstance(self.content, Entry) else self.content
        labels, weights, numbers, categories, *sparse = arrays
        shapes = [(columns, self.rows) for columns in self.dense]
        categories = categories.reshape(shapes[1])[slice(None) if self.kept is None else self.kept]
        return labels, weights, Cells(numbers.reshape(shapes[0]), categories, *sparse)


@dataclass
class Load:
    """What came of one split."""

    pieces: list[Piece] = field(default_factory=list)
    used: Mask = field(default_factory=lambda: np.zeros(MOST_COLUMNS + 1, bool))
    """By the shard's number: whether a row has this sparse feature."""


class Names:
    """The names of one column's categories. Any thread may show it a block."""

    def __init__(self) -> None:
        self.by_hash: dict[int, str] = {}
        self._vocabulary, self._lock = Vocabulary(np.zeros(1, np.uint32)), threading.Lock()

    def note(self, hashes: Slots, spell: Callable[[Any], list[str]]) -> None:
        if len(self.by_hash) < _MOST_NAMES and len(unknown := self._vocabulary.look_up(hashes)[1]):
            if len(self.by_hash) >= _FIRST_NAMES:
                unknown = unknown[np.argsort(hashes[unknown])]
                unknown = unknown[1:][np.diff(hashes[unknown]) == 0]
            rows = dict(zip(hashes[unknown].tolist(), unknown.tolist(), strict=True))
            names = spell(np.array(list(rows.values()), np.int64))
            with self._lock:
                self.by_hash.update(zip(rows, names, strict=True))
                self._vocabulary.extend(np.array(list(rows), np.uint32))


class Reception:
    def __init__(self, folder: Path, room: int, categories: int, where: str) -> None:
        """Pieces go to the folder once they have filled the bytes of `room`."""
        self.names = [Names() for _ in range(categories)]
        self._cache, self._where = Cache(folder, exact=True), where
        self._room = room

    def ingest_hooks(
        self, labelled: IngestHooks, load: Load, *, held_out: bool, lasting: bool
    ) -> IngestHooks:
        """Fills the load. With `lasting`, a block's numbers are the caller's own, and need no copy."""
        ready: dict[int, Piece] = {}

        def label_stats(block: Block) -> LabelStats:
            reject(block, block.rows.offsets != 0, lambda _: "trees take no initial score")
            found = labelled.label_stats(block)
            ready[id(block)] = self._piece(block, lasting)
            for column, names in enumerate(self.names if not held_out else ()):
                assert isinstance(block, DenseBlock)
                names.note(block.categories[column], lambda rows: block.spell(column, rows))  # noqa: B023
            if held_out:  # Their features need no numbers, and count towards no limit.
                block.rows = block.rows._replace(slots=block.rows.slots[:0])
            return found

        def check(block: Block, so_far: LabelStats) -> None:
            labelled.check(block, so_far)
            load.pieces.append(ready.pop(id(block)))

        def visit(rows: Rows) -> None:
            require_few_columns(int(rows.slots.max(initial=0)), self._where)
            load.used[rows.slots] = True

        return replace(labelled, label_stats=label_stats, check=check, visit=visit, keep=False)

    def _piece(self, block: Block, lasting: bool) -> Piece:
        numbers, categories, *sparse = Cells.of(block)
        dense = len(numbers), len(categories)
        require_few_columns(sum(dense), self._where)
        numbers = numbers if lasting or not len(numbers) else narrowed(numbers)
        arrays: list[Any] = [block.rows.labels, block.rows.weights, numbers, categories, *sparse]
        self._room -= sum(array.nbytes for array in arrays) - lasting * numbers.nbytes
        content: list[NDArray[Any]] | Entry
        if lasting or self._room >= 0:  # Parsers leave rows in oversized buffers, which a copy sheds.
            content = [
                array.copy() if array.ndim == 1 and array.base is not None else array for array in arrays
            ]
        else:
            content = self._cache.store(tuple(array.ravel() for array in arrays))
        return Piece(len(block.positions), dense, content, self._cache)
