"""The reader of ORC. A stripe belongs to the split that holds its first byte.

`pyarrow.dataset` also reads ORC in batches, but it cannot start at a stripe, and importing it imports pandas.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import orc, types

from terafit.learner.data.formats.arrow_input import arrow_input
from terafit.learner.data.formats.binary_reader import (
    BLOCK_VALUES,
    BinaryFile,
    BinaryReader,
    LazyBatch,
    RowGroupTest,
)
from terafit.learner.data.formats.column_decoders import lazy_batches
from terafit.learner.data.formats.orc.footer import Footer, Stripe
from terafit.learner.data.formats.orc.paged_file import PagedFile
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array, DataType, RecordBatch
from terafit.learner.errors import DataError

_FEW_ROWS = 256
"""A stripe with no more rows is one batch, since measuring the rows would take as long as decoding them."""
_TRANSACTIONAL = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]
_FAR_TIMES = arrays.unreadable(
    "ORC timestamps outside the years 1678 to 2261, which can be read from Parquet"
)
_CLOCK_TIME = pa.timestamp("ns")
_UTC = (None, "UTC", "GMT", "Etc/UTC")


class OrcFile(BinaryFile):
    """Decodes a stripe a batch at a time.

    ORC's timestamp is a time on the writer's clock. Spark stores instants in it, so in Spark's files it is turned back
    to UTC, as Spark's CSV and Parquet have it.
    """

    FORMAT = "ORC"

    def __init__(self, file: FileInfo, raw: BinaryIO, layout_version: int) -> None:
        super().__init__(file, raw, layout_version)
        self._input = arrow_input(file, raw)
        self._paged = PagedFile(self._input, file.size)
        if isinstance(self._input, pa.PythonFile):
            self._input = pa.PythonFile(self._paged, "r")
        with self._storage_errors():
            reader = orc.ORCFile(self._input)
        self._paged.paged_bytes = reader.content_length
        self._idle, self._tail = [reader], reader.reader.serialized_file_tail()
        self.schema = stored = reader.schema
        if stored.names == _TRANSACTIONAL:
            raise DataError(
                f"{file.uri} belongs to a transactional (ACID) Hive table, whose files also hold deleted and "
                "outdated rows: in Hive, copy the table with "
                "CREATE EXTERNAL TABLE copy STORED AS ORC AS SELECT * FROM original"
            )
        self._from_spark = b"org.apache.spark.version" in (stored.metadata or {})
        description = stored.to_string(truncate_metadata=False, show_schema_metadata=False)
        if "\N{REPLACEMENT CHARACTER}" in description:
            self._footer.check_names()
        self._has_times = "timestamp" in description
        if self._has_times:
            far = self._footer.far_times()
            kinds = [
                _FAR_TIMES if index in far else _logical_type(field) for index, field in enumerate(stored)
            ]
            self.schema = pa.schema(map(pa.Field.with_type, stored, kinds))
        # Parsing the footer would double the cost of a small file.
        is_simple = reader.nstripes == 1 and not self._has_times
        self._stripes = [Stripe(0, 0, file.size, 0, reader.nrows)] if is_simple else self._footer.stripes

    @cached_property
    def _footer(self) -> Footer:
        return Footer(self._tail)

    def batches(self, split: Split, titles: list[str], may_match: RowGroupTest | None) -> Iterator[LazyBatch]:
        far = {field.name for field in self.schema if field.type == _FAR_TIMES} if self._has_times else ()
        readable, first_row = [title for title in titles if title not in far], 0
        for index, stripe in enumerate(self._stripes):
            rows = stripe.rows
            if rows and split.start <= stripe.offset < split.end:
                is_instant = self._from_spark and self._has_times
                zone = self._footer.writer_zone(self._input, stripe) if is_instant else None
                values = rows * self._footer.values_per_row if rows > _FEW_ROWS else rows * len(self.schema)
                span, fill = range(first_row, first_row + rows), max(values, stripe.size) / BLOCK_VALUES
                for lazy in lazy_batches(partial(self._read, index), readable, span, values, stripe.size):
                    yield lazy._replace(
                        decode=partial(self._batch, lazy.decode, titles, zone), fill=min(fill, 1)
                    )
            first_row += rows

    def _read(self, stripe: int, step: int, titles: list[str]) -> Iterator[RecordBatch]:
        """Yields a stripe's batches from an idle reader, since the ORC library does not promise thread safety."""
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = orc.ORCFile(self._input)
        try:
            yield from reader.iter_batches(step, [stripe], titles)
        finally:
            self._idle.append(reader)

    def _batch(self, decode: Callable[[], RecordBatch], titles: list[str], zone: str | None) -> RecordBatch:
        with self._storage_errors():
            batch = decode()
        if not self._has_times:
            return batch
        found, wanted = dict(zip(batch.schema.names, batch.columns, strict=True)), set(titles)
        fields = [field for field in self.schema if field.name in wanted]
        columns = [
            _restore_times(found[f.name], f.type, zone) if f.name in found else pa.nulls(len(batch), f.type)
            for f in fields
        ]
        return pa.RecordBatch.from_arrays(columns, [field.name for field in fields])

    @contextmanager
    def _storage_errors(self) -> Iterator[None]:
        """Keeps a failure of the storage from being reported as a damaged file."""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise self._paged.error or error from None


class OrcReader(BinaryReader):
    FILE = OrcFile


def _logical_type(field: Any) -> DataType:
    """Returns a field's type with Spark's `timestamp_ntz`, which it stores as integers, restored."""
    kind = field.type
    if types.is_struct(kind):
        return pa.struct([child.with_type(_logical_type(child)) for child in kind])
    spark_type = (field.metadata or {}).get(b"spark.sql.catalyst.type")
    return pa.timestamp("us") if spark_type == b"timestamp_ntz" and kind == pa.int64() else kind


def _restore_times(array: Array, kind: DataType, zone: str | None) -> Array:
    """Gives an array its logical type, and moves the times on the clocks of `zone` to UTC."""
    if types.is_struct(kind):
        fields = [_restore_times(array.field(index), field.type, zone) for index, field in enumerate(kind)]
        return pa.Array.from_buffers(kind, len(array), array.buffers()[:1], children=fields)
    if kind == _CLOCK_TIME and zone not in _UTC:
        return pc.assume_timezone(array, zone, ambiguous="earliest", nonexistent="latest").view(kind)
    return array if array.type == kind else array.view(kind)
