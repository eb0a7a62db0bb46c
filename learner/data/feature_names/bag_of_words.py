"""Reads VW text and tables as bags of words, with vocabulary indices in place of hashes, for topic models.

A word has the same index in every namespace and column.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from terafit.learner.data.block import MIN_MAGNITUDE, Block
from terafit.learner.data.encoding.encoder import Encoder
from terafit.learner.data.encoding.row_encoder import RowEncoder
from terafit.learner.data.formats.lines import Lines
from terafit.learner.data.formats.sparse_text.reader import VwReader
from terafit.learner.data.formats.table_reader import TableReader
from terafit.learner.data.memory.frame import Frame
from terafit.learner.data.schema.columns import FEATURES, Column, Role, Shape
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.cells import Cells
from terafit.learner.data.tables.column_parser import ColumnParser
from terafit.learner.data.tables.table import Table
from terafit.learner.data.tables.words import split_words
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Bytes, Slots

Numbering = Callable[[list[str]], Slots]
"""Returns the vocabulary index of each word. It must be thread-safe."""

_BYTES = np.arange(256)
_ENDS_TOKEN = np.isin(_BYTES, list(b" \t\r\n|"))
_COLON, _DOT = b":."
_SIGN, _DIGIT = np.isin(_BYTES, list(b"+-")), np.isin(_BYTES, list(b"0123456789"))


def word_blocks(
    rows: Split | Frame, source: Source, index_of: Numbering, tags: bool
) -> Iterator[Callable[[], Block]]:
    """Yields a function that parses each block. In the block, words' vocabulary indices take the place of slots."""
    if source.format == "vw":
        assert isinstance(rows, Split)
        reader = VwReader(source, tags=tags)
        yield from (partial(_vw_block, reader, p.lines, p.locate, index_of) for p in reader.pieces(rows))
        return
    grouped = replace(source, features=source.features.with_groups())  # A group identifies a column.
    yield from _table_blocks(rows, grouped, tags, _TableWords(source, index_of).index_words)


def blocks_recording_words(
    rows: Split | Frame, source: Source, record: Callable[[Column, list[bytes]], None]
) -> Iterator[Callable[[], Block]]:
    """Yields a function that parses each block of a table, and also passes each text column's words to `record`."""
    texts = [column for column in source.schema.columns if column.role == Role.TEXT]

    def report(block: Block, table: Table) -> Block:
        for column in (column for column in texts if table.column(column.name) is not None):
            record(column, _words_in(column, block, table, source).unique().cast("large_binary").to_pylist())
        return block

    return _table_blocks(rows, source, False, report)


def _table_blocks(
    rows: Split | Frame, source: Source, tags: bool, finish: Callable[[Block, Table], Block]
) -> Iterator[Callable[[], Block]]:
    """Yields a function for each block of a table, which returns what `finish` makes of the block and its table."""

    def of_file(parse: Callable[[], Table]) -> Block:
        return finish(encoder.encode(table := parse()), table)

    def of_frame(frame: Frame, parse: Callable[[], Block]) -> Block:
        block = parse()
        first, last = block.positions[[0, -1]].tolist() if len(block.positions) else (0, -1)
        return finish(block, frame.table(first, last + 1))

    if isinstance(rows, Frame):
        yield from (partial(of_frame, rows, parse) for parse in rows.lazy_blocks(source))
        return
    tables, encoder = source.reader(tags=tags), Encoder(source, tags=tags)
    assert isinstance(tables, TableReader)
    with closing(tables.whole_tables(rows)) as parsers:
        yield from (partial(of_file, parse) for parse in parsers)


def _to_indices(words: Array, index_of: Numbering) -> Slots:
    """Returns the index of each word. Only the distinct words become Python strings."""
    coded = words.dictionary_encode()
    distinct = coded.dictionary.cast("large_binary").to_pylist()
    indices: Slots = index_of([word.decode(errors="backslashreplace") for word in distinct])
    return indices[arrays.integers(coded.indices)]


def _spans(text: Bytes, begins: Any, ends: Any) -> Array:
    cells = Cells(text, begins.astype(np.uint32)[None], ends.astype(np.uint32)[None], len(begins))
    return arrays.from_tags(cells.gather(0))


def _vw_block(reader: VwReader, lines: Lines, locate: Callable[[int], str], index_of: Numbering) -> Block:
    """Parses VW text, and replaces each feature's hash by the index of its name."""
    block, text = reader.parse(lines, locate), lines.text
    assert block.name_begins is not None
    begins = block.name_begins[: len(block.rows.slots)].astype(np.int64)
    stops, colons = (np.flatnonzero(found[: lines.size]) for found in (_ENDS_TOKEN[text], text == _COLON))
    ends = stops[stops.searchsorted(begins)]
    colon = np.minimum(np.append(colons, lines.size)[colons.searchsorted(begins)], ends)
    digit = colon + 1 + _SIGN[text[colon + 1]]
    ends = np.where(_DIGIT[text[digit + (text[digit] == _DOT)]], colon, ends)  # `city:Lyon` is one word.
    for row in np.unique(block.rows.starts.searchsorted(np.flatnonzero(begins == ends), "right") - 1):
        block.bad_rows.append((int(block.positions[row]), "a count has no word before its colon"))
        block.rows.weights[row] = 0
    block.rows = block.rows._replace(slots=_to_indices(_spans(text, begins, ends), index_of))
    return block


class _TableWords:
    """Replaces the slots of a table's blocks by vocabulary indices."""

    def __init__(self, source: Source, index_of: Numbering) -> None:
        self._source, self._index_of = source, index_of
        columns = {source.features.group_of(c.name): c for c in source.schema.columns if c.role in FEATURES}
        counts = {group: column.name for group, column in columns.items() if _is_count(column)}
        self._others = {group: column for group, column in columns.items() if group not in counts}
        self._word_of_group = np.zeros(max(columns) + 1, np.uint32)
        self._word_of_group[list(counts)] = index_of(list(counts.values()))

    def index_words(self, block: Block, table: Table) -> Block:
        groups = block.rows.groups
        slots = self._word_of_group[groups]
        for group, column in self._others.items():
            if (here := groups == group).any():
                slots[here] = _to_indices(_words_in(column, block, table, self._source), self._index_of)
        groups = groups if self._source.features.needs_groups else groups[:0]
        block.rows = block.rows._replace(slots=slots, groups=groups)
        return block


def _words_in(column: Column, block: Block, table: Table, source: Source) -> Array:
    """Returns a word for each feature that the encoder made of this column, in the block's order."""
    kept = arrays.from_numpy(table.positions.searchsorted(block.positions))
    cells = arrays.decoded(table.column(column.name)).take(kept)
    parser = ColumnParser(source.schema.decimal, source.schema.version)
    starts, keys, items = (None, None, cells) if column.shape == Shape.SCALAR else arrays.items(cells)
    if column.role == Role.TEXT:
        return split_words(items, parser.version)
    names, present = items, np.ones(len(items), bool)
    if column.role == Role.NUMBER:
        assert starts is not None
        names = arrays.from_numpy(arrays.item_indices(starts)) if keys is None else keys
        present = np.abs(parser.scalars(items, Role.NUMBER, 0)) >= MIN_MAGNITUDE
    present &= parser.scalars(names, Role.CATEGORY, 0) >= 0
    return arrays.from_tags(arrays.as_cells([arrays.as_text(names)]).gather(0, np.flatnonzero(present)))


def _is_count(column: Column) -> bool:
    """Returns whether the column holds the counts of one word, which is the column's name."""
    return column.role == Role.NUMBER and column.shape == Shape.SCALAR


def words_of_row(row: Any, source: Source, index_of: Numbering) -> tuple[Slots, Any, Any]:
    """Returns the word indices, counts and groups of a VW line or a dictionary that `RowReader` has accepted."""
    features = source.features
    if isinstance(row, str | bytes):
        line = (row.encode() if isinstance(row, str) else row).rstrip(b"\r\n") + b"\n"
        rows = _vw_block(VwReader(source, tags=False), Lines.of(line), str, index_of).rows
        return rows.slots, rows.values, rows.groups
    if not hasattr(row, "keys"):
        raise DataError("the model was trained on words: give a dictionary or a line of VW text")
    terms = list(_vw_terms("", row) if source.format == "vw" else _table_terms(source, row))
    groups = [features.group_of(space) for space, _, _ in terms if features.needs_groups]
    counts = np.array([count for _, _, count in terms], np.float64)
    return index_of([word for _, word, _ in terms]), counts, np.array(groups, np.uint16)


def _table_terms(source: Source, row: Any) -> Iterator[tuple[str, str, float]]:
    cells = dict.fromkeys(source.features.columns) | dict(_leaves("", row, source.features.columns))
    for column, word, count in RowEncoder(source).features(cells):
        yield column, unquote(word) or column, count


def _leaves(prefix: str, row: Any, columns: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for key, cell in row.items():
        name = prefix + normalise_name(str(key))
        if isinstance(cell, dict) and name not in columns:
            yield from _leaves(f"{name}.", cell, columns)
        else:
            yield name, list(cell.items()) if isinstance(cell, dict) and "values" not in cell else cell


def _vw_terms(space: str, content: Any) -> Iterator[tuple[str, str, float]]:
    for key, value in content.items() if hasattr(content, "items") else ((key, 1) for key in content):
        if isinstance(value, dict | list | tuple):
            yield from _vw_terms(str(key), value)
        elif value and value == value:
            yield (space, f"{key}:{value}", 1) if isinstance(value, str) else (space, str(key), value)
