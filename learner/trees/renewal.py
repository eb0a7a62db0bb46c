"""Quantile loss has no curvature to size a step by, so each leaf steps to the quantile of its rows' errors.

The errors are counted in cells an eighth of an octave wide, which ranks can sum.
"""

from collections.abc import Callable

import numpy as np

from terafit.learner.trees.ground import Ground
from terafit.learner.trees.layout import Doubles, Integers

Errors = Callable[[slice], tuple[Integers, Doubles, Doubles]]
"""Of a page's rows: the leaves, the labels less the scores, and the weights, which are at most 1."""

_SIZES = np.ldexp(np.arange(8, 16), np.arange(-28, 12)[:, None]).ravel()
_EDGES = np.concatenate([-_SIZES[::-1], _SIZES])
_MIDDLES = np.concatenate([_EDGES[:1], (_EDGES[1:] + _EDGES[:-1]) / 2, _EDGES[-1:]])
_LEAVES_AT_ONCE = 1 << 11


def leaf_quantiles(ground: Ground, leaves: int, unit: float, errors_of: Errors) -> Doubles:
    """A collective. `unit` is the size of the labels' spread."""
    found, crew, pages = [], ground.crew, ground.table.pages
    for first in range(0, leaves, _LEAVES_AT_ONCE):
        counts = np.zeros((crew.size, min(leaves - first, _LEAVES_AT_ONCE), len(_MIDDLES)), np.int64)

        def count(page: slice, hand: int, first: int = first, counts: Integers = counts) -> None:
            leaf, errors, weights = errors_of(page)
            kept = (leaf >= first) & (leaf < first + _LEAVES_AT_ONCE)
            cells = (leaf - first) * len(_MIDDLES) + _cells(errors / unit)
            np.add.at(counts[hand].ravel(), cells[kept], np.ceil(weights[kept] * 2**20).astype(np.int64))
            ground.table.space.release()

        crew.map(count, pages)
        below = ground.communicator.allreduce(counts.sum(axis=0)).cumsum(axis=1)
        cells = (below >= ground.targets.settings.tau * below[:, -1:]).argmax(axis=1)
        found.append(np.where(below[:, -1] > 0, _MIDDLES[cells] * unit, 0))
    return np.concatenate(found)


def _cells(errors: Doubles) -> Integers:
    """A float's leading bits are its octave and its eighth of that."""
    steps = (np.abs(errors).view(np.int64) >> 49) - (_SIZES[0].view(np.int64) >> 49) + 1
    return len(_SIZES) + np.sign(errors).astype(np.int64) * steps.clip(0, len(_SIZES))  # type: ignore[no-any-return]
