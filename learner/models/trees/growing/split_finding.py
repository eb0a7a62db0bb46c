"""Finding a node's best split, by scanning the cuts of each column's histogram. `gain.py` defines the scores."""

import math
from typing import Any

import numpy as np

from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.ensemble.nodes import COLUMN, TEST
from terafit.learner.models.trees.growing.category_order import order_categories
from terafit.learner.models.trees.growing.gain import coarse_gradient, node_score, thresholded_square
from terafit.learner.models.trees.growing.gradient_pairs import CLASSES, FLOATS, GRADIENTS
from terafit.learner.models.trees.growing.histograms import add_pair
from terafit.learner.models.trees.growing.params import NEVER, GrowthParams, Workspace
from terafit.learner.runtime.arrays import Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import I64, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import trailing_zeros

_MIN_RELATIVE_GAIN = 1e-13
"""A gain below this share of a node's score may be nothing but rounding."""


@inline  # A call with this many arrays would cost more than splitting a small node.
def find_best_split(
    bins: Bins,
    params: GrowthParams,
    work: Workspace,
    pairs: Int64s,
    rows: UInt32s,
    histogram: Int64s,
    depth: int,
    seed: int,
    total: Int64s,
    node: Int64s,
    left: Int64s,
) -> float:
    """Returns the children's summed score: positive for a split, 0 if none gains enough, and -1 if none is allowed.

    It reads the node's sums `total` and its histogram, or where that is empty, its rows. It writes the node's column
    and test, and its left child's sums. A categorical split gets the test -1, and its set is in `work.bitmap`.
    """
    columns, channels, used = len(params.categorical), params.channels, 0
    strict = math.isinf(params.exempt_gradient)
    too_light = total[0] < max(2 * params.min_child_weight * strict, 2)
    if too_light or not (len(histogram) or _gather_pairs(params, work, pairs, rows)):
        return -1.0
    for channel in range(2, channels):
        work.active[U64(used)] = channel
        used += (total[channel] != 0) | (params.encoding == FLOATS)
    active = work.active[:used]
    best = node_score(params, total) * (1 + _MIN_RELATIVE_GAIN) + params.min_gain
    shuffled, constant_from, draw = work.shuffled[:columns], work.constant_from, U64(seed)
    for column in range(columns):
        shuffled[column] = column
        constant_from[column] = constant_from[column] if constant_from[column] < depth else NEVER
    found = any_cut = False
    for tried in range(columns):
        if tried >= params.max_features and any_cut:  # As in scikit-learn, it goes on past constant columns.
            break
        column, draw = _next_column(shuffled, tried, draw)
        if constant_from[column] != NEVER:
            continue
        start, width = params.bin_starts[column], params.bin_starts[column + 1] - params.bin_starts[column]
        sums = histogram[start * channels :] if len(histogram) else work.histogram
        if not len(histogram) and params.encoding == FLOATS:
            count = _sum_and_list(True, params, work, bins[column], rows, width)
        elif not len(histogram) and 2 * len(rows) < width:
            count = _sum_and_list(False, params, work, bins[column], rows, width)
        else:
            if not len(histogram):
                _sum_column(params, work, bins[column], rows)
            count = _list_present(sums, channels, width, work.present)
        present = work.present[:count]
        categorical, has_cut = params.categorical[column], count > 1 and not strict
        ordered = work.ordered[:count] if categorical else present
        if categorical and count > 1:
            order_categories(params, work, sums, present, total, active)
            has_cut = True
        # A second scan, which skips bin 0, sends missing values right.
        for first in range(min(count - 1, 2 if work.present[0] == 0 and not categorical else 1)):
            score = _scan_cuts(params, work, sums, ordered[first:], total, active, categorical)
            has_cut |= score >= 0
            if score > best:
                best, found, node[COLUMN], taken = score, True, column, 1
                while work.scores[U64(taken - 1)] != score:
                    taken += 1
                bitmap = work.bitmap[: (width + 63) >> 6 if categorical else 0]
                node[TEST] = _encode_split(sums, ordered, first, taken, total, active, left, bitmap)
        any_cut |= has_cut
        constant_from[column] = NEVER if has_cut else depth
        for bin_ in present[: 0 if len(histogram) else count]:
            sums[U64(bin_ * channels)] = sums[U64(bin_ * channels + 1)] = 0
            for other in active:
                sums[U64(bin_ * channels + other)] = 0
    return best if found else 0.0 if any_cut else -1.0


@inline
def may_split(params: GrowthParams, pairs: Int64s, rows: UInt32s, weight: int) -> bool:
    """Returns False for a node that has too little weight for two leaves and cannot reach `exempt_gradient`."""
    if params.encoding != GRADIENTS or weight >= 2 * params.min_child_weight:
        return True
    positive = negative = 0
    for row in rows:
        gradient = pairs[row] >> 32
        positive, negative = positive + max(gradient, 0), negative + max(-gradient, 0)
    return max(positive, negative) >= params.exempt_gradient


@kernel
def shuffle_columns(seed: int, columns: UInt32s) -> None:
    """Permutes `columns`, given as 0, 1, ..., into the order in which `find_best_split` tries them with this seed."""
    draw = U64(seed)
    for i in range(len(columns)):
        column, draw = _next_column(columns, i, draw)
        columns[i] = column


@inline
def _next_column(shuffled: UInt32s, i: int, draw: Any) -> tuple[Any, Any]:
    """Takes step i of the Fisher-Yates shuffle, and returns its column and the generator's next state."""
    draw = draw * U64(0xD1342543DE82EF95) + U64(1)
    pick = U64(i) + ((draw >> U64(32)) * U64(len(shuffled) - i) >> U64(32))
    column, shuffled[pick] = shuffled[pick], shuffled[i]
    return column, draw


@inline
def _gather_pairs(params: GrowthParams, work: Workspace, pairs: Int64s, rows: UInt32s) -> bool:
    """Copies the rows' pairs to `work.pairs`. Returns False if the node is pure, so that no split could gain."""
    differences = 0
    for i in range(len(rows)):
        work.pairs[i] = pair = pairs[rows[i]]
        differences |= pair ^ work.pairs[0]
    return (differences if params.encoding in (GRADIENTS, FLOATS) else differences >> 32) != 0


@inline
def _sum_column(params: GrowthParams, work: Workspace, bins: Bins, rows: UInt32s) -> None:
    for i in range(len(rows)):
        add_pair(False, params, work.histogram, bins[rows[i]], work.pairs[i])


@inline
def _sum_and_list(
    floats: bool, params: GrowthParams, work: Workspace, bins: Bins, rows: UInt32s, width: int
) -> int:
    """Does `_sum_column` and `_list_present` without reading the empty bins, which is faster for a few rows."""
    count = 0
    for i in range(len(rows)):
        bin_ = U64(bins[rows[i]])
        add_pair(floats, params, work.histogram, bin_, work.pairs[i])
        work.seen[bin_ >> U64(6)] |= U64(1) << (bin_ & U64(63))
    for word in range((width + 63) >> 6):
        bits, work.seen[word] = work.seen[word], 0
        while bits:
            work.present[U64(count)] = 64 * word + trailing_zeros(bits)
            bits &= bits - U64(1)
            count += 1
    return count


@inline
def _list_present(sums: Int64s, channels: int, width: int, present: UInt32s) -> int:
    """Lists the bins that have any weight, and returns their count."""
    count = 0
    for bin_ in range(width):
        present[U64(count)] = bin_
        count += sums[U64(bin_ * channels)] != 0
    return count


@inline
def _scan_cuts(
    params: GrowthParams,
    work: Workspace,
    sums: Int64s,
    bins: UInt32s,
    total: Int64s,
    active: UInt32s,
    categorical: bool,
) -> Any:
    """Scores sending each prefix of these bins left, and returns the best score, or -1 if no cut is allowed."""
    channels, cuts, running = params.channels, len(bins) - 1, work.running
    weights, gradients, lefts, rights = work.weights, work.gradients, work.left_squares, work.right_squares
    weight = gradient = 0
    for i in range(cuts):
        at = U64(bins[i]) * U64(channels)
        weights[i] = weight = weight + sums[at]
        gradients[i] = gradient = gradient + sums[at + U64(1)]
    total_gradient = total[1]
    for channel in active:
        running[channel] = 0
    for i in range(cuts if params.encoding == CLASSES else 0):
        left = right = 0.0
        for channel in active:
            running[channel] += sums[U64(bins[i]) * U64(channels) + U64(channel)]
            left += float(running[channel]) ** 2
            right += float(total[channel] - running[channel]) ** 2
        lefts[i], rights[i] = left, right
    for i in range(cuts if params.encoding == FLOATS else 0):
        for channel in active:  # The channels make one gradient. Subtracting integers first loses nothing.
            running[channel] += sums[U64(bins[i]) * U64(channels) + U64(channel)]
            running[channels + channel] = total[channel] - running[channel]
        lefts[i] = thresholded_square(params, gradients[i] + coarse_gradient(params, running, 0))
        right = total[1] - gradients[i] + coarse_gradient(params, running, channels)
        rights[i] = thresholded_square(params, right)
        gradients[i] = total_gradient = 0
    for i in range(cuts if categorical else 0):  # A weight of 0 forbids cuts between tied categories.
        weights[i] *= work.sort_keys[bins[i]] != work.sort_keys[bins[i + 1]]
    if math.isinf(params.exempt_gradient):
        return _score_cuts(False, params, work, cuts, total[0], total_gradient)
    return _score_cuts(True, params, work, cuts, total[0], total_gradient)


@inline
def _score_cuts(
    exempts: bool, params: GrowthParams, work: Workspace, cuts: int, weight: int, gradient: int
) -> Any:
    """Writes each cut's score and returns the best, or -1 if no cut is allowed.

    `exempts` is a compile-time constant that says whether `params.exempt_gradient` applies.
    """
    weights, gradients, lefts, rights = work.weights, work.gradients, work.left_squares, work.right_squares
    scores, minimum, exempt = work.scores, max(params.min_child_weight, 1.0), params.exempt_gradient**2
    best = np.float64(-1).view(np.int64)  # Scores order as their bits do, and an integer maximum vectorises.
    for i in range(cuts):
        on_left, on_right = float(weights[i]), float(weight - weights[i])
        left = thresholded_square(params, gradients[i]) + lefts[i]
        right = thresholded_square(params, gradient - gradients[i]) + rights[i]
        excused = (on_left < minimum) & (left >= exempt) | (on_right < minimum) & (right >= exempt)
        allowed = min(on_left, on_right) >= (1.0 if exempts & excused else minimum)
        on_left, on_right = on_left + params.l2, on_right + params.l2
        score = (left * on_right + right * on_left) / (on_left * on_right)
        scores[i] = score = score if allowed else -1.0
        best = max(best, np.float64(score).view(np.int64))
    return np.int64(best).view(np.float64)


@subroutine
def _encode_split(
    sums: Int64s,
    bins: UInt32s,
    first: int,
    taken: int,
    total: Int64s,
    active: UInt32s,
    left: Int64s,
    bitmap: UInt64s,
) -> int:
    """Returns the test of the split whose left child has `bins[first : first + taken]`, and writes its sums to `left`.

    The bitmap is empty for a split at a threshold. Missing values and categories that the node has no rows of go to
    its heavier child.
    """
    channels, left_bins = len(total), bins[first : first + taken]
    for channel in range(2, channels):
        left[channel] = 0
    for i in range(len(active) + 2):
        channel, channel_sum = I64(active[U64(i - 2)]) if i > 1 else i, 0
        for bin_ in left_bins:
            channel_sum += sums[U64(bin_ * channels + channel)]
        left[channel] = channel_sum
    right_is_heavier = 2 * left[0] < total[0]
    if len(bitmap):
        for word in range(len(bitmap)):
            bitmap[word] = U64(-1) if right_is_heavier else U64(0)
        for bin_ in left_bins if right_is_heavier else bins[taken:]:
            bitmap[bin_ >> 6] ^= U64(1) << U64(bin_ & 63)
        return -1
    last, following = I64(left_bins[taken - 1]), I64(bins[first + taken])
    threshold = (last + following - 1) >> 1 if last else 0
    return 2 * threshold + (first if bins[0] == 0 else I64(right_is_heavier))
