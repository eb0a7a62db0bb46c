"""The base class of the readers of Parquet, ORC and Avro, whose files declare a schema and decode to Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from terafit.learner.data.formats.detection import binary_format
from terafit.learner.data.formats.small_files import gather, joined_locate
from terafit.learner.data.formats.table_reader import Parsers, TableReader
from terafit.learner.data.lakes.projection import Projection
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.names import keys_of, normalise_name
from terafit.learner.data.source import Files
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.storage.prefetch import map_files
from terafit.learner.data.tables.arrays import RecordBatch, leaves
from terafit.learner.data.tables.table import Table, batch_name
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Indices

BLOCK_VALUES = 1 << 20
"""The values in a block. Smaller blocks are slower, since Arrow copies a column's dictionary into each."""
_MIN_FILL = 1 / 256
"""A block joins at most 256 small files, since each keeps its parsed footer in memory until then."""


class LazyBatch(NamedTuple):
    """A run of a file's rows that is decoded on demand. It is no larger than one block."""

    decode: Callable[[], RecordBatch]
    """Returns the rows. Any thread calls it, once, in any order, and perhaps after the file has been closed."""
    first_row: int
    """The position of the first row. Positions rise through the file, and `BinaryFile.locate` describes them."""
    input_bytes: int
    fill: float = 1.0
    """The share of a block that the rows take. Smaller batches are joined, so their types must follow `schema`."""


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


class _Piece(NamedTuple):
    """A lazily decoded Arrow batch, with its open file, its column titles and any Delta or Iceberg projection."""

    lazy: LazyBatch
    opened: BinaryFile
    projection: Projection | None
    titles: list[str]

    @property
    def kind(self) -> object:
        """Returns what pieces must share to decode to batches of one schema."""
        return self.opened.schema, self.projection and self.projection.schema


class BinaryReader(TableReader):
    """Reads only the columns that are in use."""

    FILE: ClassVar[type[BinaryFile]]

    def splittable(self, file: FileInfo) -> bool:
        return True

    def _new_sample(self, file: FileInfo) -> Sample:
        with self._open(Split(0, file, 0, file.size)) as (opened, projection):
            return Sample(file.uri, schema=(projection or opened).schema)

    def _titles_of(self, files: Files) -> Iterator[tuple[str, ...]]:
        last, titles = None, tuple[str, ...]()
        for schema in map_files(self._fields_of, files):
            if schema is not last and schema != last:
                last, titles = (
                    schema,
                    tuple(batch_name(title) for title, _ in leaves(schema.names, _empty(schema).columns)),
                )
            yield titles

    def _fields_of(self, file: FileInfo) -> Any:
        """Returns the file's Arrow schema or, in a Delta or Iceberg table, the columns that the file has."""
        with self._open(Split(0, file, 0, file.size)) as (opened, projection):
            return pa.schema(filter(projection.has, projection.schema)) if projection else opened.schema

    def _tables(self, parts: Iterable[Split]) -> Parsers:
        for run in gather(self._pieces(parts), lambda p: max(p.lazy.fill, _MIN_FILL), lambda p: p.kind):
            yield partial(self._table, run)

    def _pieces(self, parts: Iterable[Split]) -> Iterator[_Piece]:
        last, titles = None, list[str]()
        for part in parts:
            with self._open(part) as (opened, projection):
                if (schema := (projection or opened).schema) != last:
                    last, titles = schema, self._wanted(schema.names) or schema.names
                if not self._used:  # The sample needs the names even where there are no rows.
                    yield _Piece(LazyBatch(partial(_empty, schema), 0, 0), opened, None, titles)
                stored, may_match = titles, None
                if projection:  # One column at least is read, for the count of rows.
                    stored = [projection.stored[title].name for title in titles if title in projection.stored]
                if self._filter:
                    renamed = projection.unchanged_titles() if projection else None
                    may_match = partial(self._filter.may_match, keys_of(part.file), renamed)
                for lazy in opened.batches(part, stored or opened.schema.names[:1], may_match):
                    yield _Piece(lazy, opened, projection, titles)

    def _wanted(self, titles: list[str]) -> list[str]:
        """Returns the titles of the top-level columns that are in use, or that have a field in use."""
        paths = [name.split(".") for name in (*self._names_in_use, *self._shared_names)]
        wanted = {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}
        return [title for title in titles if normalise_name(batch_name(title)) in wanted]

    @contextmanager
    def _open(self, split: Split) -> Iterator[tuple[BinaryFile, Projection | None]]:
        with split.open() as raw, self._decoding(split.file):
            opened = self.FILE(file := split.file, raw, self._schema.version)
            yield opened, Projection(file, opened.schema) if isinstance(file, TableFile) else None

    def _table(self, run: list[_Piece]) -> Table:
        batches, positions = zip(*map(self._decode, run), strict=True)
        first, input_bytes = run[0].opened, sum(piece.lazy.input_bytes for piece in run)
        if not run[1:]:
            return Table(first.file.uri, positions[0], first.locate, input_bytes, batch=batches[0])
        starts = np.cumsum([0, *(rows[-1] + 1 if len(rows) else 0 for rows in positions[:-1])]).tolist()
        locate = joined_locate(starts, [0] * len(run), [piece.opened.locate for piece in run])
        joined = np.concatenate(list(map(np.add, positions, starts)))
        return Table(first.file.uri, joined, locate, input_bytes, batch=pa.concat_batches(batches))

    def _decode(self, piece: _Piece) -> tuple[RecordBatch, Indices]:
        with self._decoding(piece.opened.file):
            batch, first = piece.lazy.decode(), piece.lazy.first_row
            positions = np.arange(first, first + batch.num_rows)
            return (
                piece.projection.apply(batch, piece.titles, positions)
                if piece.projection
                else (batch, positions)
            )

    @contextmanager
    def _decoding(self, file: FileInfo) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            binary_format(file)  # It refuses an unsupported format by its name.
            cause = f"is not {self.FILE.FORMAT}, or is cut short or damaged ({str(error).strip()})"
            raise DataError(f"{file.uri} {cause}") from error


def _empty(schema: Any) -> RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema.names)
