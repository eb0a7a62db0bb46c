"""The first rows of a table, and what each column looks like in them."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import types

from terafit.learner.data.block import Floats
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array, DataType
from terafit.learner.data.tables.columns import Shape
from terafit.learner.data.tables.table import Table

_MOST_CELLS = 60_000
_ENOUGH_ROWS = 1000
_FEWEST_ROWS = 100
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]{1,30}+(?:\.[0-9]++)?(?:e-[0-9]++)?\n)++")
_LONGEST_EXACT_NUMBER = 15
"""Digits that a float64 always holds."""


@dataclass
class Evidence:
    """About one column. Of lists and maps, it describes the items."""

    title: str
    shape: Shape = Shape.SCALAR
    kind: DataType = field(default_factory=pa.null)
    parts: list[Array] = field(default_factory=list)
    filled_rows: int = 0
    vector: bool = False
    fault: str = ""
    """Why it cannot be read."""
    key: bool = False
    """It comes from the names of folders."""

    def add(self, array: Array, most: int) -> None:
        try:
            self._add(array, most)
        except pa.ArrowException as error:  # The column may yet be dropped.
            self.fault = str(error)

    def _add(self, array: Array, most: int) -> None:
        if not types.is_null(array.type):
            self.shape, self.vector = arrays.shape_of(array.type), arrays.is_vector(array.type)
        self.filled_rows += len(array) - array.null_count
        items = arrays.items(array)[2] if types.is_nested(array.type) else array
        if types.is_nested(items.type):
            raise pa.ArrowInvalid("lists, maps or structs within a list or a map")
        items = arrays.decoded(items).drop_null()
        if not (arrays.is_plain_number(items.type) or arrays.is_text(items.type)):
            arrays.as_text(items[:1])  # Fails for types without a spelling.
        if not any(map(len, self.parts)) and not types.is_null(items.type):
            self.kind = items.type
        if items.type == self.kind:
            if len(items) > most:  # Drawn at random: a stride could fall in step with the rows.
                items = items.take(arrays.from_numpy(np.random.default_rng(0).permutation(len(items))[:most]))
            self.parts.append(items)

    @cached_property
    def raw_texts(self) -> Counter[str]:
        return Counter(text for part in self.parts for text in arrays.strings(arrays.as_text(part)))

    @cached_property
    def texts(self) -> Counter[str]:
        """How often each spelling occurs, empty cells and NA aside."""
        if self.plain_numbers:
            return self.raw_texts
        counts: Counter[str] = Counter()
        for text, count in self.raw_texts.items():
            if not values.is_missing(text):
                counts[text.strip()] += count
        return counts

    @property
    def gaps(self) -> bool:
        return arrays.is_text(self.kind) and not all(map(str.strip, self.raw_texts))

    def mostly(self, matching: list[str]) -> bool:
        """Most spellings and most cells: a few strays are faults in the data, not another kind of column."""
        texts = self.texts
        return 2 * len(matching) > len(texts) and 2 * sum(texts[text] for text in matching) > texts.total()

    def mostly_like(self, pattern: str) -> bool:
        return self.mostly(list(filter(re.compile(pattern).fullmatch, self.texts)))

    @cached_property
    def plain_numbers(self) -> bool:
        """All cells are, with a point if any. Wide tables are made of such columns, so this is quick."""
        return arrays.is_plain_number(self.kind) or bool(
            _PLAIN_NUMBERS.fullmatch("\n".join(self.raw_texts) + "\n")
        )

    @cached_property
    def short_digits(self) -> bool:
        """All cells are, as counts and pixels are. This, too, is quick."""
        texts = self.texts
        return (
            (joined := "".join(texts)).isascii()
            and joined.isdigit()
            and max(map(len, texts)) <= _LONGEST_EXACT_NUMBER
        )

    def mostly_numbers(self, decimal: str) -> bool:
        if self.plain_numbers and (decimal == "." or not arrays.is_text(self.kind)):
            return True
        return self.mostly([text for text in self.texts if math.isfinite(values.number(text, decimal))])

    def mostly_dates(self) -> bool:
        if self.plain_numbers:
            return False
        return self.mostly(
            [text for text in self.texts if text[4:5] == "-" and math.isfinite(values.days(text))]
        )

    def has_codes_only(self) -> bool:
        """Digits that would not survive as numbers: a leading zero, or too many."""
        if self.short_digits:
            return bool(re.search(r" 0[0-9]", " " + " ".join(self.texts)))
        if not all(re.fullmatch(r"-?[0-9]+", text) for text in self.texts):
            return False
        return any(re.match(rf"0[0-9]|-?[0-9]{{{_LONGEST_EXACT_NUMBER + 1}}}", text) for text in self.texts)

    def whole_numbers(self, decimal: str) -> Floats:
        """Every value, if all are whole; otherwise none."""
        if arrays.is_plain_number(self.kind):
            numbers = np.concatenate([np.empty(0), *map(arrays.floats, self.parts)])
            numbers = numbers[np.isfinite(numbers)]
            return numbers if (numbers == np.trunc(numbers)).all() else np.empty(0)
        if self.short_digits:
            return np.repeat(list(map(float, self.texts)), list(self.texts.values()))
        if not all(re.fullmatch(r"-?[0-9]{1,18}([.,]0+)?", text) for text in self.texts):
            return np.empty(0)
        return np.repeat([values.number(text, decimal) for text in self.texts], list(self.texts.values()))


@dataclass
class Sample:
    origin: str
    typed: bool = True
    json: bool = False
    semicolons: bool = False
    rows: int = 0
    columns: dict[str, Evidence] = field(default_factory=dict)

    def add(self, table: Table) -> None:
        found = table.titled_columns()
        most = max(_MOST_CELLS // max(len(found), 1), _FEWEST_ROWS)
        # In JSON any row may bring a key; other files are held to the first one's columns.
        for name in found if self.json or not self.columns else found.keys() & self.columns:
            title, array = found[name]
            self.columns.setdefault(name, Evidence(title.strip())).add(array, most)
        self.rows += len(table)

    @property
    def full(self) -> bool:
        return self.rows >= max(min(_ENOUGH_ROWS, _MOST_CELLS // max(len(self.columns), 1)), _FEWEST_ROWS)

    def add_keys(self, keys_of_files: list[dict[str, str]]) -> None:
        for name in [name for name in keys_of_files[0] if name not in self.columns]:
            self.columns[name] = evidence = Evidence(name, key=True)
            evidence.add(arrays.from_strings([keys.get(name, "") for keys in keys_of_files]), _MOST_CELLS)

    def declares_text(self, evidence: Evidence) -> bool:
        """Whether the format says that these are strings, which CSV cannot."""
        if self.json:  # Its reader marks strings with a leading space.
            return any(evidence.raw_texts) and all(text[:1] == " " for text in evidence.raw_texts)
        return self.typed and not evidence.key and arrays.is_text(evidence.kind)
