"""`--scale standard`: solvers see each column divided by its scale, and also centred if it is nearly dense.

The saved weights apply to raw values.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from terafit.learner.data.block import MIN_MAGNITUDE, Rows
from terafit.learner.runtime.arrays import Floats, Indices, Int32s, Slots
from terafit.learner.runtime.compiled import U64, kernel

_MAX_CANCELLATION = 1e4
"""If a column's mean is within this many scales of 0, a raw score loses at most four digits to cancellation."""


@dataclass(frozen=True)
class Scaling:
    """An affine map of the columns. Indices refer to the union of all ranks' slots, where 0 is the intercept."""

    factors: Floats
    """The inverse of each column's scale, shape (1 + slots, 1)."""
    centred: Indices
    """The columns whose mean is subtracted. They are nearly dense already, so sparse rows stay sparse."""
    means: Floats
    """The raw mean of each centred column."""
    terms: Indices
    """The columns that hold tf-idf-weighted words."""
    local_factors: Floats
    """The factor of each slot in this rank's vocabulary."""
    local_positions: Int32s
    """The position in `centred` of each slot in this rank's vocabulary, or -1."""

    def apply(self, rows: Rows) -> Rows:
        """Standardises rows whose slots are indices in this rank's vocabulary."""
        factors, centred = self.local_factors, self._local_centred
        if not len(centred):
            _multiply(rows.slots, rows.values, factors, values := np.empty(len(rows.values)))
            return rows._replace(values=values)
        size, starts = len(rows.slots) + len(rows.labels) * len(centred), np.empty_like(rows.starts)
        out = rows._replace(starts=starts, slots=np.empty(size, np.uint32), values=np.empty(size))
        _standardise(rows, factors, centred, self.local_positions, self.means, np.zeros(len(centred)), out)
        return out._replace(slots=out.slots[: starts[-1]], values=out.values[: starts[-1]])

    def raw_weights(self, weights: Floats) -> Floats:
        """Returns the weights that give raw rows the scores that `weights` give standardised rows."""
        raw = weights * self.factors
        raw[0] -= (self.means[:, None] * raw[self.centred]).sum(axis=0)
        return raw

    def scaled_weights(self, raw: Floats) -> Floats:
        """Returns the weights that give standardised rows the scores that `raw` gives raw rows."""
        weights = raw / self.factors
        weights[0] += (self.means[:, None] * raw[self.centred]).sum(axis=0)
        return weights

    def scaled_gradient(self, raw: Floats) -> Floats:
        """Turns a gradient in the raw weights into the gradient in the standardised ones, in place."""
        raw[self.centred] -= self.means[:, None] * raw[0]
        raw *= self.factors
        return raw

    @cached_property
    def raw_is_precise(self) -> bool:
        """Whether scoring unscaled rows with `raw_weights` keeps enough digits. It is much faster than scaling them."""
        return bool((np.abs(self.means) * self.factors[self.centred, 0] < _MAX_CANCELLATION).all())

    @cached_property
    def _local_centred(self) -> Slots:
        slots = np.flatnonzero(self.local_positions >= 0)
        return slots[np.argsort(self.local_positions[slots])].astype(np.uint32)


@kernel
def _multiply(slots: Slots, values: Floats, factors: Floats, out: Floats) -> None:
    for i in range(len(slots)):
        out[i] = values[i] * factors[slots[i]]


@kernel
def _standardise(
    rows: Rows, factors: Floats, centred: Slots, positions: Int32s, means: Floats, dense: Floats, out: Rows
) -> None:
    """Writes the scaled rows to `out`. Centred columns are summed in `dense`, as a row may repeat or lack them."""
    used = out.starts[0] = 0
    for row in range(len(rows.labels)):
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            slot = rows.slots[i]
            if positions[slot] >= 0:
                dense[U64(positions[slot])] += rows.values[i]
            else:
                out.slots[U64(used)], out.values[U64(used)] = slot, rows.values[i] * factors[slot]
                used += 1
        for j in range(len(centred)):
            value = (dense[j] - means[j]) * factors[centred[j]]
            out.slots[U64(used)], out.values[U64(used)], dense[j] = centred[j], value, 0.0
            used += abs(value) >= MIN_MAGNITUDE
        out.starts[row + 1] = used
