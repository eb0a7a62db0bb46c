"""Data frames, which arrive as Arrow tables and are encoded as a Parquet file would be."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from terafit.learner.data.block import Block
from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.features.options import Features
from terafit.learner.data.memory import InMemory
from terafit.learner.data.schema.inference.roles import infer_schema, inherited_layout
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.source import CSV_OPTIONS, Note, Source
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError

_SAMPLE_ROWS = 10_000
_BYTES_PER_VALUE = 8


class Frame(InMemory):
    """An Arrow table in memory."""

    name = "the table"

    def __init__(self, table: Any) -> None:
        self.given = self._table = table
        self.rows, self.size = table.num_rows, table.nbytes

    def infer_source(
        self, features: Features, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        for option in options.keys() & {*CSV_OPTIONS, "encoding"}:
            raise OptionError(f"{option}= is for text files, and the table is in memory")
        if trained and not trained.is_table:
            raise DataError(f"the input is a table, and the model was trained on {trained.format} rows")
        if not self._table.num_columns or not (self.rows or trained):
            raise DataError("the table has no rows, or no columns")
        if self.labels:
            options = options | {"label": self._add_empty_column(self.labels.title)}
        batch, layout = self._batch(0, _SAMPLE_ROWS), inherited_layout(trained, options)
        sample = Sample(self.name, schema=batch.schema, shared_names=layout.get("shared_names", ()))
        sample.na = layout.get("na", ())
        sample.add(Table.in_memory(batch))
        return infer_schema(Source("parquet", features, layout), sample, options, trained, note)

    def _add_empty_column(self, title: str) -> str:
        """Adds a placeholder for labels given apart, so that the schema has a label column, and returns its name."""
        taken = {normalise_name(name) for name in self.given.column_names}
        title = "label" if normalise_name(title) in taken or not normalise_name(title) else title
        while normalise_name(title) in taken:
            title += "_"
        self._table = self.given.append_column(title, pa.nulls(self.rows))
        return title

    def _block_starts(self) -> list[int]:
        return self._even_block_starts(
            max(self.rows * self._table.num_columns, self.size // _BYTES_PER_VALUE)
        )

    def _reader(self, source: Source) -> Callable[[int, int], Block]:
        encoder = Encoder(source)
        return lambda first, last: encoder.encode(self.table(first, last))

    def table(self, first: int, last: int) -> Table:
        return Table.in_memory(self._batch(first, last), first)

    def _batch(self, first: int, last: int) -> RecordBatch:
        part = self._table.slice(first, last - first)
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in part.columns]
        return pa.RecordBatch.from_arrays(columns, part.column_names, metadata=part.schema.metadata)
