"""The out-of-sample extension of a spectral embedding, with points scaled to unit norm (Ng, Jordan and Weiss 2001)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from terafit.learner.dataset.points.feature_space import FeatureSpace, require_array
from terafit.learner.dataset.points.matrix import Arrays, Dense, Points, load_points
from terafit.learner.dataset.points.products import ReferencePoints, slices
from terafit.learner.models.cluster.spectral.neighbours import NeighbourIndex, distances_of, indices_of
from terafit.learner.runtime.arrays import Array, Float32s, Floats

_SAME_POINT = 1e-5
"""A float32 product cannot tell a squared distance below this share of the squared norm from 0."""
_MIN_EXPONENT = -30.0
"""Smaller affinities count for nothing, and their products would be slow subnormal numbers."""
TILE = 1 << 20
"""The affinities that a thread holds at a time."""


@dataclass(frozen=True)
class Embedding:
    """Maps new points into a spectral embedding, as weighted sums of the embedded vectors of the `anchors`.

    The graph method sums over a point's nearest anchors, and Nyström's extension over all of them.
    """

    anchors: Points
    """All training rows for the graph, or the landmarks for Nyström."""
    vectors: Float32s
    """Shape (anchors, k)."""
    unit_norm: bool
    neighbours: int = 0
    """The number of nearest anchors that embed a point, or 0 for Nyström."""
    gamma: float = 0.0
    """The RBF kernel's parameter, for Nyström."""

    def arrays(self) -> Arrays:
        """Returns the model file's arrays, in which `reach` holds the number of neighbours and gamma."""
        parameters = np.array([self.neighbours, self.gamma], np.float64)
        return self.anchors.arrays("anchor_") | {"anchor_vectors": self.vectors, "reach": parameters}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], space: FeatureSpace) -> "Embedding":
        """Rebuilds an embedding from a model file's arrays. Raises ValueError if their shapes or values are invalid."""
        anchors, vectors = load_points(arrays, space.width, "anchor_"), arrays["anchor_vectors"]
        require_array(vectors, (len(anchors), max(vectors.shape[-1], 1)), np.float32)
        neighbours, gamma = arrays["reach"].tolist()
        usable = 1 <= neighbours <= len(anchors) or (neighbours == 0 and 0 < gamma < np.inf)
        if not usable or isinstance(anchors, Dense) != space.dense:
            raise ValueError("its arrays do not fit each other")
        return cls(anchors, vectors, space.unit_norm, int(neighbours), gamma)

    def transform(self, points: Points) -> Dense:
        sums = np.empty((len(points), self.vectors.shape[1]))
        embed = self._by_neighbours if self.neighbours else self._by_nystrom
        for rows in slices(len(points), TILE // (self.neighbours * sums.shape[1] or len(self.anchors))):
            sums[rows] = embed(points[rows])
        return Dense.of(normalise(sums))

    def _by_neighbours(self, points: Points) -> Array:
        """Sums the neighbours' vectors. A training row keeps its own vector, and so its cluster."""
        keys = self._index.nearest(points, self.neighbours)
        vectors = self.vectors[indices_of(keys)]
        same = distances_of(keys[:, 0]) <= (0 if self._index.uses_tree else _SAME_POINT * points.norms)
        return np.where(same[:, None], vectors[:, 0], vectors.sum(axis=1))

    def _by_nystrom(self, points: Points) -> Array:
        """Applies Nyström's extension, scaled so that the nearest landmark has affinity 1 and nothing underflows."""
        distances = self._references.distances(points)
        distances -= distances.min(axis=1, keepdims=True)
        return to_affinities(distances, self.gamma) @ self.vectors

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex(self.anchors, unit_norm=self.unit_norm)

    @cached_property
    def _references(self) -> ReferencePoints:
        return ReferencePoints(self.anchors)


def to_affinities(distances: Float32s, gamma: float) -> Float32s:
    """Turns squared distances into RBF kernel values, in place."""
    np.minimum(distances, min(-_MIN_EXPONENT / gamma, 3e38), out=distances)
    distances *= np.float32(-gamma)
    return np.exp(distances, out=distances)


def normalise(vectors: Floats) -> Float32s:
    """Returns the rows scaled to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)
