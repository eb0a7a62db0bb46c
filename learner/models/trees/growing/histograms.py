"""Building a node's histogram: the sums of its rows' gradient pairs by bin, flat, with shape (bins * channels,)."""

from typing import Any

import numpy as np

from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.binning.bundling import BinMatrix
from terafit.learner.models.trees.growing.gradient_pairs import (
    CLASSES,
    FLOATS,
    LABELS,
    MANTISSA,
    decode_weight,
)
from terafit.learner.models.trees.growing.params import GrowthParams
from terafit.learner.runtime.arrays import Int64s, UInt32s
from terafit.learner.runtime.compiled import I64, U64, inline, kernel
from terafit.learner.runtime.intrinsics import prefetch

_PREFETCH_ROWS = 24
"""A node's rows are scattered in memory, so each is requested this many rows before it is needed."""


@inline
def add_pair(floats: bool, params: GrowthParams, histogram: Int64s, bin_: Any, pair: Any) -> None:
    """Adds a gradient pair to a bin. `floats` says if the encoding is `FLOATS`; inner loops pass it as a constant."""
    at, weight, high = U64(bin_) * U64(params.channels), decode_weight(pair), pair >> 32
    histogram[at] += weight
    if floats:
        gradient = np.int32(high).view(np.float32) * (weight * params.float_scale)
        while abs(gradient) >= params.radix * params.radix:
            gradient, at = gradient / params.radix, at + U64(1)
        histogram[at + U64(1)] += I64(gradient)
    elif params.encoding == CLASSES:
        histogram[at + U64(high + 1)] += weight
    else:
        histogram[at + U64(1)] += high * (weight if params.encoding == LABELS else 1)


@kernel
def build_column_histogram(
    params: GrowthParams, bins: Bins, pairs: Int64s, rows: UInt32s, out: Int64s
) -> None:
    """Adds some rows to the histogram of one column."""
    for row in rows:
        add_pair(params.encoding == FLOATS, params, out, bins[row], pairs[row])


@kernel
def build_histogram(
    matrix: BinMatrix, params: GrowthParams, counters: Int64s, pairs: Int64s, rows: UInt32s, out: Int64s
) -> None:
    """Adds some rows to the histogram of all columns.

    Where it can, it sums weight and gradient in one int64 for each bundle's code, and unpacks before they overflow.
    """
    if not params.packed_rows:
        for column in range(len(matrix.columns)):
            start = params.bin_starts[column] * params.channels
            build_column_histogram(params, matrix.columns[column], pairs, rows, out[start:])
        return
    links, width, shift = matrix.links, matrix.codes.shape[1], params.weight_bits & 63
    for first in range(0, len(rows), params.packed_rows):
        batch = rows[first : first + params.packed_rows]
        if len(matrix.default_counters):
            _add_sparse(matrix, params, counters, pairs, batch)
        elif width == 2:  # Where a row has so few codes, a loop of unknown length costs more than they do.
            _add_dense(matrix, params, counters, pairs, batch, I64(2))
        elif width == 3:
            _add_dense(matrix, params, counters, pairs, batch, I64(3))
        elif width == 4:
            _add_dense(matrix, params, counters, pairs, batch, I64(4))
        else:
            _add_dense(matrix, params, counters, pairs, batch, width)
        bundled, starts = counters[len(out) // 2 : matrix.n_counters], matrix.link_starts
        for i in range(len(bundled)):
            packed, bundled[i] = bundled[i], 0
            for link in range(U64(starts[i]), U64(starts[i + 1]) if packed else U64(0)):
                counters[links[link]] += packed
        for bin_ in range(len(out) // 2):
            out[2 * bin_] += counters[bin_] & ((1 << shift) - 1)
            out[2 * bin_ + 1] += counters[bin_] >> shift
            counters[bin_] = 0


@inline
def _pack(params: GrowthParams, pair: Any) -> Any:
    """Packs a row's gradient (high bits) and weight (low bits) into one int64, with room for each to be summed."""
    weight = pair & MANTISSA
    return ((pair >> 32) * (weight if params.encoding == LABELS else 1) << (params.weight_bits & 63)) + weight


@inline
def _add_dense(
    matrix: BinMatrix, params: GrowthParams, counters: Int64s, pairs: Int64s, rows: UInt32s, width: int
) -> None:
    """Adds each row's packed pair to the counter of its code in each of the `width` bundles."""
    all_codes, offsets = matrix.codes, matrix.offsets
    for i in range(len(rows)):
        row, later = rows[i], rows[U64(min(i + _PREFETCH_ROWS, len(rows) - 1))]
        prefetch(all_codes, later * width)
        prefetch(pairs, later)
        if width > 4:
            prefetch(all_codes, later * width + width - 1)
        codes, packed = all_codes[row], _pack(params, pairs[row])
        for bundle in range(width):
            counters[U64(offsets[bundle]) + U64(codes[bundle])] += packed


@inline
def _add_sparse(
    matrix: BinMatrix, params: GrowthParams, counters: Int64s, pairs: Int64s, rows: UInt32s
) -> None:
    """Adds sparsely stored rows. Each bundle's default code gets what its other codes leave of the total."""
    entries, starts, total = matrix.sparse_counters, matrix.sparse_starts, 0
    for i in range(len(rows)):
        row, packed = rows[i], _pack(params, pairs[rows[i]])
        prefetch(entries, starts[rows[U64(min(i + 2, len(rows) - 1))]])
        total += packed
        for entry in range(U64(starts[row]), U64(starts[row + 1])):
            counters[entries[entry]] += packed
    for bundle in range(len(matrix.default_counters)):
        sums, others = counters[matrix.offsets[bundle] :], 0
        for code in range(matrix.sizes[bundle]):
            others += sums[code]
        counters[matrix.default_counters[bundle]] = total - others
