"""Reads blocks together with a way to recover the names of their features.

Each feature is hashed a second time, to a *fingerprint*, which tells apart the names that share a slot.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import unquote

import numpy as np

from terafit.learner.data.block import Block, Rows
from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.encoding.row_encoder import RowEncoder
from terafit.learner.data.features.options import MAX_BITS, Features
from terafit.learner.data.formats.lines import Lines
from terafit.learner.data.formats.sparse_text.reader import LibsvmReader, VwReader
from terafit.learner.data.formats.table_reader import TableReader
from terafit.learner.data.schema.columns import Column
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.table import Table
from terafit.learner.data.tables.values import PARTS
from terafit.learner.runtime.arrays import Indices, Slots

Word = tuple[str, str]
"""A feature's namespace and name. Either may be empty."""

_NAMESPACE = re.compile(rb"[^ \t:]*")
_TOKEN = re.compile(rb"[^ \t\r\n|]*")
_NAMELESS = re.compile(rb"[ \t]:[-+]?\.?\d")
_NUMBER = re.compile(rb"[-+]?(\.?\d|(?i:inf|infinity|nan)$)")


@dataclass(frozen=True)
class NamedBlock:
    """A block, with the means to name any of its features."""

    block: Block
    fingerprints: Slots
    """A second, independent hash of each feature, which distinguishes the names that collide in a slot."""
    names_of: Callable[[Indices], list[Word]]
    """Returns the names of the features at these indices. It is slow, so it is called for few."""


LazyNamedBlocks = Iterable[Callable[[], NamedBlock]]


def named_blocks(source: Source, split: Split) -> Iterator[Callable[[], NamedBlock]]:
    """Yields a function for each block of a split, as `Reader.lazy_blocks` does."""
    reader = source.reader()
    if isinstance(reader, TableReader):
        namer = TableNamer(source)
        with closing(reader.whole_tables(split)) as parsers:
            yield from (partial(namer.read, parse) for parse in parsers)
        return
    assert isinstance(reader, VwReader | LibsvmReader)
    fingerprinter = VwReader(replace(source, features=_fingerprint_options(source.features)), tags=False)

    def read(lines: Lines, locate: Callable[[int], str]) -> NamedBlock:
        block = reader.parse(lines, locate)
        slots = block.rows.slots
        if isinstance(reader, LibsvmReader):
            return NamedBlock(block, _scramble(slots), lambda at: [("", str(i)) for i in slots[at].tolist()])
        fingerprints = fingerprinter.parse(lines, locate).rows.slots
        return NamedBlock(block, fingerprints, partial(_vw_words, lines, block))

    yield from (partial(read, piece.lines, piece.locate) for piece in reader.pieces(split))


def _fingerprint_options(features: Features) -> Features:
    """Returns the options under which a reader's slots are fingerprints."""
    return replace(features, bits=MAX_BITS, hash="all", hash_seed=features.hash_seed ^ 0x5BD1E995)


def _scramble(indices: Slots) -> Slots:
    mixed: Slots = indices * np.uint32(0x9E3779B1)
    return mixed ^ (mixed >> np.uint32(15))


def _vw_words(lines: Lines, block: Block, indices: Indices) -> list[Word]:
    """Returns the names of the features at these indices, by finding them in the block's VW text."""
    assert block.name_begins is not None
    text, words = lines.text[: lines.size].tobytes(), []
    for begin in block.name_begins[indices].tolist():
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


class TableNamer:
    """Encodes a table as a `NamedBlock`. It names a feature by encoding its cell again with `RowEncoder`."""

    def __init__(self, source: Source) -> None:
        source = replace(source, features=replace(source.features, dense=False))
        self._source, self._fingerprint_options = source, _fingerprint_options(source.features)
        self._encoder = Encoder(source)
        self._fingerprinter = Encoder(replace(source, features=self._fingerprint_options.with_groups()))
        self._names = {group: name for name, group in source.features.named.items()}
        self._columns = {column.name: column for column in source.schema.feature_columns}
        self._row_encoder = RowEncoder(source)

    def read(self, parse: Callable[[], Table]) -> NamedBlock:
        table = parse()
        block, rehash = self._encoder.encode(table), self._fingerprinter.encode(table)
        return NamedBlock(block, rehash.rows.slots, partial(self._words, table, rehash))

    def _words(self, table: Table, rehash: Block, indices: Indices) -> list[Word]:
        """Returns the names of the features at these indices. `rehash` is the block whose slots are fingerprints."""
        rows = np.searchsorted(rehash.rows.starts, indices, side="right") - 1
        rows = np.searchsorted(table.positions, rehash.positions[rows])
        groups, columns = rehash.rows.groups[indices], table.columns()
        names: dict[int, dict[int, str]] = defaultdict(dict)
        for group in np.unique(groups).tolist():
            column = self._columns[self._names[group]]
            wanted = arrays.from_numpy(np.unique(rows[groups == group]))
            for cell in arrays.python_values(arrays.decoded(columns[column.input]).take(wanted)):
                for name, _ in self._row_encoder.terms(column, cell):
                    names[group][column.hash_of(name or "", self._fingerprint_options)] = unquote(name or "")
        return [
            (self._names[group], names[group].get(hashed, "\N{REPLACEMENT CHARACTER}"))  # It was not UTF-8.
            for group, hashed in zip(groups.tolist(), rehash.rows.slots[indices].tolist(), strict=True)
        ]


def named_schema_features(source: Source) -> NamedBlock:
    """Returns one row with each feature that the schema alone can name: those of numbers and dates."""
    features, named = source.features, list[tuple[Column, str]]()
    for column in source.schema.feature_columns:
        if column.is_number:
            named += [(column, name) for name in ("", column.indicator)[: 1 + features.missing_indicators]]
        elif column.means and features.missing_indicators:
            named.append((column, column.indicator))
        named += [(column, name) for name in PARTS.get(column.part, ())]
    slots, fingerprints = (
        np.array([column.hash_of(name, hashing) & hashing.mask for column, name in named], np.uint32)
        for hashing in (features, _fingerprint_options(features))
    )
    groups = np.array([features.group_of(c.name) for c, _ in named if features.needs_groups], np.uint16)
    header = np.ones(1), np.ones(1), np.zeros(1)
    rows = Rows(*header, np.array([0, len(named)]), slots, np.ones(len(named)), groups)
    block = Block(rows, 0, np.zeros(1, np.int64), lambda _: "the columns of numbers")
    words = [(column.name, name) for column, name in named]
    return NamedBlock(block, fingerprints, lambda indices: [words[index] for index in indices.tolist()])
