"""The fitted transform from rows to points. A model keeps it, so new rows are mapped as the training rows were."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.dataset.points import transform
from terafit.learner.dataset.points.matrix import Arrays, Dense, Points, Sparse, as_float_matrix
from terafit.learner.dataset.points.transform import Affine
from terafit.learner.dataset.sparse import Csr
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Array, Float32s, Floats, Int32s, Mask, Slots

_MAX_NORM = 1e18
"""Squared distances between points of this length still fit a float32."""


@dataclass(frozen=True)
class FeatureSpace:
    """Maps a row to the point whose columns are (value - shift) * scale."""

    slots: Slots
    """The slot of each column, ascending."""
    shift: Floats
    scale: Floats
    unit_norm: bool
    """Whether each point is then scaled to length 1."""
    dense: bool
    ignore_unseen: bool = False
    """Whether features of other slots are ignored, as pruned words must be. If not, they add to a point's norm."""

    @property
    def width(self) -> int:
        return len(self.slots)

    def arrays(self) -> Arrays:
        """Returns the arrays that a model file holds."""
        layout = np.array([self.unit_norm, self.dense, self.ignore_unseen], np.uint8)
        return {"slots": self.slots, "shift": self.shift, "scale": self.scale, "layout": layout}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "FeatureSpace":
        """Rebuilds the space from the result of `arrays`. Raises ValueError for arrays that are unsafe for kernels."""
        slots = arrays["slots"]
        shift, scale = (require_array(arrays[name], slots.shape) for name in ("shift", "scale"))
        unit_norm, dense, *ignore_unseen = map(bool, arrays["layout"].tolist())  # Early files lack the third.
        return cls(slots, shift, scale, unit_norm, dense, any(ignore_unseen))

    def transform(self, features: Csr) -> Points:
        """Returns the points of rows whose indices are slots."""
        features = transform.sum_duplicates(features)
        indices = self.vocabulary.look_up(features.indices)[0]
        return self.transform_csr(features._replace(indices=indices), self._column_of)

    def transform_csr(self, features: Csr, column_of: Int32s, out: Float32s | None = None) -> Points:
        """Returns the points of sparse rows in which no index repeats. `column_of` has each index's column, or -1.

        Dense points are written to `out`, if it is given.
        """
        norms = np.empty(features.n_rows)
        if self.dense:
            values = np.empty((len(norms), self.width), np.float32) if out is None else out
            transform.csr_to_dense(features, column_of, self._affine, values, norms)
            return Dense(values, _check_norms(norms))
        size = len(features.indices) + len(norms) * len(self._affine.shifted)
        csr = Csr(np.empty_like(features.starts), np.empty(size, np.uint32), np.empty(size, np.float32))
        transform.csr_to_csr(features, column_of, self._affine, csr, norms)
        return Sparse(csr.take(slice(None)), _check_norms(norms), self.width)

    def transform_matrix(self, matrix: Array) -> Dense:
        """Returns the points of a matrix that `matches`. They share its memory if it needs no change."""
        matrix, norms = as_float_matrix(matrix), np.empty(len(matrix))
        if self.can_share(matrix):
            transform.squared_norms(matrix, norms)
            return Dense(matrix, _check_norms(norms))
        values = np.empty(matrix.shape, np.float32)
        transform.dense_to_dense(matrix, self._affine, values, norms)
        return Dense(values, _check_norms(norms))

    def inverse_transform(self, vectors: Floats) -> Floats:
        """Returns vectors of this space in the input's units."""
        return vectors / np.where(self.scale, self.scale, 1) + self.shift

    def matches(self, matrix: Array) -> bool:
        """Returns whether points are dense, and have exactly the matrix's columns."""
        return bool(self.dense and matrix.shape[1] == self.width == self.slots[-1] + 1)

    def can_share(self, matrix: Array) -> bool:
        """Returns whether the matrix can serve as points without a copy."""
        return self._is_identity and matrix.dtype == np.float32 and matrix.flags.carray

    def is_unknown(self, slots: Slots) -> Mask:
        """Returns whether each slot has no column."""
        return np.asarray(self.vocabulary.look_up(slots)[0] == 0)

    def no_points(self) -> Points:
        """Returns an empty matrix of this space's kind."""
        values, norms = np.empty(0, np.float32), np.empty(0)
        if self.dense:
            return Dense(values.reshape(0, self.width), norms)
        return Sparse(Csr(np.zeros(1, np.int64), np.empty(0, np.uint32), values), norms, self.width)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary in which a slot's index is 1 more than its column."""
        return Vocabulary(self.slots)

    @cached_property
    def _column_of(self) -> Int32s:
        return np.arange(-1, self.width, dtype=np.int32)

    @cached_property
    def _affine(self) -> Affine:
        shift, scale = np.array(self.shift), np.array(self.scale)
        return Affine(shift, scale, np.flatnonzero(shift), self.unit_norm, self.ignore_unseen)

    @cached_property
    def _is_identity(self) -> bool:
        return not (self.unit_norm or self.shift.any() or (self.scale != 1).any())


def require_array(array: Array, shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """Returns an array from a model file, and raises ValueError unless it is finite and of this shape and type."""
    if array.shape != shape or array.dtype != dtype or not np.isfinite(array).all():
        raise ValueError("its arrays do not fit each other")
    return array


def _check_norms(norms: Floats) -> Floats:
    if not norms.max(initial=0) <= _MAX_NORM**2:
        raise DataError(f"a row has values beyond ±{_MAX_NORM:g}, too large for distances: rescale them")
    return norms
