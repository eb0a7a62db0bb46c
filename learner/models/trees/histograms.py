"""Summing a node's rows by bin, and parting them at its split."""

from typing import Any

from terafit.learner.models.trees.layout import (
    CLASSES,
    FLOATS,
    LABELS,
    MANTISSA,
    Binned,
    Bins,
    Rule,
    float_of,
    goes_right,
    weight_of,
)
from terafit.learner.runtime.arrays import Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import I64, U64, prefetch

_AHEAD = 24


@inline
def add_pair(floats: bool, rule: Rule, histogram: Int64s, bin_: Any, pair: Any) -> None:
    """To a flat histogram. `floats` tells whether the kind is `FLOATS`: inner loops give it as a constant."""
    at, weight, upper = U64(bin_) * U64(rule.lanes), weight_of(pair), pair >> 32
    histogram[at] += weight
    if floats:
        amount = float_of(upper) * (weight * rule.multiplier)
        while abs(amount) >= rule.radix * rule.radix:
            amount, at = amount / rule.radix, at + U64(1)
        histogram[at + U64(1)] += I64(amount)
    elif rule.kind == CLASSES:
        histogram[at + U64(upper + 1)] += weight
    else:
        histogram[at + U64(1)] += upper * (weight if rule.kind == LABELS else 1)


@inline
def _packed(rule: Rule, pair: Any) -> Any:
    weight = pair & MANTISSA
    return ((pair >> 32) * (weight if rule.kind == LABELS else 1) << (rule.shift & 63)) + weight


@kernel
def fill_column(rule: Rule, bins: Bins, pairs: Int64s, order: UInt32s, histogram: Int64s) -> None:
    """Adds the rows of `order` to one column's flat histogram."""
    for row in order:
        add_pair(rule.kind == FLOATS, rule, histogram, bins[row], pairs[row])


@inline
def _add_rows(binned: Binned, rule: Rule, packed: Int64s, pairs: Int64s, order: UInt32s, width: int) -> None:
    rows, cells = binned.rows, binned.cells
    for i in range(len(order)):
        row, later = order[i], order[U64(min(i + _AHEAD, len(order) - 1))]
        prefetch(rows, later * width)
        prefetch(pairs, later)
        if width > 4:
            prefetch(rows, later * width + width - 1)
        codes, both = rows[row], _packed(rule, pairs[row])
        for code in range(width):
            packed[U64(cells[code]) + U64(codes[code])] += both


@inline
def _add_unusual(binned: Binned, rule: Rule, packed: Int64s, pairs: Int64s, order: UInt32s) -> None:
    """A usual code gets what the others in its place leave of the total."""
    listed, ends, total = binned.listed, binned.ends, 0
    for i in range(len(order)):
        row, both = order[i], _packed(rule, pairs[order[i]])
        prefetch(listed, ends[order[U64(min(i + 2, len(order) - 1))]])
        total += both
        for item in range(U64(ends[row]), U64(ends[row + 1])):
            packed[listed[item]] += both
    for code in range(len(binned.usual)):
        own, others = packed[binned.cells[code] :], 0
        for counter in range(binned.sizes[code]):
            others += own[counter]
        packed[binned.usual[code]] = total - others


@kernel
def fill(
    binned: Binned, rule: Rule, packed: Int64s, pairs: Int64s, order: UInt32s, histogram: Int64s
) -> None:
    """Adds the rows of `order` to a flat histogram of all columns."""
    if not rule.run:
        for column in range(len(binned.columns)):
            fill_column(
                rule, binned.columns[column], pairs, order, histogram[rule.starts[column] * rule.lanes :]
            )
        return
    links, width, shift = binned.links, binned.rows.shape[1], rule.shift & 63
    for first in range(0, len(order), rule.run):
        run = order[first : first + rule.run]
        if len(binned.usual):
            _add_unusual(binned, rule, packed, pairs, run)
        elif width == 2:  # Where a row has so few codes, a loop of unknown length costs more than they do.
            _add_rows(binned, rule, packed, pairs, run, I64(2))
        elif width == 3:
            _add_rows(binned, rule, packed, pairs, run, I64(3))
        elif width == 4:
            _add_rows(binned, rule, packed, pairs, run, I64(4))
        else:
            _add_rows(binned, rule, packed, pairs, run, width)
        bundled, ends = packed[len(histogram) // 2 : binned.counters], binned.link_ends
        for counter in range(len(bundled)):
            both, bundled[counter] = bundled[counter], 0
            for link in range(U64(ends[counter]), U64(ends[counter + 1]) if both else U64(0)):
                packed[links[link]] += both
        for bin_ in range(len(histogram) // 2):
            histogram[2 * bin_] += packed[bin_] & ((1 << shift) - 1)
            histogram[2 * bin_ + 1] += packed[bin_] >> shift
            packed[bin_] = 0


@kernel
def part(bins: Bins, test: int, sets: UInt64s, order: UInt32s, spare: UInt32s) -> int:
    """Moves the rows that go left to the front, each side in order, and returns their count."""
    left = right = U64(0)
    for i in range(len(order)):
        row = order[i]
        side = U64(goes_right(test, sets, bins[row]))
        order[left] = spare[right] = row
        left, right = left + U64(1) - side, right + side
    rest = order[left:]
    for i in range(len(rest)):
        rest[i] = spare[i]
    return len(order) - len(rest)
