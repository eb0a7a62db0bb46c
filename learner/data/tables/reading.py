"""One column of any type, read in its role: as numbers, or as the hashes of its categories or words."""

import contextlib
import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from terafit.learner.data.block import Floats
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.arrays import Array
from terafit.learner.data.tables.assembly import Ragged
from terafit.learner.data.tables.cells import (
    AS_CATEGORY,
    AS_NUMBER,
    AS_OTHER,
    Cells,
    hash_integers,
)
from terafit.learner.data.tables.columns import LAYOUT_VERSION, Role
from terafit.learner.data.tables.words import hash_words


def way_of(role: Role) -> int:
    return AS_CATEGORY if role == Role.CATEGORY else AS_OTHER if role == Role.DATE else AS_NUMBER


@dataclass
class Reading:
    """Gives a float64 for each value: NaN where it is absent, and infinity where it cannot be read."""

    decimal: str
    version: int = LAYOUT_VERSION
    label_names: dict[float, str] = field(default_factory=dict)

    def scalars(self, array: Array, role: Role, seed: int) -> Floats:
        kind = array.type
        if array.null_count == len(array):
            return np.full(len(array), np.nan)
        if types.is_nested(kind):
            raise pa.ArrowInvalid(f"it holds {kind} inside a list or a map")
        if types.is_dictionary(kind):
            if len(array.dictionary) > len(array):
                return self.scalars(arrays.decoded(array), role, seed)
            entries = np.append(self.scalars(array.dictionary, role, seed), np.nan)
            return entries.take(arrays.integers(array.indices, null=-1))
        if role == Role.CATEGORY:
            hashes = _hash_whole_numbers(array, seed)
            if hashes is not None:
                return hashes
        elif not arrays.is_text(kind) and not (role == Role.CLASS and types.is_boolean(kind)):
            if arrays.is_date(kind) != (role == Role.DATE):
                raise pa.ArrowInvalid(f"it holds {kind}, and its role is {role}")
            return arrays.floats(array)
        cells = arrays.as_cells([array if arrays.is_text(kind) else arrays.as_text(array)])
        out = np.empty((1, len(array)))
        if cells.read(np.array([[0, way_of(role), seed, 0]]), self.decimal, out):
            self.read_odd_cells(cells, 0, role, out[0])
        return out.ravel()

    def read_odd_cells(self, cells: Cells, column: int, role: Role, out: Floats) -> None:
        """Reads what the kernel left, such as NA or a label that is a word, once for each spelling."""
        rows = np.flatnonzero(out == math.inf)
        texts = arrays.from_tags(cells.gather(column, rows)).dictionary_encode()
        out[rows] = self._spellings(texts.dictionary, role).take(arrays.integers(texts.indices))

    def _spellings(self, texts: Array, role: Role) -> Floats:
        if role != Role.DATE:
            return np.array([self._number(text, role) for text in arrays.strings(texts)])
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                return arrays.floats(texts.cast(pa.timestamp("us", zone)))
        return np.array([values.days(text) for text in arrays.strings(texts)])

    def _number(self, text: str, role: Role) -> float:
        if role != Role.CLASS:
            return values.number(text, self.decimal)
        if not (word := text.strip().lower()):
            return math.nan
        code = values.label_code(word)
        self.label_names[code] = word
        return code

    def ragged(self, array: Array, role: Role, seed: int) -> Ragged:
        """The features of a column of text, lists or maps."""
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
        keys = arrays.from_numpy(arrays.places(starts)) if keys is None else keys
        return Ragged(starts[None], self.scalars(keys, Role.CATEGORY, seed), self.scalars(items, role, seed))


def _hash_whole_numbers(array: Array, seed: int) -> Floats | None:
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
