"""A two-dimensional projection of a sample of the rows, for the report's scatter plot."""

import numpy as np

from terafit.learner.dataset.points.matrix import Dense, Points
from terafit.learner.dataset.points.products import ReferencePoints
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.kmeans.assignment import Assignment
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Json

_SAMPLE_ROWS = 1000
"""More points would crowd the report's scatter plot."""


def project_sample(data: WeightedPoints, assignment: Assignment) -> Json:
    """A collective that returns a sample's clusters and coordinates: two columns as they are, or more by PCA."""
    (points, _, row_ids, _), space = data.sample(_SAMPLE_ROWS, -1), data.space
    clusters = np.zeros(len(points), np.int64)
    for chunk in data.chunks:
        rows = row_ids - chunk.first_row
        inside = (rows >= 0) & (rows < chunk.rows)
        clusters[inside] = assignment.labels(chunk)[rows[inside]]
    as_given = space.width == 2 and not space.unit_norm
    plane = space.inverse_transform(points.toarray().astype(np.float64)) if as_given else _pca(points)
    x, y = data.communicator.broadcast(np.ascontiguousarray(plane.T)).tolist()
    return {"x": x, "y": y, "clusters": data.communicator.allreduce(clusters).tolist(), "as_given": as_given}


def _pca(points: Points) -> Floats:
    """Returns the first two principal components, from the centred Gram matrix, since points may be very wide."""
    if isinstance(points, Dense):
        centred = points.values - points.values.mean(axis=0, dtype=np.float64)
        gram = centred @ centred.T
    else:
        gram = ReferencePoints(points).products(points).astype(np.float64)
        gram += gram.mean() - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(np.pad(gram, (0, 1)))  # The padding gives even one row two components.
    return np.array((vectors * np.sqrt(values.clip(0)))[:-1, :-3:-1])
