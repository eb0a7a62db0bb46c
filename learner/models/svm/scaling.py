"""The scale of the columns, which decides what a kernel sees, and the gamma that suits them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import has_text, has_vectors, number_slots
from terafit.learner.dataset.points.cloud import Cloud
from terafit.learner.dataset.points.scales import idf, standard_scale
from terafit.learner.dataset.points.space import Columns, Deviations
from terafit.learner.models.svm.settings import KernelSettings
from terafit.learner.runtime.arrays import Floats, Mask

_UNLIKE, _UNLIKE_WHERE_FILLED = 10.0, 3.0
_TEXT_SPREAD = 2.0
"""All words together then count as much as four standardised columns."""


@dataclass(frozen=True)
class Scaling:
    """As a geometry's function, it gives each column's shift and scale."""

    wanted: str
    """`--scale`."""
    table: bool
    has_gamma: bool
    """Whether the user gave a gamma, which may be meant for the columns as they are."""
    numbers: tuple[int, ...]
    """The slots of a table's columns of numbers, whose 0 is a value like any other."""
    weighted_words: bool
    """Whether all features but those numbers are categories, or words with term weights."""

    @classmethod
    def of(cls, settings: KernelSettings, source: Source) -> Self:
        words = source.features.term_weights and has_text(source) and not has_vectors(source)
        numbers = tuple(number_slots(source).values())
        return cls(settings.scale, bool(source.features.columns), settings.gamma is not None, numbers, words)

    def __call__(
        self, columns: Columns, shift: Floats, deviations: Callable[[], Deviations]
    ) -> tuple[Floats, Floats]:
        scale, numbers = np.ones(len(shift)), np.isin(columns.slots, self.numbers)
        if self.standardises(columns):
            found = deviations()
            # This exceeds the standard deviation only where a few rows hold most of the variance.
            tails = columns.variance / (2 * found.absolute.clip(1e-300))
            spreads = np.where(numbers, np.maximum(np.sqrt(columns.variance), tails), _spreads(columns))
            shift, scale = (
                np.where(_mostly_filled(columns), columns.mean, 0),
                standard_scale(columns, found, spreads),
            )
        if self.weighted_words and (words := ~numbers & ~columns.indicator).any():
            weights = idf(columns)[words]
            length = np.sqrt((columns.variance[words] * weights**2).sum())
            shift[words], scale[words] = 0, _TEXT_SPREAD * weights / (length or 1)
        return shift, scale

    def standardises(self, columns: Columns) -> bool:
        if self.wanted != "auto":
            return self.wanted == "standard"
        if self.weighted_words:
            return bool(self.numbers)
        unlike = _unlikeness(columns) > _UNLIKE
        if self.has_gamma:
            return self.table and (unlike or bool(_spreads(columns).max() > 1 + 1e-9))
        filled = np.sqrt(columns.variance[_mostly_filled(columns) & (columns.variance > 0)])
        unlike |= filled.max(initial=0) > _UNLIKE_WHERE_FILLED * filled.min(initial=np.inf)
        return bool(unlike or np.isin(columns.slots, self.numbers).any())

    def warning(self, columns: Columns) -> str | None:
        if (
            self.wanted != "auto"
            or self.table
            or self.standardises(columns)
            or (ratio := _unlikeness(columns)) <= _UNLIKE
        ):
            return None
        return (
            f"the columns are used as they are, and one varies {ratio:,.0f} times as much as a quarter of them "
            "do, so the kernel hardly sees those: give --scale standard, or --scale none if this is meant"
        )

    def gamma(self, kernel: str, cloud: Cloud) -> float:
        """scikit-learn's `scale`, as it would be with the numbers centred and the categories one-hot."""
        size = float(cloud.variance.sum())
        if kernel == "poly":
            size += np.square(cloud.mean).sum()
        elif self.table:
            categories = cloud.columns.indicator & ~np.isin(cloud.columns.slots, self.numbers)
            size += len(cloud.mean) * np.var(cloud.mean * categories)
        return float(f"{1 / size:.3g}") if size > 1e-30 else 1.0


def _mostly_filled(columns: Columns) -> Mask:
    return np.asarray((columns.filled >= 0.5) & ~columns.indicator)


def _spreads(columns: Columns) -> Floats:
    """The standard deviation; of a column that is mostly 0, such as a word's count, the size of its other values."""
    squares = (columns.variance + columns.mean**2) / columns.filled.clip(1e-300)
    return np.sqrt(np.where(_mostly_filled(columns), columns.variance, squares))


def _unlikeness(columns: Columns) -> float:
    spreads = np.sort(_spreads(columns)[columns.variance > 0])
    return float(np.sqrt(columns.variance.max()) / spreads[(len(spreads) - 1) // 4]) if len(spreads) else 1.0
