"""The scale of the columns, which decides how much each counts in a distance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from terafit.learner.dataset.points.scales import idf, standard_scale
from terafit.learner.dataset.points.space import Columns, Deviations
from terafit.learner.runtime.arrays import Floats


@dataclass(frozen=True)
class ClusterScaling:
    wanted: str
    """`--scale`."""
    numbers: tuple[int, ...]
    """The slots of a table's numbers that stand beside text. Unscaled, one price would outweigh all the words."""

    def __call__(
        self, columns: Columns, shift: Floats, deviations: Callable[[], Deviations]
    ) -> tuple[Floats, Floats]:
        scale, standardised = np.ones(len(shift)), np.full(len(shift), self.wanted == "standard")
        if self.wanted == "idf":
            scale = idf(columns)
            standardised = np.isin(columns.slots, self.numbers)
            shift = np.where(standardised, columns.mean, shift)
        if standardised.any():
            scale = np.where(
                standardised, standard_scale(columns, deviations(), np.sqrt(columns.variance)), scale
            )
        return shift, scale
