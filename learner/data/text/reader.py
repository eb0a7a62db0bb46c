"""Readers of the line formats: they feed the parsers, and put their faults into words."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import mmh3
import numpy as np

from terafit.learner.data.block import LARGEST_VALUE, Block, Rows, Slots, Tags
from terafit.learner.data.compression import is_compressed
from terafit.learner.data.features import DEFAULT_GROUP, Features
from terafit.learner.data.hashing import hash_spans
from terafit.learner.data.lines import Lines, first_lines, locate_line, read_lines
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.text import libsvm, vw
from terafit.learner.data.text.label_weights import LAYOUT_KEY, has_label_weights
from terafit.learner.data.text.scanning import Fault, Parsed, mark_delimiters
from terafit.learner.errors import DataError, OptionError
from terafit.learner.runtime.arrays import Bytes, Indices

_Fill = Callable[[Lines, Slots, Parsed], tuple[int, int]]
"""Parses lines with these delimiters, and counts the rows and the bad lines."""

_CAUSES = {
    Fault.BINARY: "a NUL byte: the file is binary or UTF-16, and must be UTF-8 text",
    Fault.STRAY_RETURN: "a carriage return inside the line: lines must end in LF or CRLF",
    Fault.NO_BAR: "no | before the features, so this is not VW text: check the line, or --format",
    Fault.LABEL: "the label {} is not a number",
    Fault.IMPORTANCE: "{} is neither a tag (write 'tag), an importance of 0 or more, nor an initial score",
    Fault.LONG_HEADER: "{} follows the label, the importance and the initial score, and is not a 'tag",
    Fault.NUMBER_ON_BAR: "the number in {} touches the bar: put a space after it, or ' before it for a tag",
    Fault.SCALE: "{} is not a namespace with a finite scale, as in |name:0.5",
    Fault.NO_VALUE: "{} has no value right after its colon",
    Fault.VALUE: "the value in {} is not a number",
    Fault.NOT_FINITE: f"{{}} is not finite, or is beyond ±{LARGEST_VALUE:g}",
    Fault.WEIGHT: "the weight in {} is not a finite number of 0 or more",
    Fault.PAIR: "{} is not index:value, so this is not LIBSVM: check the line, or --format",
    Fault.INDEX: f"the index in {{}} is not a whole number from 0 to {libsvm.LARGEST_INDEX}",
}


class _TextReader(ABC):
    def __init__(self, source: Source, *, tags: bool) -> None:
        self._features = source.features
        self._tags = tags

    @classmethod
    def settle(
        cls,
        wanted: Source,
        files: Sequence[FileInfo],
        options: dict[str, Any],
        trained: Source | None,
        note: Callable[[str], None],
    ) -> Source:
        if options:
            flag = "--" + next(iter(options)).replace("_", "-")
            raise OptionError(f"{flag} is for tables, and {files[0].uri} is read as {wanted.format}")
        if trained and wanted.format == "libsvm" and wanted.features.named:
            raise DataError(f"{files[0].uri} is LIBSVM, and the model was trained on named features")
        cls._check_sample(wanted.features, files[0], note)
        return wanted

    def splittable(self, file: FileInfo) -> bool:
        return not is_compressed(file)

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        for lines in read_lines(split):
            yield partial(self.parse, lines, partial(locate_line, split.file))

    @abstractmethod
    def parse(self, lines: Lines, locate: Callable[[int], str]) -> Block: ...

    def _block(self, lines: Lines, locate: Callable[[int], str], fill: _Fill) -> Block:
        marks = np.empty(lines.size + 64, np.uint32)
        delimiters, line_count = mark_delimiters(lines.text, lines.size, marks)
        out = _make_room(line_count, delimiters, self._features.needs_groups)
        count, faults = fill(lines, marks, out)
        used = out.starts[count]
        header = out.labels[:count], out.weights[:count], out.offsets[:count], out.starts[: count + 1]
        rows = Rows(*header, out.slots[:used], out.values[:used], out.groups[:used])
        bad_rows = [
            (lines.position + at, _CAUSES[fault].format(_token_at(lines, at)))
            for at, fault in out.faults[:faults].tolist()
        ]
        tags = _gather(lines.text, out.tag_spans[:count]) if self._tags else None
        positions = out.line_begins[:count] + lines.position
        return Block(rows, lines.input_bytes, positions, locate, bad_rows, tags, name_begins=out.name_begins)

    @staticmethod
    @abstractmethod
    def _check_sample(features: Features, file: FileInfo, note: Callable[[str], None]) -> None: ...


class VwReader(_TextReader):
    def __init__(self, source: Source, *, tags: bool) -> None:
        super().__init__(source, tags=tags)
        features = source.features
        self._namespaces = vw.Namespaces(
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

    def _fill(self, lines: Lines, marks: Slots, out: Parsed) -> tuple[int, int]:
        count, faults = vw.parse(lines.text, lines.size, marks, self._namespaces, out)
        seeds, hash_all = out.slots[: out.starts[count]], self._namespaces.hash_all
        hash_spans(lines.text, out.name_begins, out.name_lengths, seeds, hash_all, self._features.mask)
        return count, faults

    @staticmethod
    def _check_sample(features: Features, file: FileInfo, note: Callable[[str], None]) -> None:
        sample = first_lines(file)
        bodies = b"\n".join(re.findall(rb"\|.*", sample))
        names = re.findall(rb"[ \t]([^\s|]+)", bodies)
        if b"." in b"".join(names) and all(re.fullmatch(rb"-?\d*\.?\d+(e[-+]?\d+)?", name) for name in names):
            raise DataError(
                f"{file.uri}: its features are bare numbers such as {names[0].decode()}, which VW text "
                "takes for names: write name:value, or save the rows as CSV"
            )
        spaces = sorted({name.decode(errors="replace") for name in re.findall(rb"\|([^\s|:]+)", bodies)})
        for member in dict.fromkeys(features.mentioned):
            if isinstance(member, str):
                if member not in spaces:
                    note(f"no namespace is called {member!r} in the first lines of {file.uri}")
            elif not (sharing := [name for name in spaces if name.encode()[0] == member]):
                if member not in b" :":
                    note(f"no namespace starts with {chr(member)!r} in the first lines of {file.uri}")
            elif len(sharing) > 1:
                note(
                    f"{chr(member)!r} stands for each of {', '.join(sharing[:6])}; "
                    f"to tell them apart, give full names with commas, as in -q {sharing[0]},{sharing[1]}"
                )


class LibsvmReader(_TextReader):
    def __init__(self, source: Source, *, tags: bool) -> None:
        super().__init__(source, tags=tags)
        self._expects_weights = LAYOUT_KEY in source.layout
        self._weighted: dict[FileInfo | None, bool | None] = {}
        """What the first lines of each file say of `label:weight`, once a row has raised the question."""

    def lazy_blocks(self, split: Split) -> Generator[Callable[[], Block], None, None]:
        for lines in read_lines(split):
            yield partial(self.parse, lines, partial(locate_line, split.file), split.file)

    def parse(self, lines: Lines, locate: Callable[[int], str], file: FileInfo | None = None) -> Block:
        if not self._weighted.get(file):
            block = self._block(lines, locate, partial(self._fill, weighted=False))
            if not (np.isnan(block.rows.labels).any() and self._has_weights(lines, file)):
                return block
        return self._block(lines, locate, partial(self._fill, weighted=True))

    def _has_weights(self, lines: Lines, file: FileInfo | None) -> bool | None:
        expected = (lambda keys: True) if file and self._expects_weights else None
        if file and file not in self._weighted:
            self._weighted[file] = has_label_weights(first_lines(file), expected)
        if (weighted := self._weighted.get(file)) is not None:
            return weighted
        text = lines.text[: lines.size].tobytes()
        if not (pairs_first := re.findall(rb"(?m)^[-+.\deE]+:.*", text)):
            return False
        labelled = (first_lines(file) if file else text).split(b"\n", 200)[:200]
        return has_label_weights(b"\n".join(labelled + pairs_first), expected)

    def _fill(self, lines: Lines, marks: Slots, out: Parsed, *, weighted: bool) -> tuple[int, int]:
        out.groups.fill(DEFAULT_GROUP)
        return libsvm.parse(lines.text, lines.size, marks, weighted, self._features.dense, out)

    @staticmethod
    def _check_sample(features: Features, file: FileInfo, note: Callable[[str], None]) -> None:
        if features.named:
            raise OptionError("LIBSVM has no namespaces to name: cross all its features with -q ::")


def _make_room(lines: int, features: int, groups: bool) -> Parsed:
    starts = np.empty(lines + 1, np.int64)
    starts[0] = 0
    return Parsed(
        labels=np.empty(lines),
        weights=np.empty(lines),
        offsets=np.empty(lines),
        starts=starts,
        line_begins=np.empty(lines, np.int64),
        tag_spans=np.empty((lines, 2), np.int64),
        faults=np.empty((lines, 2), np.int64),
        name_begins=np.empty(features, np.uint32),
        name_lengths=np.empty(features, np.uint32),
        slots=np.empty(features, np.uint32),
        values=np.empty(features),
        groups=np.empty(features if groups else 0, np.uint16),
    )


def _token_at(lines: Lines, at: int) -> str:
    token = re.match(rb"\S*", lines.text[at : min(at + 40, lines.size)].tobytes())
    assert token
    return repr(token[0].decode(errors="replace"))


def _gather(text: Bytes, spans: Indices) -> Tags:
    lengths = spans[:, 1] - spans[:, 0]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    return Tags(text[np.repeat(spans[:, 0] - starts[:-1], lengths) + np.arange(starts[-1])], starts)
