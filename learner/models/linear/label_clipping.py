"""Clips huge labels under quantile loss, where they would inflate the objective and swamp the solver's tolerance.

A label can move freely on its own side of the fit without moving the optimum. So clipping changes nothing but a
constant in the objective, provided that the clipped rows' scores stay within the bounds, which is checked.
"""

import math
from dataclasses import replace

import numpy as np

from terafit.learner.models.linear.evaluation.baseline import score_all
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.runtime.communicator import allgather_sorted, allreduce_scalars

_SAMPLE_ROWS = 1 << 14
"""The labels that each rank contributes. All ranks receive them, and the bounds need only rough quantiles."""
_BOUND_FACTOR = 30.0
"""The bounds are this times the 90th percentile of the distance from the median, so that fits seldom reach them."""


def with_clipped_labels(fit: FitContext) -> FitContext | None:
    """Returns the fit with its labels clipped, if a few hold nearly all the variance. All ranks must call it."""
    settings, dataset, held_out = fit.settings, fit.dataset, fit.held_out
    applies = dataset.targets.loss.predicts_quantile and not settings.traits.streams
    if not applies or settings.bootstrap or fit.search_cache:
        return None
    batches = replace(dataset.sample(), scaling=None).all_batches()
    local = np.concatenate([np.empty(0), *(rows.labels[rows.weights > 0] for rows in batches)])
    labels = allgather_sorted(fit.communicator, [local[:: len(local) // _SAMPLE_ROWS + 1]])
    median = float(labels[len(labels) // 2]) if len(labels) else 0.0
    distances = np.sort(np.abs(labels[labels != median] - median))
    radius = _BOUND_FACTOR * float(distances[int(0.9 * (len(distances) - 1))]) if len(distances) else math.inf
    if fit.score_unit <= radius:
        return None
    bounds = median - radius, median + radius
    labels, stats = labels.clip(*bounds), fit.label_stats
    stats = replace(stats, mean=float(labels.mean()), scatter=float(labels.var()) * stats.weight)
    dataset = replace(dataset, targets=replace(dataset.targets, bounds=bounds))
    held_out = held_out and replace(held_out, targets=replace(held_out.targets, bounds=bounds))
    return replace(fit, dataset=dataset, held_out=held_out, label_stats=stats)


def loss_beyond_bounds(fit: FitContext, bounds: tuple[float, float], model: LinearModel) -> float | None:
    """Returns the loss that clipping the labels removed from the objective, summed over all ranks.

    Returns None if a clipped row's score is near or past its bound, since clipping may then have changed the fit.
    """
    (low, high), (left, right) = bounds, fit.dataset.targets.loss.dual_range(0.0)
    margin, loss, reached = (high - low) / 10, 0.0, False
    for rows, scores, _ in score_all(fit.dataset, model):
        above = np.where(rows.weights > 0, rows.labels - high, 0).clip(0)
        below = np.where(rows.weights > 0, low - rows.labels, 0).clip(0)
        loss += float(rows.weights @ (right * below - left * above))
        reached |= bool((scores[above > 0] > high - margin).any() or (scores[below > 0] < low + margin).any())
    loss, anywhere = allreduce_scalars(fit.communicator, loss, reached)
    return None if anywhere else loss
