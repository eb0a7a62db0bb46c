"""Reads a split as buffers of whole lines. As in Hadoop, a line belongs to the split that holds its first byte."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from terafit.learner.data.features.hashing import PADDING
from terafit.learner.data.formats.compression import Decompressor
from terafit.learner.data.parsing.characters import NEWLINE
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Bytes

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 26
NOT_UTF8 = "this is not UTF-8 text: save the file as UTF-8"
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

    @classmethod
    def of(cls, text: bytes) -> "Lines":
        """Copies lines that are already in memory to a padded buffer."""
        return cls(np.frombuffer(bytearray(text + bytes(PADDING)), np.uint8), len(text), 0, 0)


def read_lines(split: Split, block_bytes: int = BLOCK_BYTES) -> Generator[Lines, None, None]:
    """Yields the lines that start within the split, in buffers of about `block_bytes`."""
    with split.open() as raw:
        content = Decompressor(raw, split.file.uri)
        # Starting a byte early shows whether the split starts on a line of its own.
        position = raw.seek(split.start - 1) if split.start else 0
        end = None if content.compressed else split.end
        foreign_line, reported = split.start > 0, split.start
        for text, size in _whole_lines(content, position, end, block_bytes, split.file):
            skipped = _line_end(text, 0, size) if foreign_line else 0
            foreign_line = False
            last = end is not None and position + size >= end
            if end is not None and last:
                size = _line_end(text, end - 1 - position, size)
            done = split.end if last else min(raw.tell(), split.end)
            if size > skipped:
                yield Lines(text[skipped:], size - skipped, position + skipped, done - reported)
                reported = done
            if last:
                return
            position += size


def _whole_lines(
    content: Decompressor, position: int, end: int | None, block_bytes: int, file: FileInfo
) -> Iterator[tuple[Bytes, int]]:
    """Yields padded buffers and their sizes. A line that a buffer cuts off is carried over to the next."""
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
                yield text, size
            return
        whole = _last_line_end(text, size)
        rest = text[whole:size].copy()
        if whole:
            yield text, whole
            position += whole
        elif size > MAX_LINE_BYTES:
            cause = f"longer than the limit of {MAX_LINE_BYTES >> 20} MiB (lines must end in LF or CRLF)"
            raise DataError(f"{locate_line(file, position)}: {cause}")


def _line_end(text: Bytes, start: int, size: int) -> int:
    return start + int(np.argmax(text[start:size] == NEWLINE)) + 1


def _last_line_end(text: Bytes, size: int) -> int:
    for start in (max(size - 8192, 0), 0):
        if (found := text[start:size].tobytes().rfind(b"\n")) >= 0:
            return start + found + 1
    return 0


def locate_line(file: FileInfo, position: int) -> str:
    """Returns the file and line number of a byte position. It must count lines from the start of the file."""
    line, buffer = 1, np.empty(BLOCK_BYTES, np.uint8)
    with Split(0, file, 0, file.size).open() as raw:
        content = Decompressor(raw, file.uri)
        while position and (count := content.readinto(buffer.data[:position])):
            line += int(np.count_nonzero(buffer[:count] == NEWLINE))
            position -= count
    return f"{file.uri}, line {line}"


def first_lines(file: FileInfo, block_bytes: int = 1 << 16) -> bytes:
    """Returns whole lines from the start of a file, about `block_bytes` in all."""
    with closing(read_lines(Split(0, file, 0, file.size), block_bytes)) as buffers:
        return next((lines.text[: lines.size].tobytes() for lines in buffers), b"")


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


def read_head(file: FileInfo) -> bytes:
    """Returns the first lines of a table, and refuses a file that is binary, UTF-16 or has old Mac line ends."""
    head = first_lines(file, _HEAD_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{file.uri} is UTF-16 or UTF-32 text: save it as UTF-8")
    if head.startswith(b"PK\x03\x04"):
        raise DataError(f"{file.uri} is a zip archive or a spreadsheet: unpack it, or save it as CSV")
    if b"\0" in head[:1024]:
        raise DataError(f"{file.uri} is binary or UTF-16, and must be UTF-8 text: check it, or --format")
    if b"\r" in head.rstrip() and b"\n" not in head.rstrip():
        raise DataError(f"{file.uri}: its lines end in a carriage return alone: save it with LF or CRLF")
    return head
