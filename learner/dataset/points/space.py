"""How rows become points. A model keeps its space, so new rows are mapped as the training rows were."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows, Slots
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.dataset.points.mapping import (
    Affine,
    Entries,
    fill_norms,
    map_dense,
    map_matrix,
    map_sparse,
    merged,
)
from terafit.learner.dataset.points.points import Arrays, Dense, Points, Sparse
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Float32s, Floats, Int32s, Mask

LONGEST_POINT = 1e18
"""Squared distances between such points still fit a float32."""


class Columns(NamedTuple):
    """Weighted statistics of the training rows."""

    slots: Slots
    rows: float
    """How many have weight."""
    filled: Floats
    """The share of rows."""
    mean: Floats
    variance: Floats
    indicator: Mask


class Deviations(NamedTuple):
    """Of each column from its mean."""

    absolute: Floats
    """The mean absolute deviation."""
    extent: Floats
    """The largest value less the smallest."""


Scaling = Callable[[Columns, Floats, Callable[[], Deviations]], tuple[Floats, Floats]]
"""Gives each column's shift and scale. It gets the columns, their usual shift, and a collective that makes one
more pass over the rows."""


class Geometry(NamedTuple):
    """What a family asks of its space."""

    scaling: Scaling | None = None
    movable: bool = True
    """Whether only distances matter. Columns far from zero are then centred, so float32 keeps their spread."""
    unit: bool = False
    """Whether points are scaled to length 1."""
    only: bytes | None = None
    """The slots to keep, as ascending uint32. All other features are then ignored."""
    closed: bool = False
    """Whether features that no training row has are ignored, with no `only` too."""


@dataclass(frozen=True)
class Space:
    slots: Slots
    """Of the columns, ascending. Other features count, unscaled, in a point's norm alone, unless `closed`."""
    shift: Floats
    scale: Floats
    unit: bool
    dense: bool
    closed: bool = False
    """Whether other features are ignored, as words that were pruned must be."""

    @property
    def width(self) -> int:
        return len(self.slots)

    def arrays(self) -> Arrays:
        """For a model's file or a round's state."""
        layout = np.array([self.unit, self.dense, self.closed], np.uint8)
        return {"slots": self.slots, "shift": self.shift, "scale": self.scale, "layout": layout}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Space":
        """Raises ValueError for arrays that a kernel could not trust."""
        slots, shift, scale = arrays["slots"], arrays["shift"], arrays["scale"]
        for array in shift, scale:
            if array.shape != slots.shape or array.dtype != np.float64 or not np.isfinite(array).all():
                raise ValueError("its arrays do not fit each other")
        unit, dense, *closed = map(bool, arrays["layout"].tolist())
        return cls(slots, shift, scale, unit, dense, any(closed))

    def points(self, rows: Rows) -> Points:
        """Of expanded rows, as `Model.scores` gets them."""
        entries = merged(rows)
        numbers = self.vocabulary.look_up(entries.numbers)[0]
        return self.of_entries(entries._replace(numbers=numbers), self._column_of)

    def of_entries(self, entries: Entries, column_of: Int32s, out: Float32s | None = None) -> Points:
        """`column_of` has the column of each of their numbers, or -1. Dense points may be given their place."""
        norms = np.empty(len(entries.starts) - 1)
        if self.dense:
            table = np.empty((len(norms), self.width), np.float32) if out is None else out
            map_dense(entries, column_of, self._affine, table, norms)
            return Dense(table, _checked(norms))
        room = len(entries.numbers) + len(norms) * len(self._affine.shifted)
        starts, columns, values = (
            np.empty_like(entries.starts),
            np.empty(room, np.uint32),
            np.empty(room, "f4"),
        )
        map_sparse(entries, column_of, self._affine, starts, columns, values, norms)
        return Sparse(starts, columns[: starts[-1]], values[: starts[-1]], _checked(norms), self.width)

    def of_matrix(self, matrix: NDArray[Any]) -> Dense:
        """Of a matrix with just these columns. It is shared if it needs no change."""
        matrix, norms = as_floats(matrix), np.empty(len(matrix))
        if self.shares(matrix):
            fill_norms(matrix, norms)
            return Dense(matrix, _checked(norms))
        values = np.empty(matrix.shape, np.float32)
        map_matrix(matrix, self._affine, values, norms)
        return Dense(values, _checked(norms))

    def shares(self, matrix: NDArray[Any]) -> bool:
        return self._plain and matrix.dtype == np.float32 and matrix.flags.carray

    def nothing(self) -> Points:
        """No points, of this space's kind."""
        values, norms = np.empty(0, np.float32), np.empty(0)
        if self.dense:
            return Dense(values.reshape(0, self.width), norms)
        return Sparse(np.zeros(1, np.int64), np.empty(0, np.uint32), values, norms, self.width)

    def original(self, vectors: Floats) -> Floats:
        """Vectors of this space, in the units of the input."""
        return vectors / np.where(self.scale, self.scale, 1) + self.shift

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """A slot's number is 1 more than its column."""
        return Vocabulary(self.slots)

    @cached_property
    def _column_of(self) -> Int32s:
        return np.arange(-1, self.width, dtype=np.int32)

    @cached_property
    def _affine(self) -> Affine:
        return Affine(
            np.array(self.shift), np.array(self.scale), np.flatnonzero(self.shift), self.unit, self.closed
        )

    @cached_property
    def _plain(self) -> bool:
        return not (self.unit or self.shift.any() or (self.scale != 1).any())


def as_floats(matrix: NDArray[Any]) -> NDArray[Any]:
    """In one of the two forms that kernels are compiled for."""
    return np.require(
        matrix, np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64, ["C", "A", "W"]
    )


def _checked(norms: Floats) -> Floats:
    if not norms.max(initial=0) <= LONGEST_POINT**2:
        raise DataError(f"a row has values beyond ±{LONGEST_POINT:g}, too large for distances: rescale them")
    return norms
