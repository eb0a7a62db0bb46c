"""The input of `terafit vw`, and how its labels are checked and encoded."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from terafit.commands.piped_input import STANDARD_INPUT, open_stream, spool
from terafit.learner.data.bad_rows import reject
from terafit.learner.data.block import Block
from terafit.learner.data.features.hashing import PADDING
from terafit.learner.data.formats.detection import binary_format, infer_source
from terafit.learner.data.formats.lines import BLOCK_BYTES, MAX_LINE_BYTES, Lines
from terafit.learner.data.formats.sparse_text.reader import VwReader
from terafit.learner.data.labels import number_text
from terafit.learner.data.listing import list_input
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split, cut
from terafit.learner.data.storage import absolute, explained, storage_of
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats
from terafit.outputs.destinations import is_stream
from terafit.outputs.file_kinds import Kind
from terafit.outputs.guard import Destination, check_outputs
from terafit.vw.command_line import CommandLine

BlockParsers = Generator[Callable[[], Block], None, None]

_GZIP = b"\x1f"


@dataclass
class Examples:
    """The input's rows, either in files, which can be read again, or in a stream, which cannot."""

    name: str
    source: Source
    reader: VwReader
    splits: list[Split]
    stream: Any = None

    @classmethod
    def open(cls, args: CommandLine, scratch: Path, note: Callable[[str], None]) -> "Examples":
        """Opens the input. A stream that must be read twice, or that is compressed, is first copied to a file."""
        flags, schedule = args.files, args.schedule
        # As in VW, a number that touches the bar is a tag, unless it would be a training row's only label.
        source = Source("vw", args.features, {"fields_before_number_tag": 0 if schedule.testonly else 1})
        reader = VwReader(source, tags=bool(flags.predictions or flags.raw_predictions))
        path, name = flags.data, flags.data or STANDARD_INPUT
        if stream := open_stream(path or "-"):
            cache = None if not flags.cache_file or is_stream(flags.cache_file) else flags.cache_file
            reread = schedule.passes > 1 or schedule.bfgs or flags.invert_hash or cache
            if not (reread or flags.compressed or stream.peek(1).startswith(_GZIP)):
                return cls(name, source, reader, [], stream)
            path = absolute(cache or str(scratch / "standard-input"))
            if not stream.isatty() and stream.peek(1):
                output = Destination("--cache_file", cache, [Kind.VW_BINARY], partial(_is_cache, path))
                check_outputs([output], ["/dev/stdin"], overwrite=flags.overwrite)
                spool(stream, path)
            elif flags.kill_cache or not storage_of(path).stat(path):
                return cls(name, source, reader, [])
        assert path
        files = [file for file in list_input([path], note) if file.size]
        if files and (binary := binary_format(files[0])):
            raise DataError(
                f"{path} is {binary}, and terafit vw reads only VW text: use terafit train or predict"
            )
        if files:
            infer_source(files, "vw", args.features, {}, note)
        return cls(name, source, reader, cut(files, 1, lambda _: False))

    def lazy_blocks(self) -> BlockParsers:
        if self.stream:
            yield from self._stream_blocks()
        for split in self.splits:
            with closing(self.reader.lazy_blocks(split)) as blocks:
                yield from blocks

    def _stream_blocks(self) -> BlockParsers:
        """Yields lines as soon as they arrive, so that a caller can wait for their predictions before it sends more."""
        lines_before = 0
        while text := self._read():
            if not text.endswith(b"\n"):
                text += b"\n"
            lines = Lines(np.frombuffer(bytearray(text) + bytes(PADDING), np.uint8), len(text), 0, len(text))
            yield partial(self.reader.parse, lines, partial(self._locate, text, lines_before))
            lines_before += text.count(b"\n")

    def _read(self) -> bytes:
        """Returns the bytes that have arrived, completed to the end of a line."""
        with explained("read", self.name):
            text: bytes = self.stream.read1(BLOCK_BYTES)
            rest: bytes = self.stream.readline(MAX_LINE_BYTES) if text and not text.endswith(b"\n") else b""
        if len(rest) == MAX_LINE_BYTES:
            raise DataError(f"{self.name}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        return text + rest

    def _locate(self, text: bytes, lines_before: int, position: int) -> str:
        number = lines_before + text.count(b"\n", 0, position) + 1
        return f"{self.name}, line {number}"


def _is_cache(uri: str, head: bytes) -> bool:
    """Returns whether a file looks like a cache, which is plain VW text and so differs from data only by name."""
    name = PurePosixPath(uri)
    named_as_cache = "cache" in name.name.lower() or not name.suffix
    return named_as_cache and (head.startswith(_GZIP) or b"|" in head)


def check_labels(args: CommandLine, block: Block) -> None:
    """Marks the block's rows whose labels the loss cannot take as bad rows."""
    labels = block.rows.labels
    if args.outputs > 1:
        first = args.first_class
        allowed = np.isin(labels, np.arange(first, first + args.outputs))
        why = f"is no class from {first} to {first + args.outputs - 1} (--indexing 0 counts from 0)"
    elif args.loss.binary:
        allowed, why = np.isin(labels, (-1, 0, 1)), f"is not -1, 0 or 1, as {args.loss_name} loss needs"
    else:
        allowed, why = ~args.loss.invalid_labels(labels), "is not a count, as Poisson loss needs"
    reject(block, ~allowed & ~np.isnan(labels), lambda label: f"the label {number_text(label)} {why}")


def encode_labels(args: CommandLine, labels: Floats) -> Floats:
    """Returns the labels as the learner takes them: classes from 0 under `--oaa`, and ±1 under a binary loss."""
    if args.outputs > 1:
        return np.array(labels - args.first_class)
    return np.where(labels == 0, -1.0, labels) if args.loss.binary else labels
