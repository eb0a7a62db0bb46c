"""Scales of columns, for every family that uses distance."""

import numpy as np

from terafit.learner.data.tables.term_weights import smoothed_idf
from terafit.learner.dataset.points.space import Columns, Deviations
from terafit.learner.runtime.arrays import Floats


def idf(columns: Columns) -> Floats:
    """scikit-learn's smoothed inverse document frequency. The unit of the row weights does not matter."""
    return smoothed_idf(columns.filled, columns.rows)


def standard_scale(columns: Columns, deviations: Deviations, spreads: Floats) -> Floats:
    """1 over each column's spread. A column of two values has them 1 apart, as a category does, whatever its unit.

    Only in such a column is the variance half the extent times the mean absolute deviation. That still holds
    where empty cells were filled with the mean. A constant column gets 0: nothing tells how far other values lie.
    """
    two_valued = columns.variance > 0.495 * deviations.extent * deviations.absolute
    spreads = np.where(two_valued, deviations.extent, spreads)
    return np.divide(1, spreads, out=np.zeros(len(spreads)), where=(spreads > 0) & (columns.variance > 0))
