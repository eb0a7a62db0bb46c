"""Warns when a linear fit is no better than a constant. Where it can, it uses losses that the fit already has."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from terafit.learner.data.features.vocabulary import relocated
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.linear.data.dataset import Dataset, row_ids
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.products import score_rows
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.supervised.baseline import Comparison, warning_on
from terafit.learner.models.supervised.metrics import Scored
from terafit.learner.runtime.communicator import allreduce_scalars

_MIN_PROGRESSIVE_ROWS = 2000
"""On fewer rows, a progressive loss is mostly that of the first, untrained weights."""


def constant_warning(fit: FitContext, model: LinearModel) -> str | None:
    """Returns a warning if the model does no better than a constant. All ranks must call it."""
    labels, summary, name = fit.label_stats, model.summary, fit.settings.loss

    def compare_on(dataset: Dataset, where: str) -> str | None:
        return warning_on(fit.communicator, dataset.targets, labels, score_all(dataset, model), where)

    if fit.held_out:
        return compare_on(fit.held_out, "on held-out rows")
    if fit.cross_validated and (warning := fit.cross_validated[-1].warning(name)):
        return warning
    constant, objective = fit.dataset.targets.constant_loss(labels), summary["objective"]
    if constant and objective is not None and objective < 0.99 * constant * fit.total_weight:
        return None
    if allreduce_scalars(fit.communicator, len(fit.dataset.chunks))[0]:
        return compare_on(fit.dataset, "on the training rows")
    loss = summary["progressive_loss"]
    if constant and loss is not None and labels.labelled >= _MIN_PROGRESSIVE_ROWS:
        return Comparison.of_means(name, loss, constant, labels.labelled, "as it learnt").warning(name)
    return None


def chunk_scorer(dataset: Dataset, model: LinearModel) -> Callable[[Chunk], Iterator[Scored]]:
    """Returns a function that yields the batches of one of the dataset's chunks with the model's scores."""
    weights = dataset.union.to_local(relocated(model.weights, model.slots, dataset.union.slots))

    def score(chunk: Chunk) -> Iterator[Scored]:
        for rows, span in replace(dataset, scaling=None).batches(chunk):
            yield Scored(rows, score_rows(rows, weights), row_ids(chunk, span))

    return score


def score_all(dataset: Dataset, model: LinearModel) -> Iterator[Scored]:
    score = chunk_scorer(dataset, model)
    return (batch for chunk in dataset.chunks for batch in score(chunk))
