"""From the pairs' solutions to the model's arrays and summary, and measuring the model on rows."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from terafit.learner.data.labels import LabelStats
from terafit.learner.dataset.points.points import gathered
from terafit.learner.dataset.points.products import serial_blas
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.models.supervised.curves import report_curves
from terafit.learner.models.supervised.metrics import LossMetrics, Scored
from terafit.learner.models.svm.examples import Examples
from terafit.learner.models.svm.model import KernelModel
from terafit.learner.models.svm.problem import Solution, locate
from terafit.learner.runtime.arrays import Indices
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.task import Json

_ROWS_AT_ONCE = 4096
_REPORTED_ROWS = 20_000


def support_of(examples: Examples, solutions: list[Solution]) -> dict[str, Any]:
    """A collective: the model's fields that come of the solutions."""
    communicator, table, count = examples.communicator, examples.table, len(examples.weights)
    listed, values = (np.concatenate([solution[part] for solution in solutions]) for part in (0, 1))
    pairs = np.repeat(np.arange(len(solutions)), [len(solution.numbers) for solution in solutions])
    listed, values, pairs = (array[values != 0] for array in (listed, values, pairs))
    rising, places = np.unique(listed, return_inverse=True)
    own, found = locate(table.numbers, rising)
    classes = np.zeros(len(rising), np.int64)
    classes[found] = examples.classes[own]
    communicator.allreduce(classes)
    initial_model, later = (side[pairs] for side in np.triu_indices(count, 1))
    coefficients = np.zeros((len(rising), count - 1))
    coefficients[places, np.where(classes[places] == initial_model, later - 1, initial_model)] = values
    order = np.argsort(classes, kind="stable")
    arrival = np.argsort(np.concatenate(communicator.allgather(found)))
    return {
        "support": gathered(communicator, table.points[own])[arrival[order]],
        "counts": np.bincount(classes, minlength=count),
        "rows": rising[order],
        "coefficients": coefficients[order],
        "intercepts": np.array([solution.intercept for solution in solutions]),
    }


def figures_of(solutions: list[Solution]) -> Json:
    objective, gap = sum(each.objective for each in solutions), sum(each.gap for each in solutions)
    certain = not math.isnan(gap)
    return {
        "passes": max(math.ceil(max(each.passes for each in solutions)), 1),
        "objective": objective,
        "gap": gap / (objective or 1) if certain else None,
        "converged": all(each.converged for each in solutions) if certain else None,
    }


def held_out_metrics(model: KernelModel, examples: Examples, threads: int) -> tuple[Json, list[Scored]]:
    """A collective. Also returns this rank's scores of those rows."""
    meter, rows = LossMetrics(model.targets), np.flatnonzero(examples.held_out)
    runs = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
    scored = [found for run in runs for found in _scored(model, examples, run, threads)]
    for found in scored:
        meter.add(*meter.measure(found.rows, found.scores))
    return meter.allreduce(examples.communicator).metrics(), scored


def scored_sample(model: KernelModel, examples: Examples, threads: int) -> list[Scored]:
    """Of a few thousand of the rows that were learnt from."""
    rows, numbers = np.sort(np.concatenate(examples.members)), examples.table.numbers
    rows = rows[uniform_draws(numbers[rows], model.settings.seed + 2) < _ROWS_AT_ONCE / model.summary["rows"]]
    return list(_scored(model, examples, rows, threads))


def curves(model: KernelModel, examples: Examples, label_stats: LabelStats) -> Json:
    """From the held-out rows, or else from a sample of the others."""
    held_out, numbers = "validation" in model.summary, examples.table.numbers
    sample = uniform_draws(numbers, model.settings.seed + 2) < _REPORTED_ROWS / label_stats.rows
    rows = np.flatnonzero(examples.held_out if held_out else sample)
    runs = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
    pieces = [partial(_scored, model, examples, run) for run in runs]
    count = allreduce_scalars(examples.communicator, len(rows))[0]
    with serial_blas():
        return {"held_out": held_out} | report_curves(
            examples.communicator, model.targets, label_stats, pieces, count
        )


def _scored(model: KernelModel, examples: Examples, rows: Indices, threads: int = 1) -> Iterator[Scored]:
    table = examples.table
    labels, weights, offsets = (part[rows] for part in table.header[:3])
    header = table.header._replace(labels=labels, weights=weights, offsets=offsets)
    scores = model.scores_at(table.points[rows], threads) + offsets[:, None]
    yield Scored(model.targets.encode(header), scores, table.numbers[rows])
