"""The sample from which a schema is inferred: a table's first rows, and what each column looks like in them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from terafit.learner.data.schema.columns import Shape
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array, DataType
from terafit.learner.data.tables.na_words import NaWords
from terafit.learner.data.tables.table import Table
from terafit.learner.runtime.arrays import Floats

_MAX_CELLS = 60_000
_TARGET_ROWS = 1000
_MIN_ROWS = 100
"""The sample aims at 1,000 rows. A wide table gets fewer, down to this count, so that inference stays quick."""
_PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]{1,30}+(?:\.[0-9]++)?(?:e-[0-9]++)?\n)++")
_MAX_EXACT_DIGITS = 15
"""The count of digits that a float64 always holds exactly."""
_EPOCH_TIME = r"[1-3]\d{15}|[1-3]\d{18}"
"""Microseconds or nanoseconds since 1970, from 2001 to 2096, which are numbers although they are long."""
_CODED_SHARE = 0.05
"""The share of cells that must look like identifiers to make a column categorical. Fewer are taken for typos."""
_MANY_VALUES, _MAX_MISSING_WORDS = 20, 3
"""A column of real categories seldom has so many numbers or dates beside so few words."""


@dataclass
class ColumnSample:
    """The sampled values of one column. For lists and maps, the values are their items."""

    title: str
    shape: Shape = Shape.SCALAR
    kind: DataType = field(default_factory=pa.null)
    parts: list[Array] = field(default_factory=list)
    filled_rows: int = 0
    vector: bool = False
    error: str = ""
    """Why the column cannot be read, or empty if it can."""
    key: bool = False
    """Whether the column is a partition key."""
    index: bool = False
    """Whether pandas' metadata marks the column as an index."""
    categorical: bool = False
    """Whether the declared type is a dictionary or a pandas categorical."""
    width: int = 0
    """For lists and vectors, the greatest length."""
    lists: list[Array] = field(default_factory=list)
    """For lists and vectors, the cells before flattening."""

    def add(self, array: Array, limit: int) -> None:
        try:
            self._add(array, limit)
        except pa.ArrowException as error:  # The column may yet be dropped.
            self.error = str(error)

    def _add(self, array: Array, limit: int) -> None:
        keeps_shape = self.shape == Shape.MAP and arrays.may_have_shape(array.type, Shape.MAP)
        if not (types.is_null(array.type) or keeps_shape):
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
            arrays.as_text(items[:1])  # Fails for types that cannot be cast to text.
        if not any(map(len, self.parts)) and not types.is_null(items.type):
            self.kind = items.type
        if items.type == self.kind:
            if len(items) > limit:  # Drawn at random: a stride could fall in step with the rows.
                drawn = np.random.default_rng(0).permutation(len(items))[:limit]
                items = items.take(arrays.from_numpy(drawn))
            self.parts.append(items)

    @cached_property
    def raw_texts(self) -> Counter[str]:
        return Counter(text for part in self.parts for text in arrays.strings(arrays.as_text(part)))

    @cached_property
    def texts(self) -> Counter[str]:
        """Counts each distinct text, except those that mean a missing value."""
        if self.plain_numbers:
            return self.raw_texts
        counts: Counter[str] = Counter()
        for text, count in self.raw_texts.items():
            if not values.is_missing(text):
                counts[text.strip()] += count
        return counts

    @property
    def has_blanks(self) -> bool:
        return arrays.is_text(self.kind) and not all(map(str.strip, self.raw_texts))

    def filled_share(self, rows: int) -> float:
        """Returns the share of rows that are not missing. For text, it is estimated from the sampled cells."""
        drawn = self.raw_texts.total() if arrays.is_text(self.kind) else 0
        return self.filled_rows / max(rows, 1) * (self.texts.total() / drawn if drawn else 1)

    def mostly(self, matching: list[str]) -> bool:
        """Returns whether these are most of the distinct texts and most of the cells. The rest are then bad values.

        It is also true of many distinct values beside a few words, however often those occur, since they likely mean
        "missing". Integers may be category codes, so for them the words must start with #, as spreadsheet errors do.
        """
        texts = self.texts
        if len(matching) >= _MANY_VALUES and len(texts) - len(matching) <= _MAX_MISSING_WORDS:
            are_errors = all(text[0] == "#" for text in texts.keys() - matching)
            if are_errors or not all(text.lstrip("-").isdigit() for text in matching):
                return True
        return 2 * len(matching) > len(texts) and 2 * sum(texts[text] for text in matching) > texts.total()

    def mostly_like(self, pattern: str) -> bool:
        return self.mostly(list(filter(re.compile(pattern).fullmatch, self.texts)))

    @cached_property
    def plain_numbers(self) -> bool:
        """Returns whether all cells are simple numbers with a decimal point. It is a fast path for wide tables."""
        if arrays.is_plain_number(self.kind):
            return True
        return bool(_PLAIN_NUMBERS.fullmatch("\n".join(self.raw_texts) + "\n"))

    @cached_property
    def short_digits(self) -> bool:
        """Returns whether all cells are short runs of digits, as counts and pixels are. It is a fast path too."""
        joined = "".join(self.texts)
        return joined.isascii() and joined.isdigit() and max(map(len, self.texts)) <= _MAX_EXACT_DIGITS

    def mostly_numbers(self, decimal: str) -> bool:
        if self.plain_numbers and (decimal == "." or not arrays.is_text(self.kind)):
            return True
        numbers = [t for t in self.texts if math.isfinite(values.number(t, decimal)) or values.is_infinity(t)]
        return self.mostly(numbers)

    def mostly_dates(self) -> bool:
        if self.plain_numbers:
            return False
        return self.mostly([t for t in self.texts if t[4:5] == "-" and math.isfinite(values.days(t))])

    def has_codes_only(self) -> bool:
        """Returns whether the cells are identifiers that a float would corrupt: zero-padded or very long digits."""
        texts = self.texts
        if not self.short_digits and not all(re.fullmatch(r"-?[0-9]+", text) for text in texts):
            return False
        if padded := re.findall(r" (0[0-9]+)", " " + " ".join(texts)):
            even = len(set(map(len, texts))) == 1 and (len(padded) > 1 or len(padded[0]) > 4)
            return even or sum(texts[text] for text in padded) >= _CODED_SHARE * texts.total()
        return not self.short_digits and self._has_long_codes()

    def _has_long_codes(self) -> bool:
        texts = self.texts
        long = [text for text in texts if len(text.lstrip("-")) > _MAX_EXACT_DIGITS]
        if sum(texts[text] for text in long) < _CODED_SHARE * texts.total() or self.mostly_like(_EPOCH_TIME):
            return False
        # A declared integer is a number, unless it repeats as an id does or fills 64 bits as a hash does.
        repeats = 2 * len(texts) < texts.total()
        return bool(long) and (arrays.is_text(self.kind) or repeats or any(abs(int(t)) > 2**62 for t in long))

    @property
    def nulls(self) -> set[str]:
        """Returns the ways of writing a missing value that occur, including the empty string."""
        texts = {text.strip() for text in self.raw_texts} if arrays.is_text(self.kind) else set()
        return texts & {"", *values.NULLS, *values.ERRORS}

    def whole_numbers(self, decimal: str) -> Floats:
        """Returns every value if all are whole numbers, and otherwise an empty array."""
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
    """The first rows of a table, kept as a `ColumnSample` for each column name."""

    origin: str
    typed: bool = True
    """Whether the format declares its columns' types. CSV does not."""
    json: bool = False
    semicolons: bool = False
    """Whether the delimiter is a semicolon, which suggests that the decimal mark may be a comma."""
    schema: Any = None
    """The Arrow schema, if the format has one."""
    shared_names: Collection[str] = ()
    na: Sequence[str] = ()
    """The words of `--na`."""
    rows: int = 0
    columns: dict[str, ColumnSample] = field(default_factory=dict)

    def add(self, table: Table) -> None:
        table.shared_names = self.shared_names
        if self.na:
            NaWords(self.na, values.ASSUMED_POINT).blank(table)
        found = table.titled_columns()
        limit = max(_MAX_CELLS // max(len(found), 1), _MIN_ROWS)
        for name, (title, array) in found.items():
            if name not in self.columns:
                indexes, categoricals = self._declared
                is_index, is_categorical = title in indexes, title in categoricals
                self.columns[name] = ColumnSample(title.strip(), index=is_index, categorical=is_categorical)
            self.columns[name].add(array, limit)
        self.rows += len(table)

    @cached_property
    def _declared(self) -> tuple[set[str], set[str]]:
        """Returns the titles of the columns that the Arrow schema declares as indexes, and as categoricals."""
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
    def target_rows(self) -> int:
        return max(min(_TARGET_ROWS, _MAX_CELLS // max(len(self.columns), 1)), _MIN_ROWS)

    def add_keys(self, keys_of_files: list[dict[str, str]]) -> None:
        """Adds a column for each partition key, with one value for each file."""
        names = dict.fromkeys(name for keys in keys_of_files for name in keys)
        for name in [name for name in names if name not in self.columns]:
            self.columns[name] = sampled = ColumnSample(name, key=True)
            sampled.add(arrays.from_strings([keys.get(name, "") for keys in keys_of_files]), _MAX_CELLS)

    def declares_text(self, sampled: ColumnSample) -> bool:
        """Returns whether the format declares that the column holds strings."""
        if self.json:  # Its reader marks strings with a leading space.
            return any(sampled.raw_texts) and all(text[:1] == " " for text in sampled.raw_texts)
        return self.typed and not sampled.key and arrays.is_text(sampled.kind)
