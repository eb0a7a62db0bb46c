"""Empties the cells that hold a word of `--na`, in text and in typed columns alike, before anything reads them."""

import math
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.cells import NA_TOLERANCE, Cells
from terafit.learner.data.tables.table import Table
from terafit.learner.runtime.arrays import Mask


class NaWords:
    """The words of `--na`, which mark missing cells. A number also matches other spellings: -999 matches -999.0."""

    def __init__(self, words: Sequence[str], decimal: str) -> None:
        self._words, self._decimal = frozenset(words), decimal
        self._cells = arrays.as_cells([arrays.from_strings(words)])
        numbers = (_number(word, "," if "," in word and decimal == "," else ".") for word in words)
        self._numbers = np.array(list(filter(math.isfinite, numbers)), np.float64)
        self._typed = np.append(self._numbers, [float(word) for word in words if values.is_infinity(word)])
        """The numbers that are missing in a column of a numeric type, which may be infinite."""

    def matches(self, cell: Any) -> bool:
        """Returns whether one Python value is missing."""
        if isinstance(cell, bytes):
            cell = cell.decode(errors="replace")
        if isinstance(cell, np.float32):
            return cell in self._typed.astype(np.float32)
        if isinstance(cell, float) and math.isinf(cell):
            return cell in self._typed
        if isinstance(cell, bool) or not isinstance(cell, Real | str):
            return False
        if isinstance(cell, str) and cell.strip(values.BLANKS) in self._words:
            return True
        number = _number(cell, self._decimal) if isinstance(cell, str) else cell
        return any(abs(number - other) <= NA_TOLERANCE * abs(other) for other in self._numbers.tolist())

    def blank(self, table: Table, spared: Collection[str] = ()) -> None:
        """Empties the matching cells of the table's columns of single values, except those named in `spared`."""
        if cells := table.cells:
            for index in (index for index, name in enumerate(table.cell_names) if name not in spared):
                rows = np.flatnonzero(self._in_cells(cells, index))
                cells.ends[index, rows] = cells.begins[index, rows]
        if columns := table.batch_columns():
            blanked = [
                array if name in spared else self._blanked(array) for name, (_, array) in columns.items()
            ]
            table.batch = pa.RecordBatch.from_arrays(blanked, [title for title, _ in columns.values()])

    def _in_cells(self, cells: Cells, column: int) -> Mask:
        return cells.find(column, self._cells, self._numbers, self._decimal)

    def _in_array(self, array: Array) -> Mask:
        kind = array.type
        if types.is_dictionary(kind):
            return np.append(self._in_array(array.dictionary), False)[arrays.integers(array.indices, null=-1)]
        if arrays.is_plain_number(kind):
            return np.isin(arrays.floats(array), self._typed.astype("f4" if types.is_float32(kind) else "f8"))
        if len(array) and (arrays.is_text(kind) or types.is_decimal(kind) or arrays.is_date(kind)):
            return self._in_cells(arrays.as_cells([arrays.as_text(array)]), 0)
        return np.zeros(len(array), bool)

    def _blanked(self, array: Array) -> Array:
        if not (found := self._in_array(array)).any():
            return array
        array = arrays.decoded(array)
        choice = arrays.from_numpy(found.view(np.uint8)).cast(pa.bool_())
        return pc.if_else(choice, pa.nulls(len(array), array.type), array)


def _number(text: str, decimal: str) -> float:
    """Returns the number that a text spells in digits. Codes such as 007 are not numbers."""
    text = text.strip()
    is_word = values.is_code(text) or text.lower() in values.TRUTHS
    return math.nan if is_word else values.plain_number(text, decimal)
