"""Clips huge labels under quantile loss, where they would set the solver's unit and swamp its tolerance.

A label can move freely on its own side of the fit without moving the optimum. So clipping changes nothing but a
constant in the objective, provided that the clipped rows' scores stay within the bounds, which is checked.
"""

import math
from dataclasses import replace

import numpy as np

from terafit.learner.models.linear.baseline import scored
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.runtime.collectives import allgather_sorted, allreduce_scalars

_SAMPLE_ROWS = 1 << 14
_REACH = 30.0
"""The bounds' distance from the median, in distances that nine labels in ten stay within."""


def with_clipped_labels(fit: Fit) -> Fit | None:
    """A collective. None unless a few labels hold nearly all the variance."""
    settings, examples = fit.settings, fit.examples
    if settings.loss != "quantile" or settings.method.streams or settings.bootstrap or fit.trail:
        return None
    some = replace(examples.sample(), scaling=None)
    parts = [rows.labels[rows.weights > 0] for chunk in some.chunks for rows, _ in some.batches(chunk)]
    own = np.concatenate([np.empty(0), *parts])
    labels = allgather_sorted(fit.communicator, [own[:: len(own) // _SAMPLE_ROWS + 1]])
    median = float(labels[len(labels) // 2]) if len(labels) else 0.0
    distances = np.sort(np.abs(labels[labels != median] - median))
    reach = _REACH * float(distances[int(0.9 * (len(distances) - 1))]) if len(distances) else math.inf
    if fit.unit <= reach:
        return None
    bounds = median - reach, median + reach
    labels = labels.clip(*bounds)

    def clipped(rows: Examples) -> Examples:
        return replace(rows, targets=replace(rows.targets, bounds=bounds))

    label_stats = replace(
        fit.label_stats, mean=float(labels.mean()), scatter=float(labels.var()) * fit.label_stats.weight
    )
    return replace(
        fit,
        examples=clipped(examples),
        held_out=fit.held_out and clipped(fit.held_out),
        label_stats=label_stats,
    )


def clipped_loss(fit: Fit, bounds: tuple[float, float], model: LinearModel) -> float | None:
    """A collective. What clipping took from the objective; None if a clipped row's score comes near its bound."""
    (low, high), tau, loss, reached = bounds, fit.settings.tau, 0.0, False
    score, margin = scored(replace(fit.examples, scaling=None), model), (high - low) / 10
    for rows, scores, _ in (found for chunk in fit.examples.chunks for found in score(chunk)):
        above, below = (
            np.where(rows.weights > 0, by, 0).clip(0) for by in (rows.labels - high, low - rows.labels)
        )
        loss += float(rows.weights @ (tau * above + (1 - tau) * below))
        reached |= bool((scores[above > 0] > high - margin).any() or (scores[below > 0] < low + margin).any())
    loss, anywhere = allreduce_scalars(fit.communicator, loss, reached)
    return None if anywhere else loss
