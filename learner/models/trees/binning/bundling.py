"""Feature bundling: the row-major copy of the bins from which histograms are built.

Columns whose bins come in few combinations, such as one-hot indicators, form a bundle with one code for each
combination, and so cost a histogram one addition. Unlike LightGBM's bundles these allow no conflicts, so the sums are
exact and each worker bundles as its own rows allow. Rows that are still wide, and mostly alike, are stored sparsely.
"""

from typing import NamedTuple

import numpy as np

from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.binning.dataset import BinnedDataset
from terafit.learner.runtime.arrays import Int64s, UInt32s
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.thread_pool import ThreadPool

_MAX_CODES = 1 << 11
"""A bundle's limit. More codes would bundle more columns, but every histogram has to unbundle them all."""
_ROWS_PER_LINK = 24
"""Every histogram pays for each link from a code to a bin, which only this many rows repay."""
_SEARCHED_BUNDLES = 2
"""A column is tried in this many of the first bundles and of the last, since each try is a pass over the rows."""
_TILE_ROWS = 512
"""The rows that are transposed together, so that they stay in the processor's cache."""
_MIN_SPARSE_BUNDLES, _MAX_SPARSE_DENSITY = 32, 0.35
"""Rows are stored sparsely only if this wide and this sparse, since an entry costs more than a dense code."""
_DENSITY_SAMPLE_ROWS = 256


class BinMatrix(NamedTuple):
    """Some rows' bins, both by column and as row-major bundle codes, for the tree learners' kernels.

    An unbundled column is a bundle of one. A histogram is first summed in *counters*: one for each bin, and after
    those, one for each code of a bundle of several columns.
    """

    columns: Bins
    """The bins, shape (columns, rows)."""
    codes: Bins
    """The bundles' codes, shape (rows, bundles)."""
    offsets: UInt32s
    """Each bundle's first counter."""
    sizes: UInt32s
    """Each bundle's count of codes."""
    n_counters: int
    link_starts: UInt32s = np.zeros(1, np.uint32)
    links: UInt32s = np.empty(0, np.uint32)
    """The bins that each counter of a true bundle stands for, in CSR form."""
    default_counters: UInt32s = np.empty(0, np.uint32)
    """The counter of each bundle's most frequent code. It is empty unless the rows are stored sparsely."""
    sparse_starts: Int64s = np.empty(0, np.int64)
    sparse_counters: UInt32s = np.empty(0, np.uint32)
    """The counters of each row's other codes, in CSR form."""

    @classmethod
    def unbundled(cls, columns: Bins, bin_starts: Int64s) -> "BinMatrix":
        offsets, sizes = bin_starts[:-1].astype(np.uint32), np.diff(bin_starts).astype(np.uint32)
        return cls(columns, np.ascontiguousarray(columns.T), offsets, sizes, int(bin_starts[-1]))


class _Bundle(NamedTuple):
    """Some columns, each row's code for the combination of their bins, and the count of those codes."""

    columns: list[int]
    codes: Bins
    size: int
    example_rows: UInt32s = np.empty(0, np.uint32)
    """A row that has each code. It is empty while the codes are one column's bins."""


def bundle_columns(dataset: BinnedDataset, bin_starts: Int64s, pool: ThreadPool) -> BinMatrix:
    """Returns the dataset's bins in both layouts. Rows that are paged from disk are transposed but not bundled."""
    columns, widths, resident = dataset.bins, np.diff(bin_starts), dataset.arrays.resident
    bundles = [bundle for bundle in _find_bundles(columns, widths) if bundle.columns[1:]] if resident else []
    alone = np.array(sorted(set(range(len(columns))).difference(*(each.columns for each in bundles))), int)
    codes = dataset.arrays.empty((dataset.n_rows, len(alone) + len(bundles)), columns.dtype)
    bundled = np.array([each.codes for each in bundles], columns.dtype).reshape(len(bundles), dataset.n_rows)

    def transpose(page: slice) -> None:
        _transpose(columns, alone, page.start, page.stop, 0, codes)
        _transpose(bundled, np.arange(len(bundled)), page.start, page.stop, len(alone), codes)

    dataset.map_pages(pool, transpose)
    offsets, n_counters = bin_starts[alone].tolist(), int(bin_starts[-1])
    links, link_counts = [np.empty(0, np.uint32)], [0]
    for members, _, size, example_rows in bundles:
        bins = columns[np.array(members)[:, None], example_rows] + bin_starts[members, None]
        links.append(bins.T.ravel().astype(np.uint32))
        link_counts += [len(members)] * size
        offsets.append(n_counters)
        n_counters += size
    sizes = np.array([*widths[alone], *(bundle.size for bundle in bundles)], np.uint32)
    link_table = np.cumsum(link_counts, dtype=np.uint32), np.concatenate(links)
    matrix = BinMatrix(columns, codes, np.array(offsets, np.uint32), sizes, n_counters, *link_table)
    return _sparsify(matrix) if resident and dataset.n_rows and len(sizes) >= _MIN_SPARSE_BUNDLES else matrix


def _sparsify(matrix: BinMatrix) -> BinMatrix:
    """Adds the sparse form of the rows, if most codes are their bundle's most frequent, as among pixels or counts."""
    codes, offsets = matrix.codes, matrix.offsets
    sample = codes[:: len(codes) // _DENSITY_SAMPLE_ROWS + 1]
    defaults = np.array([np.bincount(bundle).argmax() for bundle in sample.T], codes.dtype)
    if np.mean(sample != defaults) > _MAX_SPARSE_DENSITY:
        return matrix
    starts = np.empty(len(codes) + 1, np.int64)
    _write_sparse(codes, defaults, offsets, offsets[:0], starts)
    _write_sparse(codes, defaults, offsets, entries := np.empty(starts[-1] + 1, np.uint32), starts)
    return matrix._replace(default_counters=offsets + defaults, sparse_starts=starts, sparse_counters=entries)


def _find_bundles(columns: Bins, widths: Int64s) -> list[_Bundle]:
    """Bundles greedily, the widest columns first: a shop's id, say, absorbs all columns that describe the shop."""
    bundles: list[_Bundle] = []
    rows, merged = columns.shape[1], np.empty_like(columns[0])
    max_codes = min(_MAX_CODES, np.iinfo(columns.dtype).max + 1)
    for column in np.argsort(-widths, kind="stable").tolist():
        width, indices = int(widths[column]), range(len(bundles))
        for index in dict.fromkeys([*indices[:_SEARCHED_BUNDLES], *indices[-_SEARCHED_BUNDLES:]]):
            members, codes, size, _ = bundles[index]
            limit = min(max_codes, rows // (_ROWS_PER_LINK * (len(members) + 1)))
            if limit < max(size, width) - 1:
                continue
            known, example_rows = np.zeros((size, width), np.uint16), np.empty(limit, np.uint32)
            if count := _merge_codes(codes, columns[column], known, merged, example_rows):
                bundles[index] = _Bundle([*members, column], merged, count, example_rows[:count])
                merged = np.empty_like(merged)
                break
        else:
            bundles.append(_Bundle([column], columns[column], width))
    return bundles


@kernel
def _merge_codes(codes: Bins, bins: Bins, known: Bins, merged: Bins, example_rows: UInt32s) -> int:
    """Gives each pair of a code and a bin a new code. Returns their count, or 0 if they overflow `example_rows`."""
    count = 0
    for row in range(len(codes)):
        code, bin_ = codes[row], bins[row]
        if known[code, bin_] == 0:
            if count == len(example_rows):
                return 0
            example_rows[count] = row
            count += 1
            known[code, bin_] = count
        merged[row] = known[code, bin_] - 1
    return count


@kernel
def _write_sparse(codes: Bins, defaults: Bins, offsets: UInt32s, counters: UInt32s, starts: Int64s) -> None:
    """Lists the counters of the codes that are not the defaults. If `counters` is empty, it writes only `starts`."""
    starts[0] = count = 0
    for row in range(len(codes)):
        for bundle in range(len(defaults)):
            if len(counters):
                counters[U64(count)] = offsets[bundle] + codes[row, bundle]
            count += codes[row, bundle] != defaults[bundle]
        starts[row + 1] = count


@kernel
def _transpose(columns: Bins, chosen: Int64s, begin: int, end: int, offset: int, rows: Bins) -> None:
    """Copies `columns[chosen, begin:end]` to `rows[begin:end, offset:]`."""
    for first in range(begin, end, _TILE_ROWS):
        tile = rows[first : min(first + _TILE_ROWS, end)]
        for i in range(len(chosen)):
            bins = columns[chosen[i], first:]
            for row in range(len(tile)):
                tile[row, U64(offset + i)] = bins[row]
