"""Each format's rows, hashed twice by its own reader, with a way to spell any of their features."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

import numpy as np

from terafit.learner.data.block import Block, Rows, Slots
from terafit.learner.data.features import MOST_BITS, Features
from terafit.learner.data.lines import Lines, locate_line, read_lines
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.columns import Column, feature_columns
from terafit.learner.data.tables.encoder import Encoder
from terafit.learner.data.tables.reader import TableReader
from terafit.learner.data.tables.table import Table
from terafit.learner.data.tables.values import PARTS
from terafit.learner.data.tables.vw_lines import RowSpeller
from terafit.learner.data.text.reader import LibsvmReader, VwReader
from terafit.learner.runtime.arrays import Indices

Word = tuple[str, str]
"""A namespace and a name. Either may be empty."""

_NAMESPACE = re.compile(rb"[^ \t:]*")
_TOKEN = re.compile(rb"[^ \t\r\n|]*")
_NAMELESS = re.compile(rb"[ \t]:[-+]?\.?\d")
_NUMBER = re.compile(rb"[-+]?(\.?\d|(?i:inf|infinity|nan)$)")


@dataclass(frozen=True)
class Spelt:
    block: Block
    marks: Slots
    """A second, independent hash of each feature, which tells apart the names that share a slot."""
    spell: Callable[[Indices], list[Word]]
    """Slow, so for few features."""


def spelt_pieces(source: Source, split: Split) -> Iterator[Callable[[], Spelt]]:
    """Like `Reader.lazy_blocks`."""
    reader = source.reader()
    if isinstance(reader, TableReader):
        speller = TableSpeller(source)
        with closing(reader.whole_tables(split)) as parsers:
            yield from (partial(speller.read, parse) for parse in parsers)
        return
    assert isinstance(reader, VwReader | LibsvmReader)
    marker = VwReader(replace(source, features=_marking(source.features)), tags=False)
    locate = partial(locate_line, split.file)

    def read(lines: Lines) -> Spelt:
        block = reader.parse(lines, locate)
        slots = block.rows.slots
        if isinstance(reader, LibsvmReader):
            return Spelt(block, _scrambled(slots), lambda at: [("", str(i)) for i in slots[at].tolist()])
        return Spelt(block, marker.parse(lines, locate).rows.slots, partial(_vw_words, lines, block))

    with closing(read_lines(split)) as pieces:
        yield from (partial(read, lines) for lines in pieces)


def _marking(features: Features) -> Features:
    return replace(features, bits=MOST_BITS, hash="all", hash_seed=features.hash_seed ^ 0x5BD1E995)


def _scrambled(indices: Slots) -> Slots:
    mixed: Slots = indices * np.uint32(0x9E3779B1)
    return mixed ^ (mixed >> np.uint32(15))


def _vw_words(lines: Lines, block: Block, places: Indices) -> list[Word]:
    assert block.name_begins is not None
    text, words = lines.text[: lines.size].tobytes(), []
    for begin in block.name_begins[places].tolist():
        bar = text.rfind(b"|", 0, begin)
        namespace, token = _NAMESPACE.match(text, bar + 1), _TOKEN.match(text, begin)
        assert namespace and token
        name, _, value = token[0].partition(b":")
        if not name:
            name = b"[%d]" % len(_NAMELESS.findall(text, bar, begin))
        elif value and not _NUMBER.match(value):
            name = token[0]  # `city:Lyon` is one feature.
        words.append((namespace[0].decode(errors="backslashreplace"), name.decode(errors="backslashreplace")))
    return words


class TableSpeller:
    def __init__(self, source: Source) -> None:
        source = replace(source, features=replace(source.features, dense=False))
        self._source, self._marking = source, _marking(source.features)
        self._encoder = Encoder(source)
        self._marker = Encoder(replace(source, features=self._marking.with_groups()))
        self._names = {group: name for name, group in source.features.named.items()}
        self._columns = {column.name: column for column in feature_columns(source.layout)}
        self._speller = RowSpeller(source)

    def read(self, parse: Callable[[], Table]) -> Spelt:
        table = parse()
        marked = self._marker.encode(table)
        return Spelt(self._encoder.encode(table), marked.rows.slots, partial(self._words, table, marked))

    def _words(self, table: Table, marked: Block, places: Indices) -> list[Word]:
        rows = np.searchsorted(marked.rows.starts, places, side="right") - 1
        rows = np.searchsorted(table.positions, marked.positions[rows])
        groups, columns = marked.rows.groups[places], table.columns()
        names: dict[int, dict[int, str]] = defaultdict(dict)
        for group in np.unique(groups).tolist():
            column = self._columns[self._names[group]]
            wanted = arrays.from_numpy(np.unique(rows[groups == group]))
            for cell in arrays.python_values(arrays.decoded(columns[column.input]).take(wanted)):
                for name, _ in self._speller.terms(column, cell):
                    names[group][column.hash_of(name or "", self._marking)] = unquote(name or "")
        return [
            (self._names[group], names[group].get(mark, "\N{REPLACEMENT CHARACTER}"))  # It was not UTF-8.
            for group, mark in zip(groups.tolist(), marked.rows.slots[places].tolist(), strict=True)
        ]


def spelt_numbers(source: Source) -> Spelt:
    """A row with the features of a table whose names need no data: those of its numbers and its dates."""
    features, named = source.features, list[tuple[Column, str]]()
    for column in feature_columns(source.layout) if "columns" in source.layout else ():
        if column.is_number:
            named += [(column, name) for name in ("", column.indicator)[: 1 + features.missing_indicators]]
        elif column.means and features.missing_indicators:
            named.append((column, column.indicator))
        named += [(column, name) for name in PARTS.get(column.part, ())]
    slots, marks = (
        np.array([column.hash_of(name, hashing) & hashing.mask for column, name in named], np.uint32)
        for hashing in (features, _marking(features))
    )
    groups = np.array([features.group_of(c.name) for c, _ in named if features.needs_groups], np.uint16)
    rows = Rows(
        np.ones(1), np.ones(1), np.zeros(1), np.array([0, len(named)]), slots, np.ones(len(named)), groups
    )
    block = Block(rows, 0, np.zeros(1, np.int64), lambda _: "the columns of numbers")
    words = [(column.name, name) for column, name in named]
    return Spelt(block, marks, lambda places: [words[place] for place in places.tolist()])
