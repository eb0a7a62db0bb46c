"""JSON Lines. The keys of an object are columns, unless they vary from row to row as those of a map do."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from terafit.learner.data.lines import Lines, locate_line, read_lines
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import arrays, dialects
from terafit.learner.data.tables.arrays import Array, RecordBatch
from terafit.learner.data.tables.columns import Shape, columns_of, namespace
from terafit.learner.data.tables.json_text import DEEPEST, rewrite
from terafit.learner.data.tables.reader import Note, Parsers, TableReader
from terafit.learner.data.tables.sample import Sample
from terafit.learner.data.tables.table import Table, lines_not_utf8
from terafit.learner.data.text.scanning import SPACE
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Indices

_MOST_CELLS = 1 << 26
"""In one piece. Arrow gives every row a cell for every key."""
_FEWEST_MAP_KEYS = 32


class JsonReader(TableReader):
    @classmethod
    def _settle_syntax(
        cls, form: str, files: Sequence[FileInfo], options: dict[str, Any], trained: Source | None, note: Note
    ) -> dict[str, Any]:
        objects = defaultdict(list)
        for line in dialects.head_of(files[0]).splitlines()[:1000]:
            for key, value in (
                () if _line_fault(line, []) else json.loads(line.decode("utf-8-sig"), parse_int=str).items()
            ):
                if isinstance(value, dict):
                    objects[key].append(value)
        if trained:
            titles = {c.name: c.title for c in columns_of(trained.layout) if c.shape == Shape.MAP}
            maps = sorted({*titles.values(), *(key for key in objects if namespace(key) in titles)})
        else:
            maps = [key for key, found in objects.items() if _are_maps(found)]
        return super()._settle_syntax(form, files, options, trained, note) | {"maps": maps}

    def _new_sample(self, file: FileInfo) -> Sample:
        return Sample(file.uri, json=True)

    def tables(self, split: Split) -> Parsers:
        for lines in read_lines(split):
            yield partial(self._table, split.file, lines)

    def _table(self, file: FileInfo, lines: Lines) -> Table:
        locate, maps, bad_rows = partial(locate_line, file), self._layout["maps"], []
        try:
            batch, begins = _parse(lines, maps)
        except pa.ArrowInvalid:
            bad_rows = _blank_bad_lines(lines, maps)
            try:
                batch, begins = _parse(lines, maps)
            except pa.ArrowInvalid as error:
                raise DataError(f"{locate(lines.position)} or soon after: {error}") from error
        return Table(file.uri, begins + lines.position, locate, lines.input_bytes, bad_rows, batch)

    def _completed(self, table: Table, keys: dict[str, str]) -> Table:
        """A key that is left out is empty. One without a role would be lost to training, and is refused."""
        present = super()._completed(table, keys).columns()
        settled = {column["name"] for column in self._layout["columns"]}
        for name in sorted(present.keys() - settled) if self._layout["training"] else ():
            rows = np.flatnonzero(~arrays.nulls(present[name]))
            if len(rows):
                raise DataError(
                    f"{table.locate(table.positions[rows[0]])}: the key {name} was not in the first rows, "
                    "which settle the columns: name it in --numeric, --categorical, --text or --drop, or "
                    "give it in the first row"
                )
        table.add_columns(
            {c.title or c.name: pa.nulls(len(table)) for c in self._used if c.name not in present}
        )
        return table


def _are_maps(objects: list[dict[str, Any]]) -> bool:
    """Of single values, under many keys, most of which are missing from most rows."""
    keys = len({key for found in objects for key in found})
    flat = not any(isinstance(value, dict | list) for found in objects for value in found.values())
    return flat and keys >= _FEWEST_MAP_KEYS and keys * len(objects) > 2 * sum(map(len, objects))


def _parse(lines: Lines, maps: list[str]) -> tuple[RecordBatch, Indices]:
    text, begins, sound, keys = rewrite(lines.text, lines.size, maps)
    if not sound or lines_not_utf8(lines):
        raise pa.ArrowInvalid("a line is not one object")
    if keys * len(begins) > _MOST_CELLS:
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
    """Of lists that hold keys and values by turns."""
    if not pa.types.is_list(array.type):
        return array
    starts, _, items = arrays.items(array)
    items = items.cast(pa.string())
    keys, values = (items.take(arrays.from_numpy(np.arange(first, len(items), 2))) for first in (0, 1))
    if (starts % 2).any() or keys.null_count:
        raise pa.ArrowInvalid("a key has no value")
    return pa.MapArray.from_arrays(arrays.from_numpy((starts // 2).astype(np.int32)), keys, values)


def _blank_bad_lines(lines: Lines, maps: list[str]) -> list[tuple[int, str]]:
    bad_rows, at = [], 0
    for line in lines.text[: lines.size].tobytes().split(b"\n"):
        if (fault := _line_fault(line, maps)) and not _parses(line, maps):
            bad_rows.append((lines.position + at, fault))
            lines.text[at : at + len(line)] = SPACE
        at += len(line) + 1
    return bad_rows


def _parses(line: bytes, maps: list[str]) -> bool:
    """Blank lines do, and so do a few that Python's parser refuses, such as those with 007 for a number."""
    try:
        _parse(Lines(dialects.padded(line + b"\n"), len(line) + 1, 0, 0), maps)
    except pa.ArrowInvalid:
        return False
    return True


def _line_fault(line: bytes, maps: list[str]) -> str | None:
    try:
        row = json.loads(line.decode("utf-8-sig"), object_pairs_hook=_once_each, parse_int=str)
        json.dumps(row, ensure_ascii=False).encode()  # Escapes may spell half a character.
        if _depth(row) > DEEPEST:
            raise RecursionError
    except UnicodeError:
        return dialects.NOT_UTF8
    except RecursionError:
        return f"nested deeper than the limit of {DEEPEST}"
    except ValueError as error:
        return f"not JSON ({getattr(error, 'msg', error)}): JSON Lines has one whole object on each line"
    if not isinstance(row, dict):
        return "not a JSON object: JSON Lines has one object on each line"
    for key in maps:
        if row.get(key) is not None and not (isinstance(row[key], dict) and _depth(row[key]) == 1):
            return f"{key} is not an object of single values, as it is in the first rows"
    return None


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _depth(value: object) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0
