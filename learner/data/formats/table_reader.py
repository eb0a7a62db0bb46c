"""The base class of the readers of tables: sampling, partition keys and encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from terafit.learner.data.block import Block
from terafit.learner.data.encoding.encoder import Encoder, filter_of
from terafit.learner.data.encoding.row_encoder import Feature, RowEncoder
from terafit.learner.data.formats.compression import is_compressed
from terafit.learner.data.formats.text_stream import UTF8, encoding_layout
from terafit.learner.data.schema.columns import Role
from terafit.learner.data.schema.inference.roles import infer_schema, inherited_layout
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.inference.union import ColumnUnion, Titles
from terafit.learner.data.schema.names import keys_of
from terafit.learner.data.source import CSV_OPTIONS, Files, Note, Source
from terafit.learner.data.splits import Split, whole_files
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError

Parsers = Generator[Callable[[], Table], None, None]

_MAX_SAMPLE_BLOCKS = 8
_MAX_SAMPLE_FILES = 100
"""The sample stops after this many blocks or files, even if it has few rows."""
_MAX_TABLE_FILES = 1000
"""A Delta or Iceberg table declares its columns, so the driver opens only this many of its files, evenly spread."""


class TableReader(ABC):
    """A `Reader` whose subclasses parse a split into `Table`s, which it passes to the `Encoder`."""

    DECLARES_COLUMNS: ClassVar[bool] = True
    """Whether a file lists its columns. If not, any row may leave some out."""

    def __init__(self, source: Source, *, tags: bool) -> None:
        self._source, self._layout, self._schema, self._tags = source, source.layout, source.schema, tags
        self._used = [column for column in source.schema.columns if column.role != Role.DROP]
        self._filter = filter_of(source)
        self._names_in_use = {column.name for column in self._used} | {
            *(self._filter.names if self._filter else ())
        }
        self._shared_names = source.schema.shared_names

    @classmethod
    def infer_source(
        cls, wanted: Source, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        if trained and not trained.is_table:
            raise DataError(f"{files[0].uri} is a table, and the model was trained on {trained.format} rows")
        layout = cls._infer_syntax(wanted.format, files, options, trained, note) | inherited_layout(
            trained, options
        )
        reader, checked = cls(replace(wanted, layout={**layout, "columns": []}), tags=False), files
        schemas = {file.columns if isinstance(file, TableFile) else None for file in files}
        if len(schemas) == 1 and None not in schemas:
            checked = files[:: -(-len(files) // _MAX_TABLE_FILES)]
        union = ColumnUnion(checked, reader._titles_of(checked))
        if cls.DECLARES_COLUMNS:
            union.require_overlap()
        sample = reader._sample(files, union)
        if not sample.columns or not (sample.rows or trained):
            raise DataError(f"{files[0].uri}{' and the other files' * (len(files) > 1)}: there are no rows")
        sample.add_keys(list(map(keys_of, files)))
        source = infer_schema(replace(wanted, layout=layout), sample, options, trained, note)
        return union.checked(source, len(files), note) if cls.DECLARES_COLUMNS else source

    @classmethod
    def _infer_syntax(
        cls, form: str, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> dict[str, Any]:
        """Returns the part of the layout that `_tables` needs before any column has a role, such as the dialect."""
        for option in options.keys() & CSV_OPTIONS:
            flag = "--" + option.replace("_", "-")
            raise OptionError(f"{flag} is for CSV and TSV, and {files[0].uri} is read as {form}")
        if "encoding" in options and form != "jsonl":
            raise OptionError(f"--encoding is for text, and {files[0].uri} is read as {form}")
        return encoding_layout(options)

    def _new_sample(self, file: FileInfo) -> Sample:
        return Sample(file.uri)

    @abstractmethod
    def _titles_of(self, files: Files) -> Iterable[Titles]:
        """Yields the titles of each file's columns. It must be quick, since the driver asks it of every file."""

    def _sample(self, files: Files, union: ColumnUnion) -> Sample:
        """Samples the first rows, and those of any later files that have further columns."""
        sample = self._new_sample(files[0])
        sample.shared_names, sample.na = self._shared_names, self._schema.na
        for group, has_new_columns in union.groups():
            if has_new_columns or sample.rows < sample.target_rows:
                self._add_first_rows(sample, group)
        return sample

    def _add_first_rows(self, sample: Sample, files: Files) -> None:
        before, seen = sample.rows, 0
        parts = (part for split in whole_files(files[:_MAX_SAMPLE_FILES]) for part in split.parts())
        with closing(self._tables(parts)) as parsers:
            for parse in parsers:
                table = parse()
                if len(table.bad_rows) > len(table) + sample.rows:
                    position, error = table.bad_rows[0]
                    raise DataError(f"{table.locate(position)}: {error}")
                sample.add(table)
                seen += len(table) > 0
                if sample.rows - before >= sample.target_rows or seen >= _MAX_SAMPLE_BLOCKS:
                    return

    def splittable(self, file: FileInfo) -> bool:
        return self._source.encoding == UTF8 and not is_compressed(file)

    @abstractmethod
    def _tables(self, parts: Iterable[Split]) -> Parsers:
        """Yields a function for each block of these splits of single files, which parses it into a table."""

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._source, tags=self._tags)

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        encode = self._encoder.encode
        with closing(self.whole_tables(split)) as parsers:
            for parse in parsers:
                yield partial(lambda parse: encode(parse()), parse)

    def whole_tables(self, split: Split) -> Parsers:
        """Yields a function for each block of the split, which returns a table with every column in use."""
        for keys, parts in groupby(split.parts(), self._keys_in_use):
            with closing(self._tables(parts)) as parsers:
                for parse in parsers:
                    yield partial(lambda parse, keys: self._complete(parse(), keys), parse, keys)

    def _keys_in_use(self, part: Split) -> dict[str, str]:
        """Returns the partition keys that matter. Small files that agree in them can share a block."""
        return {name: text for name, text in keys_of(part.file).items() if name in self._names_in_use}

    def blocks_with_features(self, split: Split) -> Iterator[tuple[Block, list[list[Feature]]]]:
        """Yields each block with the named features of each of its rows, for writing VW text. It is slow."""
        row_encoder = RowEncoder(self._source)
        for table in (parse() for parse in self.whole_tables(split)):
            block, columns = self._encoder.encode(table), table.columns()
            cells = {column.name: arrays.python_values(columns[column.name]) for column in self._used}
            kept = np.searchsorted(table.positions, block.positions).tolist()
            rows = ({name: cells[name][row] for name in cells} for row in kept)
            yield block, [list(map(row_encoder.as_hashed, row_encoder.features(row))) for row in rows]

    def _complete(self, table: Table, keys: dict[str, str]) -> Table:
        """Adds the columns in use that the table lacks: a constant for a partition key, and nulls for any other."""
        table.shared_names, table.keys = self._shared_names, keys
        present = {*table.cell_names, *table.batch_columns()}
        absent = [column for column in self._used if column.name not in present]
        table.add_columns(
            {c.name: _constant_column(keys[c.name], len(table)) for c in absent if c.name in keys}
        )
        table.add_columns({c.title or c.name: pa.nulls(len(table)) for c in absent if c.name not in keys})
        return table


def _constant_column(text: str, count: int) -> Array:
    indices = arrays.from_numpy(np.zeros(count, np.int8))
    return pa.DictionaryArray.from_arrays(indices, arrays.from_strings([text]))
