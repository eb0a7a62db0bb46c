"""Parquet. A row group belongs to the split that holds its first byte, and only columns in use are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo, explained
from terafit.learner.data.tables.columns import namespace, require
from terafit.learner.data.tables.reader import Parsers, TableReader, partition_keys
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError

_VALUES_A_PIECE = 1 << 19
_TEXT_BYTES_A_VALUE = 16
_SMALL_DICTIONARY = 1 << 16
"""Arrow copies a column's dictionary into every batch, so larger ones are cheaper decoded."""


class ParquetReader(TableReader):
    def splittable(self, file: FileInfo) -> bool:
        return True

    def tables(self, split: Split) -> Parsers:
        """Pages can only be decoded in order, so that is done here, on Arrow's threads, a column to each."""
        uri = split.file.uri
        with split.open() as raw, _decoding(uri):
            stream = _Explained(raw, uri)
            whole = pq.ParquetFile(stream)
            metadata = whole.metadata
            empty = pa.RecordBatch.from_arrays(
                [pa.nulls(0, f.type) for f in whole.schema_arrow], whole.schema_arrow.names
            )
            piece = partial(_table, split.file)
            titles = None
            if self._used:
                names = list(piece(empty, 0, 0).batch_columns())
                require(self._used, [*names, *partition_keys(split.file)], uri)
                titles = self._titles(empty.schema.names)
            else:  # The sample needs the names even where there are no rows.
                yield partial(piece, empty, 0, 0)
            first_row = 0
            for index in range(metadata.num_row_groups):
                group = metadata.row_group(index)
                if group.num_rows and split.start <= _first_byte(group.column(0)) < split.end:
                    for batch, row, size in _batches(stream, metadata, index, titles):
                        yield partial(piece, batch, first_row + row, size)
                first_row += group.num_rows

    def _titles(self, titles: list[str]) -> list[str]:
        """Of the top-level columns that are in use, or whose fields are."""
        paths = [column.name.split(".") for column in self._used]
        wanted = {".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1)}
        return [
            title
            for place, title in enumerate(titles, 1)
            if (namespace(title) or f"unnamed_{place}") in wanted
        ]


def _first_byte(chunk: Any) -> int:
    """Some writers give 0 for a dictionary that is not there."""
    return int(chunk.dictionary_page_offset or chunk.data_page_offset)


def _batches(
    stream: Any, metadata: Any, index: int, titles: list[str] | None
) -> Iterator[tuple[Any, int, int]]:
    """Each with its first row within the group, and its share of the file's bytes."""
    group = metadata.row_group(index)
    chunks = [group.column(i) for i in range(group.num_columns)]
    size = sum(chunk.total_compressed_size for chunk in chunks)
    count = sum(
        max(chunk.num_values, chunk.total_uncompressed_size // _TEXT_BYTES_A_VALUE) for chunk in chunks
    )
    coded = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY"
        and chunk.dictionary_page_offset
        and chunk.data_page_offset - chunk.dictionary_page_offset < _SMALL_DICTIONARY
        and chunk.total_uncompressed_size < 2 * chunk.num_values + 4 * _SMALL_DICTIONARY
        and "." not in chunk.path_in_schema
    ]
    file = pq.ParquetFile(
        stream, metadata=metadata, read_dictionary=coded, pre_buffer=False, page_checksum_verification=True
    )
    row = 0
    for batch in file.iter_batches(
        max(_VALUES_A_PIECE * group.num_rows // max(count, 1), 1), [index], titles
    ):
        done = row + batch.num_rows
        yield batch, row, size * done // group.num_rows - size * row // group.num_rows
        row = done


def _table(file: FileInfo, batch: Any, first_row: int, input_bytes: int) -> Table:
    positions = np.arange(first_row, first_row + batch.num_rows)
    return Table(file.uri, positions, lambda row: f"{file.uri}, row {row + 1}", input_bytes, batch=batch)


@contextmanager
def _decoding(uri: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{uri} is not Parquet, or is cut short or damaged ({str(error).strip()})") from error


class _Explained:
    """Keeps a storage's failures apart from Arrow's complaints, which are `OSError` too."""

    closed = False

    def __init__(self, raw: Any, uri: str) -> None:
        self._raw, self._uri = raw, uri
        self.seek, self.tell = raw.seek, raw.tell

    def read(self, size: int = -1) -> Any:
        with explained("read", self._uri):
            return self._raw.read(size)

    def close(self) -> None:
        """The file belongs to whoever opened it."""
