"""What the ways to scale columns share."""

import numpy as np

from terafit.learner.data.block import Floats
from terafit.learner.data.source import Source
from terafit.learner.points.space import Columns, Deviations


def number_slots(source: Source) -> tuple[int, ...]:
    """The slots of a table's columns of single numbers or dates. Other input has none."""
    if "columns" not in source.layout:
        return ()
    from terafit.learner.names.spelling import spelt_numbers

    return tuple(spelt_numbers(source).block.rows.slots.tolist())


def standard_scale(columns: Columns, deviations: Deviations, spreads: Floats) -> Floats:
    """1 over each column's spread. A column of two values has them 1 apart, as a category does, whatever its unit.

    Only in such a column is the variance half the extent times the mean absolute deviation. That still holds
    where empty cells were filled with the mean.
    """
    two_valued = columns.variance > 0.495 * deviations.extent * deviations.absolute
    spreads = np.where(two_valued, deviations.extent, spreads)
    return np.divide(1, spreads, out=np.ones(len(spreads)), where=(spreads > 0) & (columns.variance > 0))
