"""Streams of compressed text for which no library has a file object: Hadoop's codecs, and snappy's own frames.

cramjam decompresses the chunks, since Arrow's `Codec` does not say how many bytes a chunk held.
"""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import cramjam
import numpy as np
from isal import isal_zlib

_READ_BYTES = 1 << 18
_MAX_CHUNK_BYTES = 1 << 28
"""Hadoop's chunks hold 256 KiB by default, so a length past this is damage."""
_MAX_RATIO = 255
"""Neither LZ4 nor snappy compresses more than this."""


class _Stream:
    """A readable stream of the chunks that a generator yields."""

    def __init__(self, chunks: Iterator[Any]) -> None:
        self._chunks = (memoryview(chunk) for chunk in chunks if len(chunk))
        self._rest = memoryview(b"")

    def readinto(self, buffer: memoryview) -> int:
        rest = self._rest or next(self._chunks, self._rest)
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def open_hadoop_snappy(raw: BinaryIO) -> _Stream:
    return _Stream(_hadoop_blocks(raw, cramjam.snappy.decompress_raw_into))


def open_hadoop_lz4(raw: BinaryIO) -> _Stream:
    return _Stream(
        _hadoop_blocks(raw, lambda chunk, out: cramjam.lz4.decompress_block_into(chunk, out, len(out)))
    )


def open_snappy_frames(raw: BinaryIO) -> _Stream:
    return _Stream(_snappy_frames(raw))


def open_zlib(raw: BinaryIO) -> _Stream:
    return _Stream(_zlib_streams(raw))


def _hadoop_blocks(raw: BinaryIO, decompress_into: Callable[[bytes, Any], int]) -> Iterator[Any]:
    """Reads the output of `BlockCompressorStream`.

    A block is its uncompressed length, and then as many chunks as fill it, each after its compressed length.
    """
    while first := raw.read(1):
        remaining = int.from_bytes(first + _read_exactly(raw, 3))
        while remaining:
            chunk = _read_exactly(raw, int.from_bytes(_read_exactly(raw, 4)))
            out = np.empty(min(remaining, _MAX_RATIO * len(chunk)), np.uint8)
            if not (count := decompress_into(chunk, out)):
                raise ValueError("a chunk is empty")
            remaining -= count
            yield out[:count]


def _snappy_frames(raw: BinaryIO) -> Iterator[Any]:
    """Decompresses one frame at a time, since cramjam takes only whole streams."""
    identifier = raw.read(10)
    while kind := raw.read(1):
        length = _read_exactly(raw, 3)
        frame = kind + length + _read_exactly(raw, int.from_bytes(length, "little"))
        yield cramjam.snappy.decompress(identifier + frame)


def _zlib_streams(raw: BinaryIO) -> Iterator[bytes]:
    """Reads one zlib stream, or several as `hadoop fs -getmerge` joins them."""
    data = b""
    while data := data or raw.read(_READ_BYTES):
        stream = isal_zlib.decompressobj()
        while True:
            yield (text := stream.decompress(data, _READ_BYTES))
            if stream.eof:
                break
            data = stream.unconsumed_tail or raw.read(_READ_BYTES)
            if not (data or text):
                raise EOFError("the stream has no end")
        data = stream.unused_data


def _read_exactly(raw: BinaryIO, size: int) -> bytes:
    if size > _MAX_CHUNK_BYTES:
        raise ValueError(f"a chunk claims {size:,} bytes")
    data = b""
    while len(data) < size:
        if not (more := raw.read(size - len(data))):
            raise EOFError("the file ends within a block")
        data += more
    return data
