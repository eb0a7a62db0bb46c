"""Encodes numeric, categorical and vector columns: imputation, missing indicators, clipping and calendar parts."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from terafit.learner.data.encoding import statistics
from terafit.learner.data.encoding.assembly import NumberRules, blank_nulls
from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.columns import Column
from terafit.learner.data.tables import arrays, values
from terafit.learner.data.tables.column_parser import Ragged
from terafit.learner.data.tables.dates import part_of
from terafit.learner.runtime.arrays import Floats, Mask


class NumberEncoder:
    """Encodes the scalar columns of numbers and dates. Cells have shape (columns, rows), with NaN where missing."""

    def __init__(self, columns: list[Column], features: Features) -> None:
        marked = columns if features.missing_indicators else []
        self.rules = NumberRules(
            np.array([column.hash_of("", features) for column in columns], np.uint32),
            np.array([_fill(column, features) for column in columns], np.float64),
            np.array([column.hash_of(column.indicator, features) for column in marked], np.uint32),
            np.array([column.origin is not None for column in columns], bool),
        )
        self._origins = np.array([[column.origin or 0.0] for column in columns])
        self._spans = [(index, column.span) for index, column in enumerate(columns) if column.span]
        self._unknown = bool(np.isnan(self.rules.fills).any()) or any(c.parts and not c.span for c in columns)

    def summarise(self, cells: Floats) -> Floats | None:
        """Returns the columns' statistics, or None if their means and date ranges are already fitted."""
        return statistics.summarise(cells) if self._unknown else None

    def adjust(self, cells: Floats) -> None:
        """Clips the dates and subtracts the origins, in place."""
        for index, span in self._spans:
            cells[index].clip(*span, out=cells[index])
        if self._origins.any():
            cells -= self._origins


def number_terms(column: Column, number: float, features: Features) -> Iterator[tuple[str, float]]:
    """Yields the name and value of each feature of one cell, as `NumberEncoder` does for whole columns."""
    empty = math.isnan(number)
    if column.span and math.isfinite(number):
        number = min(max(number, column.span[0]), column.span[1])
    yield "", _fill(column, features) if empty and features.impute else number - (column.origin or 0)
    if features.missing_indicators and empty == (column.origin is None):
        yield column.indicator, 1.0


def _fill(column: Column, features: Features) -> float:
    return 0.0 if not features.impute else math.nan if column.fill is None else column.fill


class CategoryEncoder:
    """Finishes the scalar categorical columns after hashing: it blanks NA and the like, and derives date parts."""

    def __init__(self, columns: list[Column], features: Features) -> None:
        self._nulls = np.full((len(columns), len(values.NULLS)), np.nan)
        self._parts: list[tuple[int, Column, Floats]] = []
        for index, column in enumerate(columns):
            hashes = [column.hash_of(name, features) for name in values.PARTS.get(column.part, values.NULLS)]
            if column.part:
                self._parts.append((index, column, np.array([*hashes, np.nan])))
            elif not column.literal:
                self._nulls[index] = hashes

    def complete(self, hashes: Floats, days_of: Callable[[str], Floats]) -> None:
        """Updates `hashes`, shape (columns, rows), in place. `days_of` returns a date column by its name."""
        blank_nulls(hashes, self._nulls)
        for index, column, table in self._parts:
            known = np.isfinite(days := days_of(column.input))
            parts = part_of(np.where(known, days, 0), column.part, column.zone)
            table.take(np.where(known, parts, -1), out=hashes[index])


class VectorImputer:
    """Imputes the null cells and missing items of a column of dense vectors with `Column.means`."""

    def __init__(self, column: Column, features: Features) -> None:
        names = [*map(str, range(len(column.means))), *[column.indicator] * features.missing_indicators]
        self._hashes = np.array([column.hash_of(name, features) for name in names], np.float64)
        self._values = np.append(column.means, [1.0] * features.missing_indicators)
        self._means = np.append(column.means, 0.0)

    def __call__(self, read: Ragged, nulls: Mask) -> Ragged:
        """Returns the features after imputation. A cell that is null or has a missing item also gets the indicator."""
        starts, gaps = read.starts[0], np.flatnonzero(np.isnan(read.values))
        if not (len(gaps) or nulls.any()):
            return read
        rows, values = starts.searchsorted(gaps, "right") - 1, read.values.copy()
        values[gaps] = self._means.take(gaps - starts[rows], mode="clip")
        added = nulls * len(self._values)
        added[rows] = len(self._values) + 1 - len(self._means)
        ends = np.append(0, added.cumsum())
        at, which = starts[1:].repeat(added), arrays.item_indices(ends) - added.repeat(added)
        hashes = np.insert(read.hashes, at, self._hashes[which])
        return Ragged((starts + ends)[None], hashes, np.insert(values, at, self._values[which]))


def vector_terms(
    column: Column, items: Sequence[tuple[int, float]] | None, features: Features
) -> Iterator[tuple[str, float]]:
    """Yields the name and value of each feature of one vector, as `VectorImputer` does for a whole column."""
    for index, number in enumerate(column.means) if items is None else items:
        if math.isnan(number):
            number = column.means[index] if index < len(column.means) else 0.0
        yield str(index), number
    if features.missing_indicators and (items is None or any(math.isnan(number) for _, number in items)):
        yield column.indicator, 1.0
