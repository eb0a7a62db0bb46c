"""The features of columns of single categories, beyond their hashes: empty cells, and the parts of dates."""

from collections.abc import Callable

import numpy as np

from terafit.learner.data.features import Features
from terafit.learner.data.tables import values
from terafit.learner.data.tables.assembly import blank_nulls
from terafit.learner.data.tables.columns import Column
from terafit.learner.data.tables.dates import part_of
from terafit.learner.runtime.arrays import Floats


class CategoryColumns:
    def __init__(self, columns: list[Column], features: Features) -> None:
        self._nulls = np.full((len(columns), len(values.NULLS)), np.nan)
        self._parts: list[tuple[int, Column, Floats]] = []
        for place, column in enumerate(columns):
            hashes = [column.hash_of(name, features) for name in values.PARTS.get(column.part, values.NULLS)]
            if column.part:
                self._parts.append((place, column, np.array([*hashes, np.nan])))
            elif not column.literal:
                self._nulls[place] = hashes

    def complete(self, hashes: Floats, days_of: Callable[[str], Floats]) -> None:
        """In place, in the shape (columns, rows). `days_of` gives the column of dates with some name."""
        blank_nulls(hashes, self._nulls)
        for place, column, table in self._parts:
            known = np.isfinite(days := days_of(column.input))
            table.take(
                np.where(known, part_of(np.where(known, days, 0), column.part, column.zone), -1),
                out=hashes[place],
            )
