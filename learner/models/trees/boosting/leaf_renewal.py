"""Leaf renewal: quantile loss has no Hessian to size a step by, so each leaf takes the quantile of its residuals.

The residuals are counted in a histogram with eight buckets to each power of two, which ranks can sum.
"""

import math
from collections.abc import Callable

import numpy as np

from terafit.learner.models.trees.context import TrainingContext
from terafit.learner.runtime.arrays import Array, Floats, Int64s

Residuals = Callable[[slice], tuple[Int64s, Floats, Array]]
"""It returns, for each row of a page, its leaf, its label less its score, and its weight, which is at most 1."""

_MIN_RESIDUAL = 2.0**-20
"""A residual below this share of the labels' spread counts as 0."""
_MAX_BUCKETS = 1 << 21
"""It bounds each thread's memory. A tree with more buckets over all its leaves takes several passes."""


def leaf_quantiles(context: TrainingContext, leaves: int, residuals_of: Residuals) -> Floats:
    """Returns each leaf's weighted `tau` quantile of the residuals, over all ranks. All ranks call it."""
    quantiles, pool, scales = [], context.pool, context.scales
    exponents = np.arange(math.frexp(4 * scales.max_deviation / scales.spread / _MIN_RESIDUAL)[1])
    sizes = np.ldexp(np.arange(8, 16) / 8 * _MIN_RESIDUAL, exponents[:, None]).ravel()
    edges = np.concatenate([-sizes[::-1], sizes])
    middles = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
    step, factor = _MAX_BUCKETS // len(middles), 2**61 * scales.max_weight / scales.total_weight
    for first in range(0, leaves, step):
        counts = np.zeros((pool.size, min(leaves - first, step), len(middles)), np.int64)

        def count(page: slice, thread: int, first: int = first, counts: Int64s = counts) -> None:
            leaf, residuals, weights = residuals_of(page)
            kept = (leaf >= first) & (leaf < first + step)
            buckets = (leaf - first) * len(middles) + _find_buckets(residuals / scales.spread, sizes)
            np.add.at(counts[thread].ravel(), buckets[kept], np.ceil(weights[kept] * factor).astype(np.int64))
            context.train.arrays.release()

        pool.map(count, context.train.pages)
        below = context.communicator.allreduce(counts.sum(axis=0)).cumsum(axis=1)
        buckets = (below >= context.targets.settings.tau * (1 - 1e-9) * below[:, -1:]).argmax(axis=1)
        quantiles.append(np.where(below[:, -1] > 0, middles[buckets] * scales.spread, 0))
    return np.concatenate(quantiles)


def _find_buckets(residuals: Floats, sizes: Floats) -> Int64s:
    """Returns each residual's bucket, which is its float64's exponent and first three bits of mantissa."""
    steps = (np.abs(residuals).view(np.int64) >> 49) - (sizes[0].view(np.int64) >> 49) + 1
    return len(sizes) + np.sign(residuals).astype(np.int64) * steps.clip(0, len(sizes))  # type: ignore[no-any-return]
