"""Laying bins out by row, with one code for several columns whose bins come in few combinations.

A one-hot column's many indicators so cost a histogram one addition. The sums are exactly those of the columns
apart, so each worker bundles as its own rows allow. Rows that are still wide, and mostly alike, list only the
codes in which they differ.
"""

from typing import NamedTuple

import numpy as np

from terafit.learner.models.trees.layout import Binned, Bins
from terafit.learner.models.trees.table import Table, unbundled
from terafit.learner.runtime.arrays import Int64s, UInt32s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64
from terafit.learner.runtime.thread_pool import ThreadPool

_MOST_CODES = 1 << 11
"""Or as many as a bin's type holds."""
_ROWS_A_LINK = 24
"""Every histogram pays for each link, which only enough rows repay."""
_TRIES = 2
"""A column is tried in this many of the first bundles, and of the last."""
_TILE = 512
_LEAST_LISTED = 32
"""Codes in a row."""
_MOST_UNUSUAL = 0.35
_SAMPLE_ROWS = 256


class _Bundle(NamedTuple):
    members: list[int]
    codes: Bins
    examples: UInt32s
    """A row that has each code; none, while the codes are one column's bins."""
    size: int


def by_row(table: Table, starts: Int64s, pool: ThreadPool) -> Binned:
    """The table's bins, with their layout by row."""
    columns, widths = table.binned.columns, np.diff(starts)
    bundles = (
        [bundle for bundle in _bundles(columns, widths) if bundle.members[1:]] if table.space.resident else []
    )
    apart = np.array(sorted(set(range(len(columns))).difference(*(each.members for each in bundles))), int)
    rows = table.space.array((table.rows, len(apart) + len(bundles)), columns.dtype)
    codes = np.array([bundle.codes for bundle in bundles], columns.dtype).reshape(len(bundles), table.rows)

    def transpose(page: slice, thread: int) -> None:
        _transpose(columns, apart, page.start, page.stop, 0, rows)
        _transpose(codes, np.arange(len(codes)), page.start, page.stop, len(apart), rows)
        table.space.release()

    pool.map(transpose, table.pages)
    plain = unbundled(columns, rows, starts)
    cells, links, counters = plain.cells[apart].tolist(), [plain.links], plain.counters
    lengths = [0]
    for members, _, examples, _ in bundles:
        bins = columns[np.array(members)[:, None], examples] + starts[members, None]
        links.append(bins.T.ravel().astype(np.uint32))
        lengths += [len(members)] * len(examples)
        cells.append(counters)
        counters += len(examples)
    sizes = np.array([*widths[apart], *(bundle.size for bundle in bundles)], np.uint32)
    binned = plain._replace(
        cells=np.array(cells, np.uint32),
        sizes=sizes,
        links=np.concatenate(links),
        counters=counters,
        link_ends=np.cumsum(lengths, dtype=np.uint32),
    )
    return (
        _with_lists(binned) if table.space.resident and table.rows and len(sizes) >= _LEAST_LISTED else binned
    )


def _with_lists(binned: Binned) -> Binned:
    """If few codes are unusual."""
    rows, cells = binned.rows, binned.cells
    sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    usual = np.array([np.bincount(codes).argmax() for codes in sample.T], rows.dtype)
    if np.mean(sample != usual) > _MOST_UNUSUAL:
        return binned
    ends = np.empty(len(rows) + 1, np.int64)
    _list_unusual(rows, usual, cells, cells[:0], ends)
    _list_unusual(rows, usual, cells, listed := np.empty(ends[-1] + 1, np.uint32), ends)
    return binned._replace(usual=cells + usual, listed=listed, ends=ends)


def _bundles(columns: Bins, widths: Int64s) -> list[_Bundle]:
    """The widest columns come first: a shop's number, say, takes in all that describes the shop."""
    found: list[_Bundle] = []
    rows, joined = columns.shape[1], np.empty_like(columns[0])
    for column in np.argsort(-widths, kind="stable").tolist():
        width, places = int(widths[column]), range(len(found))
        for place in dict.fromkeys([*places[:_TRIES], *places[-_TRIES:]]):
            members, codes, _, size = found[place]
            most = min(
                _MOST_CODES, np.iinfo(columns.dtype).max + 1, rows // (_ROWS_A_LINK * (len(members) + 1))
            )
            if most < max(size, width) - 1:
                continue
            known, examples = np.zeros((size, width), np.uint16), np.empty(most, np.uint32)
            if count := _join(codes, columns[column], known, joined, examples):
                found[place] = _Bundle([*members, column], joined, examples[:count], count)
                joined = np.empty_like(joined)
                break
        else:
            found.append(_Bundle([column], columns[column], np.empty(0, np.uint32), width))
    return found


@kernel
def _join(codes: Bins, bins: Bins, known: Bins, joined: Bins, examples: UInt32s) -> int:
    """Numbers the pairs of a code and a bin. Returns their count, or 0 if `examples` cannot hold them."""
    count = 0
    for row in range(len(codes)):
        code, bin_ = codes[row], bins[row]
        if known[code, bin_] == 0:
            if count == len(examples):
                return 0
            examples[count] = row
            count += 1
            known[code, bin_] = count
        joined[row] = known[code, bin_] - 1
    return count


@kernel
def _list_unusual(rows: Bins, usual: Bins, cells: UInt32s, listed: UInt32s, ends: Int64s) -> None:
    """Without room in `listed`, it only counts."""
    ends[0] = count = 0
    for row in range(len(rows)):
        for code in range(len(usual)):
            if len(listed):
                listed[U64(count)] = cells[code] + rows[row, code]
            count += rows[row, code] != usual[code]
        ends[row + 1] = count


@kernel
def _transpose(columns: Bins, chosen: Int64s, begin: int, end: int, offset: int, rows: Bins) -> None:
    for first in range(begin, end, _TILE):
        tile = rows[first : min(first + _TILE, end)]
        for place in range(len(chosen)):
            bins = columns[chosen[place], first:]
            for row in range(len(tile)):
                tile[row, U64(offset + place)] = bins[row]
