"""The reader of Parquet. A row group belongs to the split that holds its first byte."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from terafit.learner.data.formats.arrow_input import WHOLE_FILE_BYTES, arrow_input
from terafit.learner.data.formats.binary_reader import (
    BLOCK_VALUES,
    BinaryFile,
    BinaryReader,
    LazyBatch,
    RowGroupTest,
)
from terafit.learner.data.formats.column_decoders import TEXT_BYTES_PER_VALUE, lazy_batches
from terafit.learner.data.splits import Split, fetch
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.storage.base import TableFile
from terafit.learner.data.tables.arrays import RecordBatch

_BUFFER_BYTES = 1 << 24
"""The compressed bytes of a row group that are held at a time, for all its columns together."""
_MAX_DICTIONARY_BYTES = 1 << 19
_SCHEMA = re.compile(rb"(?s)(.+?)\x00\x16[\x80-\xff]{0,9}[\x00-\x7f]\x19")
"""A footer in Thrift's compact protocol, as far as the count of rows. That is its first 64-bit field, marked 0x16."""


class ParquetFile(BinaryFile):
    """Reads only the row groups whose statistics pass the filter."""

    FORMAT = "Parquet"

    def __init__(self, file: FileInfo, raw: BinaryIO, layout_version: int) -> None:
        super().__init__(file, raw, layout_version)
        # In nanoseconds, the INT96 times of Spark and Hive overflow after the year 2262.
        unit = "us" if layout_version > 1 else None
        options = {
            "coerce_int96_timestamp_unit": unit,
            "pre_buffer": False,
            "page_checksum_verification": True,
        }
        self._open = partial(pq.ParquetFile, arrow_input(file, raw), **options)
        self._whole = self._open()
        self._metadata, self.schema = self._whole.metadata, self._whole.schema_arrow

    def batches(self, split: Split, titles: list[str], may_match: RowGroupTest | None) -> Iterator[LazyBatch]:
        groups = list(map(self._metadata.row_group, range(self._metadata.num_row_groups)))
        cells = self._metadata.num_rows * self._metadata.num_columns
        fill = max(cells, sum(group.total_byte_size for group in groups) / 4) / BLOCK_VALUES
        if cells and fill < 0.5 and split.size == self.file.size and all(map(may_match or bool, groups)):
            yield LazyBatch(partial(self._read_whole, titles), 0, split.size, fill)
            return
        first_row = 0
        for index, group in enumerate(groups):
            rows = group.num_rows
            in_split = rows and split.start <= _first_byte(group.column(0)) < split.end
            if in_split and (not may_match or may_match(group)):
                yield from self._row_group(index, titles, range(first_row, first_row + rows))
            first_row += rows

    def _row_group(self, index: int, titles: list[str], rows: range) -> Iterator[LazyBatch]:
        group = self._metadata.row_group(index)
        chunks = [group.column(i) for i in range(group.num_columns)]
        values = sum(max(c.num_values, c.total_uncompressed_size // TEXT_BYTES_PER_VALUE) for c in chunks)
        coded = [chunk.path_in_schema for chunk in chunks if _has_few_strings(chunk)]
        buffer = max(_BUFFER_BYTES // len(chunks), 1 << 12)
        file = self._open(metadata=self._metadata, read_dictionary=coded, buffer_size=buffer)

        def batches_of(step: int, columns: list[str]) -> Iterator[RecordBatch]:
            yield from file.iter_batches(step, [index], columns, use_threads=False)

        return lazy_batches(batches_of, titles, rows, values, sum(c.total_compressed_size for c in chunks))

    def _read_whole(self, titles: list[str]) -> RecordBatch:
        columns = None if len(titles) == len(self.schema) else titles
        batches = self._whole.read(columns, use_threads=False).to_batches()
        if not batches:
            raise pa.ArrowInvalid("a column ends early")
        return pa.concat_batches(batches) if batches[1:] else batches[0]


class ParquetReader(BinaryReader):
    FILE = ParquetFile
    _last_fields: tuple[bytes, Any] = b"", None

    def _fields_of(self, file: FileInfo) -> Any:
        """Returns the file's schema, reusing the last small file's if the two are encoded alike.

        Comparing their bytes is five times as quick as Arrow's parsing.
        """
        if file.size > WHOLE_FILE_BYTES or isinstance(file, TableFile):
            return super()._fields_of(file)
        content = (file := fetch(file)).content or b""
        found = _SCHEMA.match(content[-8 - int.from_bytes(content[-8:-4], "little") :])
        encoded, fields = self._last_fields
        if not (found and found[1] == encoded):
            self._last_fields = found[1] if found else b"", (fields := super()._fields_of(file))
        return fields


def _has_few_strings(chunk: Any) -> bool:
    """Returns whether a column chunk is strings that are cheaper to read as a dictionary and its indices.

    A writer whose dictionary is full goes on with plain strings, which Arrow would have to add to it one by one.
    """
    dictionary = chunk.data_page_offset - (chunk.dictionary_page_offset or 0)
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and "." not in chunk.path_in_schema
        and chunk.dictionary_page_offset
        and dictionary < _MAX_DICTIONARY_BYTES
        and chunk.total_uncompressed_size < 2 * chunk.num_values + _MAX_DICTIONARY_BYTES
    )


def _first_byte(chunk: Any) -> int:
    """Returns where a column chunk starts. Some writers give the offset 0 for an absent dictionary."""
    return int(chunk.dictionary_page_offset or chunk.data_page_offset)
