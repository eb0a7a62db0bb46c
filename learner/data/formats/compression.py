"""Decompression. A codec is detected by its magic bytes, since Hadoop's part files often have no suffix.

Arrow's `input_stream` detects only by suffix; xopen 2.1 does not detect LZ4, and takes 35 ms to import.
"""

import pkgutil
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from terafit.learner.data.formats.unsupported import HEAD_BYTES, refuse_unsupported
from terafit.learner.data.storage import FileInfo, explained, storage_of
from terafit.learner.errors import DataError, TerafitError

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".snappy", ".sz", ".deflate")

Codec = Callable[[BinaryIO], Any]


def _python_codec(opener: str) -> Codec:
    return lambda raw: pkgutil.resolve_name(opener)(raw)


def _arrow_codec(name: str) -> Codec:
    return lambda raw: pkgutil.resolve_name("pyarrow:CompressedInputStream")(raw, name)


def _framed_codec(name: str) -> Codec:
    return _python_codec(f"terafit.learner.data.formats.framing:open_{name}")


_CODECS = [
    ("", re.compile(rb"\x1f\x8b"), _python_codec("isal.igzip:open")),
    ("", re.compile(rb"BZh\d(1AY&SY|\x17rE8P\x90)"), _python_codec("bz2:open")),
    ("", re.compile(rb"\xfd7zXZ\x00"), _python_codec("lzma:open")),
    ("", re.compile(rb"\x28\xb5\x2f\xfd"), _arrow_codec("zstd")),
    ("", re.compile(rb"\x04\x22\x4d\x18"), _arrow_codec("lz4")),
    ("", re.compile(rb"\xff\x06\x00\x00sNaPpY"), _framed_codec("snappy_frames")),
    # Hadoop's own codecs have no magic bytes. Its blocks start with a length, whose first byte no text has.
    (".snappy", re.compile(rb""), _framed_codec("hadoop_snappy")),
    (".lz4", re.compile(rb"[\x00-\x08]"), _framed_codec("hadoop_lz4")),
    (".deflate", re.compile(rb""), _framed_codec("zlib")),
]
"""The suffix that a file must have, the pattern of its first bytes, and its codec."""


def _codec(raw: BinaryIO, uri: str) -> Codec | None:
    head, name = raw.read(HEAD_BYTES), uri.lower()
    raw.seek(0)
    refuse_unsupported(uri, head)
    return next(
        (codec for suffix, magic, codec in _CODECS if name.endswith(suffix) and magic.match(head)), None
    )


def is_compressed(file: FileInfo) -> bool:
    with explained("read", file.uri), storage_of(file.uri).open(file.uri) as raw:
        return _codec(raw, file.uri) is not None


class Decompressor:
    """A stream of a file's decompressed content. An uncompressed file is passed through."""

    def __init__(self, raw: BinaryIO, uri: str) -> None:
        codec = _codec(raw, uri)
        self.compressed = codec is not None
        self._uri = uri
        self._stream: Any = codec(ExplainedFile(raw, uri)) if codec else raw  # type: ignore[arg-type]

    def readinto(self, buffer: memoryview) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except Exception as error:  # Each codec raises its own exception classes.
            if not self.compressed or isinstance(error, TerafitError | MemoryError):
                raise
            raise DataError(f"{self._uri}: the compressed data is cut short or damaged ({error})") from error


class ExplainedFile:
    """Wraps a stream so that storage errors become terafit's own, and are not mistaken for a codec's `OSError`."""

    closed = False

    def __init__(self, raw: BinaryIO, uri: str) -> None:
        self._raw, self._uri = raw, uri

    def read(self, size: int = -1) -> bytes:
        with explained("read", self._uri):
            return self._raw.read(size)

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        """Does nothing, since the stream belongs to whoever opened it."""
