"""`--scale standard`: solvers see each column divided by its size, and the saved weights apply to raw values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import SMALLEST_VALUE, Rows, Slots
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64

_MOST_CANCELLATION = 1e4
"""Raw values whose mean is within this many sizes of 0 lose too few digits in a score for a solver to notice."""


@dataclass(frozen=True)
class Scaling:
    """Tables are shared: they follow the union's slots, after a row for the intercept."""

    union: SlotUnion
    factors: Floats
    """Shape (1 + slots, 1): one over each column's size."""
    centred: Indices
    """The rows of the columns whose mean is subtracted. Those are dense already, so sparse rows stay sparse."""
    means: Floats
    """Of those columns, in raw units."""
    terms: Indices
    """The rows of the words of weighted text."""

    def apply(self, rows: Rows) -> Rows:
        """Standardises rows that are numbered by this rank's vocabulary."""
        factors, slots, places = self._own
        if not len(slots):
            _multiply(rows.slots, rows.values, factors, values := np.empty(len(rows.values)))
            return rows._replace(values=values)
        room = len(rows.slots) + len(rows.labels) * len(slots)
        out = rows._replace(
            starts=np.empty_like(rows.starts), slots=np.empty(room, np.uint32), values=np.empty(room)
        )
        _standardise(rows, factors, slots, places, self.means, np.zeros(len(slots)), out)
        return out._replace(slots=out.slots[: out.starts[-1]], values=out.values[: out.starts[-1]])

    def raw_weights(self, weights: Floats) -> Floats:
        """The weights that give raw rows the scores that these give standardised ones."""
        raw = weights * self.factors
        raw[0] -= (self.means[:, None] * raw[self.centred]).sum(axis=0)
        return raw

    def scaled_weights(self, raw: Floats) -> Floats:
        """The inverse of `raw_weights`."""
        weights = raw / self.factors
        weights[0] += (self.means[:, None] * raw[self.centred]).sum(axis=0)
        return weights

    def scaled_gradient(self, raw: Floats) -> Floats:
        """Turns a gradient in the raw weights into that in the standardised ones, in place."""
        raw[self.centred] -= self.means[:, None] * raw[0]
        raw *= self.factors
        return raw

    @cached_property
    def raw_is_precise(self) -> bool:
        """Whether a pass may convert the weights and leave the rows as they are, which is much less work."""
        return bool((np.abs(self.means) * self.factors[self.centred, 0] < _MOST_CANCELLATION).all())

    @cached_property
    def _own(self) -> tuple[Floats, Slots, NDArray[np.int32]]:
        """This rank's factors, its slot of each centred column, and each slot's place among those, or -1."""
        places = np.full(self.union.size, -1, np.int32)
        places[self.centred] = np.arange(len(self.centred))
        places = self.union.to_local(places)
        slots = np.flatnonzero(places >= 0)
        return (
            self.union.to_local(self.factors[:, 0]),
            slots[np.argsort(places[slots])].astype(np.uint32),
            places,
        )


@kernel
def _multiply(slots: Slots, values: Floats, factors: Floats, out: Floats) -> None:
    for i in range(len(slots)):
        out[i] = values[i] * factors[slots[i]]


@kernel
def _standardise(
    rows: Rows,
    factors: Floats,
    centred: Slots,
    places: NDArray[np.int32],
    means: Floats,
    dense: Floats,
    out: Rows,
) -> None:
    """A centred column goes through `dense`, since a row may have it twice, or lack it where it is 0."""
    used = out.starts[0] = 0
    for row in range(len(rows.labels)):
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            slot = rows.slots[i]
            if places[slot] >= 0:
                dense[U64(places[slot])] += rows.values[i]
            else:
                out.slots[U64(used)], out.values[U64(used)] = slot, rows.values[i] * factors[slot]
                used += 1
        for place in range(len(centred)):
            value = (dense[place] - means[place]) * factors[centred[place]]
            out.slots[U64(used)], out.values[U64(used)], dense[place] = centred[place], value, 0.0
            used += abs(value) >= SMALLEST_VALUE
        out.starts[row + 1] = used
