"""The metrics of a clustering on the rows that its fit held out."""

import numpy as np

from terafit.learner.dataset.points.matrix import Dense
from terafit.learner.dataset.points.point_set import Batch
from terafit.learner.dataset.points.products import ReferencePoints, slices
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.kmeans.centres import Centres
from terafit.learner.models.cluster.kmeans.lloyd import Clustering
from terafit.learner.models.cluster.metrics import Contingency, Inertia
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.communicator import allgather_json, allreduce_scalars
from terafit.learner.task import Json

_TILE = 1 << 22
"""The distances that a thread holds at a time."""


def held_out_metrics(data: WeightedPoints, found: Clustering) -> Json:
    """A collective that returns the metrics of `evaluate`."""
    centres = Centres.of(found.centres, dense=data.space.dense, unit_norm=data.space.unit_norm)
    inertia, contingency, communicator = Inertia(), Contingency(), data.communicator
    for chunk, batch in data:
        weights, labels = batch.weights - data.weights(chunk, batch), found.assignment.labels(chunk)
        if weights.any():
            inertia.add(*Inertia.measure(weights, centres.distances(batch.points, labels)))
            contingency.add(*Contingency.measure(weights, batch.labels, labels.astype(np.int64)))
    metrics, agreement = (each.allreduce(communicator).metrics() for each in (inertia, contingency))
    return metrics | dict(allgather_json(communicator, agreement)[0])  # Logarithms differ by processor.


def held_out_silhouette(data: WeightedPoints, centres: Floats) -> float | None:
    """A collective that returns the weighted mean of the simplified silhouette, or None for one cluster.

    A row's is (b - a) / b, where a and b are its distances to the nearest centre and to the next. A search
    compares clusterings by it, since the inertia always falls as k grows.
    """
    if len(centres) < 2:
        return None
    references = ReferencePoints(Dense.of(centres), sparse_queries=not data.space.dense)

    def sums(chunk: Chunk, batch: Batch, _: int) -> tuple[float, float]:
        weights, total = batch.weights - data.weights(chunk, batch), 0.0
        held_out = np.flatnonzero(weights)
        for rows in (held_out[part] for part in slices(len(held_out), _TILE // len(centres))):
            nearest, second = np.sqrt(np.partition(references.distances(batch.points[rows]), 1)[:, :2]).T
            total += float((weights[rows] * (second - nearest) / second.clip(1e-30)).sum())
        return total, float(weights.sum())

    total, weight = allreduce_scalars(data.communicator, *np.sum([(0.0, 0.0), *data.map(sums)], axis=0))
    return total / weight if weight else None
