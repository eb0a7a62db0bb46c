"""Laying bins out by row, with one code for several columns whose bins come in few combinations.

A one-hot column's many indicators so cost a histogram one addition. The sums are exactly those of the columns
apart, so each worker bundles as its own rows allow.
"""

import numpy as np

from terafit.learner.compiled import kernel
from terafit.learner.intrinsics import U64
from terafit.learner.trees.crew import Crew
from terafit.learner.trees.layout import Binned, Bins, Integers, Places
from terafit.learner.trees.table import Table, unbundled

_MOST_CODES = 256
_MOST_BINS = 64
"""Of a column that is tried in a bundle."""
_ROWS_A_LINK = 16
"""Every histogram pays for each link, which only enough rows repay."""
_TILE = 512


def by_row(table: Table, starts: Integers, crew: Crew) -> Binned:
    """The table's bins, with their layout by row."""
    columns, widths = table.binned.columns, np.diff(starts)
    narrow = np.flatnonzero((widths <= _MOST_BINS) & table.space.resident).tolist()
    bundles = [bundle for bundle in _bundles(columns, widths, narrow) if len(bundle[0]) > 1]
    apart = np.array(sorted(set(range(len(columns))).difference(*(members for members, *_ in bundles))), int)
    rows = table.space.array((table.rows, len(apart) + len(bundles)), columns.dtype)
    codes = np.array([codes for _, codes, _ in bundles], columns.dtype).reshape(len(bundles), table.rows)

    def transpose(page: slice, hand: int) -> None:
        _transpose(columns, apart, page.start, page.stop, 0, rows)
        _transpose(codes, np.arange(len(codes)), page.start, page.stop, len(apart), rows)
        table.space.release()

    crew.map(transpose, table.pages)
    plain = unbundled(columns, rows, starts)
    cells, links, counters = plain.cells[apart].tolist(), [plain.links], plain.counters
    for members, _, examples in bundles:
        bins = columns[np.array(members)[:, None], examples] + starts[members, None]
        own = np.broadcast_to(np.arange(counters, counters + len(examples)), bins.shape)
        links.append(np.column_stack([own.T.ravel(), bins.T.ravel()]).astype(np.uint32))
        cells.append(counters)
        counters += len(examples)
    return Binned(columns, rows, np.array(cells, np.uint32), np.concatenate(links), counters)


def _bundles(columns: Bins, widths: Integers, narrow: list[int]) -> list[tuple[list[int], Bins, Places]]:
    """Runs of neighbouring columns; each with its rows' codes, and a row that has each code."""
    found: list[tuple[list[int], Bins, Places]] = []
    nothing = np.zeros(columns.shape[1], columns.dtype)
    for column in narrow:
        for members, codes, _ in [*found[-1:], ([], nothing, None)]:
            most = min(_MOST_CODES, columns.shape[1] // (_ROWS_A_LINK * (len(members) + 1)))
            joined, examples = np.empty_like(codes), np.empty(most, np.uint32)
            known = np.zeros((_MOST_CODES, widths[column]), np.uint32)
            if count := _join(codes, columns[column], known, joined, examples):
                found[len(found) - bool(members) :] = [([*members, column], joined, examples[:count])]
                break
    return found


@kernel
def _join(codes: Bins, bins: Bins, known: Places, joined: Bins, examples: Places) -> int:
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
def _transpose(columns: Bins, chosen: Integers, begin: int, end: int, offset: int, rows: Bins) -> None:
    for first in range(begin, end, _TILE):
        tile = rows[first : min(first + _TILE, end)]
        for place in range(len(chosen)):
            bins = columns[chosen[place], first:]
            for row in range(len(tile)):
                tile[row, U64(offset + place)] = bins[row]
