"""Choosing the bins, from the counts of each column's values."""

import numpy as np

from terafit.learner.data.block import LARGEST_VALUE, Slots
from terafit.learner.models.trees.binning import Binning, Columns
from terafit.learner.models.trees.counting import Counts
from terafit.learner.models.trees.settings import MOST_CATEGORIES
from terafit.learner.runtime.arrays import Floats, Int64s
from terafit.learner.runtime.thread_pool import ThreadPool

_LEAST_FOR_MANY = 8
"""Where a column has more categories than fit a byte, only those with this many rows get a bin."""
_LEAST_BINS_TO_SPARE = 16
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(23)])


def choose_bins(
    pool: ThreadPool, counts: list[Counts], columns: Columns, orders: list[list[int]], most: int
) -> Binning:
    """A column of numbers gets at most `most` bins, besides that of its empty cells.

    `orders` has a list for each column of categories: their hashes if they have an order, and otherwise nothing.
    """
    edges = pool.map(lambda column, _: _edges(column, most), counts[: len(columns.slots)])
    chosen: list[Slots] = []
    taken = {0}
    for column, order in zip(counts[len(edges) :], orders, strict=True):
        own = [
            value for value in _frequent(column).tolist() if value not in taken
        ]  # A hash has one bin only.
        own = [value for value in order if value in own] if order else own
        chosen.append(np.array([0, *own], np.uint32))
        taken.update(own)
    starts = np.cumsum([0, *map(len, edges + chosen)])
    return Binning(
        columns,
        starts,
        np.concatenate([np.empty(0), *edges]),
        np.concatenate([np.empty(0, np.uint32), *chosen]),
    )


def _edges(counts: Counts, most: int) -> Floats:
    """Edges lie halfway between neighbouring values. All finite numbers are on one side of an infinity's edge."""
    cuts = np.arange(len(counts.values) - 1)
    if len(counts.values) > most:
        cuts = _even_cuts(counts.rows, most)
        if most >= _LEAST_BINS_TO_SPARE and (needed := _needed_cuts(counts, cuts, most)).difference(
            cuts.tolist()
        ):
            cuts = np.array(sorted(needed.union(_even_cuts(counts.rows, most - len(needed)).tolist())))
    below, above = counts.values[cuts], counts.values[cuts + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        middles = np.nan_to_num(below / 2 + above / 2)
        scales = _POWERS_OF_TEN[22 - (1e7 / _POWERS_OF_TEN[:0:-1]).searchsorted(np.abs(middles))]
        short = (
            np.rint(middles * scales) / scales
        )  # Seven digits read better in rules, where they are enough.
        middles = np.where(np.abs(short - middles) < (above - below) / 1000, short, middles) + 0.0
    # A table's reader gives its largest number for an infinity.
    middles[above == LARGEST_VALUE] = np.nextafter(LARGEST_VALUE, 0)
    middles[below == -LARGEST_VALUE] = -LARGEST_VALUE
    return np.concatenate(
        [[-np.inf], np.where((below <= middles) & (middles < above), middles, below), [np.inf]]
    )


def _even_cuts(rows: Floats, most: int) -> Int64s:
    """The values after which to cut, so that bins hold about as many rows each."""
    for _ in range(8):  # A value with more than a bin's share takes one bin, and leaves more for the rest.
        if rows.max() <= 1.01 * (share := rows.sum() / most):
            break
        rows = np.minimum(rows, share)
    sums = np.cumsum(rows)
    bins = ((sums - rows / 2) * (most / sums[-1])).astype(np.int64)
    return np.flatnonzero(bins[1:] != bins[:-1])


def _needed_cuts(counts: Counts, cuts: Int64s, most: int) -> set[int]:
    """Cuts that set apart a very common value, and outliers such as infinity or a code of -999 for "unknown"."""
    values, rows = counts
    last, mode = len(values) - 1, int(rows.argmax())
    needed = {mode - 1, mode} if rows[mode] * most >= 4 * rows.sum() else set()
    for begin, end in (0, cuts[0] + 1), (cuts[-1], last):
        with np.errstate(over="ignore"):
            gaps = np.diff(values[begin : end + 1])
            cut = int(begin + gaps.argmax())
            if 2 * gaps.max() >= gaps.sum() and min(rows[: cut + 1].sum(), rows[cut + 1 :].sum()) > 1:
                needed.add(cut)
    return needed - {-1, last}


def _frequent(counts: Counts) -> Slots:
    hashes, rows = (side[counts.values > 0] for side in counts)
    kept = np.argsort(-rows, kind="stable")[:MOST_CATEGORIES]
    return hashes[kept[(np.arange(len(kept)) < 255) | (rows[kept] >= _LEAST_FOR_MANY)]].astype(np.uint32)
