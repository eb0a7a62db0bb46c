"""Decompression. A codec is detected by its magic bytes, since Hadoop's part files often have no suffix.

Arrow's `input_stream` detects only by suffix; xopen 2.1 does not detect LZ4, and takes 35 ms to import.
"""

import pkgutil
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from terafit.learner.data.storage import FileInfo, explained, storage_of
from terafit.learner.errors import DataError, TerafitError

SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4")


def _python_codec(opener: str) -> Callable[[BinaryIO], Any]:
    return lambda raw: pkgutil.resolve_name(opener)(raw)


def _arrow_codec(name: str) -> Callable[[BinaryIO], Any]:
    return lambda raw: pkgutil.resolve_name("pyarrow:CompressedInputStream")(raw, name)


_CODECS = {
    rb"\x1f\x8b": _python_codec("isal.igzip:open"),
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": _python_codec("bz2:open"),
    rb"\xfd7zXZ\x00": _python_codec("lzma:open"),
    rb"\x28\xb5\x2f\xfd": _arrow_codec("zstd"),
    rb"\x04\x22\x4d\x18": _arrow_codec("lz4"),
}


def _codec(raw: BinaryIO) -> Callable[[BinaryIO], Any] | None:
    head = raw.read(10)
    raw.seek(0)
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)


def is_compressed(file: FileInfo) -> bool:
    with explained("read", file.uri), storage_of(file.uri).open(file.uri) as raw:
        return _codec(raw) is not None


class Decompressor:
    """A stream of a file's decompressed content. An uncompressed file is passed through."""

    def __init__(self, raw: BinaryIO, uri: str) -> None:
        codec = _codec(raw)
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
