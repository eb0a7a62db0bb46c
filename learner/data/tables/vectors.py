"""Empty cells and items in columns of dense vectors. They stand for each position's mean in the first rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from terafit.learner.data.features import Features
from terafit.learner.data.tables import arrays
from terafit.learner.data.tables.assembly import Ragged
from terafit.learner.data.tables.columns import Column, Role
from terafit.learner.data.tables.reading import Reading
from terafit.learner.data.tables.sample import Evidence
from terafit.learner.runtime.arrays import Mask

MOST_FILLED_POSITIONS = 1 << 14
"""The means are kept in the model's header."""


def with_means(column: Column, evidence: Evidence, decimal: str) -> Column:
    """Sparse vectors get none: there, what is absent is 0."""
    if not 0 < column.width <= MOST_FILLED_POSITIONS:
        return column
    counts, sums, rows = np.zeros(column.width), np.zeros(column.width), 0
    lowest, highest = np.full(column.width, np.inf), np.full(column.width, -np.inf)
    for part in evidence.lists:
        starts, keys, items = arrays.items(part)
        places = arrays.places(starts) if keys is None else arrays.integers(keys)
        try:
            numbers = Reading(decimal).scalars(items, Role.NUMBER, 0)
        except pa.ArrowException:  # The encoder refuses such a column, by its name.
            return column
        known = np.isfinite(numbers) & (places >= 0)
        counts += np.bincount(places[known], minlength=column.width)
        sums += np.bincount(places[known], numbers[known], column.width)
        np.minimum.at(lowest, places[known], numbers[known])
        np.maximum.at(highest, places[known], numbers[known])
        rows += len(part) - part.null_count
    if not rows or counts.sum() < rows * column.width / 2:
        return column
    means = np.where(lowest == highest, lowest, sums / counts.clip(1))  # A constant stays exactly so.
    return replace(column, means=tuple(means.tolist()))


def vector_terms(
    column: Column, items: Sequence[tuple[int, float]] | None, features: Features
) -> Iterator[tuple[str, float]]:
    """The name and value of each feature of one cell, from its positions and numbers. `FilledVectors` serves many."""
    for place, number in enumerate(column.means) if items is None else items:
        if math.isnan(number):
            number = column.means[place] if place < len(column.means) else 0.0
        yield str(place), number
    if features.missing_indicators and (items is None or any(math.isnan(number) for _, number in items)):
        yield column.indicator, 1.0


class FilledVectors:
    def __init__(self, column: Column, features: Features) -> None:
        names = [*map(str, range(len(column.means))), *[column.indicator] * features.missing_indicators]
        self._hashes = np.array([column.hash_of(name, features) for name in names], np.float64)
        self._values = np.append(column.means, [1.0] * features.missing_indicators)
        self._means = np.append(column.means, 0.0)

    def __call__(self, read: Ragged, nulls: Mask) -> Ragged:
        """A null cell gains all positions and any indicator. A cell with an empty item gains just the indicator."""
        starts, gaps = read.starts[0], np.flatnonzero(np.isnan(read.values))
        if not (len(gaps) or nulls.any()):
            return read
        rows, values = starts.searchsorted(gaps, "right") - 1, read.values.copy()
        values[gaps] = self._means.take(gaps - starts[rows], mode="clip")
        added = nulls * len(self._values)
        added[rows] = len(self._values) + 1 - len(self._means)
        ends = np.append(0, added.cumsum())
        at, which = starts[1:].repeat(added), arrays.places(ends) - added.repeat(added)
        hashes = np.insert(read.hashes, at, self._hashes[which])
        return Ragged((starts + ends)[None], hashes, np.insert(values, at, self._values[which]))
