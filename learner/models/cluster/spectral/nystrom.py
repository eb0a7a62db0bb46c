"""Spectral embedding by Nyström's approximation (Fowlkes, Belongie, Chung and Malik 2004).

With C the kernel between the rows and some landmarks, and A that among the landmarks, the affinities are taken
to be W = C A⁻¹ Cᵀ. The eigenvectors of D^-½ W D^-½ then follow from those of a matrix as small as A. The rows
are only ever streamed.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from terafit.learner.dataset.points.kernel_functions import Kernel, KernelColumns
from terafit.learner.dataset.points.matrix import Points
from terafit.learner.dataset.points.products import ReferencePoints, slices
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.cluster.dataset import WeightedPoints
from terafit.learner.models.cluster.settings import SpectralSettings
from terafit.learner.models.cluster.spectral.embedding import TILE, Embedding, to_affinities
from terafit.learner.runtime.arrays import Float32s, Floats
from terafit.learner.task import Round, Rounds, State

_LANDMARKS = 1000
_RIDGE = 1e-2
"""This is added to A's diagonal, since A⁻¹ would magnify the rounding of float32."""
_DEGREE_DAMPING = 1e-3
"""This share of a typical degree is added to each, which keeps an outlier from having its own eigenvector."""
_SCALE_NEIGHBOUR, _GAMMA_FACTOR = 7, 1.5
"""The default gamma is this factor over the median squared distance from a landmark to its 7th neighbour.

From 0.5 to 2, rings and moons come apart and blobs stay whole; images do better at the high end.
"""


def fit_nystrom(data: WeightedPoints, settings: SpectralSettings) -> Rounds[State]:
    """A collective that returns the embedding's arrays, and the eigenvalues."""
    communicator, k = data.communicator, settings.clusters
    landmarks = data.sample(settings.landmarks or max(_LANDMARKS, 4 * k)).points
    references, count = ReferencePoints(landmarks), len(landmarks)
    if not (gamma := settings.gamma):
        local = _default_gamma(references.distances(landmarks, data.threads))
        gamma = float(communicator.broadcast(local)[0])
    # A is computed in float64, so that rounding leaves it positive definite.
    among = KernelColumns(Kernel("rbf", gamma), landmarks, float64=True).at(landmarks)
    among += _RIDGE * np.eye(count)

    def sum_over_rows(shape: tuple[int, ...], term: Callable[[Float32s, Floats], Floats]) -> Floats:
        sums = np.zeros((data.threads, *shape))

        def add(chunk: Chunk, points: Points, weights: Floats, thread: int) -> None:
            for rows in slices(chunk.rows, max(TILE // count, 512)):
                sums[thread] += term(to_affinities(references.distances(points[rows]), gamma), weights[rows])

        data.map_weighted(add)
        return communicator.allreduce(np.asarray(sums.sum(axis=0)))

    totals = sum_over_rows((count + 1,), lambda kernel, weights: np.append(weights @ kernel, weights.sum()))
    means, weight = totals[:-1] / totals[-1], totals[-1]
    yield Round({"stage": "degrees", "landmarks": count, "gamma": gamma}, {})
    to_degree = cho_solve(cho_factor(among), means).astype(np.float32)
    damping = _DEGREE_DAMPING * np.median(means)

    def normalised_gram(kernel: Float32s, weights: Floats) -> Floats:
        degrees = np.maximum(kernel @ to_degree, 0) + damping
        kernel *= np.sqrt(weights / weight / degrees).astype(np.float32)[:, None]
        return kernel.T @ kernel  # type: ignore[return-value]

    gram = sum_over_rows((count, count), normalised_gram)
    values, vectors = np.zeros(k), np.zeros((count, k), np.float32)
    if communicator.rank == 0:
        found, directions = eigh(gram, among, subset_by_index=(count - k, count - 1))
        values[:], vectors[:] = 1 - found[::-1], (directions / np.sqrt(found.clip(1e-12)))[:, ::-1]
    embedding = Embedding(landmarks, communicator.broadcast(vectors), data.space.unit_norm, gamma=gamma)
    return embedding.arrays() | {"eigenvalues": communicator.broadcast(values.clip(0))}


def _default_gamma(distances: Float32s) -> Floats:
    """Returns gamma as an array of one, given the squared distances among the landmarks."""
    spacing = np.sort(distances, axis=1)[:, min(_SCALE_NEIGHBOUR, len(distances) - 1)]
    typical = np.median(spacing) or distances.mean() or 1
    return np.array([_GAMMA_FACTOR / np.float64(typical)]).clip(1e-37, 1e37)
