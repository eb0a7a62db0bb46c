"""Choosing each column's bins from its value counts: equal-frequency ranges, or the commonest categories."""

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE
from terafit.learner.models.trees.binning.bin_mapper import BinMapper
from terafit.learner.models.trees.binning.cells import NumericColumns
from terafit.learner.models.trees.binning.value_counts import ValueCounts
from terafit.learner.models.trees.settings import MAX_CATEGORIES
from terafit.learner.runtime.arrays import Floats, Int64s, Slots
from terafit.learner.runtime.thread_pool import ThreadPool

_MIN_CATEGORY_ROWS = 8
"""Past a column's 255 commonest, a category needs this many rows for a bin: ids must not force two-byte bins."""
_MIN_BINS_FOR_FORCED_CUTS = 16
"""With fewer bins, the forced cuts (four at most) would leave too few for the quantiles."""
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(23)])
"""1e22 is the largest power of ten that a float64 holds exactly."""


def find_bins(
    pool: ThreadPool, counts: list[ValueCounts], columns: NumericColumns, orders: list[list[int]], bins: int
) -> BinMapper:
    """Returns the bin mapper. A numeric column gets at most `bins` bins, besides that of missing values.

    `orders` has a list for each categorical column: its hashes in order if it is ordinal, and otherwise nothing.
    """
    edges = pool.map(lambda column, _: _find_edges(column, bins), counts[: len(columns.slots)])
    hashes: list[Slots] = []
    taken = {0}  # A hash has one bin only, even where those of two columns collide.
    for column, order in zip(counts[len(edges) :], orders, strict=True):
        chosen = [value for value in _frequent_categories(column).tolist() if value not in taken]
        chosen = [value for value in order if value in chosen] if order else chosen
        hashes.append(np.array([0, *chosen], np.uint32))
        taken.update(chosen)
    starts, all_edges = np.cumsum([0, *map(len, edges + hashes)]), np.concatenate([np.empty(0), *edges])
    return BinMapper(columns, starts, all_edges, np.concatenate([np.empty(0, np.uint32), *hashes]))


def _find_edges(column: ValueCounts, max_bins: int) -> Floats:
    """Returns a column's bin edges, each about halfway between two neighbouring values.

    If there are more values than bins, the cuts are at quantiles. The edge next to ±inf is beyond every finite value.
    """
    values, counts = column
    cuts = np.arange(len(values) - 1)
    if len(values) > max_bins:
        cuts = _quantile_cuts(counts, max_bins)
        forced = _forced_cuts(column, cuts, max_bins) if max_bins >= _MIN_BINS_FOR_FORCED_CUTS else set()
        if forced.difference(cuts.tolist()):
            cuts = np.array(sorted(forced.union(_quantile_cuts(counts, max_bins - len(forced)).tolist())))
    below, above = values[cuts], values[cuts + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        middles = np.nan_to_num(below / 2 + above / 2)
        scales = _POWERS_OF_TEN[22 - (1e7 / _POWERS_OF_TEN[:0:-1]).searchsorted(np.abs(middles))]
        short = np.rint(middles * scales) / scales  # Seven digits read better in rules, if they are enough.
        middles = np.where(np.abs(short - middles) < (above - below) / 1000, short, middles)
        middles += 0.0  # This turns -0 into 0.
    # A table's reader gives its largest number for an infinity.
    middles[above == MAX_MAGNITUDE] = np.nextafter(MAX_MAGNITUDE, 0)
    middles[below == -MAX_MAGNITUDE] = -MAX_MAGNITUDE
    edges = np.where((below <= middles) & (middles < above), middles, below)
    return np.concatenate([[-np.inf], edges, [np.inf]])


def _quantile_cuts(counts: Floats, bins: int) -> Int64s:
    """Returns the indices of the values after which to cut, so that the bins hold about as many rows each."""
    for _ in range(8):  # A value with more than a bin's share takes one bin, and leaves more for the rest.
        if counts.max() <= 1.01 * (share := counts.sum() / bins):
            break
        counts = np.minimum(counts, share)
    sums = np.cumsum(counts)
    value_bins = ((sums - counts / 2) * (bins / sums[-1])).astype(np.int64)
    return np.flatnonzero(value_bins[1:] != value_bins[:-1])


def _forced_cuts(column: ValueCounts, cuts: Int64s, bins: int) -> set[int]:
    """Returns cuts that isolate a very common value, and outliers such as infinity or -999 for "unknown"."""
    values, counts = column
    last, mode = len(values) - 1, int(counts.argmax())
    forced = {mode - 1, mode} if counts[mode] * bins >= 4 * counts.sum() else set()
    for begin, end in (0, cuts[0] + 1), (cuts[-1], last):
        with np.errstate(over="ignore"):
            gaps = np.diff(values[begin : end + 1])
            cut = int(begin + gaps.argmax())
            if 2 * gaps.max() >= gaps.sum() and min(counts[: cut + 1].sum(), counts[cut + 1 :].sum()) > 1:
                forced.add(cut)
    return forced - {-1, last}


def _frequent_categories(column: ValueCounts) -> Slots:
    hashes, counts = (array[column.values > 0] for array in column)
    kept = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
    return hashes[kept[(np.arange(len(kept)) < 255) | (counts[kept] >= _MIN_CATEGORY_ROWS)]].astype(np.uint32)
