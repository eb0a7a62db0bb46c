"""Where `terafit vw` gets its rows, and what it makes of their labels."""

import os
import shutil
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block
from terafit.learner.data.formats import infer_source
from terafit.learner.data.hashing import PADDING
from terafit.learner.data.labels import number_text
from terafit.learner.data.lines import LONGEST_LINE, PIECE_BYTES, Lines
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split, cut
from terafit.learner.data.storage import absolute, explained, find_files, is_local, storage_of
from terafit.learner.data.text.reader import VwReader
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats
from terafit.outputs.destinations import created, is_stream
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.vw.command_line import CommandLine

Pieces = Generator[Callable[[], Block], None, None]

_GZIP = b"\x1f"


@dataclass
class Examples:
    """Files, which can be read again, or a stream, which cannot."""

    name: str
    source: Source
    reader: VwReader
    splits: list[Split]
    stream: Any = None

    @classmethod
    def open(cls, line: CommandLine, scratch: Path, note: Callable[[str], None]) -> "Examples":
        wanted, schedule = line.files, line.schedule
        source = Source("vw", line.features, {"fields_before_number_tag": 0 if schedule.testonly else 1})
        reader = VwReader(source, tags=bool(wanted.predictions or wanted.raw_predictions))
        place, name = wanted.data, wanted.data or "standard input"
        if stream := _stream(place):
            cache = None if not wanted.cache_file or is_stream(wanted.cache_file) else wanted.cache_file
            again = schedule.passes > 1 or schedule.bfgs or wanted.invert_hash or cache
            if not (again or wanted.compressed or stream.peek(1).startswith(_GZIP)):
                return cls(name, source, reader, [], stream)
            place = absolute(cache or str(scratch / "standard-input"))
            if not stream.isatty() and stream.peek(1):
                initial_model = Destination(
                    "--cache_file", cache, [Kind.VW_BINARY], partial(_is_cache, place)
                )
                check_outputs([initial_model], ["/dev/stdin"], overwrite=wanted.overwrite)
                with created(place) as copy:
                    shutil.copyfileobj(stream, copy, PIECE_BYTES)
            elif wanted.kill_cache or not storage_of(place).stat(place):
                return cls(name, source, reader, [])
        assert place
        files = [file for file in find_files([place]) if file.size]
        if files:
            infer_source(files, "vw", line.features, {}, note)
        return cls(name, source, reader, cut(files, 1, lambda _: False))

    def lazy_blocks(self) -> Pieces:
        if self.stream:
            yield from self._streamed()
        for split in self.splits:
            with closing(self.reader.lazy_blocks(split)) as pieces:
                yield from pieces

    def _streamed(self) -> Pieces:
        """Whatever lines have come are passed on at once, so that a caller can wait for their predictions."""
        lines_before = 0
        while text := self._read():
            if not text.endswith(b"\n"):
                text += b"\n"
            lines = Lines(np.frombuffer(bytearray(text) + bytes(PADDING), np.uint8), len(text), 0, len(text))
            yield partial(self.reader.parse, lines, partial(self._locate, text, lines_before))
            lines_before += text.count(b"\n")

    def _read(self) -> bytes:
        with explained("read", self.name):
            text: bytes = self.stream.read1(PIECE_BYTES)
            rest: bytes = self.stream.readline(LONGEST_LINE) if text and not text.endswith(b"\n") else b""
        if len(rest) == LONGEST_LINE:
            raise DataError(f"{self.name}: a line is longer than the limit of {LONGEST_LINE >> 20} MiB")
        return text + rest

    def _locate(self, text: bytes, lines_before: int, position: int) -> str:
        line = lines_before + text.count(b"\n", 0, position) + 1
        return f"{self.name}, line {line}"


def _is_cache(uri: str, head: bytes) -> bool:
    """A cache is a plain copy of VW text, so only its name sets it apart from the user's data."""
    name = PurePosixPath(uri)
    named_so = "cache" in name.name.lower() or not name.suffix
    return named_so and (head.startswith(_GZIP) or b"|" in head)


def _stream(place: str | None) -> Any:
    """Standard input or a pipe, if that is what is named."""
    if place in (None, "-", "/dev/stdin"):
        return os.fdopen(sys.stdin.fileno(), "rb", PIECE_BYTES, closefd=False)
    if place and is_local(place) and (Path(place).is_fifo() or Path(place).is_char_device()):
        with explained("read", place):
            return Path(place).open("rb", PIECE_BYTES)
    return None


def check_labels(line: CommandLine, block: Block) -> None:
    """Rejects the rows whose labels the loss cannot take."""
    labels = block.rows.labels
    if line.outputs > 1:
        first = line.flags.get("indexing", 1)
        allowed = np.isin(labels, np.arange(first, first + line.outputs))
        why = f"is no class from {first} to {first + line.outputs - 1} (--indexing 0 counts from 0)"
    elif _is_binary(line):
        allowed, why = np.isin(labels, (-1, 0, 1)), f"is not -1, 0 or 1, as {line.loss_name} loss needs"
    else:
        allowed, why = (labels >= 0) | (line.loss_name != "poisson"), "is not a count, as Poisson loss needs"
    reject(block, ~allowed & ~np.isnan(labels), lambda label: f"the label {number_text(label)} {why}")


def encoded(line: CommandLine, labels: Floats) -> Floats:
    if line.outputs > 1:
        return np.array(labels - line.flags.get("indexing", 1))
    return np.where(labels == 0, -1.0, labels) if _is_binary(line) else labels


def _is_binary(line: CommandLine) -> bool:
    return line.loss_name in ("logistic", "hinge", "squared-hinge")
