"""Some rows of a table, parsed but not yet hashed."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from terafit.learner.data.lines import Lines
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array, RecordBatch
from terafit.learner.data.tables.cells import Cells
from terafit.learner.data.tables.columns import namespace, namespaces
from terafit.learner.runtime.arrays import Indices


@dataclass
class Table:
    """Its columns are an Arrow batch's, or cells of delimited text, or both. The rest is as in `Block`."""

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
    """As `namespaces` takes them."""

    @classmethod
    def in_memory(cls, batch: RecordBatch, first_row: int = 0) -> "Table":
        positions = np.arange(first_row, first_row + batch.num_rows)
        return cls("the table", positions, lambda row: f"row {row + 1}", batch=batch)

    def __len__(self) -> int:
        return len(self.positions)

    def batch_columns(self) -> dict[str, tuple[str, Array]]:
        """The title and the array of each, by name."""
        if self.batch is None:
            return {}
        found = list(arrays.leaves(self.batch.schema.names, self.batch.columns))
        names = namespaces([batch_name(title) for title, _ in found], self.origin, self.shared_names)
        return dict(zip(names, found, strict=True))

    def titled_columns(self) -> dict[str, tuple[str, Array]]:
        """Likewise, of all columns."""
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
        names, present = ([], []) if self.batch is None else (self.batch.schema.names, self.batch.columns)
        if columns:
            self.batch = pa.RecordBatch.from_arrays([*present, *columns.values()], [*names, *columns])


def batch_name(title: str) -> str:
    """A batch may hold only some columns, so one without a name cannot go by its place."""
    return title if namespace(title) else "unnamed_0"


def lines_not_utf8(lines: Lines) -> list[int]:
    """Where each such line begins."""
    text = lines.text[: lines.size]
    if text.max(initial=0) < 0x80 or _is_utf8(text.data):
        return []
    return [line.start() for line in re.finditer(rb".+", text.data) if not _is_utf8(line[0])]


def _is_utf8(text: bytes | memoryview) -> bool:
    try:
        str(text, "utf-8")
    except UnicodeDecodeError:
        return False
    return True
