"""Parses an Arrow array of any type in its column's role: as numbers, or as hashes of categories or words."""

import math
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from terafit.learner.data.features.hashing import hash_name
from terafit.learner.data.labels import number_text
from terafit.learner.data.schema.columns import LABELS, LAYOUT_VERSION, Role
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.cells import (
    AS_CATEGORY,
    AS_CLASS_NUMBER,
    AS_NUMBER,
    AS_OTHER,
    Cells,
    hash_integers,
)
from terafit.learner.data.tables.dates import read_days
from terafit.learner.data.tables.words import hash_words
from terafit.learner.runtime.arrays import Floats, Indices

_NO_LABELS = values.NULLS | values.ERRORS


class Ragged(NamedTuple):
    """The features of text, list and map columns, which give each row any number of them."""

    starts: Indices
    """Where each row's items start in each column, shape (columns, rows + 1)."""
    hashes: Floats
    """The unmasked hash of each item, or NaN for an item that gives no feature."""
    values: Floats

    @classmethod
    def concatenate(cls, parts: list["Ragged"]) -> "Ragged":
        """Stacks the columns of several parts that have the same rows."""
        if len(parts) < 2:
            return parts[0] if parts else cls(np.empty((0, 1), np.int64), np.empty(0), np.empty(0))
        starts, hashes, amounts = zip(*parts, strict=True)
        shifted = list(map(np.add, starts, np.cumsum([0, *map(len, hashes)])))
        return cls(np.concatenate(shifted), np.concatenate(hashes), np.concatenate(amounts))


@dataclass
class ColumnParser:
    """Parses values to float64: NaN where a value is missing, and infinity where it cannot be read.

    It collects the words among the labels in `label_names`, so each block needs its own parser.
    """

    decimal: str
    version: int = LAYOUT_VERSION
    exact_labels: bool = False
    """See `Features.exact_labels`."""
    literal_labels: bool = False
    """See `Column.literal`, of the label column."""
    label_names: dict[float, str] = field(default_factory=dict)

    def mode_of(self, role: Role) -> int:
        """Returns the mode in which `Cells.read` parses a column of this role."""
        if role in (Role.CLASS, Role.DATE):
            return AS_OTHER
        if self.exact_labels and role == Role.LABEL:
            return AS_CLASS_NUMBER
        return AS_CATEGORY if role == Role.CATEGORY else AS_NUMBER

    def scalars(self, array: Array, role: Role, seed: int, date_format: str = "") -> Floats:
        """Returns the number, date or label in each cell, or for a category its hash under `seed`."""
        kind = array.type
        if array.null_count == len(array):
            return np.full(len(array), np.nan)
        if types.is_nested(kind):
            raise pa.ArrowInvalid(f"it holds {kind} inside a list or a map")
        if types.is_dictionary(kind):
            if len(array.dictionary) > len(array):
                return self.scalars(arrays.decoded(array), role, seed, date_format)
            entries = np.append(self.scalars(array.dictionary, role, seed, date_format), np.nan)
            return entries.take(arrays.integers(array.indices, null=-1))
        if role == Role.CATEGORY:
            hashes = _hash_whole_numbers(array, seed)
            if hashes is not None:
                return hashes
        elif not self._needs_text(array, role, date_format):
            if arrays.is_date(kind) != (role == Role.DATE):
                raise pa.ArrowInvalid(f"it holds {kind}, and its role is {role}")
            return arrays.floats(array)
        cells = arrays.as_cells([array if arrays.is_text(kind) else arrays.as_text(array)])
        out = np.empty((1, len(array)))
        if cells.read(np.array([[0, self.mode_of(role), seed, 0]]), self.decimal, out):
            self.parse_remaining(cells, 0, out[0], role, seed, date_format)
        return out.ravel()

    def _needs_text(self, array: Array, role: Role, date_format: str) -> bool:
        kind = array.type
        if arrays.is_text(kind) or (role == Role.CLASS and types.is_boolean(kind)):
            return True
        if self.exact_labels and role in LABELS and (types.is_integer(kind) or types.is_decimal(kind)):
            return bool((np.abs(arrays.floats(array)) >= values.EXACT_INTEGERS).any())
        return bool(date_format) and not arrays.is_date(kind)

    def parse_remaining(
        self, cells: Cells, column: int, out: Floats, role: Role, seed: int, date_format: str
    ) -> None:
        """Parses the cells that the kernel left infinite, such as NA or words, once for each distinct text."""
        rows = np.flatnonzero(out == math.inf)
        texts = arrays.from_tags(cells.gather(column, rows)).dictionary_encode()
        if role == Role.DATE:
            read = read_days(texts.dictionary, date_format)
        else:
            read = np.array([self._parse_one(text, role, seed) for text in arrays.strings(texts.dictionary)])
        out[rows] = read.take(arrays.integers(texts.indices))

    def _parse_one(self, text: str, role: Role, seed: int) -> float:
        if role == Role.CATEGORY:
            name = values.category(text, self.version)
            return float(hash_name(name.encode(), seed, True)) if name else math.nan
        return self.label(text, role) if role in LABELS else values.number(text, self.decimal)

    def label(self, text: str, role: Role) -> float:
        """Returns a label's number, or for a word its `values.label_code`, which it records in `label_names`."""
        read = values.number if role == Role.LABEL else values.plain_number
        text, number = text.strip(), read(text, self.decimal)
        if role == Role.LABEL:
            if not (self.exact_labels and values.is_code(text)):
                return number
        elif not text or (self.exact_labels and text in _NO_LABELS and not self.literal_labels):
            return math.nan
        elif not self.exact_labels:
            if math.isfinite(number) and text.lower() not in values.TRUTHS:
                return number
            text = text.lower()
        elif abs(number) < values.EXACT_INTEGERS and text == number_text(number):
            return number  # So the string "1" is the same class as the integer.
        code = values.label_code(unicodedata.normalize("NFC", text) if self.exact_labels else text)
        self.label_names[code] = max(text, self.label_names.get(code, ""))
        return code

    def ragged(self, array: Array, role: Role, seed: int, renamed: Floats | None = None) -> Ragged:
        """Returns the features of a column of text, lists or maps.

        Positions of a vector whose hashes would collide have been given other names. `renamed[i]` is the new hash of
        position i, or NaN if it has none. The last entry is NaN, and stands for all later positions.
        """
        if not types.is_nested(array.type):
            starts, hashes = hash_words(array, seed, self.version)
            return Ragged(starts[None], hashes, np.ones(len(hashes)))
        starts, keys, items = arrays.items(array)
        if role == Role.TEXT:
            word_starts, hashes = hash_words(items, seed, self.version)
            return Ragged(word_starts[starts][None], hashes, np.ones(len(hashes)))
        if role == Role.CATEGORY:
            if keys is not None:
                equals = arrays.from_strings(["="])[0]
                sides = (pc.ascii_trim(arrays.as_text(side), values.BLANKS) for side in (keys, items))
                items = pc.binary_join_element_wise(*sides, equals)
            return Ragged(starts[None], self.scalars(items, role, seed), np.ones(len(items)))
        keys = arrays.from_numpy(arrays.item_indices(starts)) if keys is None else keys
        hashes = self.scalars(keys, Role.CATEGORY, seed)
        if renamed is not None:
            others = renamed.take(arrays.integers(keys), mode="clip")
            np.copyto(hashes, others, where=~np.isnan(others))
        return Ragged(starts[None], hashes, self.scalars(items, role, seed))


def _hash_whole_numbers(array: Array, seed: int) -> Floats | None:
    """Hashes a column of integers or whole floats without making text of it. It returns None for any other."""
    if types.is_floating(array.type):
        numbers = arrays.floats(array)
        absent = np.isnan(numbers)
        numbers[absent] = 0
        if not ((numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**63)).all():
            return None
        integers = numbers.astype(np.int64)
    elif types.is_integer(array.type) and not types.is_uint64(array.type):
        integers, absent = arrays.integers(array), arrays.nulls(array)
    else:
        return None
    hashes = hash_integers(integers, seed)
    hashes[absent] = np.nan
    return hashes
