"""The reader of Parquet. A row group belongs to the split that holds its first byte."""

from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from terafit.learner.data.formats.arrow_input import arrow_input
from terafit.learner.data.formats.binary_reader import BinaryFile, BinaryReader, LazyBatch, RowGroupTest
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables.arrays import RecordBatch

_BLOCK_VALUES = 1 << 18
_BLOCKS_DECODED = 8
"""Arrow decodes this many blocks at a time, because it copies a column's dictionary into every batch."""
_TEXT_BYTES_PER_VALUE = 16
_DECODERS = 8
"""The sets of columns in a row group that threads can decode at the same time."""
_BUFFER_BYTES = 1 << 24
"""The compressed bytes of a row group that are held at a time, for all its columns together."""
_MAX_DICTIONARY_BYTES = 1 << 19


class ParquetFile(BinaryFile):
    """Reads only the row groups whose statistics pass the filter."""

    FORMAT = "Parquet"

    def __init__(self, file: FileInfo, raw: BinaryIO, layout_version: int) -> None:
        super().__init__(file, raw, layout_version)
        # In nanoseconds, the INT96 times of Spark and Hive overflow after the year 2262.
        unit = "us" if layout_version > 1 else None
        options = {"coerce_int96_timestamp_unit": unit, "pre_buffer": False, "page_checksum_verification": True}
        self._open = partial(pq.ParquetFile, arrow_input(file, raw), **options)
        self._whole = self._open()
        self._metadata, self.schema = self._whole.metadata, self._whole.schema_arrow

    def batches(self, split: Split, titles: list[str], may_match: RowGroupTest | None) -> Iterator[LazyBatch]:
        groups = list(map(self._metadata.row_group, range(self._metadata.num_row_groups)))
        cells = self._metadata.num_rows * self._metadata.num_columns
        fill = max(cells, sum(group.total_byte_size for group in groups) / 4) / _BLOCK_VALUES
        if cells and fill < 0.5 and split.size == self.file.size:
            yield LazyBatch(partial(self._read_whole, titles), 0, split.size, fill)
            return
        first_row = 0
        for index, group in enumerate(groups):
            rows = group.num_rows
            in_split = rows and split.start <= _first_byte(group.column(0)) < split.end
            if in_split and (not may_match or may_match(group)):
                decoder = _RowGroup(self._open, self._metadata, index, titles)
                for number, row in enumerate(range(0, rows, decoder.step)):
                    end = min(row + decoder.step, rows)
                    size = decoder.size * end // rows - decoder.size * row // rows
                    yield LazyBatch(partial(decoder.block, number), first_row + row, size)
            first_row += rows

    def _read_whole(self, titles: list[str]) -> RecordBatch:
        columns = None if len(titles) == len(self.schema) else titles
        batches = self._whole.read(columns, use_threads=False).to_batches()
        if not batches:
            raise pa.ArrowInvalid("a column ends early")
        return pa.concat_batches(batches) if batches[1:] else batches[0]


class ParquetReader(BinaryReader):
    FILE = ParquetFile


class _ColumnDecoder:
    """Decodes some columns of a row group. Pages decode only in order, on whichever thread first needs them."""

    def __init__(self, batches: Iterator[RecordBatch], step: int) -> None:
        self._batches, self._step, self._lock = batches, step, Lock()
        self._ready: dict[int, RecordBatch] = {}
        self._decoded = 0

    def advance(self, number: int, *, wait: bool) -> None:
        """Decodes up to that block. Without `wait`, it leaves that to any thread which is decoding already."""
        if self._decoded > number or not self._lock.acquire(wait):
            return
        try:
            while self._decoded <= number:
                if (batch := next(self._batches, None)) is None:
                    raise pa.ArrowInvalid("a column ends early")
                for row in range(0, batch.num_rows, self._step):
                    self._ready[self._decoded] = batch.slice(row, self._step)
                    self._decoded += 1
        finally:
            self._lock.release()

    def take(self, number: int) -> RecordBatch:
        self.advance(number, wait=True)
        return self._ready.pop(number)


class _RowGroup:
    """Streams a row group in blocks. Threads share out its column decoders, so one group keeps many busy."""

    def __init__(self, open_file: Callable[..., Any], metadata: Any, index: int, titles: list[str]) -> None:
        group = metadata.row_group(index)
        chunks = [group.column(i) for i in range(group.num_columns)]
        count = sum(max(c.num_values, c.total_uncompressed_size // _TEXT_BYTES_PER_VALUE) for c in chunks)
        self.size: int = sum(chunk.total_compressed_size for chunk in chunks)
        step = max(_BLOCK_VALUES * group.num_rows // max(count, 1), 1)
        self.step: int = max(step, min(16 * step, 1024))  # Each column of a block has a cost of its own.
        coded = [chunk.path_in_schema for chunk in chunks if _has_few_strings(chunk)]
        buffer = max(_BUFFER_BYTES // len(chunks), 1 << 12)
        file = open_file(metadata=metadata, read_dictionary=coded, buffer_size=buffer)
        width, rows = -(-len(titles) // _DECODERS), self.step * max(_BLOCKS_DECODED * step // self.step, 1)
        sets = (titles[first : first + width] for first in range(0, len(titles), width))
        batches = (file.iter_batches(rows, [index], columns, use_threads=False) for columns in sets)
        self._decoders = [_ColumnDecoder(each, self.step) for each in batches]

    def block(self, number: int) -> RecordBatch:
        for decoder in self._decoders:
            decoder.advance(number, wait=False)
        parts = [decoder.take(number) for decoder in self._decoders]
        names = [name for part in parts for name in part.schema.names]
        return pa.RecordBatch.from_arrays([column for part in parts for column in part.columns], names)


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
