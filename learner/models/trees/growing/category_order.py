"""Ordering a node's categories, so that the best categorical split can be sought among the cuts of that order."""

from terafit.learner.models.trees.growing.gain import gradient_sum
from terafit.learner.models.trees.growing.gradient_pairs import CLASSES
from terafit.learner.models.trees.growing.params import GrowthParams, Workspace
from terafit.learner.runtime.arrays import Floats, Int64s, UInt32s
from terafit.learner.runtime.compiled import I64, U32, U64, inline

_MAX_UNREGULARISED = 8
"""So few categories leave little to choose by chance, so `min_category_weight` does not apply to them."""
_MAX_INSERTION_SORTED = 24
"""More categories are bucket-sorted first. The insertion sort also gives up after this many moves for each."""
_POWER_ITERATIONS = 3
"""The direction only has to order the categories well, and each iteration reads all their channels."""


@inline
def order_categories(
    params: GrowthParams, work: Workspace, sums: Int64s, present: UInt32s, total: Int64s, active: UInt32s
) -> None:
    """Sorts the present bins into `work.ordered` by their mean gradient, along which the best split lies.

    See Fisher (1958). With many classes, the mean is taken in the direction in which the categories differ most.
    """
    channels, keys, ordered = params.channels, work.sort_keys, work.ordered[: len(present)]
    multiclass = params.encoding == CLASSES
    if multiclass:
        _project(work, sums, present, total, active)
    mean, low, high = gradient_sum(params, total, 0) / total[0], 0.0, 0.0
    min_weight = params.min_category_weight if len(present) > _MAX_UNREGULARISED else 0.0
    for bin_ in present:
        weight = sums[U64(bin_ * channels)]
        excess = keys[bin_] if multiclass else gradient_sum(params, sums, bin_ * channels) - mean * weight
        distinct = weight >= min_weight or abs(excess) >= params.exempt_gradient
        keys[bin_] = key = excess / (weight + min_weight) if distinct else 0.0
        low, high = min(low, key), max(high, key)
    if len(present) > _MAX_INSERTION_SORTED and high > low:
        _bucket_sort(present, keys, low, high, work.buckets[: 2 * len(present) + 1], ordered)
    else:
        for i in range(len(ordered)):
            ordered[i] = present[i]
    gap = 1 if _insertion_sort(ordered, keys, 1, _MAX_INSERTION_SORTED * len(ordered)) else len(ordered)
    while gap > 1:  # An outlier has crowded the others into a few buckets, so Shellsort takes over.
        gap = max(gap * 5 // 11, 1)
        _insertion_sort(ordered, keys, gap, len(ordered) ** 2)


@inline
def _project(work: Workspace, sums: Int64s, present: UInt32s, total: Int64s, active: UInt32s) -> None:
    """Sets each category's key to its class weights, less those expected, along the first principal component.

    See Coppersmith, Hong and Hosking (1999). Power iteration starts from the category that stands out most.
    """
    channels, keys, direction = len(total), work.sort_keys, work.direction
    farthest, largest = present[0], -1.0
    for bin_ in present:
        weight, distance = sums[bin_ * channels], 0.0
        for i in range(len(active) + 1):
            channel = I64(active[i - 1]) if i else 1
            distance += (sums[bin_ * channels + channel] - total[channel] / total[0] * weight) ** 2 / weight
        if distance > largest:
            farthest, largest = bin_, distance
    for bin_ in present:
        keys[bin_] = sums[bin_ * channels] * (bin_ == farthest)
    for _ in range(_POWER_ITERATIONS):
        norm = centre = 0.0
        for i in range(len(active) + 1):
            channel, along = I64(active[i - 1]) if i else 1, 0.0
            share = total[channel] / total[0]
            for bin_ in present:
                along += keys[bin_] * (sums[bin_ * channels + channel] / sums[bin_ * channels] - share)
            direction[channel] = along
            norm, centre = max(norm, abs(along)), centre + along * share
        for bin_ in present:
            along = direction[1] * sums[bin_ * channels + 1] - centre * sums[bin_ * channels]
            for other in active:
                along += direction[other] * sums[bin_ * channels + other]
            keys[bin_] = along / norm if norm else 0.0


@inline
def _insertion_sort(bins: UInt32s, keys: Floats, gap: int, moves: int) -> bool:
    """Does one Shell sort pass over the bins, by key. Returns False once they have moved over `moves` places in all."""
    for i in range(gap, len(bins)):
        bin_, at = bins[U64(i)], i
        while at >= gap and keys[bins[U64(at - gap)]] > keys[bin_]:
            bins[U64(at)] = bins[U64(at - gap)]
            at -= gap
        bins[U64(at)] = bin_
        moves -= i - at
        if moves < 0:
            return False
    return True


@inline
def _bucket_sort(bins: UInt32s, keys: Floats, low: float, high: float, ends: UInt32s, out: UInt32s) -> None:
    """Sorts the bins by their rounded keys, which leaves little for an insertion sort to do."""
    scale = (len(ends) - 2) / (high - low)
    for i in range(len(ends)):
        ends[i] = 0
    for bin_ in bins:
        ends[U32((keys[bin_] - low) * scale + 1)] += 1
    for i in range(1, len(ends)):
        ends[i] += ends[i - 1]
    for bin_ in bins:
        bucket = U32((keys[bin_] - low) * scale + 1) - U32(1)
        out[ends[bucket]] = bin_
        ends[bucket] += 1
