"""The report's curves of a linear fit: from the held-out rows, or else from a sample of the others."""

from dataclasses import replace
from functools import partial

from terafit.learner.models.linear.baseline import scored
from terafit.learner.models.linear.examples import Examples
from terafit.learner.models.linear.model import LinearModel
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.supervised.curves import report_curves
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.task import Json

_SAMPLE_FEATURES = 50_000_000
"""Of the training rows, each rank scores about this many features: a fraction of a second."""


def curves(fit: Fit, model: LinearModel) -> Json:
    examples = fit.held_out or _training_sample(fit.examples)
    examples = replace(examples, targets=examples.targets.without_class_weights(), scaling=None)
    union, score = examples.union, scored(examples, model)
    share = sum(high - low for low, high in examples.ranges if high > low)
    rows = share * allreduce_scalars(union.communicator, sum(chunk.rows for chunk in examples.chunks))[0]
    pieces = [partial(score, chunk) for chunk in examples.chunks]
    found = report_curves(union.communicator, examples.targets, fit.label_stats, pieces, rows)
    return (
        found if "error" in found else {"held_out": bool(fit.held_out), "weight": _weight(fit, model)} | found
    )


def _training_sample(examples: Examples) -> Examples:
    sample = examples.every(sum(chunk.features for chunk in examples.chunks) // _SAMPLE_FEATURES)
    return replace(sample, targets=examples.targets.judging(examples.targets.settings.kept_negatives))


def _weight(fit: Fit, model: LinearModel) -> float:
    """Roughly that of the rows that the objective sums over."""
    return float(fit.weight * model.summary["rows"] / fit.label_stats.labelled)
