"""A split's text, in pieces of whole lines. A line belongs to the split that holds its first byte."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from terafit.learner.data.compression import Inflated
from terafit.learner.data.hashing import PADDING
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Bytes

PIECE_BYTES = 1 << 20
LONGEST_LINE = 1 << 26
NEWLINE = ord("\n")


@dataclass(frozen=True)
class Lines:
    text: Bytes
    """`size` bytes that end in a line feed, then at least `PADDING` arbitrary ones."""
    size: int
    position: int
    """Of the first byte, in the file's inflated content."""
    input_bytes: int


def read_lines(split: Split, piece_bytes: int = PIECE_BYTES) -> Generator[Lines, None, None]:
    with split.open() as raw:
        content = Inflated(raw, split.file.uri)
        # Starting a byte early shows whether the split starts on a line of its own.
        position = raw.seek(split.start - 1) if split.start else 0
        end = None if content.compressed else split.end
        foreign_line, reported = split.start > 0, split.start
        for text, size in _whole_lines(content, position, end, piece_bytes, split.file):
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
    content: Inflated, position: int, end: int | None, piece_bytes: int, file: FileInfo
) -> Iterator[tuple[Bytes, int]]:
    rest = np.empty(0, np.uint8)
    while True:
        wanted = piece_bytes if end is None else min(piece_bytes, max(end - position, 0) + 4096)
        room = min(len(rest) + max(wanted, len(rest)), LONGEST_LINE + 1)
        text = np.empty(room + 1 + PADDING, np.uint8)
        size = len(rest)
        text[:size] = rest
        while size < room and (count := content.readinto(text.data[size:room])):
            size += count
        if size < room:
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
        elif size > LONGEST_LINE:
            raise DataError(
                f"{locate_line(file, position)}: longer than the limit of {LONGEST_LINE >> 20} MiB "
                "(lines must end in LF or CRLF)"
            )


def _line_end(text: Bytes, start: int, size: int) -> int:
    return start + int(np.argmax(text[start:size] == NEWLINE)) + 1


def _last_line_end(text: Bytes, size: int) -> int:
    for start in (max(size - 8192, 0), 0):
        if (found := text[start:size].tobytes().rfind(b"\n")) >= 0:
            return start + found + 1
    return 0


def locate_line(file: FileInfo, position: int) -> str:
    """Names the line that holds a position. Splits do not know their first line, so this reads up to it."""
    line, buffer = 1, np.empty(PIECE_BYTES, np.uint8)
    with Split(0, file, 0, file.size).open() as raw:
        content = Inflated(raw, file.uri)
        while position and (count := content.readinto(buffer.data[:position])):
            line += int(np.count_nonzero(buffer[:count] == NEWLINE))
            position -= count
    return f"{file.uri}, line {line}"


def first_lines(file: FileInfo, piece_bytes: int = 1 << 16) -> bytes:
    """About that many bytes of whole lines from the start of a file."""
    pieces = read_lines(Split(0, file, 0, file.size), piece_bytes)
    lines = next(pieces, None)
    pieces.close()
    return lines.text[: lines.size].tobytes() if lines else b""
