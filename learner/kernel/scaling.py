"""The scale of the columns, which decides what a kernel sees, and the gamma that suits them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Floats
from terafit.learner.points.space import Columns

_UNLIKE = 10.0


@dataclass(frozen=True)
class Scaling:
    """As a geometry's function, it gives each column's shift and scale."""

    wanted: str
    """`--scale`."""
    table: bool

    def __call__(self, columns: Columns, shift: Floats) -> tuple[Floats, Floats]:
        scale, spreads = np.ones(len(shift)), _spreads(columns)
        if not self.standardises(columns):
            return shift, scale
        np.divide(1, spreads, out=scale, where=(spreads > 0) & ~columns.indicator)
        return np.where(_mostly_filled(columns), columns.mean, 0), scale

    def standardises(self, columns: Columns) -> bool:
        if self.wanted != "auto":
            return self.wanted == "standard"
        return self.table and (_unlikeness(columns) > _UNLIKE or bool(_spreads(columns).max() > 1 + 1e-9))

    def warning(self, columns: Columns) -> str | None:
        if self.wanted != "auto" or self.table or (ratio := _unlikeness(columns)) <= _UNLIKE:
            return None
        return (
            f"the columns are used as they are, and one varies {ratio:,.0f} times as much as a quarter of them "
            "do, so the kernel hardly sees those: give --scale standard, or --scale none if this is meant"
        )


def suitable_gamma(kernel: str, mean: Floats, variance: Floats) -> float:
    """Two typical rows then have an RBF value of exp(-2). On centred columns it is scikit-learn's `scale`."""
    size = float(variance.sum() + (np.square(mean).sum() if kernel == "poly" else 0))
    return float(f"{1 / size:.3g}") if size > 1e-30 else 1.0


def _mostly_filled(columns: Columns) -> NDArray[np.bool_]:
    return np.asarray((columns.filled >= 0.5) & ~columns.indicator)


def _spreads(columns: Columns) -> Floats:
    """The standard deviation; of a column that is mostly 0, such as a word's count, the size of its other values."""
    squares = (columns.variance + columns.mean**2) / columns.filled.clip(1e-300)
    return np.sqrt(np.where(_mostly_filled(columns), columns.variance, squares))


def _unlikeness(columns: Columns) -> float:
    spreads = np.sort(_spreads(columns)[columns.variance > 0])
    return float(np.sqrt(columns.variance.max()) / spreads[(len(spreads) - 1) // 4]) if len(spreads) else 1.0
