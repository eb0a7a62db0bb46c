"""Clustering's `--scale`, which decides how much each column counts in a distance."""

from dataclasses import dataclass

import numpy as np

from terafit.learner.dataset.points.column_stats import ColumnStats
from terafit.learner.dataset.points.scaling import LazyDeviations, idf, standard_scale
from terafit.learner.runtime.arrays import Floats


@dataclass(frozen=True)
class ClusterScaler:
    """Computes each column's shift and scale for one `--scale` method. It is clustering's `Scaler`."""

    method: str
    numeric_slots: tuple[int, ...] = ()
    """A table's numbers that stand beside text. idf standardises them, or a price would outweigh all the words."""

    def __call__(
        self, stats: ColumnStats, shift: Floats, deviations: LazyDeviations
    ) -> tuple[Floats, Floats]:
        scale, standardised = np.ones(len(shift)), np.full(len(shift), self.method == "standard")
        if self.method == "idf":
            scale, standardised = idf(stats), np.isin(stats.slots, self.numeric_slots)
            shift = np.where(standardised, stats.mean, shift)
        if standardised.any():
            standard = standard_scale(stats, deviations(), np.sqrt(stats.variance))
            scale = np.where(standardised, standard, scale)
        return shift, scale
