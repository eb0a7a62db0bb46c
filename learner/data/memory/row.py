"""Encodes one row at a time, for serving. It gives a file reader's features without the overhead of a batch."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from mmh3 import mmh3_32_uintdigest as murmur

from terafit.learner.data.block import MAX_MAGNITUDE, MIN_MAGNITUDE, Rows
from terafit.learner.data.encoding.row_encoder import RowEncoder
from terafit.learner.data.features.expansion import RowError, expand
from terafit.learner.data.features.hashing import hash_name
from terafit.learner.data.features.options import DEFAULT_GROUP
from terafit.learner.data.formats.lines import Lines
from terafit.learner.data.formats.sparse_text.reader import LibsvmReader, VwReader
from terafit.learner.data.memory.matrix import sparse_rows
from terafit.learner.data.schema.columns import Column, Role, Shape
from terafit.learner.data.schema.names import name_of, require
from terafit.learner.data.source import Source
from terafit.learner.data.tables.na_words import NaWords
from terafit.learner.data.tables.values import NULLS, TRUTHS
from terafit.learner.errors import DataError

Terms = tuple[list[int], list[float], list[int]]
"""The hashes, values and groups of a row's features."""

_EXPANDED_FEATURES = 1 << 10
"""The buffer size that expansion tries first. It grows if a row needs more."""
_NO_LABEL, _ONE, _ZERO = np.full(1, np.nan), np.ones(1), np.zeros(1)
_NO_GROUPS = np.empty(0, np.uint16)
_SPECIAL_WORDS = frozenset(word.lower().encode() for word in (*TRUTHS, *NULLS))


class RowReader:
    """Reads a dictionary, a vector or a line of text as the one row of a model's input."""

    def __init__(self, source: Source, check_width: Callable[[int], None]) -> None:
        self._source, self._features, self._check_width = source, source.features, check_width
        self._table = _TableRows(source) if source.is_table else None
        self._grouped = source.features.needs_groups

    def read(self, row: Any) -> Rows:
        """Returns the row with its n-grams and interactions."""
        if isinstance(row, str | bytes):
            rows = self._line(row.encode() if isinstance(row, str) else row)
        elif hasattr(row, "tocsr") or not hasattr(row, "keys"):
            rows = self._positional(row)
        elif self._table:
            rows = self._assemble(*self._table.hashed(row if isinstance(row, dict) else dict(row)))
        elif self._source.format == "libsvm":
            rows = self._indexed(row) if isinstance(row, Mapping) else self._positional(row)
        else:
            terms: Terms = [], [], []
            self._add_namespace("", row, terms)
            rows = self._assemble(*terms)
        try:
            return next(expand(rows, self._features, _EXPANDED_FEATURES)) if self._grouped else rows
        except RowError as error:
            raise DataError(f"the row: {error}") from None

    @cached_property
    def _line_reader(self) -> VwReader | LibsvmReader:
        return (LibsvmReader if self._source.format == "libsvm" else VwReader)(self._source, tags=False)

    def _line(self, line: bytes) -> Rows:
        if self._table and self._features.dense:
            raise DataError("the model was trained on a table: give a dictionary or a vector")
        block = self._line_reader.parse(Lines.of(line.rstrip(b"\r\n") + b"\n"), str)
        if block.bad_rows:
            raise DataError(f"the line: {block.bad_rows[0][1]}")
        if len(block.positions) != 1:
            raise DataError(f"one row is one line of text, and this has {len(block.positions)}")
        return block.rows

    def _positional(self, row: Any) -> Rows:
        sparse = hasattr(row, "tocsr")
        row = row if sparse else np.asarray(row, object if self._table else None)
        if row.ndim != 1 and row.shape[:-1] != (1,):
            raise DataError(f"one row is a dictionary, a line of text or a vector, not of shape {row.shape}")
        if self._table:
            cells = (row.toarray() if sparse else row).ravel().tolist()
            return self._assemble(*self._table.hashed(self._table.named(cells)))
        if self._source.format != "libsvm":
            raise DataError("the model was trained on named features: give a dictionary or a line of VW text")
        self._check_width(row.shape[-1])
        if sparse:
            row = row.tocsr()
            return self._to_indices(row.indices, row.data)
        return self._to_indices(np.arange(row.size, dtype=np.uint32), row)

    def _indexed(self, row: Mapping[Any, Any]) -> Rows:
        indices = np.array(list(row) or np.empty(0, int))
        if indices.dtype.kind not in "iu" or (indices >> 32).any():
            raise DataError("the model was trained on a matrix or LIBSVM, so keys are its columns' numbers")
        return self._to_indices(indices, np.array(list(row.values())))

    def _to_indices(self, slots: Any, values: Any) -> Rows:
        try:
            rows, errors = sparse_rows(np.array([0, len(slots)]), slots, values, self._features)
        except (TypeError, ValueError) as error:
            raise DataError(f"the row must hold numbers: {error}") from None
        if errors:
            raise DataError(f"the row: {errors[0]}")
        return rows

    def _add_namespace(self, name: str, content: Any, terms: Terms) -> None:
        """Adds features as in VW's JSON: a number is a value, a string is `name:word`, a container is a namespace."""
        features, (hashes, values, groups) = self._features, terms
        hash_all = features.hash == "all"
        seed = hash_name(name.encode(), features.hash_seed, hash_all or not name)
        group = features.group_of(name) if self._grouped else DEFAULT_GROUP
        for key, value in content.items() if hasattr(content, "items") else ((key, 1) for key in content):
            if isinstance(value, dict | list | tuple):
                self._add_namespace(str(key), value, terms)
                continue
            word = str(key).encode()
            # An alphanumeric name that starts with a letter hashes alike under either setting of `--hash`.
            plain = word.isalnum() and word >= b"A"
            hashed = murmur(word, seed) if plain else hash_name(word, seed, hash_all)
            if isinstance(value, str):
                hashed, value = hash_name(value.encode(), hashed, hash_all), 1
            if value is not None and _is_nonzero(value, key):
                hashes.append(hashed)
                values.append(value)
                groups.append(group)

    def _assemble(self, hashes: list[int], values: list[float], groups: list[int]) -> Rows:
        starts = np.array([0, len(hashes)])
        if self._grouped and self._table:
            # Expansion makes a plan for each set of groups. Appending all groups past the row's end leaves one set.
            every = self._table.groups
            hashes, values, groups = hashes + every, values + [1.0] * len(every), groups + every
        slots = np.array(hashes, np.uint32)
        slots &= self._features.mask
        grouped = np.array(groups, np.uint16) if self._grouped else _NO_GROUPS
        return Rows(_NO_LABEL, _ONE, _ZERO, starts, slots, np.array(values, np.float64), grouped)


def _is_nonzero(value: Any, name: Any) -> bool:
    """Returns whether a value is large enough to be a feature, and refuses one that is no number in range."""
    try:
        if (size := abs(float(value))) <= MAX_MAGNITUDE:
            return size >= MIN_MAGNITUDE
    except (TypeError, ValueError, OverflowError):
        pass
    raise DataError(f"the row: {name} is {value!r}, not a finite number within ±{MAX_MAGNITUDE:g}")


class _TableRows(RowEncoder):
    """Hashes a table's row. Plain numbers and categories take a fast path, and other cells go to `RowEncoder`."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        features = source.features
        self._keys_may_be_absent = source.format == "jsonl"
        self._min_magnitude = 0.0 if features.dense else MIN_MAGNITUDE
        self._shared_names = source.schema.shared_names
        self._inputs = [column for column in self._columns if not column.part]
        grouped = features.needs_groups
        self.groups = [features.group_of(c.name) if grouped else DEFAULT_GROUP for c in self._columns]
        self._plan = [
            (column, column.role if _is_plain(column) else None, column.hash_of("", features), group)
            for column, group in zip(self._columns, self.groups, strict=True)
        ]
        self._imputes = features.impute
        self._na = NaWords(source.schema.na, source.schema.decimal) if source.schema.na else None
        self._keys_for = lru_cache(64)(self._match)

    def named(self, cells: list[Any]) -> dict[str, Any]:
        if len(cells) != len(self._inputs):
            raise DataError(f"the row has {len(cells):,} values, and the model takes {len(self._inputs):,}")
        return {column.title or column.name: cell for column, cell in zip(self._inputs, cells, strict=True)}

    def _match(self, keys: tuple[Any, ...]) -> list[Any]:
        """Returns the row's key for each feature column, or None where the row may omit it and does."""
        by_name = {name_of(str(key), self._shared_names): key for key in keys}
        needed = (column for column in self._inputs if not (column.gaps and self._keys_may_be_absent))
        require(needed, list(by_name), "the row")
        return [by_name.get(column.input) for column in self._columns]

    def hashed(self, row: dict[Any, Any]) -> Terms:
        if self._nested:
            row = dict(_flatten(row))
        terms: Terms = [], [], []
        hashes, values, groups = terms
        number, category = Role.NUMBER, Role.CATEGORY
        cells: Iterable[Any] = map(row.get, self._keys_for(tuple(row)))
        if self._na:
            cells = [None if self._na.matches(cell) else cell for cell in cells]
        for (column, role, seed, group), cell in zip(self._plan, cells, strict=True):
            kind = type(cell)
            if role is number and (kind is float or kind is int) and abs(cell) <= MAX_MAGNITUDE:
                if abs(cell) >= self._min_magnitude:
                    hashes.append(seed)
                    values.append(cell)
                    groups.append(group)
            elif (
                role is category
                and (kind is str or kind is int)
                and (name := str(cell).encode()).isalnum()
                and name.lower() not in _SPECIAL_WORDS
            ):
                hashes.append(murmur(name, seed))
                values.append(1.0)
                groups.append(group)
            elif (self._imputes and (column.is_number or column.means)) or not (
                cell is None or (kind is float and cell != cell)
            ):
                for word, value in self._cell_terms(column, cell):
                    hashes.append(column.hash_of(word, self._features))
                    values.append(value)
                    groups.append(group)
        return terms

    @cached_property
    def _nested(self) -> bool:
        return any("." in column.name for column in self._inputs)

    def _cell_terms(self, column: Column, cell: Any) -> Iterable[tuple[str, float]]:
        """Returns the names and values of one cell's features, and refuses a cell that does not suit its column."""
        cell = _plain(cell)
        try:
            if column.shape == Shape.MAP and isinstance(cell, dict):
                cell = cell.items()
            if isinstance(cell, list | dict) if column.shape == Shape.SCALAR else isinstance(cell, str):
                raise TypeError
            if column.role is Role.BUCKET and abs(self._number(cell, column)) > MAX_MAGNITUDE:
                raise ValueError
            terms = [(name, x) for name, x in self.terms(column, cell) if name is not None and x == x]
            return [(name, x) for name, x in terms if _is_nonzero(x, column.name) or not self._min_magnitude]
        except (TypeError, ValueError, OverflowError, KeyError):
            raise DataError(
                f"the row: the column {column.name} takes a {column.shape} as its {column.role}, "
                f"and {cell!r:.60} is not one"
            ) from None


def _is_plain(column: Column) -> bool:
    """Returns whether a plain cell of this column becomes one feature, with no transformation."""
    return column.shape == Shape.SCALAR and not column.part and column.origin is None


def _plain(cell: Any) -> Any:
    """Converts a numpy or pandas value to the built-in Python one."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return cell.astype(f"{cell.dtype.char}8[us]").item()
    if isinstance(cell, np.generic | np.ndarray):
        return cell.tolist()
    return None if type(cell).__name__ in ("NAType", "NaTType") else cell


def _flatten(row: dict[Any, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    """Yields a row's cells, and the fields of each nested dictionary as columns such as `user.age`."""
    for key, cell in row.items():
        yield f"{prefix}{key}", cell
        if isinstance(cell, dict):
            yield from _flatten(cell, f"{prefix}{key}.")
