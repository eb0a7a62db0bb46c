"""The two-class problem that every solver is given, and the solution that it returns.

With a coefficient b for each row (its dual variable times its label, as in scikit-learn's `dual_coef_`), the dual is

    maximise  Σ b·target - ½ bᵀKb   where   low <= b <= high   and   Σ b = 0.

Its gradient for a row is the row's target less its score, without the intercept.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terafit.learner.runtime.arrays import Array, Floats, Indices
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars
from terafit.learner.task import Rounds, State


@dataclass(frozen=True)
class Problem:
    """This rank's share of the rows of two classes."""

    communicator: Communicator
    rows: Indices
    """The rows' indices among this rank's points."""
    row_ids: Indices
    """Their ids, which ascend."""
    targets: Floats
    """The label, ±1, less any initial score."""
    bounds: Floats
    """C times the row's weight times its label. A coefficient lies between that and 0."""

    def count_rows(self) -> int:
        """A collective that returns the number of rows on all ranks."""
        return int(allreduce_scalars(self.communicator, len(self.rows))[0])

    def allgather(self, local: Array) -> Array:
        """Returns all ranks' one-dimensional arrays, concatenated in rank order."""
        return np.concatenate(self.communicator.allgather(np.ascontiguousarray(local)))

    def allgather_columns(self, *columns: Floats) -> tuple[Floats, slice]:
        """Concatenates several vectors in one collective. Returns them as rows, and this rank's slice of each."""
        parts, count = self.communicator.allgather(np.column_stack(columns).ravel()), len(columns)
        first = sum(map(len, parts[: self.communicator.rank])) // count
        return np.concatenate(parts).reshape(-1, count).T.copy(), slice(first, first + len(columns[0]))

    def has_turn(self, step: int) -> bool:
        """Returns whether this rank does a serial step for the others. Ranks take turns, so none seems a straggler."""
        return step % self.communicator.size == self.communicator.rank

    def to_sparse(self, values: Floats) -> tuple[Indices, Floats]:
        """A collective that returns all ranks' non-zero values with their row ids, as a checkpoint holds them."""
        used = np.flatnonzero(values)
        return self.allgather(self.row_ids[used]), self.allgather(values[used])

    def from_sparse(self, row_ids: Indices, values: Floats) -> Floats:
        """Inverts `to_sparse`, for this rank's rows."""
        (local, found), result = locate(self.row_ids, row_ids), np.zeros(len(self.rows))
        result[local] = values[found]
        return result

    def hinge_loss(self, residuals: Floats) -> float:
        """A collective that returns C times the weighted sum of hinge losses, given each target less its score."""
        return allreduce_scalars(self.communicator, np.maximum(self.bounds * residuals, 0).sum())[0]


class Solution(NamedTuple):
    """A decision function: `intercept` + Σ coefficient·K(row, x), over the rows with these ids."""

    row_ids: Indices
    coefficients: Floats
    intercept: float
    passes: float
    objective: float
    gap: float
    """The duality gap, or NaN if the solver has none."""
    converged: bool


Solving = Rounds[tuple[Solution, State]]
"""A solver at work, which ends with the solution and its last state. Its states have one-dimensional arrays."""


def locate(ascending: Indices, wanted: Indices) -> tuple[Indices, Indices]:
    """Returns the indices in each of the two arrays of the values that both have."""
    indices = ascending.searchsorted(wanted)
    found = np.flatnonzero(indices < len(ascending))
    found = found[ascending[indices[found]] == wanted[found]]
    return indices[found], found
