"""A block of a table's rows that has been split into columns, but not yet encoded as features."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from terafit.learner.data.schema.names import column_names, normalise_name
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array, RecordBatch
from terafit.learner.data.tables.cells import Cells
from terafit.learner.runtime.arrays import Indices


@dataclass
class Table:
    """Columns from an Arrow batch, from the cells of delimited text, or both. Other fields are those of `Block`."""

    origin: str
    positions: Indices
    locate: Callable[[int], str]
    input_bytes: int = 0
    bad_rows: list[tuple[int, str]] = field(default_factory=list)
    batch: RecordBatch | None = None
    cells: Cells | None = None
    cell_names: tuple[str, ...] = ()
    cell_titles: Sequence[str] = ()
    shared_names: Collection[str] = ()
    keys: dict[str, str] = field(default_factory=dict)
    """The partition keys of the rows' file."""
    raw_uuids: bool = False
    """Whether a UUID is its 16 bytes and not its text, as it is for a model of format 1."""

    @classmethod
    def in_memory(cls, batch: RecordBatch, first_row: int = 0) -> "Table":
        """Wraps a data frame's rows. Messages count them from 0, as Python does."""
        positions = np.arange(first_row, first_row + batch.num_rows)
        return cls("the table", positions, lambda row: f"the table, row {row}", batch=batch)

    def __len__(self) -> int:
        return len(self.positions)

    def batch_columns(self) -> dict[str, tuple[str, Array]]:
        """Returns the title and the array of each column of the Arrow batch, by the column's name."""
        if self.batch is None:
            return {}
        found = list(arrays.leaves(self.batch.schema.names, self.batch.columns, self.raw_uuids))
        names = column_names([batch_name(title) for title, _ in found], self.origin, self.shared_names)
        return dict(zip(names, found, strict=True))

    def titled_columns(self) -> dict[str, tuple[str, Array]]:
        """Returns the title and the array of every column, by its name."""
        texts = {
            name: (self.cell_titles[i], arrays.from_tags(self.cells.gather(i)))
            for i, name in enumerate(self.cell_names)
            if self.cells
        }
        return texts | self.batch_columns()

    def columns(self) -> dict[str, Array]:
        return {name: array for name, (_, array) in self.titled_columns().items()}

    def column(self, name: str) -> Array | None:
        if self.cells and name in self.cell_names:
            return arrays.from_tags(self.cells.gather(self.cell_names.index(name)))
        found = self.batch_columns().get(name)
        return found[1] if found else None

    def add_columns(self, columns: dict[str, Array]) -> None:
        if columns:
            names, present = ([], []) if self.batch is None else (self.batch.schema.names, self.batch.columns)
            self.batch = pa.RecordBatch.from_arrays([*present, *columns.values()], [*names, *columns])


def batch_name(title: str) -> str:
    """Returns the title, or a fixed stand-in if it is empty, since a batch of some columns has lost their positions."""
    return title if normalise_name(title) else "unnamed_0"
