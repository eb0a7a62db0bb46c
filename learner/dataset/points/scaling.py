"""Chooses each column's shift and scale, such as standardisation or IDF, and whether points are dense or sparse."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from terafit.learner.data.encoding.term_weights import smoothed_idf
from terafit.learner.dataset.points.column_stats import ColumnStats, Deviations
from terafit.learner.dataset.points.feature_space import FeatureSpace
from terafit.learner.runtime.arrays import Floats

_MIN_DENSITY = 0.1
"""From this share of non-zero cells on, BLAS on dense points is faster than sparse loops."""
_FAR_FROM_ZERO = 4.0
"""A column is centred if its mean exceeds this many standard deviations.

It is then non-zero in at least 94% of the rows, so centring keeps sparse points sparse.
"""

LazyDeviations = Callable[[], Deviations]
"""A collective that makes one more pass over the rows."""
Scaler = Callable[[ColumnStats, Floats, LazyDeviations], tuple[Floats, Floats]]
"""Returns each column's shift and scale, given the statistics and the default shift."""


class SpaceSpec(NamedTuple):
    """A model family's choice of how rows become points: the scaling, any normalising, and the slots to keep."""

    scaler: Scaler
    shift_invariant: bool = True
    """Whether only distances matter. Columns far from zero are then centred, so float32 keeps their spread."""
    unit_norm: bool = False
    """Whether each point is scaled to length 1."""
    kept_slots: bytes | None = None
    """The only slots to keep, as ascending uint32. They are bytes so that two specs can be compared."""
    ignore_unseen: bool = False
    """Whether features that no training row has are ignored, even without `kept_slots`."""

    def fit(self, stats: ColumnStats, deviations: LazyDeviations) -> FeatureSpace:
        far = (np.abs(stats.mean) > _FAR_FROM_ZERO * np.sqrt(stats.variance)) & ~stats.indicator
        shift = np.where(far & (self.shift_invariant and not self.unit_norm), stats.mean, 0)
        shift, scale = self.scaler(stats, shift, deviations)
        shift = np.where(scale, shift, stats.mean)  # An ignored column so maps back to its mean.
        dense = bool(stats.density.mean() >= _MIN_DENSITY)
        ignore_unseen = self.ignore_unseen or self.kept_slots is not None
        return FeatureSpace(stats.slots, shift, scale, self.unit_norm, dense, ignore_unseen)


def idf(stats: ColumnStats) -> Floats:
    """Returns scikit-learn's smoothed inverse document frequency. The unit of the row weights does not matter."""
    return smoothed_idf(stats.density, stats.rows)


def standard_scale(stats: ColumnStats, deviations: Deviations, spreads: Floats) -> Floats:
    """Returns each column's scale factor: 1 / spread, or 1 / range if it has two values, to match a one-hot column.

    Only in a two-valued column is the variance half the range times the mean absolute deviation. That still holds
    where empty cells were filled with the mean. A constant column gets 0: nothing tells how far other values lie.
    """
    two_valued = stats.variance > 0.495 * deviations.value_range * deviations.mean_absolute
    spreads = np.where(two_valued, deviations.value_range, spreads)
    return np.divide(1, spreads, out=np.zeros(len(spreads)), where=(spreads > 0) & (stats.variance > 0))
