"""A text file's content as the parsers take it: decompressed, in UTF-8, and with lines that end in line feeds."""

import codecs
import io
import re
from typing import Any, BinaryIO

import numpy as np

from terafit.learner.data.formats.compression import Decompressor
from terafit.learner.data.parsing.characters import NEWLINE, RETURN
from terafit.learner.errors import DataError, OptionError

UTF8 = "utf-8"
_CHUNK_BYTES = 1 << 14
_MAX_FIRST_CHUNKS = 1 << 12
"""The search for the end of the first line stops at the length of the longest line that can be read."""
_UP_TO_LINE_FEED = re.compile(rb'(?:[^"\n]++|"[^"]*+"?)*+')


def encoding_layout(options: dict[str, Any]) -> dict[str, str]:
    """Returns the layout's entry for `--encoding`, with the codec's standard name, if the option was given."""
    if (name := options.get("encoding")) is None:
        return {}
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # Unlike `codecs.lookup`, it refuses codecs such as base64.
        return {"encoding": codecs.lookup(name).name.removesuffix("-sig")}
    except (LookupError, TypeError, ValueError):
        raise OptionError(
            f"--encoding takes a name such as cp1252, latin-1, utf-16 or shift_jis, not {name!r}"
        ) from None


class TextStream:
    """Reads the content of an open file. Positions count the bytes of that content."""

    def __init__(self, raw: BinaryIO, uri: str, encoding: str) -> None:
        self._raw, self._uri, self._encoding = raw, uri, encoding
        self._content = Decompressor(raw, uri)
        self._decoder = None if encoding == UTF8 else codecs.getincrementaldecoder(encoding)()
        self._decoded_lines = 0
        self.seekable = not (self._content.compressed or self._decoder)
        """Whether positions in the content are those in the file."""
        chunks = [self._read_chunk()]
        while chunks[-1] and b"\n" not in chunks[-1] and len(chunks) < _MAX_FIRST_CHUNKS:
            if re.search(rb"\r.", chunks[-1]):
                break
            chunks.append(self._read_chunk())
        head = b"".join(chunks)
        self._pending, self._returns = memoryview(head), _lines_end_in_returns(head)

    def seek(self, position: int) -> int:
        self._pending = memoryview(b"")
        return self._raw.seek(position)

    def readinto(self, buffer: memoryview) -> int:
        if self._decoder and not self._pending:
            self._pending = memoryview(self._read_chunk())
        if count := min(len(buffer), len(self._pending)):
            buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        elif not self._decoder:
            count = self._content.readinto(buffer)
        if self._returns:
            text = np.frombuffer(buffer, np.uint8, count)
            text[text == RETURN] = NEWLINE
        return count

    def _read_chunk(self) -> bytes:
        """Returns the next bytes in UTF-8, or none at the end of the file."""
        buffer, size = memoryview(bytearray(_CHUNK_BYTES)), 0
        while size < _CHUNK_BYTES and (count := self._content.readinto(buffer[size:])):
            size += count
        chunk = buffer[:size].tobytes()
        if not self._decoder:
            return chunk
        try:
            chunk = self._decoder.decode(chunk, final=size < _CHUNK_BYTES).encode()
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self._decoded_lines + _count_lines(before.decode(self._encoding, "replace").encode()) + 1
            cause = f"this is not {self._encoding} text ({getattr(error, 'reason', error)}): check --encoding"
            raise DataError(f"{self._uri}, line {line}: {cause}") from None
        self._decoded_lines += _count_lines(chunk)
        return chunk


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") or text.count(b"\r")


def _lines_end_in_returns(head: bytes) -> bool:
    """Returns whether the start of a file has carriage returns outside quotes, and line feeds only inside them."""
    head = head.rstrip()
    if b"\r" not in head or not _UP_TO_LINE_FEED.fullmatch(head):
        return False
    return b"\r" in re.sub(rb'"[^"]*"?', b"", head)
