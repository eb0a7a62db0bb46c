"""Compares a linear fit with a constant, from figures that the fit already has wherever it can."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from terafit.learner.data.shard import Record
from terafit.learner.data.vocabulary import relocated
from terafit.learner.linear.examples import Examples
from terafit.learner.linear.model import LinearModel
from terafit.learner.linear.products import scores_of
from terafit.learner.linear.solvers.fit import Fit
from terafit.learner.supervised.baseline import Comparison, constant_loss, warning_on
from terafit.learner.supervised.metrics import Scored

_ROWS_TO_LEARN_IN = 2000
"""In fewer, a progressive loss is mostly that of the first, untrained weights."""


def constant_warning(fit: Fit, model: LinearModel) -> str | None:
    """A collective."""
    targets, tally, summary, loss = fit.examples.targets, fit.tally, model.summary, fit.settings.loss
    if fit.held_out:
        return _warning_on(fit, fit.held_out, model, "on held-out rows")
    if fit.cross_validated and (warning := fit.cross_validated[-1].warning(loss)):
        return warning
    constant, progressive = constant_loss(targets, tally), summary["progressive_loss"]
    if constant and summary["objective"] is not None and summary["objective"] < 0.99 * constant * fit.weight:
        return None
    if fit.communicator.allreduce(np.array([len(fit.examples.records)]))[0]:
        return _warning_on(fit, fit.examples, model, "on the training rows")
    if constant and progressive is not None and tally.labelled >= _ROWS_TO_LEARN_IN:
        return Comparison.of_means(loss, progressive, constant, tally.labelled, "as it learnt").warning(loss)
    return None


def scored(examples: Examples, model: LinearModel) -> Callable[[Record], Iterator[Scored]]:
    """A function that scores a record of these examples, which must not be scaled."""
    weights = examples.union.own(relocated(model.weights, model.slots, examples.union.slots))

    def score(record: Record) -> Iterator[Scored]:
        for rows, place in examples.batches(record):
            yield Scored(
                rows, scores_of(rows, weights), record.first_row + np.arange(place.start, place.stop)
            )

    return score


def _warning_on(fit: Fit, examples: Examples, model: LinearModel, where: str) -> str | None:
    score = scored(replace(examples, scaling=None), model)
    pieces: Iterator[Scored] = (found for record in examples.records for found in score(record))
    return warning_on(fit.communicator, examples.targets, fit.tally, pieces, where)
