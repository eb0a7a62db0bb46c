"""JSON Lines, parsed by Arrow once every value has been made a string.

Arrow would otherwise round a long id to a double, respell a date, and refuse a key that holds 7 and "7b".
"""

import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.json

from terafit.learner.compiled import kernel
from terafit.learner.data.block import Bytes, Positions
from terafit.learner.data.lines import Lines, locate_line, read_lines
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import arrays, dialects
from terafit.learner.data.tables.arrays import RecordBatch
from terafit.learner.data.tables.cells import DOUBLE_QUOTE
from terafit.learner.data.tables.reader import Parsers, TableReader
from terafit.learner.data.tables.sample import Sample
from terafit.learner.data.tables.table import Table, lines_not_utf8
from terafit.learner.data.text.scanning import NEWLINE, SPACE, skip_byte_order_mark
from terafit.learner.errors import DataError
from terafit.learner.intrinsics import U64

DEEPEST = 64

_BACKSLASH, _OPEN_BRACE = b"\\{"
_NESTING = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_BARE = np.array([bytes([byte]).isalnum() or byte in b"+-." for byte in range(256)])
_STARTS_VALUE = np.array([byte in b"-0123456789tfNI" for byte in range(256)])


@kernel
def _quote_values(text: Bytes, size: int, out: Bytes, begins: Positions) -> tuple[int, int, bool]:
    """Bare values gain quotes. Strings gain a leading space, which hides dates and is trimmed later.

    Returns the new size, the count of lines that are not blank, and whether each looks like one object.
    """
    at = used = rows = 0
    sound = True
    while at < size:
        begin, at = at, skip_byte_order_mark(text, at)
        while text[at] <= SPACE and text[at] != NEWLINE:
            at += 1
        if text[at] != NEWLINE:
            begins[rows] = begin
            rows += 1
            sound &= text[at] == _OPEN_BRACE
        depth = 0
        while text[U64(at)] != NEWLINE:
            byte = text[U64(at)]
            if byte == DOUBLE_QUOTE:
                out[U64(used)], out[U64(used + 1)] = byte, SPACE
                used, at = used + 2, at + 1
                escaped = False
                while text[U64(at)] != NEWLINE and (escaped or text[U64(at)] != DOUBLE_QUOTE):
                    escaped = not escaped and text[U64(at)] == _BACKSLASH
                    out[U64(used)] = text[U64(at)]
                    used, at = used + 1, at + 1
                if text[U64(at)] == NEWLINE:
                    sound = False
                    break
            elif _STARTS_VALUE[byte]:
                out[U64(used)] = DOUBLE_QUOTE
                used += 1
                while _BARE[text[U64(at)]]:
                    out[U64(used)] = text[U64(at)]
                    used, at = used + 1, at + 1
                out[U64(used)] = DOUBLE_QUOTE
                used += 1
                continue
            depth += _NESTING[byte]
            sound &= depth <= DEEPEST
            out[U64(used)] = text[U64(at)]
            used, at = used + 1, at + 1
        sound &= depth == 0
        out[U64(used)] = NEWLINE
        used, at = used + 1, at + 1
    return used, rows, sound


def _parse(text: Bytes, size: int) -> tuple[RecordBatch, Positions]:
    quoted, begins = np.empty(3 * size, np.uint8), np.empty(size // 2 + 1, np.int64)
    used, rows, sound = _quote_values(text, size, quoted, begins)
    if not sound:
        raise pa.ArrowInvalid("a line is not one object")
    if not rows:
        return pa.RecordBatch.from_arrays([], []), begins[:0]
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=used + 1)
    table = pyarrow.json.read_json(pa.BufferReader(pa.py_buffer(quoted[:used])), options)
    if table.num_columns and table.num_rows != rows:
        raise pa.ArrowInvalid("a line is not one object")
    columns = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]
    return pa.RecordBatch.from_arrays(columns, table.column_names), begins[:rows].copy()


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _depth(value: object) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


def _line_fault(line: bytes) -> str | None:
    try:
        row = json.loads(line.decode("utf-8-sig"), object_pairs_hook=_once_each, parse_int=str)
        if _depth(row) > DEEPEST:
            raise RecursionError
    except UnicodeDecodeError:
        return dialects.NOT_UTF8
    except RecursionError:
        return f"nested deeper than the limit of {DEEPEST}"
    except ValueError as error:
        return f"not JSON ({getattr(error, 'msg', error)}): JSON Lines has one whole object on each line"
    return None if isinstance(row, dict) else "not a JSON object: JSON Lines has one object on each line"


class JsonReader(TableReader):
    def _new_sample(self, origin: str) -> Sample:
        return Sample(origin, json=True)

    def tables(self, split: Split) -> Parsers:
        if not split.start:
            dialects.head_of(split.file)
        for lines in read_lines(split):
            yield partial(self._table, split.file, lines)

    def _table(self, file: FileInfo, lines: Lines) -> Table:
        locate, bad_rows = partial(locate_line, file), []
        try:
            if lines_not_utf8(lines):
                raise pa.ArrowInvalid(dialects.NOT_UTF8)
            batch, begins = _parse(lines.text, lines.size)
        except pa.ArrowInvalid:
            bad_rows = _blank_bad_lines(lines)
            try:
                batch, begins = _parse(lines.text, lines.size)
            except pa.ArrowInvalid as error:
                raise DataError(f"{locate(lines.position)} or soon after: {error}") from error
        return Table(file.uri, begins + lines.position, locate, lines.input_bytes, bad_rows, batch)

    def _completed(self, table: Table, keys: dict[str, str]) -> Table:
        """A key that is left out is empty. One without a role would be lost to training, and is refused."""
        present = super()._completed(table, keys).columns()
        settled = {column["name"] for column in self._layout["columns"]}
        for name in present.keys() - settled if self._layout["training"] else ():
            for row in (~arrays.nulls(present[name])).nonzero()[0][:1]:
                raise DataError(
                    f"{table.locate(table.positions[row])}: the key {name} was not in the first rows, which "
                    "settle the columns: name it in --numeric, --categorical, --text or --drop, or give it "
                    "in the first row"
                )
        table.add_columns({c.name: pa.nulls(len(table)) for c in self._used if c.name not in present})
        return table


def _blank_bad_lines(lines: Lines) -> list[tuple[int, str]]:
    bad_rows, at = [], 0
    for line in lines.text[: lines.size].tobytes().split(b"\n"):
        if line.removeprefix(dialects.BYTE_ORDER_MARK).strip() and (fault := _line_fault(line)):
            bad_rows.append((lines.position + at, fault))
            lines.text[at : at + len(line)] = SPACE
        at += len(line) + 1
    return bad_rows
