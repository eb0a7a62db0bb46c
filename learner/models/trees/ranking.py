"""Ordering the categories of a node, so that a split can be sought among the cuts of that order."""

from terafit.learner.models.trees.layout import CLASSES, Rule, Work
from terafit.learner.models.trees.nodes import amount_at
from terafit.learner.runtime.arrays import Floats, Int64s, UInt32s
from terafit.learner.runtime.compiled import inline
from terafit.learner.runtime.intrinsics import I64, U32, U64

_HARMLESS = 8
"""So few categories leave little to choose by chance, however rare they are."""
_FEW = 24
_POWER_ITERATIONS = 3


@inline
def rank_categories(
    rule: Rule, work: Work, sums: Int64s, present: UInt32s, total: Int64s, active: UInt32s
) -> None:
    """Sorts categories by their mean, along which the best split lies (Fisher, 1958).

    Of many classes, the mean is taken along the direction in which the categories' shares differ most.
    """
    lanes, keys, ranked = rule.lanes, work.keys, work.ranked[: len(present)]
    if rule.kind == CLASSES:
        _project(work, sums, present, total, active)
    mean, low, high = amount_at(rule, total, 0, 1) / total[0], 0.0, 0.0
    rare = rule.rare if len(present) > _HARMLESS else 0.0
    for bin_ in present:
        weight = sums[U64(bin_ * lanes)]
        excess = (
            keys[bin_] if rule.kind == CLASSES else amount_at(rule, sums, bin_ * lanes, 1) - mean * weight
        )
        distinct = weight >= rare or abs(excess) >= rule.enough_amount
        keys[bin_] = key = excess / (weight + rare) if distinct else 0.0
        low, high = min(low, key), max(high, key)
    if len(present) > _FEW and high > low:
        _spread_out(present, keys, low, high, work.buckets[: 2 * len(present) + 1], ranked)
    else:
        for i in range(len(ranked)):
            ranked[i] = present[i]
    gap = 1 if _insertion_sort(ranked, keys, 1, _FEW * len(ranked)) else len(ranked)
    while gap > 1:  # An outlier has crowded the others into a few buckets, so Shellsort takes over.
        gap = max(gap * 5 // 11, 1)
        _insertion_sort(ranked, keys, gap, len(ranked) ** 2)


@inline
def _project(work: Work, sums: Int64s, present: UInt32s, total: Int64s, active: UInt32s) -> None:
    """Writes to each category's key its classes' weights, less those expected, along the first principal component.

    See Coppersmith, Hong and Hosking (1999). Power iteration starts from the category that stands out most.
    """
    lanes, keys, direction, farthest, widest = len(total), work.keys, work.direction, present[0], -1.0
    for bin_ in present:
        weight, spread = sums[bin_ * lanes], 0.0
        for i in range(len(active) + 1):
            lane = I64(active[i - 1]) if i else 1
            spread += (sums[bin_ * lanes + lane] - total[lane] / total[0] * weight) ** 2 / weight
        if spread > widest:
            farthest, widest = bin_, spread
    for bin_ in present:
        keys[bin_] = sums[bin_ * lanes] * (bin_ == farthest)
    for _ in range(_POWER_ITERATIONS):
        length = centre = 0.0
        for i in range(len(active) + 1):
            lane, along = I64(active[i - 1]) if i else 1, 0.0
            share = total[lane] / total[0]
            for bin_ in present:
                along += keys[bin_] * (sums[bin_ * lanes + lane] / sums[bin_ * lanes] - share)
            direction[lane] = along
            length, centre = max(length, abs(along)), centre + along * share
        for bin_ in present:
            along = direction[1] * sums[bin_ * lanes + 1] - centre * sums[bin_ * lanes]
            for other in active:
                along += direction[other] * sums[bin_ * lanes + other]
            keys[bin_] = along / length if length else 0.0


@inline
def _insertion_sort(ranked: UInt32s, keys: Floats, gap: int, moves: int) -> bool:
    """Sorts each series of bins `gap` apart. Returns False if it gave up after this many moves."""
    for i in range(gap, len(ranked)):
        bin_, at = ranked[U64(i)], i
        while at >= gap and keys[ranked[U64(at - gap)]] > keys[bin_]:
            ranked[U64(at)] = ranked[U64(at - gap)]
            at -= gap
        ranked[U64(at)] = bin_
        moves -= i - at
        if moves < 0:
            return False
    return True


@inline
def _spread_out(
    present: UInt32s, keys: Floats, low: float, high: float, ends: UInt32s, ranked: UInt32s
) -> None:
    """A counting sort by rounded key, which leaves little for an insertion sort to do."""
    scale = (len(ends) - 2) / (high - low)
    for i in range(len(ends)):
        ends[i] = 0
    for bin_ in present:
        ends[U32((keys[bin_] - low) * scale + 1)] += 1
    for i in range(1, len(ends)):
        ends[i] += ends[i - 1]
    for bin_ in present:
        bucket = U32((keys[bin_] - low) * scale + 1) - U32(1)
        ranked[ends[bucket]] = bin_
        ends[bucket] += 1
