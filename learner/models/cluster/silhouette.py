"""The simplified silhouette, by which a search compares clusterings. Inertia cannot: it always falls as k grows.

A row's is (b - a) / b, where a and b are its distances to the nearest centre and to the next.
"""

import numpy as np

from terafit.learner.dataset.points.cloud import Batch, Patch
from terafit.learner.dataset.points.points import Dense
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.models.cluster.field import Field
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars

_TILE = 1 << 22


def held_out_silhouette(field: Field, centres: Floats) -> float | None:
    """The weighted mean. One cluster has none."""
    if len(centres) < 2:
        return None
    points = Dense(centres.astype(np.float32), np.square(centres).sum(axis=1))
    anchors = Anchors(points, for_sparse=not field.cloud.space.dense)

    def sums(patch: Patch, batch: Batch, _: int) -> tuple[float, float]:
        weights, found = batch.weights - field.weights(patch, batch), 0.0
        rows, step = np.flatnonzero(weights), _TILE // len(centres)
        for some in (rows[first : first + step] for first in range(0, len(rows), step)):
            own, other = np.sqrt(np.partition(anchors.distances(batch.points[some]), 1)[:, :2]).T
            found += float((weights[some] * (other - own) / other.clip(1e-30)).sum())
        return found, float(weights.sum())

    found, weight = allreduce_scalars(
        field.communicator, *np.sum([(0.0, 0.0), *field.cloud.map(sums)], axis=0)
    )
    return found / weight if weight else None
