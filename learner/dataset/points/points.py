"""A run of points in float32, dense or sparse. `norms` are squared, in float64."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Slots
from terafit.learner.runtime.arrays import Float32s, Floats, Indices
from terafit.learner.runtime.communicator import Communicator

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Dense:
    values: Float32s
    """Shape (points, width), contiguous. It may be the user's own matrix: never write to it."""
    norms: Floats
    """They count features outside the columns too."""

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: slice | Indices) -> "Dense":
        return Dense(self.values[rows], self.norms[rows])

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def dense(self) -> Float32s:
        return self.values

    def arrays(self, prefix: str = "") -> Arrays:
        return {f"{prefix}values": self.values.reshape(-1), f"{prefix}norms": self.norms}


@dataclass(frozen=True)
class Sparse:
    starts: Indices
    """Point i has the entries from `starts[i]` up to `starts[i + 1]`; the first start is 0."""
    columns: Slots
    """Distinct within a point, in any order."""
    values: Float32s
    norms: Floats
    width: int

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: slice | Indices) -> "Sparse":
        """Of a slice without a step, which copies no entries, or of row numbers."""
        entries: slice | Indices
        if isinstance(rows, slice):
            first, last, _ = rows.indices(len(self))
            starts = self.starts[first : last + 1] - self.starts[first]
            entries = slice(self.starts[first], self.starts[last])
        else:
            lengths = self.starts[rows + 1] - self.starts[rows]
            starts = _starts_of(lengths)
            entries = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return Sparse(starts, self.columns[entries], self.values[entries], self.norms[rows], self.width)

    def owners(self) -> Indices:
        """The point of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def dense(self) -> Float32s:
        values = np.zeros((len(self), self.width), np.float32)
        values[self.owners(), self.columns] = self.values
        return values

    def arrays(self, prefix: str = "") -> Arrays:
        lengths = np.diff(self.starts)
        parts = {"values": self.values, "norms": self.norms, "columns": self.columns, "lengths": lengths}
        return {prefix + name: np.asarray(array) for name, array in parts.items()}


Points = Dense | Sparse


def from_arrays(arrays: Mapping[str, NDArray[Any]], width: int, prefix: str = "") -> Points:
    """The inverse of `arrays`, whose vectors can be joined end to end, sent or saved."""
    values, norms = arrays[f"{prefix}values"], arrays[f"{prefix}norms"]
    if f"{prefix}columns" not in arrays:
        return Dense(values.reshape(len(norms), width), norms)
    return Sparse(_starts_of(arrays[f"{prefix}lengths"]), arrays[f"{prefix}columns"], values, norms, width)


def from_file(arrays: Mapping[str, NDArray[Any]], width: int, prefix: str = "") -> Points:
    """As `from_arrays`. Raises ValueError for arrays that a kernel could not trust."""
    kinds = {"values": np.float32, "norms": np.float64, "columns": np.uint32, "lengths": np.int64}
    found = {name: arrays[prefix + name] for name in kinds if prefix + name in arrays}
    sound = all(array.ndim == 1 and array.dtype == kinds[name] for name, array in found.items())
    if sound and "columns" in found:
        lengths, columns = found["lengths"], found["columns"]
        sound = bool(
            len(lengths) == len(found["norms"])
            and ((lengths >= 0) & (lengths <= width)).all()
            and lengths.sum() == len(columns) == len(found["values"])
            and (columns < width).all()
        )
    if not (sound and np.isfinite(found["values"]).all() and np.isfinite(found["norms"]).all()):
        raise ValueError("its points are malformed")
    return from_arrays(found, width)


def joined(runs: Sequence[Points]) -> Points:
    """Of one run or more, of one kind."""
    if len(runs) == 1:
        return runs[0]
    parts = [run.arrays() for run in runs]
    return from_arrays(
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, runs[0].width
    )


def gathered(communicator: Communicator, own: Points) -> Points:
    """Every rank's points, in rank order."""
    if communicator.size == 1:
        return own
    arrays = {name: np.concatenate(communicator.allgather(array)) for name, array in own.arrays().items()}
    return from_arrays(arrays, own.width)


def size_of(points: Points) -> int:
    """In bytes."""
    return sum(array.nbytes for array in points.arrays().values())


def _starts_of(lengths: Indices) -> Indices:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
