"""The two ways from a point to its row of eigenvectors, scaled to length 1 (Ng, Jordan and Weiss 2001)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.dataset.points.points import Arrays, Dense, Points, from_file
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.dataset.points.space import Space
from terafit.learner.models.cluster.neighbours import Neighbourhood, distances_of, numbers_of
from terafit.learner.runtime.arrays import Float32s, Floats

_SAME = 1e-5
"""Of the squared norm: a product in float32 cannot tell a smaller squared distance from 0."""
_LEAST_EXPONENT = -30.0
"""Smaller similarities count for nothing, and their products would be slow subnormal numbers."""
TILE = 1 << 20


@dataclass(frozen=True)
class Embedding:
    """A point gets a blend of the anchors' vectors."""

    anchors: Points
    vectors: Float32s
    """A row for each anchor."""
    unit: bool
    neighbours: int = 0
    """Of the graph, whose anchors are all training rows."""
    gamma: float = 0.0
    """Of Nyström's kernel."""

    def arrays(self) -> Arrays:
        reach = np.array([self.neighbours, self.gamma], np.float64)
        return self.anchors.arrays("anchor_") | {"anchor_vectors": self.vectors, "reach": reach}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], space: Space) -> "Embedding":
        """Raises ValueError for arrays that a kernel could not trust."""
        anchors, vectors = from_file(arrays, space.width, "anchor_"), arrays["anchor_vectors"]
        neighbours, gamma = arrays["reach"].tolist()
        if not (
            isinstance(anchors, Dense) == space.dense
            and (vectors.ndim, len(vectors), vectors.dtype) == (2, len(anchors), np.dtype(np.float32))
            and np.isfinite(vectors).all()
            and (1 <= neighbours <= len(anchors) or (neighbours == 0 and 0 < gamma < np.inf))
        ):
            raise ValueError("its arrays do not fit each other")
        return cls(anchors, vectors, space.unit, int(neighbours), gamma)

    def of(self, points: Points) -> Dense:
        blends = np.empty((len(points), self.vectors.shape[1]))
        step = max(TILE // (self.neighbours * blends.shape[1] or len(self.anchors)), 1)
        for first in range(0, len(points), step):
            some = points[first : first + step]
            blends[first : first + step] = (
                self._from_neighbours(some) if self.neighbours else self._from_kernel(some)
            )
        return normalised(blends)

    def _from_neighbours(self, points: Points) -> NDArray[Any]:
        """A training row keeps its own vector, and so its cluster."""
        keys = self._neighbourhood.nearest(points, self.neighbours)
        vectors = self.vectors[numbers_of(keys)]
        same = distances_of(keys[:, 0]) <= (0 if self._neighbourhood.by_tree else _SAME * points.norms)
        return np.where(same[:, None], vectors[:, 0], vectors.sum(axis=1))

    def _from_kernel(self, points: Points) -> NDArray[Any]:
        """The row's length is free, so its nearest landmark is given similarity 1, however far it is."""
        distances = self._prepared.distances(points)
        distances -= distances.min(axis=1, keepdims=True)
        return similarities(distances, self.gamma) @ self.vectors

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.anchors, unit=self.unit)

    @cached_property
    def _prepared(self) -> Anchors:
        return Anchors(self.anchors)


def similarities(distances: Float32s, gamma: float) -> Float32s:
    """In place."""
    np.minimum(distances, min(-_LEAST_EXPONENT / gamma, 3e38), out=distances)
    distances *= np.float32(-gamma)
    return np.exp(distances, out=distances)


def normalised(vectors: Floats) -> Dense:
    lengths = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    return as_points((vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32))


def as_points(vectors: Float32s) -> Dense:
    return Dense(vectors, np.square(vectors, dtype=np.float64).sum(axis=1))
