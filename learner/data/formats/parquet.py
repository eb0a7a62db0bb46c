"""The reader of Parquet. A row group belongs to the split that holds its first byte."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from terafit.learner.data.formats.compression import ExplainedFile
from terafit.learner.data.formats.table_reader import Parsers, TableReader
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.names import normalise_name, partition_keys, require
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.table import Table, batch_name
from terafit.learner.errors import DataError

_BLOCK_VALUES = 1 << 19
_TEXT_BYTES_PER_VALUE = 16
_DECODERS = 8
"""The sets of columns in a row group that threads can decode at the same time."""
_SMALL_DICTIONARY = 1 << 17
"""The bytes up to which a dictionary is kept. Arrow copies it into every batch, so larger ones are decoded."""


class ParquetReader(TableReader):
    """Reads only the columns in use, and only the row groups whose statistics pass the filter."""

    def splittable(self, file: FileInfo) -> bool:
        return True

    def _new_sample(self, file: FileInfo) -> Sample:
        with Split(0, file, 0, file.size).open() as raw, _decoding(file.uri):
            return Sample(file.uri, schema=pq.ParquetFile(_Seekable(raw, file.uri)).schema_arrow)

    def tables(self, split: Split) -> Parsers:
        uri = split.file.uri
        with split.open() as raw, _decoding(uri):
            stream = _Seekable(raw, uri)
            # In nanoseconds, the INT96 times of Spark and Hive overflow after the year 2262.
            unit = "us" if self._schema.version > 1 else None
            open_file = partial(pq.ParquetFile, stream, coerce_int96_timestamp_unit=unit)
            whole = open_file()
            metadata, schema = whole.metadata, whole.schema_arrow
            nothing = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema.names)
            no_rows = partial(_table, split.file, lambda: nothing, 0, 0)
            present = replace(no_rows(), shared_names=self._shared_names).batch_columns()
            require(self._used, [*present, *partition_keys(split.file.uri)], uri)
            if not self._used:  # The sample needs the names even where there are no rows.
                yield no_rows
            titles, first_row = self._titles(schema.names) or schema.names, 0
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                rows = group.num_rows
                in_split = rows and split.start <= _first_byte(group.column(0)) < split.end
                if in_split and (not self._filter or self._filter.may_match(uri, group)):
                    decoder = _RowGroup(open_file, metadata, index, titles)
                    for number, row in enumerate(range(0, rows, decoder.step)):
                        end = min(row + decoder.step, rows)
                        size = decoder.size * end // rows - decoder.size * row // rows
                        decode = partial(decoder.batch, number)
                        yield partial(_table, split.file, decode, first_row + row, size)
                first_row += rows

    def _titles(self, titles: list[str]) -> list[str]:
        """Returns the titles of the top-level columns that are in use, or that have a field in use."""
        names = [*(column.name for column in self._used), *(self._filter.names if self._filter else ())]
        paths = [name.split(".") for name in (*names, *self._shared_names)]
        wanted = {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}
        return [title for title in titles if normalise_name(batch_name(title)) in wanted]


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


def _table(file: FileInfo, decode: Callable[[], RecordBatch], first_row: int, input_bytes: int) -> Table:
    with _decoding(file.uri):
        batch = decode()
    positions = np.arange(first_row, first_row + batch.num_rows)
    return Table(file.uri, positions, lambda row: f"{file.uri}, row {row + 1}", input_bytes, batch=batch)


@contextmanager
def _decoding(uri: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{uri} is not Parquet, or is cut short or damaged ({str(error).strip()})") from error


class _Seekable(ExplainedFile):
    """An `ExplainedFile` with the random access that Parquet needs."""

    def __init__(self, raw: Any, uri: str) -> None:
        super().__init__(raw, uri)
        self.seek, self.tell = raw.seek, raw.tell
