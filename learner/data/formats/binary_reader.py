"""The base class of the readers of Parquet, ORC and Avro, whose files declare a schema and decode to Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from terafit.learner.data.formats.table_reader import Parsers, TableReader
from terafit.learner.data.lakes.projection import Projection
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.names import keys_of, normalise_name, require
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.table import Table, batch_name
from terafit.learner.errors import DataError


class LazyBatch(NamedTuple):
    """Consecutive rows of a file, about half a million values in all."""

    decode: Callable[[], RecordBatch]
    """Returns the rows. Any thread calls it, once, in any order, and perhaps after the file has been closed."""
    first_row: int
    """The position of the first row. Positions rise through the file, and `BinaryFile.locate` describes them."""
    input_bytes: int


RowGroupTest = Callable[[Any], bool]
"""Returns whether a Parquet row group's statistics allow a row to pass `--where`."""


class BinaryFile(ABC):
    """One open file. A subclass reads the header or footer when it is made, and sets `schema`."""

    FORMAT: ClassVar[str]
    """The format's name in messages."""
    schema: Any

    def __init__(self, file: FileInfo, raw: BinaryIO, layout_version: int) -> None:
        self.file = file

    @abstractmethod
    def batches(self, split: Split, titles: list[str], may_match: RowGroupTest | None) -> Iterator[LazyBatch]:
        """Yields the split's rows. The batches need only the top-level columns with these titles."""

    def locate(self, position: int) -> str:
        return f"{self.file.uri}, row {position + 1}"


class BinaryReader(TableReader):
    """Reads only the columns that are in use."""

    FILE: ClassVar[type[BinaryFile]]

    def splittable(self, file: FileInfo) -> bool:
        return True

    def _new_sample(self, file: FileInfo) -> Sample:
        with self._open(Split(0, file, 0, file.size)) as (opened, projection):
            return Sample(file.uri, schema=(projection or opened).schema)

    def tables(self, split: Split) -> Parsers:
        with self._open(split) as (opened, projection):
            schema = (projection or opened).schema
            nothing = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema.names)
            no_rows = partial(self._table, opened, None, [], LazyBatch(lambda: nothing, 0, 0))
            require(self._used, [*no_rows().batch_columns(), *keys_of(split.file)], split.file.uri)
            if not self._used:  # The sample needs the names even where there are no rows.
                yield no_rows
            titles = stored = self._titles(schema.names) or schema.names
            if projection:  # One column at least is read, for the count of rows.
                stored = [projection.stored[title].name for title in titles if title in projection.stored]
            renamed = projection.unchanged_titles() if projection and self._filter else None
            may_match = (
                partial(self._filter.may_match, keys_of(split.file), renamed) if self._filter else None
            )
            for batch in opened.batches(split, stored or opened.schema.names[:1], may_match):
                yield partial(self._table, opened, projection, titles, batch)

    def _titles(self, titles: list[str]) -> list[str]:
        """Returns the titles of the top-level columns that are in use, or that have a field in use."""
        names = [*(column.name for column in self._used), *(self._filter.names if self._filter else ())]
        paths = [name.split(".") for name in (*names, *self._shared_names)]
        wanted = {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}
        return [title for title in titles if normalise_name(batch_name(title)) in wanted]

    @contextmanager
    def _open(self, split: Split) -> Iterator[tuple[BinaryFile, Projection | None]]:
        with split.open() as raw, self._decoding(split.file):
            opened = self.FILE(file := split.file, raw, self._schema.version)
            yield opened, Projection(file, opened.schema) if isinstance(file, TableFile) else None

    def _table(
        self, opened: BinaryFile, projection: Projection | None, titles: list[str], lazy: LazyBatch
    ) -> Table:
        with self._decoding(opened.file):
            batch = lazy.decode()
            positions = np.arange(lazy.first_row, lazy.first_row + batch.num_rows)
            if projection:
                batch, positions = projection.apply(batch, titles, positions)
        origin = opened.file.uri, positions, opened.locate, lazy.input_bytes
        return Table(*origin, batch=batch, shared_names=self._shared_names)

    @contextmanager
    def _decoding(self, file: FileInfo) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = f"is not {self.FILE.FORMAT}, or is cut short or damaged ({str(error).strip()})"
            raise DataError(f"{file.uri} {cause}") from error
