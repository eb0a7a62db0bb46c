"""Reads what pyarrow does not expose of ORC's footers. The field numbers are those of ORC's `orc_proto.proto`."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple

import cramjam
import pyarrow as pa
from isal import isal_zlib

from terafit.learner.data.formats.column_decoders import TEXT_BYTES_PER_VALUE
from terafit.learner.data.formats.varints import read_varint, signed

_MAX_MILLISECONDS = 2**63 // 10**6
"""Arrow reads ORC's timestamps only as 64-bit nanoseconds."""
_UNCOMPRESSED = 0
_CODECS: dict[int, Callable[[bytes, int], Any]] = {
    1: lambda chunk, _: isal_zlib.decompress(chunk, -isal_zlib.MAX_WBITS),
    2: lambda chunk, _: cramjam.snappy.decompress_raw(chunk),
    4: lambda chunk, size: _lz4(chunk, bytearray(size)),
    5: lambda chunk, _: cramjam.zstd.decompress(chunk),
    6: lambda chunk, _: cramjam.brotli.decompress(chunk),
}


class Stripe(NamedTuple):
    offset: int
    index_bytes: int
    data_bytes: int
    footer_bytes: int
    rows: int

    @property
    def size(self) -> int:
        return self.index_bytes + self.data_bytes + self.footer_bytes


class Footer:
    """A file's footer, from the uncompressed `FileTail` message."""

    def __init__(self, file_tail: bytes) -> None:
        tail = _message(file_tail)
        postscript, footer = _message(tail[1][0]), _message(tail[2][0])
        self._codec, self._chunk_bytes = sum(postscript[2]), sum(postscript[3]) or 1 << 18
        self._types, self._statistics = footer[4], footer[7]
        self.stripes = [Stripe(*(sum(fields[n]) for n in range(1, 6))) for fields in map(_message, footer[3])]

    @cached_property
    def values_per_row(self) -> float:
        """Estimates the values in a row, counting the items of lists, and long strings as several."""
        values = 0
        for column in map(_message, self._statistics):
            text_bytes = signed(sum(_message(b"".join(column[4]))[3]))
            values += max(sum(column[1]), text_bytes // TEXT_BYTES_PER_VALUE)
        return max(values / sum(stripe.rows for stripe in self.stripes), len(self._types))

    def check_names(self) -> None:
        """Raises `UnicodeDecodeError` for a damaged field name, which Arrow would notice only where it is used."""
        b" ".join(name for kind in self._types for name in _message(kind)[3]).decode()

    def far_times(self) -> set[int]:
        """Returns the indices of the top-level columns that hold a timestamp which Arrow cannot represent."""
        far = []
        for column, statistics in enumerate(self._statistics):
            times = _message(b"".join(_message(statistics)[9]))
            if any(
                abs(signed(bound)) > _MAX_MILLISECONDS for number in (1, 2, 3, 4) for bound in times[number]
            ):
                far.append(column)
        # Columns are numbered in preorder, so a nested one belongs to the last top-level column before it.
        packed = b"".join(_message(self._types[0])[2])
        stream = BytesIO(packed)
        firsts = [read_varint(stream) for last_byte in packed if last_byte < 0x80]
        return {bisect_right(firsts, column) - 1 for column in far}

    def writer_zone(self, source: Any, stripe: Stripe) -> str | None:
        """Returns the time zone in which a stripe was written, or None if its codec is LZO, which we lack."""
        data = source.read_at(stripe.footer_bytes, stripe.offset + stripe.size - stripe.footer_bytes)
        if self._codec not in (_UNCOMPRESSED, *_CODECS):
            return None
        try:
            return b"".join(_message(self._decompress(data))[3]).decode() or "UTC"
        except Exception as error:  # Each codec raises its own exception classes.
            raise pa.ArrowInvalid(f"a stripe's footer: {error}") from error

    def _decompress(self, data: bytes) -> bytes:
        if self._codec == _UNCOMPRESSED:
            return data
        stream, parts = BytesIO(data), []
        while header := stream.read(3):
            size, is_original = divmod(int.from_bytes(header, "little"), 2)
            chunk = stream.read(size)
            parts.append(chunk if is_original else _CODECS[self._codec](chunk, self._chunk_bytes))
        return b"".join(parts)


def _lz4(chunk: bytes, out: bytearray) -> bytearray:
    return out[: cramjam.lz4.decompress_block_into(chunk, out, len(out))]


def _message(data: bytes) -> defaultdict[int, list[Any]]:
    """Returns the values of a Protocol Buffers message by their field numbers. An absent field has none."""
    stream, fields = BytesIO(data), defaultdict[int, list[Any]](list)
    while stream.tell() < len(data):
        number, wire_type = divmod(read_varint(stream), 8)
        value = read_varint(stream) if wire_type in (0, 2) else 8 if wire_type == 1 else 4
        fields[number].append(stream.read(value) if wire_type else value)
    return fields
