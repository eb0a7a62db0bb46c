"""Matrices of float32 points, dense or sparse, that carry each point's squared norm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terafit.learner.dataset.exchange import replicate, shuffle
from terafit.learner.dataset.sparse import Csr, starts_of
from terafit.learner.runtime.arrays import Array, Float32s, Floats, Indices
from terafit.learner.runtime.communicator import Communicator

Arrays = dict[str, Array]

_NO_INDEX = np.empty(0, np.int64), np.empty(0, np.uint32)


class FlatPoints(NamedTuple):
    """Points of either kind, as one type that compiled code can take. Dense ones have only `csr.values`."""

    csr: Csr
    norms: Floats
    width: int


@dataclass(frozen=True)
class Dense:
    """A dense matrix with a row for each point."""

    values: Float32s
    """Shape (points, width), contiguous. It may be the user's own matrix: never write to it."""
    norms: Floats
    """The squared norms, which may include features that have no column."""

    @classmethod
    def of(cls, values: Array) -> "Dense":
        return cls(values.astype(np.float32, copy=False), np.square(values, dtype=np.float64).sum(axis=1))

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: slice | Indices) -> "Dense":
        return Dense(self.values[rows], self.norms[rows])

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def toarray(self) -> Float32s:
        return self.values

    def flat(self) -> FlatPoints:
        return FlatPoints(Csr(*_NO_INDEX, self.values.reshape(-1)), self.norms, self.width)

    def arrays(self, prefix: str = "") -> Arrays:
        """Returns named one-dimensional arrays, which can be concatenated, sent or saved."""
        return {f"{prefix}values": self.values.reshape(-1), f"{prefix}norms": self.norms}


@dataclass(frozen=True)
class Sparse:
    """A CSR matrix with the interface of `Dense`. No point has a column twice."""

    csr: Csr
    norms: Floats
    width: int

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: slice | Indices) -> "Sparse":
        return Sparse(self.csr.take(rows), self.norms[rows], self.width)

    @property
    def values(self) -> Float32s:
        return self.csr.values

    def toarray(self) -> Float32s:
        values = np.zeros((len(self), self.width), np.float32)
        values[self.csr.entry_rows(), self.csr.indices] = self.values
        return values

    def flat(self) -> FlatPoints:
        return FlatPoints(self.csr, self.norms, self.width)

    def arrays(self, prefix: str = "") -> Arrays:
        columns, lengths = self.csr.indices, np.diff(self.csr.starts)
        named: Arrays = {"values": self.values, "norms": self.norms, "columns": columns, "lengths": lengths}
        return {prefix + name: array for name, array in named.items()}


Points = Dense | Sparse


def load_points(arrays: Mapping[str, Array], width: int, prefix: str = "") -> Points:
    """Rebuilds points from their `arrays` in a model file. Raises ValueError for arrays that are unsafe for kernels."""
    dtypes = {"values": np.float32, "norms": np.float64, "columns": np.uint32, "lengths": np.int64}
    found = {name: arrays[prefix + name] for name in dtypes if prefix + name in arrays}
    valid = all(array.ndim == 1 and array.dtype == dtypes[name] for name, array in found.items())
    if valid and "columns" in found:
        lengths, columns = found["lengths"], found["columns"]
        valid = bool(
            len(lengths) == len(found["norms"])
            and ((lengths >= 0) & (lengths <= width)).all()
            and lengths.sum() == len(columns) == len(found["values"])
            and (columns < width).all()
        )
    if not (valid and np.isfinite(found["values"]).all() and np.isfinite(found["norms"]).all()):
        raise ValueError("its points are malformed")
    return _from_arrays(found, width)


def concatenate_points(parts: Sequence[Points]) -> Points:
    """Stacks one matrix or more, all of one kind."""
    if len(parts) == 1:
        return parts[0]
    arrays = [part.arrays() for part in parts]
    stacked = {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
    return _from_arrays(stacked, parts[0].width)


def gather_points(
    communicator: Communicator, points: Points, *columns: Array, root: int | None = None
) -> tuple[Points, Sequence[Array]]:
    """A collective that stacks all ranks' points in rank order, and likewise each of the other arrays.

    With `root`, only that rank receives the rows, and the others get none.
    """
    if communicator.size == 1:
        return points, columns
    named = points.arrays()
    batch = [*named.values(), *columns]
    if root is None:
        received = replicate(communicator, [batch])
    else:
        step = [batch if rank == root else [a[:0] for a in batch] for rank in range(communicator.size)]
        received = shuffle(communicator, [step])
    stacked = [np.concatenate(parts) for parts in zip(*(sent for _, sent in received), strict=True)]
    return _from_arrays(dict(zip(named, stacked, strict=False)), points.width), stacked[len(named) :]


def as_float_matrix(matrix: Array) -> Array:
    """Returns the matrix as C-ordered float32 or float64, the two forms that the inner loops are compiled for."""
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    return np.require(matrix, dtype, ["C", "A", "W"])


def _from_arrays(arrays: Arrays, width: int) -> Points:
    values, norms = arrays["values"], arrays["norms"]
    if "columns" not in arrays:
        return Dense(values.reshape(len(norms), width), norms)
    return Sparse(Csr(starts_of(arrays["lengths"]), arrays["columns"], values), norms, width)
