"""The best split of a node.

A side with the weight H and the sums G scores Σ max(|G| - l1, 0)² / (H + l2), and a split gains its sides' scores
less the node's. For labels that is the fall in squared error, for classes in Gini impurity, and for slopes twice
that in the loss's second-order expansion (Chen and Guestrin, "XGBoost", 2016).
"""

import math
from typing import Any

import numpy as np

from terafit.learner.models.trees.histograms import add_pair
from terafit.learner.models.trees.layout import (
    CLASSES,
    COLUMN,
    FLOATS,
    SLOPES,
    TEST,
    Binned,
    Bins,
    Rule,
    Work,
    mixed,
)
from terafit.learner.models.trees.nodes import score_of, shrunk_square, upper_lanes
from terafit.learner.models.trees.ranking import rank_categories
from terafit.learner.runtime.arrays import Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import I64, U64, trailing_zeros

NEVER = 1 << 30
_ROUNDING = 1e-13
"""As a share of a node's score: a smaller gain may be nothing but rounding."""


@inline
def _next_column(shuffled: UInt32s, turn: int, draw: Any) -> tuple[Any, Any]:
    """A step of the Fisher-Yates shuffle. Returns the column and the next draw."""
    draw = draw * U64(0xD1342543DE82EF95) + U64(1)
    pick = U64(turn) + ((draw >> U64(32)) * U64(len(shuffled) - turn) >> U64(32))
    column, shuffled[pick] = shuffled[pick], shuffled[turn]
    return column, draw


@kernel
def shuffle_columns(key: int, columns: UInt32s) -> None:
    """Puts rising columns in the order in which `choose` tries them."""
    draw = U64(key)
    for turn in range(len(columns)):
        column, draw = _next_column(columns, turn, draw)
        columns[turn] = column


@inline  # A call with this many arrays would cost more than splitting a small node.
def choose(
    binned: Binned,
    rule: Rule,
    work: Work,
    pairs: Int64s,
    order: UInt32s,
    histogram: Int64s,
    depth: int,
    key: int,
    total: Int64s,
    node: Int64s,
    left: Int64s,
) -> float:
    """Writes the column and test of a node with the sums `total`, its left child's sums and any `Work.bitmap`.

    It reads the node's histogram, or where that is empty, its rows. A bitmap's test is left at -1. Returns the
    split's score, which is positive; or 0 if no cut gains enough, and -1 if none is allowed.
    """
    columns, lanes, used = len(rule.categorical), rule.lanes, 0
    strict = math.isinf(rule.enough_amount)
    if total[0] < max(2 * rule.least_weight * strict, 2) or not (
        len(histogram) or _varied(rule, work, pairs, order)
    ):
        return -1.0
    for lane in range(2, lanes):
        work.active[U64(used)] = lane
        used += (total[lane] != 0) | (rule.kind == FLOATS)
    active = work.active[:used]
    best, found, draw = score_of(rule, total) * (1 + _ROUNDING) + rule.least_gain, False, U64(key)
    shuffled, constant_from = work.shuffled[:columns], work.constant_from
    for column in range(columns):
        shuffled[column] = column
        constant_from[column] = constant_from[column] if constant_from[column] < depth else NEVER
    varied = False
    for turn in range(columns):
        if turn >= rule.tried and varied:  # As in scikit-learn, a node is not given only constant columns.
            break
        column, draw = _next_column(shuffled, turn, draw)
        if constant_from[column] != NEVER:
            continue
        start, bins = rule.starts[column], rule.starts[column + 1] - rule.starts[column]
        sums = histogram[start * lanes :] if len(histogram) else work.column
        if not len(histogram) and rule.kind == FLOATS:
            count = _sum_few(True, rule, work, binned.columns[column], order, bins)
        elif not len(histogram) and 2 * len(order) < bins:
            count = _sum_few(False, rule, work, binned.columns[column], order, bins)
        else:
            if not len(histogram):
                _sum_many(rule, work, binned.columns[column], order)
            count = _list_present(sums, lanes, bins, work.present)
        present = work.present[:count]
        categorical, has_cut = rule.categorical[column], count > 1 and not strict
        ranked = work.ranked[:count] if categorical else present
        if categorical and count > 1:
            rank_categories(rule, work, sums, present, total, active)
            has_cut = True
        for first in range(min(count - 1, 2 if work.present[0] == 0 and not categorical else 1)):
            score = _scan(rule, work, sums, ranked[first:], total, active, categorical)
            has_cut |= score >= 0
            if score > best:
                best, found, node[COLUMN], taken = score, True, column, 1
                while work.scores[U64(taken - 1)] != score:
                    taken += 1
                bitmap = work.bitmap[: (bins + 63) >> 6 if categorical else 0]
                node[TEST] = _describe(sums, ranked, first, taken, total, active, left, bitmap)
        varied |= has_cut
        constant_from[column] = NEVER if has_cut else depth
        for bin_ in present[: 0 if len(histogram) else count]:
            sums[U64(bin_ * lanes)] = sums[U64(bin_ * lanes + 1)] = 0
            for other in active:
                sums[U64(bin_ * lanes + other)] = 0
    return best if found else 0.0 if varied else -1.0


@inline
def may_split(rule: Rule, pairs: Int64s, order: UInt32s, weight: int) -> bool:
    """False for a node that is too light for two leaves and whose slopes cannot reach `Rule.enough_amount`."""
    if rule.kind != SLOPES or weight >= 2 * rule.least_weight:
        return True
    rising = falling = 0
    for row in order:
        slope = pairs[row] >> 32
        rising, falling = rising + max(slope, 0), falling + max(-slope, 0)
    return max(rising, falling) >= rule.enough_amount


@inline
def child_key(key: int, side: int) -> int:
    return I64(mixed(key + side) >> U64(2))  # type: ignore[no-any-return]


@inline
def _varied(rule: Rule, work: Work, pairs: Int64s, order: UInt32s) -> bool:
    """Gathers the rows' pairs, and tells whether a split could gain."""
    differences = 0
    for i in range(len(order)):
        work.pairs[i] = pair = pairs[order[i]]
        differences |= pair ^ work.pairs[0]
    return (differences if rule.kind in (SLOPES, FLOATS) else differences >> 32) != 0


@inline
def _sum_many(rule: Rule, work: Work, bins: Bins, order: UInt32s) -> None:
    for i in range(len(order)):
        add_pair(False, rule, work.column, bins[order[i]], work.pairs[i])


@inline
def _sum_few(floats: bool, rule: Rule, work: Work, bins: Bins, order: UInt32s, width: int) -> int:
    """Lists the bins in use too, without a look at the others."""
    count = 0
    for i in range(len(order)):
        bin_ = U64(bins[order[i]])
        add_pair(floats, rule, work.column, bin_, work.pairs[i])
        work.seen[bin_ >> U64(6)] |= U64(1) << (bin_ & U64(63))
    for word in range((width + 63) >> 6):
        marks, work.seen[word] = work.seen[word], 0
        while marks:
            work.present[U64(count)] = 64 * word + trailing_zeros(marks)
            marks &= marks - U64(1)
            count += 1
    return count


@inline
def _list_present(sums: Int64s, lanes: int, bins: int, present: UInt32s) -> int:
    count = 0
    for bin_ in range(bins):
        present[U64(count)] = bin_
        count += sums[U64(bin_ * lanes)] != 0
    return count


@inline
def _scan(
    rule: Rule, work: Work, sums: Int64s, ranked: UInt32s, total: Int64s, active: UInt32s, categorical: bool
) -> Any:
    """Scores each way of sending some first of these bins left, and returns the best; -1 where none is allowed."""
    lanes, cuts, running = rule.lanes, len(ranked) - 1, work.running
    weights, amounts, lefts, rights = work.weights, work.amounts, work.lefts, work.rights
    weight = amount = 0
    for i in range(cuts):
        at = U64(ranked[i]) * U64(lanes)
        weights[i] = weight = weight + sums[at]
        amounts[i] = amount = amount + sums[at + U64(1)]
    whole_amount = total[1]
    for lane in active:
        running[lane] = 0
    for i in range(cuts if rule.kind == CLASSES else 0):
        left = right = 0.0
        for lane in active:
            running[lane] += sums[U64(ranked[i]) * U64(lanes) + U64(lane)]
            left += float(running[lane]) ** 2
            right += float(total[lane] - running[lane]) ** 2
        lefts[i], rights[i] = left, right
    for i in range(cuts if rule.kind == FLOATS else 0):
        for lane in active:  # The lanes make one amount. Subtracting integers first loses nothing.
            running[lane] += sums[U64(ranked[i]) * U64(lanes) + U64(lane)]
            running[lanes + lane] = total[lane] - running[lane]
        lefts[i] = shrunk_square(rule, amounts[i] + upper_lanes(rule, running, 0))
        rights[i] = shrunk_square(rule, total[1] - amounts[i] + upper_lanes(rule, running, lanes))
        amounts[i] = whole_amount = 0
    for i in range(cuts if categorical else 0):
        weights[i] *= work.keys[ranked[i]] != work.keys[ranked[i + 1]]
    if math.isinf(rule.enough_amount):
        return _score_cuts(False, rule, work, cuts, total[0], whole_amount)
    return _score_cuts(True, rule, work, cuts, total[0], whole_amount)


@inline
def _score_cuts(
    lenient: bool, rule: Rule, work: Work, cuts: int, whole_weight: int, whole_amount: int
) -> Any:
    """Without `lenient`, the loop is compiled without its test of `Rule.enough_amount`."""
    weights, amounts, lefts, rights, scores = work.weights, work.amounts, work.lefts, work.rights, work.scores
    least, enough = max(rule.least_weight, 1.0), rule.enough_amount**2
    best = np.float64(-1).view(np.int64)  # Scores are in the order of their bits, which compare many at once.
    for i in range(cuts):
        on_left, on_right = float(weights[i]), float(whole_weight - weights[i])
        left = shrunk_square(rule, amounts[i]) + lefts[i]
        right = shrunk_square(rule, whole_amount - amounts[i]) + rights[i]
        excused = lenient & ((on_left < least) & (left >= enough) | (on_right < least) & (right >= enough))
        allowed = min(on_left, on_right) >= (1.0 if excused else least)
        on_left, on_right = on_left + rule.l2, on_right + rule.l2
        score = (left * on_right + right * on_left) / (on_left * on_right)
        scores[i] = score = score if allowed else -1.0
        best = max(best, np.float64(score).view(np.int64))
    return np.int64(best).view(np.float64)


@subroutine
def _describe(
    sums: Int64s,
    ranked: UInt32s,
    first: int,
    taken: int,
    total: Int64s,
    active: UInt32s,
    left: Int64s,
    bitmap: UInt64s,
) -> int:
    """The test that sends these bins left. Empty cells and categories that the node lacks join its heavier side.

    The bitmap is empty for a column that is split at a threshold.
    """
    lanes, going = len(total), ranked[first : first + taken]
    for lane in range(2, lanes):
        left[lane] = 0
    for i in range(len(active) + 2):
        lane, amount = I64(active[U64(i - 2)]) if i > 1 else i, 0
        for bin_ in going:
            amount += sums[U64(bin_ * lanes + lane)]
        left[lane] = amount
    right_is_heavier = 2 * left[0] < total[0]
    if len(bitmap):
        for word in range(len(bitmap)):
            bitmap[word] = U64(-1) if right_is_heavier else U64(0)
        for bin_ in going if right_is_heavier else ranked[taken:]:
            bitmap[bin_ >> 6] ^= U64(1) << U64(bin_ & 63)
        return -1
    last, following = I64(going[taken - 1]), I64(ranked[first + taken])
    threshold = (last + following - 1) >> 1 if last else 0
    return 2 * threshold + (first if ranked[0] == 0 else I64(right_is_heavier))
