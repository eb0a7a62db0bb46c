"""The base class of the readers of CSV, JSON Lines and Parquet: sampling, partition keys and encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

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
from terafit.learner.data.schema.names import partition_keys
from terafit.learner.data.source import CSV_OPTIONS, Files, Note, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError, OptionError

Parsers = Generator[Callable[[], Table], None, None]

_MAX_SAMPLE_BLOCKS = 8
"""The sample stops after this many blocks, even if it has few rows."""


class TableReader(ABC):
    """A `Reader` whose subclasses parse a split into `Table`s, which it passes to the `Encoder`."""

    def __init__(self, source: Source, *, tags: bool) -> None:
        self._source, self._layout, self._schema, self._tags = source, source.layout, source.schema, tags
        self._used = [column for column in source.schema.columns if column.role != Role.DROP]
        self._filter = filter_of(source)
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
        sample = cls(replace(wanted, layout={**layout, "columns": []}), tags=False)._sample(files)
        if not sample.columns or not (sample.rows or trained):
            raise DataError(f"{files[0].uri}{' and the other files' * (len(files) > 1)}: there are no rows")
        sample.add_keys([partition_keys(file.uri) for file in files])
        return infer_schema(replace(wanted, layout=layout), sample, options, trained, note)

    @classmethod
    def _infer_syntax(
        cls, form: str, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> dict[str, Any]:
        """Returns the part of the layout that `tables` needs before any column has a role, such as the dialect."""
        for option in options.keys() & CSV_OPTIONS:
            flag = "--" + option.replace("_", "-")
            raise OptionError(f"{flag} is for CSV and TSV, and {files[0].uri} is read as {form}")
        if "encoding" in options and form != "jsonl":
            raise OptionError(f"--encoding is for text, and {files[0].uri} is read as {form}")
        return encoding_layout(options)

    def _new_sample(self, file: FileInfo) -> Sample:
        return Sample(file.uri)

    def _sample(self, files: Files) -> Sample:
        sample, seen = self._new_sample(files[0]), 0
        sample.shared_names, sample.na = self._shared_names, self._schema.na
        for file in files:
            with closing(self.tables(Split(0, file, 0, file.size))) as parsers:
                for parse in parsers if file.size else ():
                    table = parse()
                    if len(table.bad_rows) > len(table) + sample.rows:
                        position, error = table.bad_rows[0]
                        raise DataError(f"{table.locate(position)}: {error}")
                    sample.add(table)
                    seen += len(table) > 0
                    if sample.full or seen >= _MAX_SAMPLE_BLOCKS:
                        return sample
        return sample

    def splittable(self, file: FileInfo) -> bool:
        return self._source.encoding == UTF8 and not is_compressed(file)

    @abstractmethod
    def tables(self, split: Split) -> Parsers:
        """Yields a function for each block of the split, which parses it into a table."""

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._source, tags=self._tags)

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        encode = self._encoder.encode
        with closing(self.whole_tables(split)) as parsers:
            for parse in parsers:
                yield partial(lambda parse: encode(parse()), parse)

    def whole_tables(self, split: Split) -> Parsers:
        """Yields the functions of `tables`, whose tables then also have the partition keys that `Encoder` needs."""
        keys = partition_keys(split.file.uri)
        with closing(self.tables(split)) as parsers:
            for parse in parsers:
                yield partial(lambda parse: self._complete(parse(), keys), parse)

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
        """Adds a constant column for each partition key in use."""
        table.shared_names = self._shared_names
        if wanted := [column.name for column in self._used if column.name in keys]:
            present = {*table.cell_names, *table.batch_columns()}
            absent = [key for key in wanted if key not in present]
            table.add_columns({key: _constant_column(keys[key], len(table)) for key in absent})
        return table


def _constant_column(text: str, count: int) -> Array:
    indices = arrays.from_numpy(np.zeros(count, np.int8))
    return pa.DictionaryArray.from_arrays(indices, arrays.from_strings([text]))
