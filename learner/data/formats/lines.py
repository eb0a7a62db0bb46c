"""Reads a split as buffers of whole lines. As in Hadoop, a line belongs to the split that holds its first byte."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from terafit.learner.data.features.hashing import PADDING
from terafit.learner.data.formats.text_stream import UTF8, TextStream
from terafit.learner.data.parsing.characters import NEWLINE
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Bytes

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 26
NOT_UTF8 = "this is not UTF-8 text: give its encoding, as in --encoding cp1252"
_HEAD_BYTES = 1 << 18


@dataclass(frozen=True)
class Lines:
    """A buffer of whole lines, from which one block is parsed."""

    text: Bytes
    """The buffer: `size` bytes that end in a line feed, and then at least `PADDING` arbitrary bytes."""
    size: int
    position: int
    """The offset of the first byte in the file's decompressed content."""
    input_bytes: int
    final: bool = False
    """Whether the file is known to end with these lines."""

    @classmethod
    def of(cls, text: bytes) -> "Lines":
        """Copies lines that are already in memory to a padded buffer."""
        return cls(np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8), len(text), 0, 0)

    def after(self, skipped: int) -> "Lines":
        """Returns the buffer without its first `skipped` bytes."""
        return Lines(
            self.text[skipped:], self.size - skipped, self.position + skipped, self.input_bytes, self.final
        )

    def tobytes(self) -> bytes:
        return self.text[: self.size].tobytes()


def read_lines(
    split: Split, block_bytes: int = BLOCK_BYTES, encoding: str = UTF8
) -> Generator[Lines, None, None]:
    """Yields the lines that start within the split, in buffers of about `block_bytes`."""
    with split.open() as raw:
        content = TextStream(raw, split.file.uri, encoding)
        # Starting a byte early shows whether the split starts on a line of its own.
        position = content.seek(split.start - 1) if split.start else 0
        end = split.end if content.seekable else None
        foreign_line, reported = split.start > 0, split.start
        locate = partial(locate_line, split.file, encoding=encoding)
        for text, size, final in _whole_lines(content, position, end, block_bytes, locate):
            skipped = _line_end(text, 0, size) if foreign_line else 0
            foreign_line = False
            last = end is not None and position + size >= end
            if end is not None and last:
                whole, size = size, _line_end(text, end - 1 - position, size)
                final = (final and size == whole) or position + size >= split.file.size
            done = split.end if last else min(raw.tell(), split.end)
            if size > skipped:
                yield Lines(text[skipped:], size - skipped, position + skipped, done - reported, final)
                reported = done
            if last:
                return
            position += size


def _whole_lines(
    content: TextStream, position: int, end: int | None, block_bytes: int, locate: Callable[[int], str]
) -> Iterator[tuple[Bytes, int, bool]]:
    """Yields each padded buffer, its size and whether it is the last. A line that it cuts off is carried over."""
    rest = np.empty(0, np.uint8)
    while True:
        wanted = block_bytes if end is None else min(block_bytes, max(end - position, 0) + 4096)
        capacity = min(len(rest) + max(wanted, len(rest)), MAX_LINE_BYTES + 1)
        text = np.empty(capacity + 1 + PADDING, np.uint8)
        size = len(rest)
        text[:size] = rest
        while size < capacity and (count := content.readinto(text.data[size:capacity])):
            size += count
        if size < capacity:
            if size and text[size - 1] != NEWLINE:
                text[size] = NEWLINE
                size += 1
            if size:
                yield text, size, True
            return
        whole = _last_line_end(text, size)
        rest = text[whole:size].copy()
        if whole:
            yield text, whole, False
            position += whole
        elif size > MAX_LINE_BYTES:
            raise DataError(f"{locate(position)}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB")


def _line_end(text: Bytes, start: int, size: int) -> int:
    return start + int(np.argmax(text[start:size] == NEWLINE)) + 1


def _last_line_end(text: Bytes, size: int) -> int:
    for start in (max(size - 8192, 0), 0):
        if (found := text[start:size].tobytes().rfind(b"\n")) >= 0:
            return start + found + 1
    return 0


def locate_line(file: FileInfo, position: int, encoding: str = UTF8) -> str:
    """Returns the file and line number of a byte position. It must count lines from the start of the file."""
    line, buffer = 1, np.empty(BLOCK_BYTES, np.uint8)
    with Split(0, file, 0, file.size).open() as raw:
        content = TextStream(raw, file.uri, encoding)
        while position and (count := content.readinto(buffer.data[:position])):
            line += int(np.count_nonzero(buffer[:count] == NEWLINE))
            position -= count
    return f"{file.uri}, line {line}"


def first_lines(file: FileInfo, block_bytes: int = 1 << 16, encoding: str = UTF8) -> bytes:
    """Returns whole lines from the start of a file, about `block_bytes` in all."""
    with closing(read_lines(Split(0, file, 0, file.size), block_bytes, encoding)) as buffers:
        return next((lines.tobytes() for lines in buffers), b"")


def lines_not_utf8(lines: Lines) -> list[int]:
    """Returns the offset of each line that is not valid UTF-8."""
    text = lines.text[: lines.size]
    if text.max(initial=0) < 0x80 or _is_utf8(text.data):
        return []
    return [line.start() for line in re.finditer(rb".+", text.data) if not _is_utf8(line[0])]


def _is_utf8(text: bytes | memoryview) -> bool:
    try:
        str(text, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def read_head(file: FileInfo, encoding: str = UTF8, skipped_lines: int = 0) -> Lines:
    """Returns a table's first lines, after any byte-order mark and `skipped_lines`. It refuses a binary file."""
    head = Lines.of(b"")
    with closing(read_lines(Split(0, file, 0, file.size), _HEAD_BYTES, encoding)) as buffers:
        for lines in buffers:
            if not lines.position:
                start = lines.text[: min(lines.size, 1024)].tobytes()
                _require_text(file, start)
                lines = lines.after(len(start) - len(start.removeprefix(codecs.BOM_UTF8)))
            if not skipped_lines and not head.size:
                return lines
            if head.size:  # The skipped lines may have left few in their own buffer.
                return replace(
                    Lines.of(head.tobytes() + lines.tobytes()), position=head.position, final=lines.final
                )
            ends = np.flatnonzero(lines.text[: lines.size] == NEWLINE)[:skipped_lines]
            head, skipped_lines = lines.after(int(ends[-1]) + 1), skipped_lines - len(ends)
    return head


def _require_text(file: FileInfo, start: bytes) -> None:
    for mark, name in (codecs.BOM_UTF32_LE, "32"), (codecs.BOM_UTF16_LE, "16"), (codecs.BOM_UTF16_BE, "16"):
        if start.startswith(mark):
            raise DataError(f"{file.uri} is UTF-{name} text: add --encoding utf-{name}")
    if start.startswith(b"PK\x03\x04"):
        raise DataError(f"{file.uri} is a zip archive or a spreadsheet: unpack it, or save it as CSV")
    if b"\0" in start:
        raise DataError(
            f"{file.uri} is binary or UTF-16: check --format, or add --encoding utf-16-le or utf-16-be"
        )
