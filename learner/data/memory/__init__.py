"""The base class of the readers of data in memory, which give the same blocks as a file of those rows would."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.dense import featureless
from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.columns import Role
from terafit.learner.data.source import Note, Source
from terafit.learner.runtime.arrays import Array, Floats

BLOCK_VALUES = 1 << 18
"""The values in one block. Smaller blocks spread better over threads; larger ones need fewer Python calls."""


@dataclass(frozen=True)
class Labels:
    """Labels that the caller gives apart from the rows, coded as a file's reader would code them."""

    values: Floats
    names: dict[float, str] = field(default_factory=dict)
    title: str = "label"
    """The name of the column in which files for the same model are expected to have their labels."""
    strings: bool = False
    """Whether they were given as strings."""

    def normalised(self) -> "Labels":
        """Returns the labels as they are read when `Features.exact_labels` is off."""
        if not self.names:
            return self
        from terafit.learner.data.tables.column_parser import ColumnParser

        parser, codes = ColumnParser("."), np.array(sorted(self.names))
        others = np.array([parser.label(self.names[code], Role.CLASS) for code in codes.tolist()])
        indices = np.searchsorted(codes, self.values).clip(max=len(codes) - 1)
        values = np.where(codes[indices] == self.values, others[indices], self.values)
        return replace(self, values=values, names=parser.label_names)


class InMemory(ABC):
    """The base class of inputs in memory. The caller's arrays are never changed, and are copied only if need be."""

    name: str
    """What messages call the input."""
    rows: int
    size: int
    """The input's size in bytes."""
    labels: Labels | None = None
    weights: Floats | None = None

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def infer_source(
        self, features: Features, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        """Decides how to read the rows, as `Reader.infer_source` does for files."""

    def lazy_blocks(self, source: Source) -> Generator[Callable[[], Block], None, None]:
        """Yields a function for each block, as `Reader.lazy_blocks` does for a split."""
        read = self._reader(source)
        return (partial(self._read_block, read, *span) for span in pairwise(self._block_starts()))

    def _read_block(self, read: Callable[[int, int], Block], first: int, last: int) -> Block:
        return self._attach_labels(read(first, last))

    def dense_matrix(self) -> Array | None:
        """Returns the caller's own array if the input is a dense matrix. Its values have not been checked."""
        return None

    def labels_only_block(self, first: int, last: int) -> Block:
        """Returns a block with the labels and weights of these rows, and no features."""
        count = last - first
        rows = featureless(np.full(count, np.nan), np.ones(count))
        block = Block(rows, 0, np.arange(first, last), lambda row: f"{self.name}, row {row}")
        return self._attach_labels(block)

    def _attach_labels(self, block: Block) -> Block:
        if self.labels:
            block.rows.labels[:] = self.labels.values[block.positions]
            block.label_names = self.labels.names
        if self.weights is not None:
            block.rows.weights[:] = self.weights[block.positions]
        return block

    @abstractmethod
    def _reader(self, source: Source) -> Callable[[int, int], Block]:
        """Returns a thread-safe function that makes the block of a range of rows."""

    @abstractmethod
    def _block_starts(self) -> list[int]:
        """Returns the first row of each block, and then the row count."""

    def _even_block_starts(self, values: int) -> list[int]:
        count = min(-(-(values + self.rows) // BLOCK_VALUES), self.rows)
        return np.linspace(0, self.rows, count + 1).astype(int).tolist()  # type: ignore[no-any-return]
