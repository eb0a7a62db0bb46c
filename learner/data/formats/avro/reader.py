"""The reader of Avro container files. A block of rows belongs to the split that holds its first byte."""

import bz2
import lzma
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import cramjam
import numpy as np
import pyarrow as pa
from isal import isal_zlib

from terafit.learner.data.formats.avro.decoder import PADDING
from terafit.learner.data.formats.avro.schema import Program, RowFault, compile_schema
from terafit.learner.data.formats.binary_reader import BinaryFile, BinaryReader, LazyBatch, RowGroupTest
from terafit.learner.data.formats.varints import read_varint, signed
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo, explained
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.errors import DataError

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_BATCH_VALUES = 1 << 19
_BATCH_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 17
_MAX_BATCH_BYTES = (1 << 31) - 1
_ROW_BITS = 23
"""A worker cannot know how many rows precede its split, so a position is a batch's offset and a row within it."""


def _snappy(block: bytes) -> Any:
    data = cramjam.snappy.decompress_raw(memoryview(block)[:-4])
    if isal_zlib.crc32(data) != int.from_bytes(block[-4:]):
        raise ValueError("the checksum is wrong")
    return data


_CODECS: dict[bytes, Callable[[bytes], Any]] = {
    b"null": bytes,
    b"deflate": lambda block: isal_zlib.decompress(block, -isal_zlib.MAX_WBITS),
    b"snappy": _snappy,
    b"zstandard": cramjam.zstd.decompress,
    b"bzip2": bz2.decompress,
    b"xz": lzma.decompress,
}


class _Block(NamedTuple):
    offset: int
    rows: int
    data: bytes


class AvroFile(BinaryFile):
    """Reads the blocks in order, and leaves decompressing and decoding them to any thread."""

    FORMAT = "Avro"

    def __init__(self, file: FileInfo, raw: BinaryIO, layout_version: int) -> None:
        super().__init__(file, raw, layout_version)
        self._raw = raw
        with explained("read", file.uri):
            if raw.read(len(_MAGIC)) != _MAGIC:
                raise pa.ArrowInvalid("it lacks the header of a container file")
            metadata = dict(self._metadata())
            self._sync, self._first_block = self._read(_SYNC_BYTES), raw.tell()
        self._schema_text, codec = metadata.get(b"avro.schema", b""), metadata.get(b"avro.codec") or b"null"
        if codec not in _CODECS:
            raise DataError(
                f"{file.uri} has the Avro codec {codec.decode(errors='replace')!r:.40}, which terafit does not read: "
                f"write it with one of {b', '.join(_CODECS).decode()}"
            )
        self._decompress, self.schema = _CODECS[codec], compile_schema(self._schema_text).schema

    def _metadata(self) -> Iterator[tuple[bytes, bytes]]:
        while count := _long(self._raw):
            if count < 0:
                _long(self._raw)  # The size in bytes.
            for _ in range(abs(count)):
                yield self._read(_long(self._raw)), self._read(_long(self._raw))

    def _read(self, size: int) -> bytes:
        if not 0 <= size <= self.file.size or len(data := self._raw.read(size)) < size:
            raise pa.ArrowInvalid("it ends too early")
        return data

    def batches(self, split: Split, titles: list[str], may_match: RowGroupTest | None) -> Iterator[LazyBatch]:
        program = compile_schema(self._schema_text, tuple(titles))
        with explained("read", self.file.uri):
            offset = self._seek_block(split)
            while (first := offset) < split.end:
                blocks, rows, stop = [], 0, min(split.end, first + _BATCH_BYTES)
                while offset < stop and rows * program.width < _BATCH_VALUES:
                    blocks.append(self._read_block(offset))
                    offset, rows = self._raw.tell(), rows + blocks[-1].rows
                fill = max(rows * program.width / _BATCH_VALUES, (offset - first) / _BATCH_BYTES)
                yield LazyBatch(
                    partial(self._decode, program, blocks), first << _ROW_BITS, offset - first, fill
                )

    def _seek_block(self, split: Split) -> int:
        """Moves to the first block that starts within the split, or past the split's end, and returns the offset."""
        if split.start <= self._first_block:
            return self._first_block
        for at in range(split.start - _SYNC_BYTES, split.end, _SEARCH_BYTES):
            self._raw.seek(at)
            if (found := self._raw.read(_SEARCH_BYTES + _SYNC_BYTES).find(self._sync)) >= 0:
                return self._raw.seek(at + found + _SYNC_BYTES)
        return split.end

    def _read_block(self, offset: int) -> _Block:
        try:
            rows, data = _long(self._raw), self._read(_long(self._raw))
            if rows < 0 or self._read(_SYNC_BYTES) != self._sync:
                raise pa.ArrowInvalid("a block does not end in the sync marker")
        except pa.ArrowInvalid as error:
            raise self._damaged(offset, 0, error) from error
        if rows >= (1 << _ROW_BITS) - _BATCH_VALUES:
            raise self._too_large(offset)
        return _Block(offset, rows, data)

    def _decode(self, program: Program, blocks: list[_Block]) -> RecordBatch:
        parts, offset = [], blocks[0].offset
        for block in blocks:
            try:
                parts.append(self._decompress(block.data))
            except MemoryError:
                raise
            except Exception as error:  # Each codec raises its own exception classes.
                raise self._damaged(block.offset, 0, error) from error
        ends, rows = np.cumsum(list(map(len, parts))), np.array([block.rows for block in blocks])
        if ends[-1] > _MAX_BATCH_BYTES:
            raise self._too_large(offset)
        try:
            return program.decode(np.frombuffer(b"".join([*parts, bytes(PADDING)]), np.uint8), ends, rows)
        except RowFault as fault:
            raise self._damaged(offset, *fault.args) from None
        except pa.ArrowInvalid as error:
            raise DataError(f"{self.locate(offset << _ROW_BITS)} or soon after: {error}") from error

    def _damaged(self, offset: int, row: int, cause: object) -> DataError:
        where = self.locate((offset << _ROW_BITS) + row)
        return DataError(f"{where}: the Avro file is cut short or damaged ({cause})")

    def _too_large(self, offset: int) -> DataError:
        limit = "2 GiB or 7 million rows: write the file with a smaller sync interval"
        return DataError(f"{self.locate(offset << _ROW_BITS)}: a block is past the limit of {limit}")

    def locate(self, position: int) -> str:
        """Returns the file and row of a position. It must add up the row counts of all earlier blocks."""
        offset, row = divmod(position, 1 << _ROW_BITS)
        with Split(0, self.file, 0, self.file.size).open() as raw:
            at = raw.seek(self._first_block)
            while at < offset:
                row, size = row + _long(raw), _long(raw)
                at = raw.seek(min(raw.tell() + max(size, 0) + _SYNC_BYTES, self.file.size))
        return super().locate(row) if at == offset else f"{self.file.uri}, after byte {offset:,}"


class AvroReader(BinaryReader):
    FILE = AvroFile


def _long(stream: BinaryIO) -> int:
    return signed(read_varint(stream))
