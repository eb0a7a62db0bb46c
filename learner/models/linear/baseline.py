"""Compares a linear fit with a constant, from figures that the fit already has wherever it can."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from terafit.learner.data.vocabulary import relocated
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.products import scores_of
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.supervised.baseline import Comparison, constant_loss, warning_on
from terafit.learner.models.supervised.metrics import Scored

_ROWS_TO_LEARN_IN = 2000
"""In fewer, a progressive loss is mostly that of the first, untrained weights."""


def constant_warning(fit: Fit, model: LinearModel) -> str | None:
    """A collective."""
    targets, label_stats, summary, loss = (
        fit.examples.targets,
        fit.label_stats,
        model.summary,
        fit.settings.loss,
    )
    if fit.held_out:
        return _warning_on(fit, fit.held_out, model, "on held-out rows")
    if fit.cross_validated and (warning := fit.cross_validated[-1].warning(loss)):
        return warning
    constant, progressive = constant_loss(targets, label_stats), summary["progressive_loss"]
    if constant and summary["objective"] is not None and summary["objective"] < 0.99 * constant * fit.weight:
        return None
    if fit.communicator.allreduce(np.array([len(fit.examples.chunks)]))[0]:
        return _warning_on(fit, fit.examples, model, "on the training rows")
    if constant and progressive is not None and label_stats.labelled >= _ROWS_TO_LEARN_IN:
        return Comparison.of_means(loss, progressive, constant, label_stats.labelled, "as it learnt").warning(
            loss
        )
    return None


def scored(examples: Examples, model: LinearModel) -> Callable[[Chunk], Iterator[Scored]]:
    """A function that scores a record of these examples, which must not be scaled."""
    weights = examples.union.to_local(relocated(model.weights, model.slots, examples.union.slots))

    def score(chunk: Chunk) -> Iterator[Scored]:
        for rows, place in examples.batches(chunk):
            yield Scored(rows, scores_of(rows, weights), chunk.first_row + np.arange(place.start, place.stop))

    return score


def _warning_on(fit: Fit, examples: Examples, model: LinearModel, where: str) -> str | None:
    score = scored(replace(examples, scaling=None), model)
    pieces: Iterator[Scored] = (found for chunk in examples.chunks for found in score(chunk))
    return warning_on(fit.communicator, examples.targets, fit.label_stats, pieces, where)
