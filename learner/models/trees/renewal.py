"""Quantile loss has no curvature to size a step by, so each leaf steps to the quantile of its rows' errors.

The errors are counted in cells an eighth of an octave wide, which ranks can sum.
"""

import math
from collections.abc import Callable

import numpy as np

from terafit.learner.models.trees.ground import Ground
from terafit.learner.runtime.arrays import Floats, Int64s

Errors = Callable[[slice], tuple[Int64s, Floats, Floats]]
"""Of a page's rows: the leaves, the labels less the scores, and the weights, which are at most 1."""

_LEAST_SIZE = 2.0**-20
"""In spreads of the labels. Smaller errors count as 0."""
_CELLS_AT_ONCE = 1 << 21


def leaf_quantiles(ground: Ground, leaves: int, errors_of: Errors) -> Floats:
    """A collective."""
    found, pool, scales = [], ground.pool, ground.scales
    octaves = np.arange(math.frexp(4 * scales.reach / scales.spread / _LEAST_SIZE)[1])
    sizes = np.ldexp(np.arange(8, 16) / 8 * _LEAST_SIZE, octaves[:, None]).ravel()
    edges = np.concatenate([-sizes[::-1], sizes])
    middles = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    step, factor = _CELLS_AT_ONCE // len(middles), 2**61 * scales.heaviest / scales.total_weight
    for first in range(0, leaves, step):
        counts = np.zeros((pool.size, min(leaves - first, step), len(middles)), np.int64)

        def count(page: slice, thread: int, first: int = first, counts: Int64s = counts) -> None:
            leaf, errors, weights = errors_of(page)
            kept = (leaf >= first) & (leaf < first + step)
            cells = (leaf - first) * len(middles) + _cells(errors / scales.spread, sizes)
            np.add.at(counts[thread].ravel(), cells[kept], np.ceil(weights[kept] * factor).astype(np.int64))
            ground.table.space.release()

        pool.map(count, ground.table.pages)
        below = ground.communicator.allreduce(counts.sum(axis=0)).cumsum(axis=1)
        cells = (below >= ground.targets.settings.tau * (1 - 1e-9) * below[:, -1:]).argmax(axis=1)
        found.append(np.where(below[:, -1] > 0, middles[cells] * scales.spread, 0))
    return np.concatenate(found)


def _cells(errors: Floats, sizes: Floats) -> Int64s:
    """A float's leading bits are its octave and its eighth of that."""
    steps = (np.abs(errors).view(np.int64) >> 49) - (sizes[0].view(np.int64) >> 49) + 1
    return len(sizes) + np.sign(errors).astype(np.int64) * steps.clip(0, len(sizes))  # type: ignore[no-any-return]
