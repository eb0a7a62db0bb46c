"""The kernel SVM's `--scale`, which decides how much each column counts in a kernel, and the default gamma."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.dataset.points.column_stats import ColumnStats
from terafit.learner.dataset.points.point_set import PointSet
from terafit.learner.dataset.points.scaling import LazyDeviations, idf, standard_scale
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Floats, Mask

_MAX_SPREAD_RATIO, _MAX_DENSE_SPREAD_RATIO = 10.0, 3.0
"""Beyond these, `auto` takes columns to be in different units: by `_spread_ratio`, or among the mostly filled ones.

Lower limits would also standardise columns that share a unit, such as pixels, and inflate their noise.
"""
_TEXT_SPREAD = 2.0
"""All words together then count as much as four standardised columns."""


@dataclass(frozen=True)
class KernelScaler:
    """Computes each column's shift and scale for a `--scale` method and a kind of input. It is the SVM's `Scaler`."""

    method: str
    is_table: bool
    has_gamma: bool
    """Whether the user gave a gamma, which may be meant for the columns as they are."""
    numeric_slots: tuple[int, ...]
    """The slots of a table's columns of numbers, whose 0 is a value like any other."""
    weighted_words: bool
    """Whether all features but those numbers are categories, or words with term weights."""

    @classmethod
    def of(cls, settings: KernelSettings, source: Source) -> Self:
        words = source.features.term_weights and source.schema.has_text and not source.schema.has_vectors
        numeric = tuple(source.number_slots().values())
        return cls(settings.scale, bool(source.features.columns), settings.gamma is not None, numeric, words)

    def __call__(
        self, stats: ColumnStats, shift: Floats, deviations: LazyDeviations
    ) -> tuple[Floats, Floats]:
        scale, numeric = np.ones(len(shift)), np.isin(stats.slots, self.numeric_slots)
        if self.standardises(stats):
            found = deviations()
            # This exceeds the standard deviation only where a few rows hold most of the variance.
            tails = stats.variance / (2 * found.mean_absolute.clip(1e-300))
            spreads = np.where(numeric, np.maximum(np.sqrt(stats.variance), tails), _spreads(stats))
            shift = np.where(_mostly_filled(stats), stats.mean, 0)
            scale = standard_scale(stats, found, spreads)
        if self.weighted_words and (words := ~numeric & ~stats.indicator).any():
            weights = idf(stats)[words]
            length = np.sqrt((stats.variance[words] * weights**2).sum())
            shift[words], scale[words] = 0, _TEXT_SPREAD * weights / (length or 1)
        return shift, scale

    def standardises(self, stats: ColumnStats) -> bool:
        """Returns whether the columns are standardised, which under `auto` depends on their statistics."""
        if self.method != "auto":
            return self.method == "standard"
        if self.weighted_words:
            return bool(self.numeric_slots)
        uneven = _spread_ratio(stats) > _MAX_SPREAD_RATIO
        if self.has_gamma:
            return self.is_table and (uneven or bool(_spreads(stats).max() > 1 + 1e-9))
        filled = np.sqrt(stats.variance[_mostly_filled(stats) & (stats.variance > 0)])
        uneven |= filled.max(initial=0) > _MAX_DENSE_SPREAD_RATIO * filled.min(initial=np.inf)
        return bool(uneven or np.isin(stats.slots, self.numeric_slots).any())

    def warning(self, stats: ColumnStats) -> str | None:
        """Warns if `auto` has left columns of very different spreads as they are."""
        left_alone = self.method == "auto" and not self.is_table and not self.standardises(stats)
        if not left_alone or (ratio := _spread_ratio(stats)) <= _MAX_SPREAD_RATIO:
            return None
        return (
            f"the columns are used as they are, and one varies {ratio:,.0f} times as much as a quarter of them "
            "do, so the kernel hardly sees those: give --scale standard, or --scale none if this is meant"
        )

    def default_gamma(self, kernel: str, points: PointSet) -> float:
        """Returns scikit-learn's `gamma="scale"`, as it would be with the numbers centred and categories one-hot."""
        size = float(points.variance.sum())
        if kernel == "poly":
            size += np.square(points.mean).sum()
        elif self.is_table:
            categories = points.stats.indicator & ~np.isin(points.stats.slots, self.numeric_slots)
            size += len(categories) * np.var(points.mean * categories)
        return float(f"{1 / size:.3g}") if size > 1e-30 else 1.0


def _mostly_filled(stats: ColumnStats) -> Mask:
    return np.asarray((stats.density >= 0.5) & ~stats.indicator)


def _spreads(stats: ColumnStats) -> Floats:
    """Returns each standard deviation or, for a column that is mostly 0, the root mean square of its other values."""
    squares = (stats.variance + stats.mean**2) / stats.density.clip(1e-300)
    return np.sqrt(np.where(_mostly_filled(stats), stats.variance, squares))


def _spread_ratio(stats: ColumnStats) -> float:
    """Returns the largest standard deviation over the lower quartile of the spreads."""
    spreads = np.sort(_spreads(stats)[stats.variance > 0])
    return float(np.sqrt(stats.variance.max()) / spreads[(len(spreads) - 1) // 4]) if len(spreads) else 1.0
