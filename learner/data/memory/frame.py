"""Arrow tables, which is what data frames become. They take the path of a Parquet file."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from terafit.learner.data.block import Block
from terafit.learner.data.features import Features
from terafit.learner.data.memory import InMemory, Note
from terafit.learner.data.source import Source
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.columns import namespace
from terafit.learner.data.tables.encoder import Encoder
from terafit.learner.data.tables.roles import settle_batch
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError

_SAMPLE_ROWS = 10_000
_BYTES_A_VALUE = 8


class Frame(InMemory):
    name = "the table"

    def __init__(self, table: Any) -> None:
        self._given = self._table = table
        self.rows, self.size = table.num_rows, table.nbytes

    def settle(
        self, features: Features, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        for option in options.keys() & {"delimiter", "quote", "header"}:
            raise OptionError(f"{option}= is for CSV and TSV files, and the table is in memory")
        if trained and "columns" not in trained.layout:
            raise DataError(f"the input is a table, and the model was trained on {trained.format} rows")
        if not self._table.num_columns or not (self.rows or trained):
            raise DataError("the table has no rows, or no columns")
        if self.labels:
            options = options | {"label": self._add_empty_column(self.labels.title)}
        return settle_batch(features, self._batch(0, _SAMPLE_ROWS), options, trained, note)

    def _add_empty_column(self, title: str) -> str:
        """Stands for labels that come separately, so that the model knows where files keep them."""
        taken = {namespace(name) for name in self._given.column_names}
        title = "label" if namespace(title) in taken or not namespace(title) else title
        while namespace(title) in taken:
            title += "_"
        self._table = self._given.append_column(title, pa.nulls(self.rows))
        return title

    def _edges(self) -> list[int]:
        return self._even_edges(max(self.rows * self._table.num_columns, self.size // _BYTES_A_VALUE))

    def _reader(self, source: Source) -> Callable[[int, int], Block]:
        encoder = Encoder(source)
        return lambda first, last: encoder.encode(self.table(first, last))

    def table(self, first: int, last: int) -> Table:
        table = Table.in_memory(self._batch(first, last), first)
        table.locate = lambda row: f"the table, row {row}"  # From 0, as Python counts.
        return table

    def _batch(self, first: int, last: int) -> RecordBatch:
        part = self._table.slice(first, last - first)
        columns = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in part.columns
        ]
        return pa.RecordBatch.from_arrays(columns, part.column_names, metadata=part.schema.metadata)
