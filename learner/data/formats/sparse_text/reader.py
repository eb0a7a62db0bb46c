"""The readers of VW text and LIBSVM. They feed the compiled parsers, and turn their error codes into messages."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import mmh3
import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, Block, Rows, Tags
from terafit.learner.data.features.hashing import hash_spans
from terafit.learner.data.features.options import DEFAULT_GROUP
from terafit.learner.data.formats.compression import is_compressed
from terafit.learner.data.formats.lines import (
    NOT_UTF8,
    Lines,
    first_lines,
    lines_not_utf8,
)
from terafit.learner.data.formats.small_files import TextPiece, joined_text, text_pieces
from terafit.learner.data.formats.sparse_text import libsvm, vw
from terafit.learner.data.formats.sparse_text.label_weights import LAYOUT_KEY, has_label_weights
from terafit.learner.data.formats.sparse_text.scanning import Parsed, Status, mark_delimiters
from terafit.learner.data.formats.text_stream import UTF8, encoding_layout
from terafit.learner.data.source import Files, Note, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Bytes, Indices, Offsets

_Fill = Callable[[Lines, Offsets, Parsed], tuple[int, int]]
"""Parses lines, given the offsets of their delimiters, and returns the counts of rows and of bad lines."""

_PAIR_FIRST = re.compile(rb"\n(?:\xef\xbb\xbf)?[ \t]*[-+.\deE]+:")
_CAUSES = {
    Status.BINARY: "a NUL byte: the file is binary, or is UTF-16 and needs --encoding utf-16",
    Status.STRAY_RETURN: "a carriage return inside the line: a file's lines must all end in LF or CRLF, or all in CR",
    Status.NO_BAR: "no | before the features, so this is not VW text: check the line, or --format",
    Status.LABEL: "the label {} is not a number",
    Status.IMPORTANCE: "{} is neither a tag (write 'tag), an importance of 0 or more, nor an initial score",
    Status.LONG_HEADER: "{} follows the label, the importance and the initial score, and is not a 'tag",
    Status.NUMBER_ON_BAR: "the number in {} touches the bar: put a space after it, or ' before it for a tag",
    Status.SCALE: "{} is not a namespace with a finite scale, as in |name:0.5",
    Status.NO_VALUE: "{} has no value right after its colon",
    Status.VALUE: "the value in {} is not a number",
    Status.NOT_FINITE: f"{{}} is not finite, or is beyond ±{MAX_MAGNITUDE:g}",
    Status.WEIGHT: "the weight in {} is not a finite number of 0 or more",
    Status.PAIR: "{} is not index:value, so this is not LIBSVM: check the line, or --format",
    Status.INDEX: f"the index in {{}} is not a whole number from 0 to {libsvm.MAX_INDEX}",
}


class _TextReader(ABC):
    """The part of a `Reader` that the two formats share."""

    def __init__(self, source: Source, *, tags: bool) -> None:
        self._features = source.features
        self._tags = tags
        self._encoding = source.encoding
        self._requires_utf8 = source.layout.get("encoding") == UTF8

    @classmethod
    def infer_source(
        cls, wanted: Source, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> Source:
        for option in (option for option in options if option != "encoding"):
            flag = "--" + option.replace("_", "-")
            raise OptionError(f"{flag} is for tables, and {files[0].uri} is read as {wanted.format}")
        if trained and wanted.format == "libsvm" and wanted.features.named:
            raise DataError(f"{files[0].uri} is LIBSVM, and the model was trained on named features")
        # Names are hashed as bytes, so text that lacks the model's `--encoding` would silently get other features.
        checked = {"encoding": UTF8} if trained and "encoding" in trained.layout else {}
        source = replace(wanted, layout=wanted.layout | checked | encoding_layout(options))
        cls._check_sample(source, files[0], note)
        return source

    def splittable(self, file: FileInfo) -> bool:
        return self._encoding == UTF8 and not is_compressed(file)

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        for piece in self.pieces(split):
            yield partial(self.parse, piece.lines, piece.locate)

    def pieces(self, split: Split) -> Iterator[TextPiece[Any]]:
        """Yields the lines of each block."""
        return joined_text(text_pieces(split.parts(), self._encoding))

    @abstractmethod
    def parse(self, lines: Lines, locate: Callable[[int], str]) -> Block: ...

    def _block(self, lines: Lines, locate: Callable[[int], str], fill: _Fill) -> Block:
        if self._requires_utf8 and (undecodable := lines_not_utf8(lines)):
            raise DataError(f"{locate(lines.position + undecodable[0])}: {NOT_UTF8}")
        marks = np.empty(lines.size + 64, np.uint32)
        delimiters, line_count = mark_delimiters(lines.text, lines.size, marks)
        out = Parsed.allocate(line_count, delimiters, self._features.needs_groups)
        count, errors = fill(lines, marks, out)
        used = out.starts[count]
        header = out.labels[:count], out.weights[:count], out.offsets[:count], out.starts[: count + 1]
        rows = Rows(*header, out.slots[:used], out.values[:used], out.groups[:used])
        bad_rows = [
            (lines.position + at, _CAUSES[error].format(_token_at(lines, at)))
            for at, error in out.errors[:errors].tolist()
        ]
        tags = _gather(lines.text, out.tag_spans[:count]) if self._tags else None
        positions = out.line_begins[:count] + lines.position
        return Block(rows, lines.input_bytes, positions, locate, bad_rows, tags, name_begins=out.name_begins)

    @staticmethod
    @abstractmethod
    def _check_sample(source: Source, file: FileInfo, note: Note) -> None: ...


class VwReader(_TextReader):
    """Reads Vowpal Wabbit's text format."""

    def __init__(self, source: Source, *, tags: bool) -> None:
        super().__init__(source, tags=tags)
        features = source.features
        self._options = vw.Options(
            features.hash == "all",
            features.hash_seed,
            mmh3.hash(b"", features.hash_seed, signed=False),
            np.array([mmh3.hash(name, signed=False) for name in features.named], np.int64),
            np.array(list(features.named.values()), np.uint16),
            source.layout.get("fields_before_number_tag", 2),
            features.dense,
        )

    def parse(self, lines: Lines, locate: Callable[[int], str]) -> Block:
        return self._block(lines, locate, self._fill)

    def _fill(self, lines: Lines, marks: Offsets, out: Parsed) -> tuple[int, int]:
        count, errors = vw.parse(lines.text, lines.size, marks, self._options, out)
        seeds, hash_all = out.slots[: out.starts[count]], self._options.hash_all
        hash_spans(lines.text, out.name_begins, out.name_lengths, seeds, hash_all, self._features.mask)
        return count, errors

    @staticmethod
    def _check_sample(source: Source, file: FileInfo, note: Note) -> None:
        """Refuses a file of bare numbers, and warns of an option that matches no namespace, or several."""
        sample = first_lines(file, encoding=source.encoding)
        bodies = b"\n".join(re.findall(rb"\|.*", sample))
        names = re.findall(rb"[ \t]([^\s|]+)", bodies)
        if b"." in b"".join(names) and all(re.fullmatch(rb"-?\d*\.?\d+(e[-+]?\d+)?", name) for name in names):
            raise DataError(
                f"{file.uri}: its features are bare numbers such as {names[0].decode()}, which VW text "
                "takes for names: write name:value, or save the rows as CSV"
            )
        spaces = sorted({name.decode(errors="replace") for name in re.findall(rb"\|([^\s|:]+)", bodies)})
        for ref in dict.fromkeys(source.features.mentioned):
            if isinstance(ref, str):
                if ref not in spaces:
                    note(f"no namespace is called {ref!r} in the first lines of {file.uri}")
            elif not (sharing := [name for name in spaces if name.encode()[0] == ref]):
                if ref not in b" :":
                    note(f"no namespace starts with {chr(ref)!r} in the first lines of {file.uri}")
            elif len(sharing) > 1:
                note(
                    f"{chr(ref)!r} stands for each of {', '.join(sharing[:6])}; "
                    f"to tell them apart, give full names with commas, as in -q {sharing[0]},{sharing[1]}"
                )


class LibsvmReader(_TextReader):
    """Reads LIBSVM's text format, including XGBoost's `label:weight`."""

    def __init__(self, source: Source, *, tags: bool) -> None:
        super().__init__(source, tags=tags)
        self._expects_weights = LAYOUT_KEY in source.layout
        self._weighted: dict[FileInfo | None, bool | None] = {}
        """The result of `has_label_weights` for each file in which a row has started with a pair."""

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        for piece in self.pieces(split):
            yield partial(self.parse, piece.lines, piece.locate, replace(piece.file, content=None))

    def pieces(self, split: Split) -> Iterator[TextPiece[Any]]:
        """Yields the lines of each block, joining small files unless one has a row that starts with `a:b`.

        Such a pair may be `label:weight` in that file alone.
        """

        def marked(piece: TextPiece[Any]) -> TextPiece[Any]:
            apart = split.more and _PAIR_FIRST.search(b"\n" + piece.lines.tobytes())
            return piece._replace(kind=piece.file) if apart else piece

        return joined_text(map(marked, text_pieces(split.parts(), self._encoding)))

    def parse(self, lines: Lines, locate: Callable[[int], str], file: FileInfo | None = None) -> Block:
        if not self._weighted.get(file):
            block = self._block(lines, locate, partial(self._fill, weighted=False))
            if not (np.isnan(block.rows.labels).any() and self._has_weights(lines, file)):
                return block
        return self._block(lines, locate, partial(self._fill, weighted=True))

    def _has_weights(self, lines: Lines, file: FileInfo | None) -> bool | None:
        """Returns whether the file has `label:weight`, from its first lines or, if they do not show it, from these."""
        expected = (lambda keys: True) if file and self._expects_weights else None
        if file and file not in self._weighted:
            self._weighted[file] = has_label_weights(first_lines(file, encoding=self._encoding), expected)
        if (weighted := self._weighted.get(file)) is not None:
            return weighted
        text = lines.text[: lines.size].tobytes()
        if not (pairs_first := re.findall(rb"(?m)^[-+.\deE]+:.*", text)):
            return False
        labelled = (first_lines(file, encoding=self._encoding) if file else text).split(b"\n", 200)[:200]
        return has_label_weights(b"\n".join(labelled + pairs_first), expected)

    def _fill(self, lines: Lines, marks: Offsets, out: Parsed, *, weighted: bool) -> tuple[int, int]:
        out.groups.fill(DEFAULT_GROUP)
        return libsvm.parse(lines.text, lines.size, marks, weighted, self._features.dense, out)

    @staticmethod
    def _check_sample(source: Source, file: FileInfo, note: Note) -> None:
        if source.features.named:
            raise OptionError("LIBSVM has no namespaces to name: cross all its features with -q ::")


def _token_at(lines: Lines, at: int) -> str:
    token = re.match(rb"\S*", lines.text[at : min(at + 40, lines.size)].tobytes())
    assert token
    return repr(token[0].decode(errors="replace"))


def _gather(text: Bytes, spans: Indices) -> Tags:
    lengths = spans[:, 1] - spans[:, 0]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    return Tags(text[np.repeat(spans[:, 0] - starts[:-1], lengths) + np.arange(starts[-1])], starts)
