"""The report's curves of a linear fit, from the held-out rows or else from a sample of the training rows."""

from dataclasses import replace
from functools import partial

from terafit.learner.models.linear.evaluation.baseline import chunk_scorer
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.supervised.curves import report_curves
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Json

_SAMPLE_FEATURES = 50_000_000
"""Each rank scores about this many non-zero values of its training rows, which takes a fraction of a second."""


def curves(fit: FitContext, model: LinearModel) -> Json:
    """Returns the curves, with the rough total `weight` of the rows in the objective. All ranks must call it."""
    dataset = fit.held_out or fit.dataset.sample(_SAMPLE_FEATURES)
    targets = dataset.targets if fit.held_out else dataset.targets.for_evaluation(fit.settings.kept_negatives)
    dataset = replace(dataset, targets=targets.without_class_weights())
    share = sum(high - low for low, high in dataset.fold.ranges if high > low)
    rows, score = (
        share * allreduce_scalars(fit.communicator, dataset.local_rows)[0],
        chunk_scorer(dataset, model),
    )
    scorers = [partial(score, chunk) for chunk in dataset.chunks]
    found = report_curves(fit.communicator, dataset.targets, fit.label_stats, scorers, rows)
    weight = float(fit.total_weight * model.summary["rows"] / fit.label_stats.labelled)
    return found if "error" in found else {"held_out": bool(fit.held_out), "weight": weight} | found
