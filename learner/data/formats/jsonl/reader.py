"""The reader of JSON Lines. An object's keys are columns, unless they vary from row to row as a map's do."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from terafit.learner.data.formats.jsonl.rewriting import MAX_DEPTH, rewrite
from terafit.learner.data.formats.lines import (
    NOT_UTF8,
    Lines,
    first_lines,
    lines_not_utf8,
    read_head,
)
from terafit.learner.data.formats.small_files import Locate, TextPiece, joined_text, text_pieces
from terafit.learner.data.formats.table_reader import Parsers, TableReader
from terafit.learner.data.formats.text_stream import UTF8
from terafit.learner.data.parsing.characters import SPACE
from terafit.learner.data.schema.columns import OPEN_SCHEMA, Shape
from terafit.learner.data.schema.inference.sample import Sample
from terafit.learner.data.schema.inference.union import Titles
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.source import Files, Note, Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.storage.prefetch import map_files
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.arrays import Array, RecordBatch
from terafit.learner.data.tables.table import Table
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Indices

_MAX_CELLS = 1 << 26
"""The limit on rows times keys in one block, since Arrow gives every row a cell for every key."""
_MIN_MAP_KEYS = 32
"""An object with fewer keys is a struct of columns, however sparsely they are filled."""
_HEAD_BYTES, _HEAD_ROWS = 1 << 13, 4
"""How much of every file the driver searches for new keys. Parsing more would cost more than reading a small file."""


class JsonReader(TableReader):
    """Reads JSON Lines through Arrow's parser. Its layout lists the top-level keys whose objects are `maps`."""

    DECLARES_COLUMNS = False

    @classmethod
    def _infer_syntax(
        cls, form: str, files: Files, options: dict[str, Any], trained: Source | None, note: Note
    ) -> dict[str, Any]:
        layout, objects, lists = (
            super()._infer_syntax(form, files, options, trained, note),
            defaultdict(list),
            set(),
        )
        for line in read_head(files[0], layout.get("encoding", UTF8)).tobytes().splitlines()[:1000]:
            row = {} if _line_error(line, []) else json.loads(line.decode("utf-8-sig"), parse_int=str)
            for key, value in row.items():
                if isinstance(value, dict):
                    objects[key].append(value)
                elif isinstance(value, list):
                    lists.add(normalise_name(key))
        if trained:
            titles = {c.name: c.title for c in trained.schema.columns if c.shape == Shape.MAP}
            # Feature bags have a map's shape too, but they are written as lists.
            known = trained.layout.get("maps", titles.values())
            expected = [title for name, title in titles.items() if name not in lists and title in known]
            maps = sorted({*expected, *(key for key in objects if normalise_name(key) in titles)})
            if OPEN_SCHEMA in trained.layout:
                seen = {column.name.partition(".")[0] for column in trained.schema.columns}
                maps += [
                    k for k, found in objects.items() if normalise_name(k) not in seen and _are_maps(found)
                ]
        else:
            maps = [key for key, found in objects.items() if _are_maps(found)]
        return layout | {"maps": maps}

    def _new_sample(self, file: FileInfo) -> Sample:
        return Sample(file.uri, json=True)

    def _titles_of(self, files: Files) -> Iterator[Titles]:
        """Yields the keys in each file's first rows. A file that brings new keys is then sampled in full."""

        def keys_in(file: FileInfo) -> Titles:
            keys: set[str] = set()
            for line in first_lines(file, _HEAD_BYTES, self._source.encoding).splitlines()[:_HEAD_ROWS]:
                with suppress(ValueError, RecursionError):  # Workers report bad rows.
                    keys.update(_paths(json.loads(line), self._layout["maps"]))
            return tuple(sorted(keys))

        return map_files(keys_in, files)

    def _tables(self, parts: Iterable[Split]) -> Parsers:
        pieces = text_pieces(parts, self._source.encoding)
        for piece in joined_text(TextPiece(p.file, p.lines, _nested_keys(p), p.locate) for p in pieces):
            yield partial(self._table, piece.file, piece.lines, piece.locate)

    def _table(self, file: FileInfo, lines: Lines, locate: Locate) -> Table:
        """Parses the lines in one call. Only if that fails are they checked one by one, to find the bad rows."""
        maps, bad_rows = self._layout["maps"], []
        try:
            batch, begins = _parse(lines, maps)
        except pa.ArrowInvalid:
            bad_rows = _blank_bad_lines(lines, maps)
            try:
                batch, begins = _parse(lines, maps)
            except pa.ArrowInvalid as error:
                raise DataError(f"{locate(lines.position)} or soon after: {error}") from error
        return Table(file.uri, begins + lines.position, locate, lines.input_bytes, bad_rows, batch)

    def _complete(self, table: Table, keys: dict[str, str]) -> Table:
        """Adds the columns that the table lacks. In training, it refuses a key without a role, which would be lost."""
        present = super()._complete(table, keys).columns()
        known = {column.name for column in self._schema.columns}
        for name in sorted(present.keys() - known) if self._layout["training"] else ():
            rows = np.flatnonzero(~arrays.nulls(present[name]))
            if len(rows):
                raise DataError(
                    f"{table.locate(table.positions[rows[0]])}: the key {name} was not in the first rows, "
                    "which settle the columns: name it in --numeric, --categorical, --text or --drop, or "
                    "give it in the first row"
                )
        return table


def _nested_keys(piece: TextPiece[None]) -> set[bytes]:
    """Returns a small file's keys that hold objects or lists. Arrow cannot parse files together that differ in them."""
    text = b"" if piece.file.content is None else piece.lines.tobytes()
    is_flat = b"[" not in text and text.count(b"{") <= text.count(b"\n")
    return set() if is_flat else set(re.findall(rb'"[^"]*+"\s*+:\s*+[\[{]', text))


def _paths(value: object, maps: list[str]) -> Iterator[str]:
    """Yields the titles of the columns that an object fills."""
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, dict) and key not in maps:
            yield from (f"{key}.{path}" for path in _paths(item, []))
        elif item is not None:
            yield key


def _are_maps(objects: list[dict[str, Any]]) -> bool:
    """Returns whether the objects are flat and have many keys, most of which are missing from most rows."""
    keys = len({key for found in objects for key in found})
    flat = not any(isinstance(value, dict | list) for found in objects for value in found.values())
    return flat and keys >= _MIN_MAP_KEYS and keys * len(objects) > 2 * sum(map(len, objects))


def _parse(lines: Lines, maps: list[str]) -> tuple[RecordBatch, Indices]:
    """Returns the lines as an Arrow batch of strings, and the offset of each row. A bad line raises `ArrowInvalid`."""
    text, begins, valid, keys = rewrite(lines.text, lines.size, maps)
    if not valid or lines_not_utf8(lines):
        raise pa.ArrowInvalid("a line is not one object")
    if keys * len(begins) > _MAX_CELLS:
        raise pa.ArrowInvalid('thousands of different keys: put them in one object, as in "features": {...}')
    if not len(begins):
        return pa.RecordBatch.from_arrays([], []), begins
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    table = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(text)), options)
    if table.num_columns and table.num_rows != len(begins):
        raise pa.ArrowInvalid("a line is not one object")
    columns = [
        _as_map(pa.concat_arrays(column.chunks)) if key[1:] in maps else pa.concat_arrays(column.chunks)
        for key, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, table.column_names), begins


def _as_map(array: Array) -> Array:
    """Converts lists of alternating keys and values to an Arrow map."""
    if not pa.types.is_list(array.type):
        return array
    starts, _, items = arrays.items(array)
    items = items.cast(pa.string())
    keys, values = (items.take(arrays.from_numpy(np.arange(first, len(items), 2))) for first in (0, 1))
    if (starts % 2).any() or keys.null_count:
        raise pa.ArrowInvalid("a key has no value")
    return pa.MapArray.from_arrays(arrays.from_numpy((starts // 2).astype(np.int32)), keys, values)


def _blank_bad_lines(lines: Lines, maps: list[str]) -> list[tuple[int, str]]:
    """Overwrites each line that cannot be parsed with spaces, and returns its position and the cause."""
    bad_rows, at = [], 0
    for line in lines.text[: lines.size].tobytes().split(b"\n"):
        if (error := _line_error(line, maps)) and not _parses(line, maps):
            bad_rows.append((lines.position + at, error))
            lines.text[at : at + len(line)] = SPACE
        at += len(line) + 1
    return bad_rows


def _parses(line: bytes, maps: list[str]) -> bool:
    """Returns whether Arrow accepts the line. It accepts a few that `json` refuses, such as blanks or 007."""
    try:
        _parse(Lines.of(line + b"\n"), maps)
    except pa.ArrowInvalid:
        return False
    return True


def _line_error(line: bytes, maps: list[str]) -> str | None:
    """Returns what is wrong with one line according to Python's parser, or None."""
    try:
        row = json.loads(line.decode("utf-8-sig"), object_pairs_hook=_unique_keys, parse_int=str)
        json.dumps(row, ensure_ascii=False).encode()  # Fails on an escaped lone surrogate.
        if _depth(row) > MAX_DEPTH:
            raise RecursionError
    except UnicodeError:
        return NOT_UTF8
    except RecursionError:
        return f"nested deeper than the limit of {MAX_DEPTH}"
    except ValueError as error:
        return f"not JSON ({getattr(error, 'msg', error)}): JSON Lines has one whole object on each line"
    if not isinstance(row, dict):
        return "not a JSON object: JSON Lines has one object on each line"
    for key in maps:
        if row.get(key) is not None and not (isinstance(row[key], dict) and _depth(row[key]) == 1):
            return f"{key} is not an object of single values, as it is in the first rows"
    return None


def _unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _depth(value: object) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0
