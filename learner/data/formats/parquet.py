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

_BLOCK_VALUES = 1 << 19
_TEXT_BYTES_PER_VALUE = 16
_DECODERS = 8
"""The sets of columns in a row group that threads can decode at the same time."""
_SMALL_DICTIONARY = 1 << 17
"""The bytes up to which a dictionary is kept. Arrow copies it into every batch, so larger ones are decoded."""


class ParquetFile(BinaryFile):
    """Reads only the row groups whose statistics pass the filter."""

    FORMAT = "Parquet"

    def __init__(self, file: FileInfo, raw: BinaryIO, layout_version: int) -> None:
        super().__init__(file, raw, layout_version)
        # In nanoseconds, the INT96 times of Spark and Hive overflow after the year 2262.
        unit = "us" if layout_version > 1 else None
        self._open = partial(pq.ParquetFile, arrow_input(file, raw), coerce_int96_timestamp_unit=unit)
        whole = self._open()
        self._metadata, self.schema = whole.metadata, whole.schema_arrow

    def batches(self, split: Split, titles: list[str], may_match: RowGroupTest | None) -> Iterator[LazyBatch]:
        first_row = 0
        for index in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(index)
            rows = group.num_rows
            in_split = rows and split.start <= _first_byte(group.column(0)) < split.end
            if in_split and (not may_match or may_match(group)):
                decoder = _RowGroup(self._open, self._metadata, index, titles)
                for number, row in enumerate(range(0, rows, decoder.step)):
                    end = min(row + decoder.step, rows)
                    size = decoder.size * end // rows - decoder.size * row // rows
                    yield LazyBatch(partial(decoder.batch, number), first_row + row, size)
            first_row += rows


class ParquetReader(BinaryReader):
    FILE = ParquetFile


class _ColumnDecoder:
    """Decodes some columns of a row group. Pages decode only in order, on whichever thread first needs them."""

    def __init__(self, batches: Iterator[RecordBatch]) -> None:
        self._batches, self._lock = enumerate(batches), Lock()
        self._ready: dict[int, RecordBatch] = {}
        self._decode()  # Arrow reads all its bytes now, while the file is open.

    def _decode(self) -> None:
        if not (found := next(self._batches, None)):
            raise pa.ArrowInvalid("a column ends early")
        self._ready[found[0]] = found[1]

    def take(self, number: int) -> RecordBatch:
        with self._lock:
            while number not in self._ready:
                self._decode()
            return self._ready.pop(number)


class _RowGroup:
    """Decodes a row group in batches. Threads pipeline through its column decoders, so one group keeps many busy."""

    def __init__(self, open_file: Callable[..., Any], metadata: Any, index: int, titles: list[str]) -> None:
        group = metadata.row_group(index)
        chunks = [group.column(i) for i in range(group.num_columns)]
        count = sum(max(c.num_values, c.total_uncompressed_size // _TEXT_BYTES_PER_VALUE) for c in chunks)
        self.size: int = sum(chunk.total_compressed_size for chunk in chunks)
        step = max(_BLOCK_VALUES * group.num_rows // max(count, 1), 1)
        self.step: int = max(step, min(8 * step, 1024))  # Each column of a batch has a cost of its own.
        coded = [chunk.path_in_schema for chunk in chunks if _has_few_strings(chunk)]
        options = {"read_dictionary": coded, "pre_buffer": False, "page_checksum_verification": True}
        file = open_file(metadata=metadata, **options)
        width = -(-len(titles) // _DECODERS)
        sets = (titles[first : first + width] for first in range(0, len(titles), width))
        batches = (file.iter_batches(self.step, [index], columns, use_threads=False) for columns in sets)
        self._decoders = list(map(_ColumnDecoder, batches))

    def batch(self, number: int) -> RecordBatch:
        parts = [decoder.take(number) for decoder in self._decoders]
        names = [name for part in parts for name in part.schema.names]
        return pa.RecordBatch.from_arrays([column for part in parts for column in part.columns], names)


def _has_few_strings(chunk: Any) -> bool:
    """Returns whether a column chunk is strings that are cheaper to read as a small dictionary and its indices."""
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and "." not in chunk.path_in_schema
        and chunk.dictionary_page_offset
        and chunk.data_page_offset - chunk.dictionary_page_offset < _SMALL_DICTIONARY
        and chunk.total_uncompressed_size < 2 * chunk.num_values + 4 * _SMALL_DICTIONARY
    )


def _first_byte(chunk: Any) -> int:
    """Returns where a column chunk starts. Some writers give the offset 0 for an absent dictionary."""
    return int(chunk.dictionary_page_offset or chunk.data_page_offset)
