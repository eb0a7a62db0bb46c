"""The first rows of a table, and what each column looks like in them."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array, DataType
from terafit.learner.data.tables.columns import Shape
from terafit.learner.data.tables.table import Table
from terafit.learner.runtime.arrays import Floats

_MOST_CELLS = 60_000
_ENOUGH_ROWS = 1000
_FEWEST_ROWS = 100
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]{1,30}+(?:\.[0-9]++)?(?:e-[0-9]++)?\n)++")
_LONGEST_EXACT_NUMBER = 15
"""Digits that a float64 always holds."""
_EPOCH_TIME = r"[1-3]\d{15}|[1-3]\d{18}"
"""Microseconds or nanoseconds since 1970, from 2001 to 2096."""
_CODED_SHARE = 0.05
"""Of the cells. Fewer that look like codes are strays."""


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
    index: bool = False
    """The table's metadata calls it an index."""
    categorical: bool = False
    """Its type is declared to be categories."""
    width: int = 0
    """Of vectors: the greatest length."""
    lists: list[Array] = field(default_factory=list)
    """The cells of lists and vectors, whole."""

    def add(self, array: Array, most: int) -> None:
        try:
            self._add(array, most)
        except pa.ArrowException as error:  # The column may yet be dropped.
            self.fault = str(error)

    def _add(self, array: Array, most: int) -> None:
        if not types.is_null(array.type):
            self.shape, self.vector = arrays.shape_of(array.type), arrays.is_vector(array.type)
        self.filled_rows += len(array) - array.null_count
        items = array
        if types.is_nested(array.type):
            items = arrays.items(array)[2]
            if self.shape == Shape.LIST:
                self.width = max(self.width, arrays.width(array))
                self.lists.append(array)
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

    def filled_share(self, rows: int) -> float:
        """Of the sample's rows. Text is judged by the cells that were drawn."""
        drawn = self.raw_texts.total() if arrays.is_text(self.kind) else 0
        return self.filled_rows / max(rows, 1) * (self.texts.total() / drawn if drawn else 1)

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
        return self.mostly(
            [
                text
                for text in self.texts
                if math.isfinite(values.number(text, decimal)) or values.is_infinity(text)
            ]
        )

    def mostly_dates(self) -> bool:
        if self.plain_numbers:
            return False
        return self.mostly(
            [text for text in self.texts if text[4:5] == "-" and math.isfinite(values.days(text))]
        )

    def has_codes_only(self) -> bool:
        """Digits that would not survive as numbers: padded with zeros, or too many. One stray 07 is not enough."""
        texts = self.texts
        if not self.short_digits and not all(re.fullmatch(r"-?[0-9]+", text) for text in texts):
            return False
        if padded := re.findall(r" (0[0-9]+)", " " + " ".join(texts)):
            even = len(set(map(len, texts))) == 1 and (len(padded) > 1 or len(padded[0]) > 4)
            return even or sum(texts[text] for text in padded) >= _CODED_SHARE * texts.total()
        return not self.short_digits and self._has_long_codes()

    def _has_long_codes(self) -> bool:
        texts = self.texts
        long = [text for text in texts if len(text.lstrip("-")) > _LONGEST_EXACT_NUMBER]
        if sum(texts[text] for text in long) < _CODED_SHARE * texts.total() or self.mostly_like(_EPOCH_TIME):
            return False
        # A declared integer is a number, unless it repeats as an id does or fills 64 bits as a hash does.
        repeats = 2 * len(texts) < texts.total()
        return bool(long) and (arrays.is_text(self.kind) or repeats or any(abs(int(t)) > 2**62 for t in long))

    @property
    def nulls(self) -> set[str]:
        """The spellings of an empty cell that occur, the empty text among them."""
        spellings = {text.strip() for text in self.raw_texts} if arrays.is_text(self.kind) else set()
        return spellings & {"", *values.NULLS}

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
    schema: Any = None
    """Arrow's, where the format has one."""
    shared_names: Collection[str] = ()
    """As `namespaces` takes them."""
    rows: int = 0
    columns: dict[str, Evidence] = field(default_factory=dict)

    def add(self, table: Table) -> None:
        table.shared_names = self.shared_names
        found = table.titled_columns()
        most = max(_MOST_CELLS // max(len(found), 1), _FEWEST_ROWS)
        # In JSON any row may bring a key; other files are held to the first one's columns.
        for name in found if self.json or not self.columns else found.keys() & self.columns:
            title, array = found[name]
            if name not in self.columns:
                indexes, categoricals = self._declared
                self.columns[name] = Evidence(
                    title.strip(), index=title in indexes, categorical=title in categoricals
                )
            self.columns[name].add(array, most)
        self.rows += len(table)

    @cached_property
    def _declared(self) -> tuple[set[str], set[str]]:
        """The titles of the indexes, and those of the categoricals."""
        if self.schema is None:
            return set(), set()
        categoricals = {field.name for field in self.schema if types.is_dictionary(field.type)}
        try:
            pandas = self.schema.pandas_metadata or {}
            # Parquet keeps the dictionary type only for strings.
            categoricals |= {c["field_name"] for c in pandas["columns"] if c["pandas_type"] == "categorical"}
            return {name for name in pandas["index_columns"] if isinstance(name, str)}, categoricals
        except (ValueError, LookupError, TypeError):
            return set(), categoricals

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
