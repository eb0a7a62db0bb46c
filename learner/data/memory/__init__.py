"""Rows that already lie in this process's memory. They give the blocks that their file would."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block
from terafit.learner.data.dense import featureless
from terafit.learner.data.features import Features
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import Role
from terafit.learner.runtime.arrays import Floats

PIECE_VALUES = 1 << 18

Note = Callable[[str], None]


@dataclass(frozen=True)
class Labels:
    """Labels that are given beside the rows, coded as a reader would code them."""

    values: Floats
    names: dict[float, str] = field(default_factory=dict)
    title: str = "label"
    """The column that files for the same model are expected to have them in."""
    strings: bool = False
    """Whether they were given as strings."""

    def inexact(self) -> "Labels":
        """As they are read without `Features.exact_labels`."""
        if not self.names:
            return self
        from terafit.learner.data.tables.reading import Reading

        reading, codes = Reading("."), np.array(sorted(self.names))
        others = np.array([reading.label(self.names[code], Role.CLASS) for code in codes.tolist()])
        places = np.searchsorted(codes, self.values).clip(max=len(codes) - 1)
        values = np.where(codes[places] == self.values, others[places], self.values)
        return replace(self, values=values, names=reading.label_names)


class InMemory(ABC):
    """The caller's arrays are never changed, and are shared where their layout allows."""

    name: str
    """For messages."""
    rows: int
    size: int
    """In bytes."""
    labels: Labels | None = None
    weights: Floats | None = None

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def settle(
        self, features: Features, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        """As `Reader.settle`."""

    def lazy_blocks(self, source: Source) -> Generator[Callable[[], Block], None, None]:
        """As `Reader.lazy_blocks`."""
        read = self._reader(source)

        def block(first: int, last: int) -> Block:
            return self._labelled(read(first, last))

        return (partial(block, first, last) for first, last in pairwise(self._edges()))

    def dense_matrix(self) -> NDArray[Any] | None:
        """The rows as they lie, if they are a dense matrix. Its values have not been checked."""
        return None

    def headers(self, first: int, last: int) -> Block:
        """These rows with their labels and weights, but without features."""
        count = last - first
        rows = featureless(np.full(count, np.nan), np.ones(count))
        return self._labelled(Block(rows, 0, np.arange(first, last), lambda row: f"{self.name}, row {row}"))

    def _labelled(self, block: Block) -> Block:
        if self.labels:
            block.rows.labels[:] = self.labels.values[block.positions]
            block.label_names = self.labels.names
        if self.weights is not None:
            block.rows.weights[:] = self.weights[block.positions]
        return block

    @abstractmethod
    def _reader(self, source: Source) -> Callable[[int, int], Block]:
        """A function from a range of rows to their block. It runs on many threads."""

    @abstractmethod
    def _edges(self) -> list[int]:
        """The rows at which pieces start, and then the end."""

    def _even_edges(self, values: int) -> list[int]:
        count = min(-(-(values + self.rows) // PIECE_VALUES), self.rows)
        return np.linspace(0, self.rows, count + 1).astype(int).tolist()  # type: ignore[no-any-return]
