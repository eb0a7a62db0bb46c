"""A sample of the rows on a plane, for the report."""

from collections.abc import Callable

import numpy as np

from terafit.learner.dataset.points.cloud import Patch
from terafit.learner.dataset.points.points import Dense, Points
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.models.cluster.field import Field
from terafit.learner.models.cluster.nearest import Labels
from terafit.learner.runtime.arrays import Floats
from terafit.learner.task import Json

_SHOWN = 1000


def picture(field: Field, labels: dict[Patch, Callable[[], Labels]]) -> Json:
    """A collective. Two columns are shown as they are, and more by their first two principal components."""
    sample, space = field.sample(_SHOWN, -1), field.cloud.space
    clusters = np.zeros(len(sample.places), np.int64)
    for patch, own in labels.items():
        rows = sample.places - patch.first_row
        inside = (rows >= 0) & (rows < patch.rows)
        clusters[inside] = own()[rows[inside]]
    as_given = space.width == 2 and not space.unit
    plane = (
        space.original(sample.points.dense().astype(np.float64)) if as_given else _principal(sample.points)
    )
    x, y = field.communicator.broadcast(np.ascontiguousarray(plane.T)).tolist()
    return {"x": x, "y": y, "clusters": field.communicator.allreduce(clusters).tolist(), "as_given": as_given}


def _principal(points: Points) -> Floats:
    if isinstance(points, Dense):
        centred = points.values - points.values.mean(axis=0, dtype=np.float64)
        gram = centred @ centred.T
    else:
        gram = Anchors(points).products(points).astype(np.float64)
        gram += gram.mean() - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(np.pad(gram, (0, 1)))  # One row, too, gets two coordinates.
    return np.array((vectors * np.sqrt(values.clip(0)))[:-1, :-3:-1])
