"""The features of columns of single numbers or dates: their empty cells, their origins and their ranges."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from terafit.learner.data.features import Features
from terafit.learner.data.tables import arrays, statistics
from terafit.learner.data.tables.assembly import Numbers
from terafit.learner.data.tables.columns import Column, Role
from terafit.learner.data.tables.reading import Reading
from terafit.learner.data.tables.sample import Evidence, Sample
from terafit.learner.runtime.arrays import Floats

_FEWEST_SPARSE_COLUMNS = 32


def with_origins(columns: list[Column], sample: Sample, decimal: str) -> list[Column]:
    """Keeps a table sparse if it has many columns of numbers that are mostly empty.

    Filling a cell with the mean and marking it as empty takes two features. Moving the origin to the mean and
    marking the filled cells gives a linear model the same choices, and an empty cell no feature.
    """
    sparse = {c.name for c in columns if c.is_number and c.role == Role.NUMBER and c.gaps}
    sparse = {name for name in sparse if sample.columns[name].filled_share(sample.rows) < 0.5}
    if len(sparse) < _FEWEST_SPARSE_COLUMNS:
        return columns
    return [
        replace(c, fill=0.0, origin=_mean(sample.columns[c.name], decimal)) if c.name in sparse else c
        for c in columns
    ]


def _mean(evidence: Evidence, decimal: str) -> float:
    parts = (Reading(decimal).scalars(arrays.as_text(part), Role.NUMBER, 0) for part in evidence.parts)
    numbers = np.concatenate([np.empty(0), *parts])
    return float(numbers[np.isfinite(numbers)].mean()) if np.isfinite(numbers).any() else 0.0


def number_terms(column: Column, number: float, features: Features) -> Iterator[tuple[str, float]]:
    """The name and value of each feature of one cell. `NumberColumns` gives the same for many."""
    empty = math.isnan(number)
    if column.span and math.isfinite(number):
        number = min(max(number, column.span[0]), column.span[1])
    yield "", _fill(column, features) if empty and features.impute else number - (column.origin or 0)
    if features.missing_indicators and empty == (column.origin is None):
        yield column.indicator, 1.0


def _fill(column: Column, features: Features) -> float:
    return 0.0 if not features.impute else math.nan if column.fill is None else column.fill


class NumberColumns:
    """Its methods take the cells in the shape (columns, rows), with NaN where they are empty."""

    def __init__(self, columns: list[Column], features: Features) -> None:
        self.rules = Numbers(
            np.array([column.hash_of("", features) for column in columns], np.uint32),
            np.array([_fill(column, features) for column in columns], np.float64),
            np.array(
                [c.hash_of(c.indicator, features) for c in columns if features.missing_indicators], np.uint32
            ),
            np.array([column.origin is not None for column in columns], bool),
        )
        self._origins = np.array([[column.origin or 0.0] for column in columns])
        self._spans = [(place, column.span) for place, column in enumerate(columns) if column.span]
        self._unknown = bool(np.isnan(self.rules.fills).any()) or any(c.parts and not c.span for c in columns)

    def measure(self, cells: Floats) -> Floats | None:
        """Their statistics, unless the model has all that it needs of them."""
        return statistics.measure(cells) if self._unknown else None

    def adjust(self, cells: Floats) -> None:
        """Clips the dates and moves the origins, in place."""
        for place, span in self._spans:
            cells[place].clip(*span, out=cells[place])
        if self._origins.any():
            cells -= self._origins
